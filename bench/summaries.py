"""Exact summaries beside SciPy's special functions."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

import jaxpost as jp
from bench.harness import Workload, on_all_cores, relative_gap

LEVELS = np.array([0.025, 0.5, 0.975])
MILLION = 1_000_000


def _threaded(function: Callable[[slice], np.ndarray], *shape: int) -> np.ndarray:
    out = np.empty(shape)

    def fill(span: slice) -> None:
        out[span] = function(span)

    on_all_cores(fill, shape[0], max(shape[0] // 50, 1))
    return out


def _binomial_data(random: Generator) -> tuple[np.ndarray, np.ndarray]:
    trials = np.round(10 ** random.uniform(1, 5, (MILLION, 1))).astype(int)
    return random.binomial(trials, random.random((MILLION, 1))), trials


def quantiles(random: Generator) -> Workload:
    """1,000,000 binomial datasets of 10 to 100,000 trials; median and 95% interval."""
    y, n = _binomial_data(random)
    return Workload(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).quantile(LEVELS)["p"],
        lambda: _threaded(
            lambda s: special.betaincinv(y[s] + 0.5, n[s] - y[s] + 0.5, LEVELS), MILLION, 3
        ),
        relative_gap,
        goal=3,
    )


def tail_areas(random: Generator) -> Workload:
    """1,000,000 binomial datasets; a tail probability."""
    y, n = _binomial_data(random)
    return Workload(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).prob("p", below=0.4),
        lambda: _threaded(
            lambda s: special.betainc(y[s] + 0.5, n[s] - y[s] + 0.5, 0.4), MILLION, 1
        ),
        lambda ours, theirs: float(np.abs(ours - theirs[:, 0]).max()),
    )


def poisson_quantiles(random: Generator) -> Workload:
    """1,000,000 Poisson datasets with exposures; median and 95% interval."""
    exposure = 10 ** random.uniform(-1, 4, (MILLION, 1))
    y = random.poisson(exposure)
    return Workload(
        lambda: jp.fit(jp.Poisson(), y=y, exposure=exposure).quantile(LEVELS)["rate"],
        lambda: _threaded(
            lambda s: special.gammaincinv(y[s] + 0.5, LEVELS) / exposure[s], MILLION, 3
        ),
        relative_gap,
    )


def _normal_quantiles(
    df: np.ndarray, centre: np.ndarray, scale: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """(datasets, levels, parameters), with sigma last."""
    t = special.stdtrit(df, LEVELS[2]) * np.array([-1, 0, 1])
    sigma = np.sqrt(squares / 2 / special.gammainccinv(df / 2, LEVELS))
    return np.dstack([centre[:, None] + t[..., None] * scale[:, None], sigma])


def _summary_gap(ours: pd.DataFrame, theirs: np.ndarray) -> float:
    ends = ours[["lower", "median", "upper"]].to_numpy().reshape(len(theirs), -1, 3).mT
    return float((np.abs(ends - theirs) / (theirs[:, 2:] - theirs[:, :1])).max())


def table(random: Generator) -> Workload:
    """10,000,000 shuffled rows in 100,000 groups, to the normal summary."""
    frame = pd.DataFrame({"g": random.integers(0, 10**5, 10**7), "y": random.normal(5, 2, 10**7)})

    def peer() -> np.ndarray:
        n, mean, variance = (
            frame.groupby("g").y.agg(["count", "mean", "var"]).to_numpy().T[..., None]
        )
        parts = n - 1, mean, np.sqrt(variance / n), variance * (n - 1)
        return _threaded(lambda s: _normal_quantiles(*(part[s] for part in parts)), len(n), 3, 2)

    return Workload(
        lambda: jp.fit(jp.Normal(), frame, y="y", by="g").summary(), peer, _summary_gap, goal=2
    )


def regression(random: Generator) -> Workload:
    """10,000 linear regressions of 50 rows and 4 covariates, to the summary."""
    x = random.normal(size=(10_000, 50, 4))
    y = x.sum(axis=-1) + random.normal(size=(10_000, 50))

    def block(span: slice) -> np.ndarray:
        root = np.linalg.qr(np.dstack([np.ones_like(y[span]), x[span], y[span]]), mode="r")
        inverse, squares = np.linalg.inv(root[:, :5, :5]), root[:, 5, 5:] ** 2
        scale = np.sqrt((inverse**2).sum(axis=2) * squares / 45)
        return _normal_quantiles(
            np.full((1, 1), 45.0), (inverse @ root[:, :5, 5:])[..., 0], scale, squares
        )

    return Workload(
        lambda: jp.fit(jp.LinearRegression(), y=y, x=x).summary(),
        lambda: _threaded(block, 10_000, 3, 6),
        _summary_gap,
    )


WORKLOADS = [quantiles, poisson_quantiles, tail_areas, table, regression]
