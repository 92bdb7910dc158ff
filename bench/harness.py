"""Timing one workload beside its peer."""

import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpost.batch.workers import core_count


@dataclass(frozen=True)
class Workload:
    """Two ways to the same answer, and the distance between their results."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    gap: Callable[[Any, Any], float]
    goal: float = 1.0
    peer_scale: float = 1.0
    """What the peer's time is multiplied by, if it runs on one core or on part of the input."""


def on_all_cores(work: Callable[[slice], Any], count: int, block: int) -> None:
    """Run `work` over blocks of datasets in threads, for a peer that releases the GIL."""
    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(work, [slice(start, start + block) for start in range(0, count, block)]))


def relative_gap(ours: Any, theirs: Any) -> float:
    """The largest relative difference."""
    with np.errstate(invalid="ignore"):
        return float(np.nanmax(np.abs(np.asarray(ours) / theirs - 1)))


def distribution_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """How far the shares of (datasets, draws, ...) below one of the peer's draws differ."""
    return float(
        abs((ours[:, 1:] <= theirs[:, :1]).mean() - (theirs[:, 1:] <= theirs[:, :1]).mean())
    )


def measure(workload: Workload, repeats: int) -> dict[str, float]:
    """The first call apart, then medians over turns that alternate with the peer's."""
    before = _memory("VmRSS", reset=True)
    first, result = _timed(workload.ours)
    returned = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(result))
    working = _memory("VmHWM") - before - returned
    gap = workload.gap(result, workload.peer())
    del result
    turns = [(_timed(workload.ours)[0], _timed(workload.peer)[0]) for _ in range(repeats)]
    ours, peer = (statistics.median(times) for times in zip(*turns, strict=True))
    peer *= workload.peer_scale
    return {
        "ours": ours,
        "peer": peer,
        "ratio": peer / ours,
        "goal": workload.goal,
        "first": first,
        "gap": gap,
        "memory": working / 2**20,
    }


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _memory(field: str, *, reset: bool = False) -> float:
    """Bytes, from Linux's accounts; NaN elsewhere."""
    try:
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    except OSError:
        return np.nan
    return 1024 * int(found.group(1)) if found else np.nan
