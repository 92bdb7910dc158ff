"""Exact summaries beside NumPy's arithmetic and SciPy's special functions."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special
from scipy.optimize.elementwise import find_root

import jaxpost as jp
from bench.harness import MILLION, Contest, absolute_gap, one_core, relative_gap, row, threaded
from jaxpost.benchmark import workloads
from jaxpost.benchmark.oracles import LEVELS, normal_quantiles


def _extreme_counts(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """From 1 to 1e9 trials, at rates down to 1e-6."""
    trials = np.round(10 ** random.uniform(0, 9, (count, 1)))
    return 1.0 * random.binomial(
        trials.astype(int), 10 ** random.uniform(-6, 0, (count, 1))
    ), trials


def _beta_quantiles(y: np.ndarray, n: np.ndarray) -> np.ndarray:
    return threaded(lambda s: special.betaincinv(y[s] + 0.5, n[s] - y[s] + 0.5, LEVELS), len(y), 3)


def _summary_gap(ours: pd.DataFrame, theirs: np.ndarray) -> float:
    ends = workloads.limits_in(ours, len(theirs))
    return float((np.abs(ends - theirs) / (theirs[:, 2:] - theirs[:, :1])).max())


@row(1, 1000, MILLION, goal=3)
def quantiles(random: Generator, count: int) -> Contest:
    """The standard workload."""
    job = workloads.quantiles(random, count)
    return Contest(job.run, lambda: _beta_quantiles(*job.inputs), relative_gap, inputs=job.inputs)


@row(1, 1000, 100_000)
def extreme_quantiles(random: Generator, count: int) -> Contest:
    """The same for tiny and huge counts."""
    y, n = _extreme_counts(random, count)
    return Contest(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).quantile(LEVELS)["p"],
        lambda: _beta_quantiles(y, n),
        relative_gap,
        inputs=(y, n),
    )


@row(1, 1000, MILLION)
def poisson_quantiles(random: Generator, count: int) -> Contest:
    """Poisson datasets with exposures, a third of them with no event."""
    exposure = 10 ** random.uniform(-2, 4, (count, 1))
    y = random.poisson(exposure)
    return Contest(
        lambda: jp.fit(jp.Poisson(), y=y, exposure=exposure).quantile(LEVELS)["rate"],
        lambda: threaded(lambda s: special.gammaincinv(y[s] + 0.5, LEVELS) / exposure[s], count, 3),
        relative_gap,
        inputs=(y, exposure),
    )


@row(1, 1000, MILLION)
def tail_areas(random: Generator, count: int) -> Contest:
    """Binomial datasets; a tail probability."""
    y, n = workloads.quantiles(random, count).inputs
    return Contest(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).prob("p", below=0.4)[:, None],
        lambda: threaded(
            lambda s: special.betainc(y[s] + 0.5, n[s] - y[s] + 0.5, 0.4), count, 1, block=2000
        ),
        absolute_gap,
        inputs=(y, n),
    )


@row(1, 1000, MILLION)
def moments(random: Generator, count: int) -> Contest:
    """Binomial means and sds, beside the bare formula."""
    y, n = _extreme_counts(random, count)

    def peer() -> np.ndarray:
        mean = (y[:, 0] + 0.5) / (n[:, 0] + 1)
        return np.sqrt(mean * (1 - mean) / (n[:, 0] + 2))

    return Contest(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).sd()["p"], peer, relative_gap, inputs=(y, n)
    )


@row(1, 1000, MILLION)
def evidence(random: Generator, count: int) -> Contest:
    """Binomial marginal likelihoods, beside `betaln`."""
    (y, n), prior = workloads.quantiles(random, count).inputs, jp.priors.Beta(2, 3)

    def block(s: slice) -> np.ndarray:
        ways = -np.log1p(n[s]) - special.betaln(y[s] + 1, n[s] - y[s] + 1)
        return ways + special.betaln(y[s] + 2, n[s] - y[s] + 3) - special.betaln(2, 3)

    return Contest(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n, prior=prior).log_evidence()[:, None],
        lambda: threaded(block, count, 1, block=2000),
        absolute_gap,
        inputs=(y, n),
    )


@row(1, 1000, MILLION)
def shortest_intervals(random: Generator, count: int) -> Contest:
    """Poisson datasets, beside `find_root` on equal densities, which gets at most 20,000."""
    y, part = 1.0 + random.poisson(10 ** random.uniform(0, 4, (count, 1))), min(count, 20_000)

    def ends(area: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return special.gammaincinv(shape, area), special.gammainccinv(shape, 0.05 - area)

    def slope(area: np.ndarray, shape: np.ndarray) -> np.ndarray:
        low, high = ends(area, shape)
        return (shape - 1) * np.log(high / low) - (high - low)

    def peer() -> np.ndarray:
        shape = y[:part, 0] + 0.5
        root = find_root(slope, (1e-9, 0.025), args=(shape,), tolerances={"xrtol": 1e-9})
        return np.column_stack(ends(root.x, shape))

    return Contest(
        lambda: jp.fit(jp.Poisson(), y=y).interval(kind="hdi")["rate"],
        peer,
        lambda ours, theirs: relative_gap(ours[:part], theirs),
        one_core(count, part),
        y,
    )


@row(1, 1000)
def derived(random: Generator, count: int) -> Contest:
    """sigma / mu of normal datasets. The peer's 100,000 draws give about 0.01 sd; it gets 20."""
    y, part = random.normal(10, 2, (count, 30)), min(count, 20)

    def cv(mu: float, sigma: float) -> float:
        return sigma / mu

    def peer() -> np.ndarray:
        size = part, 100_000
        sigma = y[:part].std(axis=1, keepdims=True) * np.sqrt(
            15 / random.standard_gamma(14.5, size)
        )
        mu = y[:part].mean(axis=1, keepdims=True) + sigma * random.standard_normal(size) / 30**0.5
        return np.quantile(sigma / mu, LEVELS, axis=1).T

    return Contest(
        lambda: jp.fit(jp.Normal(), y=y).derive(cv).quantile(LEVELS),
        peer,
        lambda ours, theirs: absolute_gap(ours["cv"][:part], theirs) / np.ptp(theirs[0]) * 3.92,
        one_core(count, part),
        y,
    )


def _beside_groupby(frame: pd.DataFrame) -> Contest:
    def peer() -> np.ndarray:
        found = frame.groupby("g").y.agg(["count", "mean", "var"])
        n, mean, variance = found.to_numpy().T[..., None]
        parts = n - 1, mean, np.sqrt(variance / n), variance * (n - 1)
        return threaded(lambda s: normal_quantiles(*(part[s] for part in parts)), len(n), 3, 2)

    return Contest(
        lambda: jp.fit(jp.Normal(), frame, y="y", by="g").summary(),
        peer,
        _summary_gap,
        inputs=frame,
    )


@row(1, 1000, 100_000, goal=2)
def table(random: Generator, count: int) -> Contest:
    """The standard workload."""
    return _beside_groupby(workloads.table(random, count).inputs)


@row(1, 1000, MILLION)
def ragged_table(random: Generator, count: int) -> Contest:
    """Shuffled groups of 3 to 100,000 rows, with text labels."""
    sizes = np.minimum(3 / random.random(count) ** 0.7, 1e5).astype(int)
    labels = pd.array([f"lot {i:x}" for i in range(count)], "str")
    owners = random.permutation(np.arange(count).repeat(sizes))
    return _beside_groupby(
        pd.DataFrame({"g": labels[owners], "y": random.normal(size=len(owners))})
    )


@row(1, 1000, 100_000)
def regression(random: Generator, count: int) -> Contest:
    """Linear regressions of 50 rows and 4 covariates, to the summary."""
    x = random.normal(size=(count, 50, 4))
    y = x.sum(axis=-1) + random.normal(size=(count, 50))

    def block(span: slice) -> np.ndarray:
        root = np.linalg.qr(np.dstack([np.ones_like(y[span]), x[span], y[span]]), mode="r")
        inverse, squares = np.linalg.inv(root[:, :5, :5]), root[:, 5, 5:] ** 2
        scale = np.sqrt((inverse**2).sum(axis=2) * squares / 45)
        centre = (inverse @ root[:, :5, 5:])[..., 0]
        return normal_quantiles(np.full((1, 1), 45.0), centre, scale, squares)

    return Contest(
        lambda: jp.fit(jp.LinearRegression(), y=y, x=x).summary(),
        lambda: threaded(block, count, 3, 6),
        _summary_gap,
        inputs=(x, y),
    )


@row(1, 1000, MILLION)
def multinomial(random: Generator, count: int) -> Contest:
    """Datasets of 4 categories with small counts; the median and the 95% interval."""
    y = 1.0 * random.poisson(10 ** random.uniform(-1, 2, (count, 1, 4)))

    def block(span: slice) -> np.ndarray:
        a = y[span] + 0.5
        return special.betaincinv(a, a.sum(axis=-1, keepdims=True) - a, LEVELS[:, None])

    part = min(count, 50_000)
    return Contest(
        lambda: jp.fit(jp.Multinomial(), y=y).quantile(LEVELS)["p"],
        lambda: threaded(block, part, 3, 4),
        lambda ours, theirs: relative_gap(ours[:part], theirs),
        count / part,
        y,
    )
