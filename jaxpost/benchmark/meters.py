"""Measuring one call: its time, its memory, and what it moves to and from a device."""

import gc
import threading
import time
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil

from jaxpost.core.trees import Tree

_SAMPLING_SECONDS = 0.002


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds, and the result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def watched(call: Callable[[], Any]) -> tuple[float, Any, int]:
    """Those, and how far the process's resident memory rose."""
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(_SAMPLING_SECONDS):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds, result = timed(call)
    finally:
        done.set()
        watcher.join()
    return seconds, result, max(peak, process.memory_info().rss) - before


def size_of(value: Any, beyond: Any = None, *, on_host: bool = False) -> int:
    """The bytes of the arrays that a value holds, less those that `beyond` holds too."""
    own, theirs = _buffers(value), _buffers(beyond)
    return sum(
        array.nbytes
        for key, array in own.items()
        if key not in theirs and not (on_host and _is_on_accelerator(array))
    )


class DeviceMeter:
    """An observer of compiled calls, which takes transfers and compute one after the other.

    The flops are XLA's own count, which takes a loop's body once and a branch as always taken.
    """

    def __init__(self, *, fetches: bool) -> None:
        self.transfer = self.compute = self.flops = 0.0
        self._fetches, self._costs = fetches, dict[Any, float]()

    def __call__(self, compiled: Any, *arguments: Tree) -> Tree:
        sending, sent = timed(lambda: jax.block_until_ready(jax.device_put(arguments)))
        computing, found = timed(lambda: jax.block_until_ready(compiled(*sent)))
        fetching = timed(lambda: jax.tree.map(np.asarray, found))[0] if self._fetches else 0
        self.transfer += sending + fetching
        self.compute += computing
        leaves, structure = jax.tree.flatten(arguments)
        key = compiled, structure, *map(np.shape, leaves)
        if key not in self._costs:
            counts = compiled.lower(*arguments).cost_analysis() or {"flops": np.nan}
            self._costs[key] = counts.get("flops", 0) + counts.get("transcendentals", 0)
        self.flops += self._costs[key]
        return found


def _is_on_accelerator(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and next(iter(leaf.devices())).platform != "cpu"


def _buffers(value: Any) -> dict[int, Any]:
    found, seen, waiting = {}, set(), [value]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType | str):
            continue
        seen.add(id(item))
        if isinstance(item, np.ndarray) and isinstance(item.base, np.ndarray):
            waiting.append(item.base)
        elif isinstance(item, np.ndarray | jax.Array):
            found[id(item)] = item
        elif isinstance(item, types.FunctionType):
            waiting += item.__closure__ or ()
        else:
            waiting += gc.get_referents(item)
    return found
