"""Mapping compiled functions over any number of datasets, in chunks of a fixed shape.

Chunks are small enough to stay in cache and come in two sizes, so new data compile nothing.
The functions given here must be long-lived objects: compiled code is cached on their identity.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxpost.batch.workers import for_each, in_float64
from jaxpost.core.trees import Tree, put

_CPU_CHUNK = 2**14
_ACCELERATOR_CHUNK = 2**22
_SMALL_CHUNK_DIVISOR = 32
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits by default
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the cores are busy with other chunks
}


def chunk_elements() -> int:
    """How many elements one chunk holds on the default device."""
    return _CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK


@functools.cache
def compiled(function: Callable[..., Tree], *, hurried: bool = False) -> Callable[..., Tree]:
    """`jit`, tuned for chunks that each run on a thread of their own.

    Hurried code compiles in half the time, runs four times slower and differs by rounding.
    """
    options = _CPU_OPTIONS | ({"xla_backend_optimization_level": 0} if hurried else {})
    return jax.jit(function, compiler_options=options if jax.default_backend() == "cpu" else {})


def chunk_length(count: int, cost: float) -> int:
    """The datasets per chunk, where one dataset costs as much as `cost` elements."""
    full = 2 ** max(0, int(math.log2(chunk_elements() / cost)))
    return full if 8 * count > full else max(1, full // _SMALL_CHUNK_DIVISOR)


def padded(part: np.ndarray, length: int) -> np.ndarray:
    """A contiguous array of that length, filled up with copies of the last entry."""
    if len(part) == length:
        return np.ascontiguousarray(part)
    if not len(part):
        return np.zeros((length, *part.shape[1:]), part.dtype)
    return part[np.minimum(np.arange(length), len(part) - 1)]


def allocate(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An empty result, or a quick refusal if it is larger than the machine's memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if hasattr(os, "sysconf") and size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise MemoryError(
            f"A result of shape {shape} takes {size / 2**30:,.0f} GiB, more than this machine has. "
            "Ask for fewer draws or datasets at a time; summaries need no draws."
        )
    return np.empty(shape, dtype)


def map_datasets(
    function: Callable[..., Tree],
    *each: Tree,
    shared: Tree = None,
    cost: float = 1,
    hurried: bool = False,
) -> Tree:
    """Apply `function(shared, *one_of_each)` along the leading axis of NumPy trees."""
    count = len(jax.tree.leaves(each)[0])
    length = chunk_length(0 if hurried else count, cost)
    run = compiled(_vectorised(function), hurried=hurried)

    def chunk(start: int) -> Tree:
        return run(shared, *jax.tree.map(lambda a: padded(a[start : start + length], length), each))

    return _gather(chunk, count, length)


def map_elements(function: Callable[..., Tree], *trees: Tree, cost: float = 1) -> Tree:
    """Apply an elementwise function to NumPy trees whose leaves broadcast against each other."""
    shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(trees)))
    count, width = math.prod(shape), math.prod(shape[1:])
    length = chunk_length(count, cost)
    spread = jax.tree.map(lambda leaf: np.broadcast_to(leaf, shape or (1,)), trees)

    def chunk(start: int) -> Tree:
        rows, skipped = slice(start // width, -(-(start + length) // width)), start % width

        def cut(leaf: np.ndarray) -> np.ndarray:
            if width > length:  # `flat` is slower, but copies no more than is asked for
                return padded(leaf.flat[start : start + length], length)
            return padded(leaf[rows].ravel()[skipped : skipped + length], length)

        return compiled(function)(*jax.tree.map(cut, spread))

    return jax.tree.map(lambda flat: flat.reshape(shape), _gather(chunk, count, length))


@functools.cache
def _vectorised(function: Callable[..., Tree]) -> Callable[..., Tree]:
    @functools.wraps(function)
    def over_datasets(shared: Tree, *each: Tree) -> Tree:
        return jax.vmap(functools.partial(function, shared))(*each)

    return over_datasets


def _gather(chunk: Callable[[int], Tree], count: int, length: int) -> Tree:
    def fetch(start: int) -> Tree:
        return jax.tree.map(lambda part: np.asarray(part)[: count - start], chunk(start))

    first = in_float64(lambda: fetch(0))  # alone, so that it is compiled once
    whole = jax.tree.map(lambda part: allocate((count, *part.shape[1:]), part.dtype), first)
    put(whole, slice(length), first)
    for_each(lambda at: put(whole, slice(at, at + length), fetch(at)), range(length, count, length))
    return whole
