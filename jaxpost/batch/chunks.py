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

from jaxpost.batch.devices import current
from jaxpost.batch.launching import compiled, devices_for, run_chunks
from jaxpost.batch.memory import allocate
from jaxpost.core.trees import Tree, put

_SMALL_DATASETS, _SMALL_ELEMENTS = 32, 16  # how many times shorter a small chunk is
_MOST_SMALL_CHUNKS = 4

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
    hurried: bool = False,
    at_once: int | None = None,
) -> Tree:
    """Apply `function(shared, *one_of_each)` along the leading axis of NumPy trees.

    `at_once` limits the chunks under way, where one dataset is more than a chunk should hold.
    """
    count = len(jax.tree.leaves(each)[0])

    def cut(start: int, length: int) -> Tree:
        return jax.tree.map(lambda leaf: padded(leaf[start : start + length], length), each)

    length = chunk_length(0 if hurried else count, cost)
    return _mapped(
        _vectorised(function), shared, cut, count, length, each, hurried=hurried, at_once=at_once
    )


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
    hurried = _one_off.is_set() and length < chunk_length(sys.maxsize, cost)
    found = _mapped(_sharing_nothing(function), None, cut, count, length, trees, hurried=hurried)
    return jax.tree.map(lambda flat: flat.reshape(shape), found)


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
    hurried: bool = False,
    at_once: int | None = None,
) -> Tree:
    """`function(shared, cut(start, length))` over all chunks; `cut` reads from `source`."""
    devices = devices_for(count, length)
    run, length = compiled(function, devices, hurried=hurried), length * len(devices)
    whole: Tree = None

    def store(start: int, found: Tree) -> None:
        nonlocal whole
        if not start:
            whole = jax.tree.map(lambda a: allocate((count, *a.shape[1:]), a.dtype), found)
        put(whole, slice(start, start + length), jax.tree.map(lambda a: a[: count - start], found))

    starts = range(0, max(count, 1), length)
    run_chunks(
        lambda start: run(shared, cut(start, length)), store, starts, (shared, source), at_once
    )
    return whole
