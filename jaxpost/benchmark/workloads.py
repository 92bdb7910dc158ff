"""The standard workloads: for any number of datasets, an input, a public call and its error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.scipy.special import gammaln
from numpy.random import Generator
from scipy import special

import jaxpost as jp
from jaxpost.benchmark import oracles
from jaxpost.benchmark.oracles import LEVELS, some, worst

DRAWS, GIANT = 1000, 10_000
STRENGTHS = np.geomspace(0.5, 500, 200)


class Job(NamedTuple):
    """A workload at one size."""

    inputs: Any
    fit: Callable[[], Any]
    ask: Callable[[Any], Any]
    """From what `fit` returns to the answers."""
    error: Callable[[Any], float]
    """Of the answers."""

    def run(self) -> Any:
        """From the inputs to the answers."""
        return self.ask(self.fit())


@dataclass(frozen=True)
class Workload:
    """Its size counts datasets, or points for `fisher`."""

    make: Callable[..., Job]
    standard_size: int
    tolerance: float
    unit: str = "datasets"
    per_dataset: int = 1
    """The units of work in one dataset."""
    bytes_per_dataset: int = 1000
    """Of input and result, roughly."""
    dtypes: tuple[str, ...] = ("float64",)
    stays_on_device: bool = False

    def job(self, seed: int, size: int, dtype: str = "float64") -> Job:
        """With fresh random input."""
        options = {"dtype": dtype, "on_device": self.stays_on_device}
        return self.make(np.random.default_rng(seed), size, **options if self.dtypes[1:] else {})


@jp.model(support=jp.positive, shape=jp.positive, scale=jp.positive)
def weibull(y: Array, shape: Array, scale: Array) -> Array:
    """As a user would write it."""
    z = shape * jnp.log(y / scale)
    return jnp.log(shape / y) + z - jnp.exp(z)


@jp.model(support=jp.real, loc=jp.real, scale=jp.positive, nu=jp.positive)
def student_t(y: Array, loc: Array, scale: Array, nu: Array) -> Array:
    """As a user would write it."""
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(nu * jnp.pi) / 2
    return constant - jnp.log(scale) - (nu + 1) / 2 * jnp.log1p(((y - loc) / scale) ** 2 / nu)


def lifetimes(random: Generator, count: int, size: int) -> np.ndarray:
    """Weibull values with shapes from 0.5 to 5, and scales over six decades."""
    y = random.weibull(0.5 * 10 ** random.uniform(0, 1, (count, 1)), (count, size))
    y *= 10 ** random.uniform(-2, 4, (count, 1))
    return y


def binary_outcomes(
    random: Generator, count: int, rows: int, covariates: int
) -> tuple[np.ndarray, np.ndarray]:
    """x and y of logistic regressions."""
    x = random.normal(size=(count, rows, covariates))
    eta = (x @ random.normal(0, 0.5, (count, covariates, 1)))[..., 0] - 0.5
    return x, 1.0 * (random.random((count, rows)) < special.expit(eta))


def experiments(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Wins, at rates around 0.25, in 10 to 10,000 trials."""
    trials = np.round(10 ** random.uniform(1, 4, count))
    return 1.0 * random.binomial(trials.astype(int), random.uniform(0.15, 0.35, count)), trials


def sceptic(strength: Any) -> jp.priors.Beta:
    """A prior that is centred on 0.2."""
    return jp.priors.Beta(0.2 * strength, 0.8 * strength)


def sceptical_area(wins: Any, trials: Any, strength: Any) -> np.ndarray:
    """P(p > 0.2) under it, by SciPy."""
    return special.betainc(trials - wins + 0.8 * strength, wins + 0.2 * strength, 0.8)


def limits_in(summary: pd.DataFrame, count: int, at: Any = slice(None)) -> np.ndarray:
    """(datasets, levels, parameters), for the datasets `at` among `count`."""
    columns = (summary[title].to_numpy() for title in ("lower", "median", "upper"))
    return np.stack([column.reshape(count, -1)[at] for column in columns], axis=1)


def draws(random: Generator, count: int, *, dtype: str, on_device: bool, each: int = DRAWS) -> Job:
    """Normal datasets of 3 to 200 values; 1,000 joint draws each."""
    y, at = [random.normal(5, 2, n) for n in random.integers(3, 201, count)], some(count)

    def ask(posterior: jp.Posterior) -> Any:
        return jax.block_until_ready(posterior.sample(each, 0, dtype=dtype, on_device=on_device))

    def error(found: Any) -> float:
        with jax.enable_x64(True):
            mu, sigma = (np.asarray(found[name][at], np.float64) for name in ("mu", "sigma"))
        return oracles.of_normal_draws([y[i] for i in at], mu, sigma)

    return Job(y, lambda: jp.fit(jp.Normal(), y=y), ask, error)


def quantiles(random: Generator, count: int) -> Job:
    """Binomial datasets of 10 to 100,000 trials; the median and the 95% interval."""
    n, at = np.round(10 ** random.uniform(1, 5, (count, 1))).astype(int), some(count)
    y = random.binomial(n, random.random((count, 1)))
    right = special.betaincinv(y[at] + 0.5, n[at] - y[at] + 0.5, LEVELS)
    return Job(
        (y, n),
        lambda: jp.fit(jp.Binomial(), y=y, trials=n),
        lambda posterior: posterior.quantile(LEVELS)["p"],
        lambda found: worst(found[at] / right - 1),
    )


def _grouped_normal(random: Generator, owners: np.ndarray, count: int) -> Job:
    frame = pd.DataFrame({"g": owners, "y": random.normal(5, 2, len(owners))}, copy=False)

    def error(found: pd.DataFrame) -> float:
        rows = frame[frame.g.isin(at := some(count))]
        y = [group.to_numpy() for _, group in rows.groupby("g").y]
        return oracles.of_normal_limits(y, limits_in(found, count, at))

    return Job(
        frame, lambda: jp.fit(jp.Normal(), frame, y="y", by="g"), jp.Posterior.summary, error
    )


def table(random: Generator, count: int) -> Job:
    """Shuffled rows, about 100 to a group, to the normal summary."""
    return _grouped_normal(random, random.integers(0, count, 100 * count), count)


def giant_group(random: Generator, count: int) -> Job:
    """Groups of 5 rows and one that is 10,000 times as large, to the normal summary."""
    return _grouped_normal(random, np.arange(count).repeat(_one_giant(count, 5)), count)


def fisher(random: Generator, count: int) -> Job:
    """The information of a three-parameter Student t, as a custom model."""
    scale, nu = np.exp(random.normal(0, 1.5, count)), 10 ** random.uniform(0, 2, count)
    points, at = {"loc": random.normal(0, 10, count), "scale": scale, "nu": nu}, some(count)
    return Job(
        points,
        lambda: jp.fisher(student_t, points),
        lambda information: information.matrix,
        lambda found: oracles.of_student_information(scale[at], nu[at], found[at]),
    )


def weibull_job(y: Any) -> Job:
    """Limits and means under the custom model, with Jeffreys' prior by autodiff."""

    def ask(posterior: jp.Posterior) -> Any:
        return posterior.quantile(LEVELS), posterior.mean()

    def error(found: Any) -> float:
        at = some(len(y))[:: 1 + len(y[-1]) // 100][::3]
        shape, scale = (found[0][name][at] for name in ("shape", "scale"))
        return oracles.of_weibull_limits([y[i] for i in at], shape, scale)

    return Job(y, lambda: jp.fit(weibull, y=y, prior="jeffreys"), ask, error)


def custom(random: Generator, count: int) -> Job:
    """Weibull datasets of 30."""
    return weibull_job(lifetimes(random, count, 30))


def custom_giant_group(random: Generator, count: int) -> Job:
    """The same, where one dataset is 10,000 times as large."""
    return weibull_job([*lifetimes(random, 1, 30 * GIANT), *lifetimes(random, count - 1, 30)])


def logistic(random: Generator, count: int) -> Job:
    """Regressions of 200 rows and 4 covariates; the mode under Jeffreys' prior."""
    (x, y), at = binary_outcomes(random, count, 200, 4), some(count)
    return Job(
        (x, y),
        lambda: jp.fit(jp.LogisticRegression(), y=y, x=x, prior="jeffreys"),
        lambda posterior: posterior.mode()["beta"],
        lambda found: oracles.of_firth_modes(x[at], y[at], found[at]),
    )


def sweep(random: Generator, count: int) -> Job:
    """Binomial datasets by 200 priors; a tail probability."""
    (wins, trials), at = experiments(random, count), some(count)
    call = {"y": wins, "trials": trials, "by": jp.each_row}
    return Job(
        (wins, trials),
        lambda: jp.sweep(jp.Binomial(), **call, priors=sceptic(STRENGTHS)),
        lambda posterior: posterior.prob("p", above=0.2),
        lambda found: worst(
            found[:, at] - sceptical_area(wins[at], trials[at], STRENGTHS[:, None])
        ),
    )


def _one_giant(count: int, usual: int) -> np.ndarray:
    return np.append(usual * GIANT, np.full(count - 1, usual))


_DRAWS: dict[str, Any] = {
    "unit": "draws",
    "per_dataset": DRAWS,
    "bytes_per_dataset": 17_000,
    "dtypes": ("float64", "float32"),
}
WORKLOADS = {
    "draws": Workload(draws, 10_000, 2.7, **_DRAWS),
    "draws-on-device": Workload(draws, 10_000, 2.7, **_DRAWS, stays_on_device=True),
    "quantiles": Workload(quantiles, 1_000_000, 1e-9, "quantiles", 3, 40),
    "table": Workload(table, 100_000, 1e-9, "rows", 100, 1700),
    "giant-group": Workload(giant_group, 100_000, 1e-9, bytes_per_dataset=200),
    "fisher": Workload(fisher, 20_000, 1e-6, "matrices", 1, 100),
    "custom": Workload(custom, 10_000, 0.01, bytes_per_dataset=300),
    "custom-giant-group": Workload(custom_giant_group, 10_000, 0.01, bytes_per_dataset=400),
    "logistic": Workload(logistic, 10_000, 1e-4, bytes_per_dataset=8000),
    "sweep": Workload(sweep, 10_000, 1e-9, "probabilities", len(STRENGTHS), 1600),
}
