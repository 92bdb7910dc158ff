"""Posterior and predictive draws beside NumPy's SFC64 generator."""

from collections.abc import Callable

import numpy as np
from numpy.random import SFC64, Generator

import jaxpost as jp
from bench.harness import Contest, distribution_gap, on_all_cores, row
from jaxpost.benchmark import workloads
from jaxpost.benchmark.workloads import DRAWS

BLOCK = 64
SIZES = 1, 1000, 10_000


def _filled(shape: tuple[int, ...], draw: Callable[[Generator, slice], np.ndarray]) -> np.ndarray:
    out = np.empty(shape)

    def fill(span: slice) -> None:
        out[span] = draw(Generator(SFC64(span.start)), span)

    on_all_cores(fill, len(out), BLOCK)
    return out


@row(*SIZES, goal=2)
def draws(random: Generator, count: int) -> Contest:
    """Of normal datasets of 3 to 200 values; 1,000 joint draws each."""
    job = workloads.draws(random, count, dtype="float64", on_device=False)
    y = job.inputs

    def peer() -> dict[str, np.ndarray]:
        n, flat = np.array(list(map(len, y))), np.concatenate(y)
        starts = np.cumsum(n) - n
        mean = np.add.reduceat(flat, starts) / n
        squares = np.add.reduceat((flat - mean.repeat(n)) ** 2, starts)
        mu, sigma = np.empty((2, count, DRAWS))

        def fill(span: slice) -> None:
            generator, m, s = Generator(SFC64(span.start)), mu[span], sigma[span]
            generator.standard_gamma((n[span, None] - 1) / 2, out=s)
            np.sqrt(np.divide(squares[span, None] / 2, s, out=s), out=s)
            generator.standard_normal(out=m)
            m *= s
            m *= n[span, None] ** -0.5
            m += mean[span, None]

        on_all_cores(fill, count, BLOCK)
        return {"mu": mu, "sigma": sigma}

    return Contest(
        job.run,
        peer,
        lambda ours, theirs: max(distribution_gap(ours[name], theirs[name]) for name in ours),
        inputs=y,
    )


def _binomial_data(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    trials = np.round(10 ** random.uniform(1, 4, (count, 1))).astype(int)
    return random.binomial(trials, random.random((count, 1))), trials


def _beta(generator: Generator, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
    return generator.beta(y + 0.5, trials - y + 0.5, (len(y), DRAWS))


@row(*SIZES)
def beta_draws(random: Generator, count: int) -> Contest:
    """Of binomial datasets; 1,000 draws each."""
    y, trials = _binomial_data(random, count)
    return Contest(
        lambda: jp.fit(jp.Binomial(), y=y, trials=trials).sample(DRAWS, seed=0)["p"],
        lambda: _filled((count, DRAWS), lambda g, s: _beta(g, y[s], trials[s])),
        distribution_gap,
    )


@row(*SIZES)
def binomial_predictive(random: Generator, count: int) -> Contest:
    """Of binomial datasets; 1,000 new counts each."""
    y, n = _binomial_data(random, count)
    return Contest(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).predict(DRAWS, seed=0),
        lambda: _filled((count, DRAWS), lambda g, s: g.binomial(n[s], _beta(g, y[s], n[s]))),
        distribution_gap,
    )


@row(*SIZES)
def poisson_predictive(random: Generator, count: int) -> Contest:
    """Of Poisson datasets of 5 counts; 1,000 new counts each."""
    y = random.poisson(10 ** random.uniform(-1, 3, (count, 1)), (count, 5))

    def draw(generator: Generator, span: slice) -> np.ndarray:
        shape = y[span].sum(axis=1, keepdims=True) + 0.5
        return generator.poisson(generator.gamma(shape, 1 / 5, (len(shape), DRAWS)))

    return Contest(
        lambda: jp.fit(jp.Poisson(), y=y).predict(DRAWS, seed=0),
        lambda: _filled((count, DRAWS), draw),
        distribution_gap,
    )


@row(*SIZES)
def dirichlet_draws(random: Generator, count: int) -> Contest:
    """Of multinomial datasets of 4 categories; 250 draws each."""
    y = random.poisson(8, (count, 1, 4))

    def draw(generator: Generator, span: slice) -> np.ndarray:
        gammas = generator.standard_gamma(y[span] + 0.5, (len(y[span]), 250, 4))
        return gammas / (gammas @ np.ones((4, 1)))

    return Contest(
        lambda: jp.fit(jp.Multinomial(), y=y).sample(250, seed=0)["p"],
        lambda: _filled((count, 250, 4), draw),
        distribution_gap,
    )


@row(*SIZES)
def covariance_draws(random: Generator, count: int) -> Contest:
    """Of trivariate normal datasets of 30; 500 joint draws each."""
    y = random.normal(size=(count, 30, 3))

    def draw(generator: Generator, span: slice) -> np.ndarray:
        mean = y[span].mean(axis=1, keepdims=True)
        root = np.linalg.qr(y[span] - mean, mode="r")[:, None]
        size, rows = (len(root), 500, 1), []
        for i in range(3):  # Bartlett's decomposition
            rest = root[:, :, i] - sum(
                generator.standard_normal(size) * earlier for earlier in rows
            )
            rows.append(rest / np.sqrt(generator.chisquare(29 - i, size)))
        factor = np.stack(rows, axis=2)
        mu = mean[:, None] + generator.standard_normal((*size, 3)) @ factor / 30**0.5
        return np.concatenate([mu, factor.mT @ factor], axis=2)

    return Contest(
        lambda: jp.fit(jp.MultivariateNormal(), y=y).sample(500, seed=0),
        lambda: _filled((count, 500, 4, 3), draw),
        lambda ours, theirs: distribution_gap(ours["cov"], theirs[:, :, 1:]),
    )
