"""Posterior and predictive draws beside NumPy's SFC64 generator."""

from collections.abc import Callable

import numpy as np
from numpy.random import SFC64, Generator

import jaxpost as jp
from bench.harness import Workload, distribution_gap, on_all_cores

DATASETS, DRAWS, BLOCK = 10_000, 1000, 64


def _filled(shape: tuple[int, ...], draw: Callable[[Generator, slice], np.ndarray]) -> np.ndarray:
    out = np.empty(shape)

    def fill(span: slice) -> None:
        out[span] = draw(Generator(SFC64(span.start)), span)

    on_all_cores(fill, len(out), BLOCK)
    return out


def draws(random: Generator) -> Workload:
    """10,000 normal datasets of 3 to 200 values; 1,000 joint draws each."""
    y = [random.normal(5, 2, n) for n in random.integers(3, 201, DATASETS)]

    def peer() -> dict[str, np.ndarray]:
        n, flat = np.array(list(map(len, y))), np.concatenate(y)
        starts = np.cumsum(n) - n
        mean = np.add.reduceat(flat, starts) / n
        squares = np.add.reduceat((flat - mean.repeat(n)) ** 2, starts)
        mu, sigma = np.empty((2, DATASETS, DRAWS))

        def fill(span: slice) -> None:
            generator, m, s = Generator(SFC64(span.start)), mu[span], sigma[span]
            generator.standard_gamma((n[span, None] - 1) / 2, out=s)
            np.sqrt(np.divide(squares[span, None] / 2, s, out=s), out=s)
            generator.standard_normal(out=m)
            m *= s
            m *= n[span, None] ** -0.5
            m += mean[span, None]

        on_all_cores(fill, DATASETS, BLOCK)
        return {"mu": mu, "sigma": sigma}

    return Workload(
        lambda: jp.fit(jp.Normal(), y=y).sample(DRAWS, seed=0),
        peer,
        lambda ours, theirs: max(distribution_gap(ours[name], theirs[name]) for name in ours),
        goal=2,
    )


def _binomial_data(random: Generator) -> tuple[np.ndarray, np.ndarray]:
    trials = np.round(10 ** random.uniform(1, 4, (DATASETS, 1))).astype(int)
    return random.binomial(trials, random.random((DATASETS, 1))), trials


def _beta(generator: Generator, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
    return generator.beta(y + 0.5, trials - y + 0.5, (len(y), DRAWS))


def beta_draws(random: Generator) -> Workload:
    """10,000 binomial datasets; 1,000 draws each."""
    y, trials = _binomial_data(random)
    return Workload(
        lambda: jp.fit(jp.Binomial(), y=y, trials=trials).sample(DRAWS, seed=0)["p"],
        lambda: _filled((DATASETS, DRAWS), lambda g, s: _beta(g, y[s], trials[s])),
        distribution_gap,
    )


def binomial_predictive(random: Generator) -> Workload:
    """10,000 binomial datasets; 1,000 new counts each."""
    y, n = _binomial_data(random)
    return Workload(
        lambda: jp.fit(jp.Binomial(), y=y, trials=n).predict(DRAWS, seed=0),
        lambda: _filled((DATASETS, DRAWS), lambda g, s: g.binomial(n[s], _beta(g, y[s], n[s]))),
        distribution_gap,
    )


def poisson_predictive(random: Generator) -> Workload:
    """10,000 Poisson datasets of 5 counts; 1,000 new counts each."""
    y = random.poisson(10 ** random.uniform(-1, 3, (DATASETS, 1)), (DATASETS, 5))

    def draw(generator: Generator, span: slice) -> np.ndarray:
        shape = y[span].sum(axis=1, keepdims=True) + 0.5
        return generator.poisson(generator.gamma(shape, 1 / 5, (len(shape), DRAWS)))

    return Workload(
        lambda: jp.fit(jp.Poisson(), y=y).predict(DRAWS, seed=0),
        lambda: _filled((DATASETS, DRAWS), draw),
        distribution_gap,
    )


def dirichlet_draws(random: Generator) -> Workload:
    """10,000 multinomial datasets of 4 categories; 250 draws each."""
    y = random.poisson(8, (DATASETS, 1, 4))

    def draw(generator: Generator, span: slice) -> np.ndarray:
        gammas = generator.standard_gamma(y[span] + 0.5, (len(y[span]), 250, 4))
        return gammas / (gammas @ np.ones((4, 1)))

    return Workload(
        lambda: jp.fit(jp.Multinomial(), y=y).sample(250, seed=0)["p"],
        lambda: _filled((DATASETS, 250, 4), draw),
        distribution_gap,
    )


def covariance_draws(random: Generator) -> Workload:
    """2,000 trivariate normal datasets of 30; 500 joint draws each."""
    y = random.normal(size=(2000, 30, 3))

    def draw(generator: Generator, span: slice) -> np.ndarray:
        mean = y[span].mean(axis=1, keepdims=True)
        root = np.linalg.qr(y[span] - mean, mode="r")[:, None]
        size, rows = (len(root), 500, 1), []
        for i in range(3):  # Bartlett's decomposition
            rest = root[:, :, i] - sum(generator.standard_normal(size) * row for row in rows)
            rows.append(rest / np.sqrt(generator.chisquare(29 - i, size)))
        factor = np.stack(rows, axis=2)
        mu = mean[:, None] + generator.standard_normal((*size, 3)) @ factor / 30**0.5
        return np.concatenate([mu, factor.mT @ factor], axis=2)

    return Workload(
        lambda: jp.fit(jp.MultivariateNormal(), y=y).sample(500, seed=0),
        lambda: _filled((2000, 500, 4, 3), draw),
        lambda ours, theirs: distribution_gap(ours["cov"], theirs[:, :, 1:]),
    )


WORKLOADS = [
    draws,
    beta_draws,
    dirichlet_draws,
    covariance_draws,
    poisson_predictive,
    binomial_predictive,
]
