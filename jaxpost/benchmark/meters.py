"""Measuring one call: its time, its memory, and what it moves to and from a device."""

import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
import psutil

from jaxpost.core.trees import Tree

_SAMPLING_SECONDS = 0.002


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds, and the result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def watched(call: Callable[[], Any]) -> tuple[float, Any, int]:
    """Those, and how far the process's resident memory rose beyond what the result holds."""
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
    on_host = [leaf for leaf in jax.tree.leaves(result) if not _is_on_accelerator(leaf)]
    return seconds, result, max(max(peak, process.memory_info().rss) - before - size_of(on_host), 0)


def size_of(tree: Tree) -> int:
    """The bytes of the arrays and tables in it."""
    return sum(
        int(leaf.memory_usage().sum())
        if isinstance(leaf, pd.DataFrame)
        else getattr(leaf, "nbytes", 8)
        for leaf in jax.tree.leaves(tree)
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
    return isinstance(leaf, jax.Array) and leaf.device.platform != "cpu"
