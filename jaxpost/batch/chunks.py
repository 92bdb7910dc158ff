"""Mapping compiled functions over any number of datasets, in chunks of a fixed shape.

Chunks are small enough to stay in cache and come in two sizes, so new data compile nothing.
The functions given here must be long-lived objects: compiled code is cached on their identity.
"""

import functools
import math
import sys
import threading
from collections.abc import Callable

import jax
import numpy as np

from jaxpost.batch.compiling import compiled
from jaxpost.batch.devices import current
from jaxpost.batch.launching import devices_for, run_chunks
from jaxpost.batch.memory import allocate
from jaxpost.core.trees import Tree
from jaxpost_kernels.arrays import is_jax

_SMALL_DATASETS, _SMALL_ELEMENTS = 32, 16  # how many times shorter a small chunk is
_MOST_SMALL_CHUNKS = 4
_NUMPY_CHUNK = 2**17  # elements: enough to outweigh NumPy's cost for each call, and still in cache

_one_off = threading.Event()


def expect_one_call() -> None:
    """For a process that will soon end, in which small work is not worth compiling well."""
    _one_off.set()


def chunk_length(count: int, cost: float, divisor: int = _SMALL_DATASETS) -> int:
    """The datasets per chunk and device, where one dataset costs as much as `cost` elements."""
    full = 2 ** max(0, int(math.log2(current().chunk_elements / cost)))
    return full if count * divisor > _MOST_SMALL_CHUNKS * full else max(1, full // divisor)


def padded(part: np.ndarray, length: int) -> np.ndarray:
    """A contiguous array of that length, filled up with copies of the last entry."""
    if len(part) == length:
        return np.ascontiguousarray(part)
    if not len(part):
        return np.zeros((length, *part.shape[1:]), part.dtype)
    return part[np.minimum(np.arange(length), len(part) - 1)]


def map_datasets(
    function: Callable[..., Tree],
    *each: Tree,
    shared: Tree = None,
    cost: float = 1,
    unoptimised: bool = False,
    at_once: int | None = None,
) -> Tree:
    """Apply `function(shared, *one_of_each)` along the leading axis of NumPy trees.

    `at_once` limits the chunks under way, where one dataset is more than a chunk should hold.
    """
    count = len(jax.tree.leaves(each)[0])
    cut, length = functools.partial(_cut, each), chunk_length(0 if unoptimised else count, cost)
    return _mapped(
        _vectorised(function),
        shared,
        cut,
        count,
        length,
        each,
        unoptimised=unoptimised,
        at_once=at_once,
    )


def each_traced(
    function: Callable[..., Tree], *each: Tree, shared: Tree = None, cost: float = 1
) -> Tree:
    """`map_datasets` for code that is written with `xp`: on traced arrays it is a plain `vmap`."""
    if is_jax(*jax.tree.leaves(each)):
        return _vectorised(function)(shared, each)
    return map_datasets(function, *each, shared=shared, cost=cost)


def map_batches(
    function: Callable[..., Tree],
    *each: Tree,
    shared: Tree = None,
    cost: float = 1,
    compiles_from: float = math.inf,
    at_once: int | None = None,
) -> Tree:
    """Apply `function(shared, *chunk_of_each)`, written with `xp`, to chunks of NumPy trees.

    A CPU runs it in NumPy, unless the work, datasets times cost, reaches `compiles_from`. An
    accelerator always compiles it, so that its arrays stay there until it returns.
    """
    count = len(jax.tree.leaves(each)[0])
    if current().accelerated or count * cost >= compiles_from:
        cut, length = functools.partial(_cut, each), chunk_length(count, cost)
        return _mapped(_spread(function), shared, cut, count, length, each, at_once=at_once)
    # The chunks depend on the work alone, so that the cores and devices cannot change an answer.
    chunks = math.ceil(count * cost / _NUMPY_CHUNK)
    chunks += chunks % 2 if count * cost > _NUMPY_CHUNK / 2 else 0
    length = max(1, -(-count // max(chunks, 1)))
    results = _Results(count)

    def compute(start: int) -> Tree:
        return function(shared, *_cut(each, start, length))

    starts = range(0, max(count, 1), length)
    run_chunks(compute, results.store, starts, (shared, each), at_once)
    return results.whole


def map_elements(function: Callable[..., Tree], *trees: Tree, cost: float = 1) -> Tree:
    """Apply an elementwise function to NumPy trees whose leaves broadcast against each other."""
    shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(trees)))
    count, width = math.prod(shape), math.prod(shape[1:])
    spread = jax.tree.map(lambda leaf: np.broadcast_to(leaf, shape or (1,)), trees)

    def cut(start: int, length: int) -> Tree:
        rows, skipped = slice(start // width, -(-(start + length) // width)), start % width

        def of_leaf(leaf: np.ndarray) -> np.ndarray:
            if width > length:  # `flat` is slower, but copies no more than is asked for
                return padded(leaf.flat[start : start + length], length)
            return padded(leaf[rows].ravel()[skipped : skipped + length], length)

        return jax.tree.map(of_leaf, spread)

    length = chunk_length(count, cost, _SMALL_ELEMENTS)
    unoptimised = _one_off.is_set() and length < chunk_length(sys.maxsize, cost)
    results = _mapped(
        _sharing_nothing(function), None, cut, count, length, trees, unoptimised=unoptimised
    )
    return jax.tree.map(lambda flat: flat.reshape(shape), results)


class _Results:
    """Gathers the results of chunks, which may arrive from several threads in any order."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self.whole: Tree = None

    def store(self, start: int, chunk: Tree) -> None:
        with self._lock:
            if self.whole is None:
                self.whole = jax.tree.map(
                    lambda leaf: allocate((self._count, *leaf.shape[1:]), leaf.dtype), chunk
                )
        for whole, part in zip(jax.tree.leaves(self.whole), jax.tree.leaves(chunk), strict=True):
            whole[start : start + len(part)] = part[: self._count - start]


def _cut(each: Tree, start: int, length: int) -> Tree:
    return jax.tree.map(lambda leaf: padded(leaf[start : start + length], length), each)


@functools.cache
def _spread(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def over_chunk(shared: Tree, each: Tree) -> Tree:
        return function(shared, *each)

    over_chunk.__name__ = getattr(function, "__name__", "chunk")  # for profiles
    return over_chunk


@functools.cache
def _sharing_nothing(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def over_elements(_: None, each: Tree) -> Tree:
        return function(*each)

    over_elements.__name__ = getattr(function, "__name__", "elements")  # for profiles
    return over_elements


@functools.cache
def _vectorised(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def over_datasets(shared: Tree, each: Tree) -> Tree:
        return jax.vmap(functools.partial(function, shared))(*each)

    over_datasets.__name__ = getattr(function, "__name__", "datasets")
    return over_datasets


def _mapped(
    function: Callable[[Tree, Tree], Tree],
    shared: Tree,
    cut: Callable[[int, int], Tree],
    count: int,
    length: int,
    source: Tree,
    *,
    unoptimised: bool = False,
    at_once: int | None = None,
) -> Tree:
    """`function(shared, cut(start, length))` over all chunks; `cut` reads from `source`."""
    devices = devices_for(count, length)
    run, length = compiled(function, devices, unoptimised=unoptimised), length * len(devices)
    results, starts = _Results(count), range(0, max(count, 1), length)

    def compute(start: int) -> Tree:
        return run(shared, cut(start, length))

    run_chunks(compute, results.store, starts, (shared, source), at_once)
    return results.whole
