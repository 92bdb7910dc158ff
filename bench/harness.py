"""Timing one piece of work beside its peer."""

import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from jaxpost.batch.devices import current
from jaxpost.batch.limits import core_count
from jaxpost.benchmark import running
from jaxpost.benchmark.meters import size_of, timed, watched

MILLION = 1_000_000

_PATIENCE = 6.0  # seconds of turns, after which the rest are left out


@dataclass(frozen=True)
class Contest:
    """Two ways to the same answer, and the distance between their results."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    gap: Callable[[Any, Any], float]
    peer_scale: float = 1.0
    """What the peer's time is multiplied by, if it runs on one core or on part of the input."""
    inputs: Any = None


class Row(NamedTuple):
    """A contest for any number of datasets. The goal is for the last of the sizes."""

    make: Callable[[Generator, int], Contest]
    sizes: tuple[int, ...]
    goal: float
    in_process: bool


ROWS: dict[str, Row] = {}


def row(*sizes: int, goal: float = 1.0, in_process: bool = True) -> Callable[[Any], Any]:
    """Enter a function among the rows, under its name."""

    def enter(make: Any) -> Any:
        ROWS[make.__name__.replace("_", "-")] = Row(make, sizes, goal, in_process)
        return make

    return enter


def on_all_cores(work: Callable[[slice], Any], count: int, block: int) -> None:
    """Run `work` over blocks of datasets in threads, for a peer that releases the GIL."""
    if count <= block:
        work(slice(0, count))
        return
    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(work, [slice(start, start + block) for start in range(0, count, block)]))


def threaded(function: Callable[[slice], Any], *shape: int, block: int = 500) -> np.ndarray:
    """An array that is filled on all cores, in blocks of at least so many datasets."""
    out = np.empty(shape)
    on_all_cores(lambda s: out.__setitem__(s, function(s)), shape[0], max(shape[0] // 50, block))
    return out


def one_core(count: int, part: int) -> float:
    """The scale of a peer that ran on one core, and on `part` of the datasets."""
    return count / part / min(core_count(), count)


def relative_gap(ours: Any, theirs: Any) -> float:
    """The largest relative difference."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nanmax(np.abs(np.asarray(ours) / theirs - 1), initial=0))


def absolute_gap(ours: Any, theirs: Any) -> float:
    """The largest difference."""
    return float(np.abs(np.asarray(ours) - theirs).max())


def distribution_gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """How far the shares of (datasets, draws, ...) below one of the peer's draws differ."""
    return float(
        abs((ours[:, 1:] <= theirs[:, :1]).mean() - (theirs[:, 1:] <= theirs[:, :1]).mean())
    )


def measure(name: str, sizes: list[int], seed: int, repeats: int, ceilings: Any) -> dict[str, Any]:
    """The ratio at each size; and at the last, also the first call, the gap, memory and shares."""
    contests = [ROWS[name].make(np.random.default_rng(seed), size) for size in sizes]
    largest = contests[-1]
    first, result, peak = watched(largest.ours)
    found = {
        "first": first,
        "memory": max(peak - size_of(result, on_host=True), 0) / 2**20,
        "gap": largest.gap(result, largest.peer()),
    }
    moved = size_of((largest.inputs, result))
    del result
    for contest in contests[:-1]:
        contest.ours(), contest.peer()
    times = [_medians(contest, repeats) for contest in contests]
    ours, peer = times[-1]
    found |= {"ours": ours, "peer": peer, "ratios": [theirs / own for own, theirs in times]}
    if not ROWS[name].in_process:
        return found | {"memory": None, "share": None}
    shares = running.shares(moved, running.metered(largest.ours, current()).flops, ours, ceilings)
    return found | {"share": max(filter(None, shares.values()))}


def _medians(contest: Contest, repeats: int) -> tuple[float, float]:
    """Over turns that alternate with the peer's."""
    turns: list[tuple[float, float]] = []
    while len(turns) < repeats and np.sum(turns) < _PATIENCE:
        turns.append((timed(contest.ours)[0], timed(contest.peer)[0]))
    ours, peer = (statistics.median(times) for times in zip(*turns, strict=True))
    return ours, peer * contest.peer_scale
