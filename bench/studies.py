"""The studies, beside vectorised SciPy."""

from typing import Any

import numpy as np
from numpy.random import SFC64, Generator
from scipy import special, stats
from scipy.optimize.elementwise import find_root

import jaxpost as jp
from bench.harness import MILLION, Contest, absolute_gap, on_all_cores, relative_gap, row, threaded
from jaxpost.benchmark import workloads
from jaxpost.benchmark.oracles import LEVELS
from jaxpost.benchmark.workloads import experiments, lifetimes, sceptic, sceptical_area, weibull

RULE = jp.Decision("p", above=0.2, level=0.975)


def _on_grid(wins: np.ndarray, trials: np.ndarray, m: np.ndarray) -> np.ndarray:
    block = max(1, 2000 // len(wins))
    return threaded(
        lambda s: sceptical_area(wins, trials, m[s, None]), len(m), len(wins), block=block
    )


@row(1, 1000, 10_000, goal=2)
def sweep(random: Generator, count: int) -> Contest:
    """The standard workload."""
    job = workloads.sweep(random, count)
    return Contest(job.run, lambda: _on_grid(*job.inputs, workloads.STRENGTHS), absolute_gap)


@row(1, 1000, 20_000)
def ranking(random: Generator, count: int) -> Contest:
    """Datasets by 1,000 priors, ranked by the range of a probability; the peer has 50 priors."""
    (wins, trials), m = experiments(random, count), np.geomspace(0.5, 500, 1000)
    call = {"y": wins, "trials": trials, "by": jp.each_row}
    return Contest(
        lambda: (
            jp.sweep(jp.Binomial(), **call, priors=sceptic(m)).ranking(RULE)["range"].to_numpy()
        ),
        lambda: np.sort(np.ptp(_on_grid(wins, trials, np.geomspace(0.5, 500, 50)), axis=0))[::-1],
        absolute_gap,
        peer_scale=20,
    )


@row(1, 1000, 2000)
def custom_sweep(random: Generator, count: int) -> Contest:
    """Custom Weibull datasets of 30 by 50 proper priors. The peer is five single fits."""
    y, strength = lifetimes(random, count, 30), np.geomspace(0.5, 3, 50)
    y /= np.median(y, axis=1, keepdims=True)

    def prior(k: Any) -> dict[str, Any]:
        return {"shape": jp.priors.Gamma(k, k / 2), "scale": jp.priors.Gamma(k, k)}

    return Contest(
        lambda: jp.sweep(weibull, y=y, priors=[prior(strength)]).mean()["shape"],
        lambda: jp.fit(weibull, y=y, prior=prior(strength[0])).mean()["shape"],
        lambda ours, theirs: relative_gap(ours[0], theirs),
        peer_scale=5,
    )


@row(1, 1000, 100_000)
def tipping(random: Generator, count: int) -> Contest:
    """Binomial datasets; the peer scans as many values, and refines each change of sign."""
    (wins, trials), m = experiments(random, count), np.geomspace(0.5, 500, 67)
    call = {"y": wins, "trials": trials, "by": jp.each_row, "decision": RULE}

    def peer() -> np.ndarray:
        own, steps = np.nonzero(np.diff(_on_grid(wins, trials, m) > RULE.level, axis=0).T)
        data = wins[own], trials[own]
        return find_root(
            lambda at, *data: sceptical_area(*data, at) - RULE.level,
            (m[steps], m[steps + 1]),
            args=data,
        ).x

    return Contest(
        lambda: jp.tipping_points(jp.Binomial(), **call, prior=sceptic, over=(0.5, 500))[
            "at"
        ].to_numpy(),
        peer,
        relative_gap,
    )


@row(1000, 10 * MILLION)
def coverage(random: Generator, count: int) -> Contest:
    """Normal datasets of 5: for both parameters the coverage, its two tails, width and bias."""
    t, ratios = special.stdtrit(4, 0.975) / 5**0.5, np.sqrt(2 / special.gammainccinv(2, LEVELS))

    def block(span: slice) -> np.ndarray:
        generator = Generator(SFC64(span.start))
        y = generator.standard_normal((5, len(range(count)[span])))
        mean, sd, totals = y.mean(axis=0), y.std(axis=0, ddof=1), []
        for truth, (low, middle, high) in enumerate(
            [mean + np.outer([-t, 0, t], sd), np.outer(ratios, sd)]
        ):
            totals += [(truth < low).sum(), (truth > high).sum(), (high - low).sum(), middle.sum()]
        return np.array(totals)

    def peer() -> float:
        totals: list[np.ndarray] = []
        on_all_cores(lambda span: totals.append(block(span)), count, 2**15)
        return 1 - np.sum(totals, axis=0)[:2].sum() / count

    study = {"truth": {"mu": 0, "sigma": 1}, "n": 5, "reps": count, "seed": random.integers(2**32)}
    return Contest(lambda: jp.coverage(jp.Normal(), **study).coverage[0], peer, absolute_gap)


@row(1, 1000)
def power(_: Generator, count: int) -> Contest:
    """The probability of go in 500 trials, as an exact sum; the size is true values."""
    p, wins = np.linspace(0.1, 0.4, count), np.arange(501.0)

    def peer() -> np.ndarray:
        go = special.betainc(500.5 - wins, wins + 0.5, 0.8) > RULE.level
        return stats.binom.pmf(wins[go], 500, p[:, None]).sum(axis=1)

    study = {"truth": {"p": p}, "n": 1, "trials": 500, "decision": RULE}
    return Contest(
        lambda: jp.operating_characteristics(jp.Binomial(), **study).probability, peer, absolute_gap
    )


@row(1, 1000, 10_000)
def contrast(random: Generator, count: int) -> Contest:
    """P(B > A) and both expected losses, beside a 40-point Gauss-Hermite rule in SciPy."""
    trials = np.round(10 ** random.uniform(2, 4, (count, 1, 1))).repeat(2, axis=1)
    wins = 1.0 * random.binomial(trials.astype(int), 0.2)
    scores, weights = special.roots_hermitenorm(40)
    areas, weights = special.ndtr(scores).clip(1e-16, 1 - 1e-16), weights / weights.sum()

    def block(s: slice) -> np.ndarray:
        (a, c), (b, d) = (each[s].swapaxes(0, 1) + 0.5 for each in (wins, trials - wins))
        x = special.betaincinv(a, b, areas)
        above = special.betainc(d, c, 1 - x)
        loss = (c / (c + d) * special.betainc(d, c + 1, 1 - x) - x * above) @ weights
        return np.column_stack([above @ weights, loss, loss - (c / (c + d) - a / (a + b))[:, 0]])

    def ours() -> np.ndarray:
        table = jp.contrast(jp.fit(jp.Binomial(), y=wins, trials=trials), "p")
        return table[["probability", "loss_a", "loss_b"]].to_numpy()

    return Contest(ours, lambda: threaded(block, count, 3, block=50), absolute_gap)


@row(1, 1000, 10_000)
def sensitivity(random: Generator, count: int) -> Contest:
    """Central differences of binomial summaries in a, b and two powers, beside `betaincinv`."""
    wins, trials = (each[:, None] for each in experiments(random, count))

    def block(s: slice) -> np.ndarray:
        def limits(a: float, b: float, prior: float, likelihood: float) -> np.ndarray:
            pairs = (a, wins[s]), (b, trials[s] - wins[s])
            return special.betaincinv(
                *(1 + prior * (h - 1) + likelihood * k for h, k in pairs), LEVELS
            )

        at = np.array([2.0, 8, 1, 1])
        return np.stack([limits(*at + h) - limits(*at - h) for h in 1e-4 * np.eye(4)], 1) / 2e-4

    call = {"y": wins, "trials": trials, "prior": jp.priors.Beta(2, 8)}
    return Contest(
        lambda: jp.sensitivity(jp.Binomial(), **call)["median"].to_numpy(),
        lambda: threaded(block, count, 4, 3, block=100)[..., 1].ravel(),
        absolute_gap,
    )


@row(1000, MILLION)
def calibration(random: Generator, count: int) -> Contest:
    """Poisson datasets of 10 under a gamma prior; the size is replicates."""

    def block(span: slice) -> np.ndarray:
        generator = Generator(SFC64(span.start))
        rate = generator.standard_gamma(3, len(range(count)[span]))
        total = generator.poisson(rate[:, None], (len(rate), 10)).sum(axis=1)
        return special.gammainc(3 + total, 11 * rate)

    study = {"prior": jp.priors.Gamma(3, 1), "n": 10, "reps": count, "seed": random.integers(2**32)}
    return Contest(
        lambda: jp.calibration(jp.Poisson(), **study).distance[0],
        lambda: stats.kstest(threaded(block, count, block=2000), "uniform").statistic,
        absolute_gap,
    )
