"""Sweeps, tipping points and coverage beside vectorised SciPy."""

from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special
from scipy.optimize.elementwise import find_root

import jaxpost as jp
from bench.harness import Workload, on_all_cores, relative_gap
from bench.posteriors import lifetimes, weibull
from jaxpost.batch.workers import core_count

RULE = jp.Decision("p", above=0.2, level=0.975)


def _experiments(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    trials = np.round(10 ** random.uniform(1, 4, count))
    return 1.0 * random.binomial(trials.astype(int), random.uniform(0.15, 0.35, count)), trials


def _sceptic(m: Any) -> jp.priors.Beta:
    return jp.priors.Beta(0.2 * m, 0.8 * m)


def _above(wins: np.ndarray, trials: np.ndarray, m: np.ndarray) -> np.ndarray:
    return special.betainc(trials - wins + 0.8 * m, wins + 0.2 * m, 0.8)


def _on_grid(wins: np.ndarray, trials: np.ndarray, m: np.ndarray) -> np.ndarray:
    found = np.empty((len(m), len(wins)))
    on_all_cores(
        lambda rows: found[rows].__setitem__(..., _above(wins, trials, m[rows, None])), len(m), 4
    )
    return found


def sweep(random: Generator) -> Workload:
    """10,000 binomial datasets by 200 priors; a tail probability."""
    (wins, trials), m = _experiments(random, 10_000), np.geomspace(0.5, 500, 200)
    call = {"y": wins, "trials": trials, "by": jp.each_row}
    return Workload(
        lambda: jp.sweep(jp.Binomial(), **call, priors=_sceptic(m)).prob("p", above=0.2),
        lambda: _on_grid(wins, trials, m),
        lambda ours, theirs: float(abs(ours - theirs).max()),
        goal=2,
    )


def ranking(random: Generator) -> Workload:
    """100,000 datasets by 1,000 priors, ranked by the range of a probability; the peer has 50."""
    (wins, trials), m = _experiments(random, 100_000), np.geomspace(0.5, 500, 1000)
    call = {"y": wins, "trials": trials, "by": jp.each_row}
    return Workload(
        lambda: (
            jp.sweep(jp.Binomial(), **call, priors=_sceptic(m)).ranking(RULE)["range"].to_numpy()
        ),
        lambda: np.sort(np.ptp(_on_grid(wins, trials, np.geomspace(0.5, 500, 50)), axis=0))[::-1],
        lambda ours, theirs: float(abs(ours - theirs).max()),
        peer_scale=20,
    )


def custom_sweep(random: Generator) -> Workload:
    """2,000 custom Weibull datasets of 30 by 50 proper priors. The peer is five single fits."""
    y, strength = lifetimes(random, 2000, 30), np.geomspace(0.5, 3, 50)
    y /= np.median(y, axis=1, keepdims=True)

    def prior(k: Any) -> dict[str, Any]:
        return {"shape": jp.priors.Gamma(k, k / 2), "scale": jp.priors.Gamma(k, k)}

    return Workload(
        lambda: jp.sweep(weibull, y=y, priors=[prior(strength)]).mean()["shape"],
        lambda: jp.fit(weibull, y=y, prior=prior(strength[0])).mean()["shape"],
        lambda ours, theirs: relative_gap(ours[0], theirs),
        peer_scale=5,
    )


def tipping(random: Generator) -> Workload:
    """100,000 binomial datasets; the peer scans as many values, and refines each change of sign."""
    (wins, trials), m = _experiments(random, 100_000), np.geomspace(0.5, 500, 67)
    call = {"y": wins, "trials": trials, "by": jp.each_row, "decision": RULE}

    def peer() -> np.ndarray:
        own, steps = np.nonzero(np.diff(_on_grid(wins, trials, m) > RULE.level, axis=0).T)
        data = wins[own], trials[own]
        return find_root(
            lambda at, *data: _above(*data, at) - RULE.level, (m[steps], m[steps + 1]), args=data
        ).x

    return Workload(
        lambda: jp.tipping_points(jp.Binomial(), **call, prior=_sceptic, over=(0.5, 500))[
            "at"
        ].to_numpy(),
        peer,
        relative_gap,
    )


def coverage(random: Generator) -> Workload:
    """10 million normal datasets of 5. The peer has a tenth of them, on one core, and only `mu`."""

    def peer() -> float:
        y = random.normal(size=(1_000_000, 5))
        return np.mean(
            abs(y.mean(axis=1)) < special.stdtrit(4, 0.975) * y.std(axis=1, ddof=1) / 5**0.5
        )

    return Workload(
        lambda: jp.coverage(jp.Normal(), truth={"mu": 0, "sigma": 1}, n=5, reps=10**7).coverage[0],
        peer,
        lambda ours, theirs: abs(ours - theirs),
        peer_scale=10 / core_count(),
    )


WORKLOADS = [sweep, ranking, custom_sweep, tipping, coverage]
