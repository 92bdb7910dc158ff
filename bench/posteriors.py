"""Posteriors without a closed form, beside BlackJAX's NUTS and firthmodels."""

from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from numpy.random import Generator
from scipy import special

import jaxpost as jp
from bench.harness import Workload
from jaxpost.batch.workers import core_count

LEVELS = np.array([0.025, 0.5, 0.975])


@jp.model(support=jp.positive, shape=jp.positive, scale=jp.positive)
def weibull(y: Array, shape: Array, scale: Array) -> Array:
    """As a user would write it."""
    z = shape * jnp.log(y / scale)
    return jnp.log(shape / y) + z - jnp.exp(z)


@jp.model(support=jp.counts, rate=jp.positive, zero=jp.unit)
def inflated_poisson(y: Array, rate: Array, zero: Array) -> Array:
    """A Poisson count, or with probability `zero` a 0."""
    counted = jnp.log1p(-zero) + y * jnp.log(rate) - rate - gammaln(y + 1)
    return jnp.where(y == 0, jnp.logaddexp(jnp.log(zero), counted), counted)


def nuts(
    log_density: Callable[[Array, Any], Array], start: Callable[[Any], Array]
) -> Callable[[Any], np.ndarray]:
    """300 steps of warm-up and 1,000 draws for each dataset in turn; gives their quantiles."""

    def one(key: Array, data: Any) -> Array:
        def target(free: Array) -> Array:
            return log_density(free, data)

        (state, tuned), _ = blackjax.window_adaptation(blackjax.nuts, target).run(
            key, start(data), 300
        )
        step = blackjax.nuts(target, **tuned).step

        def move(state: Any, key: Array) -> tuple[Any, Array]:
            state = step(key, state)[0]
            return state, state.position

        return jax.lax.scan(move, state, jax.random.split(jax.random.fold_in(key, 1), 1000))[1]

    @jax.jit
    def every(data: Any) -> Array:
        keys = jax.random.split(jax.random.key(0), len(jax.tree.leaves(data)[0]))
        if jax.default_backend() == "cpu":
            return jax.lax.map(lambda pair: one(*pair), (keys, data))
        return jax.vmap(one)(keys, data)

    def run(data: Any) -> np.ndarray:
        with jax.enable_x64(True):
            return np.quantile(np.asarray(every(data)), LEVELS, axis=1).transpose(1, 2, 0)

    return run


def _beside_nuts(
    fit: Callable[[], Any],
    peer: Callable[[Any], np.ndarray],
    data: Any,
    free: Callable[[Any], np.ndarray],
    goal: float = 1,
) -> Workload:
    """The peer runs on the first datasets, on one core. The gap is its typical error, in sds."""
    count = len(jax.tree.leaves(data)[0])
    part = count if jax.default_backend() != "cpu" else max(2, count // 50)
    cores = core_count() if jax.default_backend() == "cpu" else 1

    def ours() -> tuple[Any, Any]:
        posterior = fit()
        return posterior.quantile(LEVELS), posterior.mean()

    def gap(found: tuple[Any, Any], theirs: np.ndarray) -> float:
        mine = free(found[0])[:part]
        return float(np.nanmedian(abs(mine - theirs).max(axis=-1) * 3.92 / np.ptp(mine, axis=-1)))

    first = jax.tree.map(lambda a: a[:part], data)
    return Workload(ours, lambda: peer(first), gap, goal, count / part / cores)


def _weibull_log_posterior(free: Array, data: tuple[Array, Array]) -> Array:
    """Under Jeffreys' rule without censoring, and under the default prior with it."""
    log_y, failed = data
    z = jnp.exp(free[0]) * (log_y - free[1])
    if failed is None:
        return (free[0] + z - jnp.exp(z)).sum() + free[0]
    return (failed * (free[0] + z) - jnp.exp(z)).sum()


def _weibull_workload(
    fit: Callable[[], Any], y: np.ndarray, failed: Any = None, goal: float = 1
) -> Workload:
    peer = nuts(_weibull_log_posterior, lambda data: jnp.stack([0.0, data[0].mean()]))
    return _beside_nuts(
        fit,
        peer,
        (np.log(y), failed),
        lambda q: np.log(np.stack([q["shape"], q["scale"]], axis=1)),
        goal,
    )


def lifetimes(random: Generator, count: int, size: int) -> np.ndarray:
    """Shapes from 0.5 to 5, and scales over six decades."""
    shape, scale = (
        0.5 * 10 ** random.uniform(0, 1, (count, 1)),
        10 ** random.uniform(-2, 4, (count, 1)),
    )
    return scale * random.weibull(shape, (count, size))


def custom(random: Generator) -> Workload:
    """10,000 Weibull datasets of 30 as a custom model, with Jeffreys' prior by autodiff."""
    y = lifetimes(random, 10_000, 30)
    return _weibull_workload(lambda: jp.fit(weibull, y=y, prior="jeffreys"), y, goal=20)


def long_datasets(random: Generator) -> Workload:
    """The same for 200 datasets of 10,000."""
    y = lifetimes(random, 200, 10_000)
    return _weibull_workload(lambda: jp.fit(weibull, y=y, prior="jeffreys"), y)


def _censored(random: Generator, model: jp.Model, count: int) -> Workload:
    y = lifetimes(random, count, 30)
    cut_off = np.quantile(y, 0.6, axis=1, keepdims=True)
    return _weibull_workload(
        lambda: jp.fit(model, y=y, censor_at=cut_off), np.minimum(y, cut_off), 1.0 * (y < cut_off)
    )


def censored(random: Generator) -> Workload:
    """10,000 lots of 30 under the built-in Weibull, each with a cut-off of its own."""
    return _censored(random, jp.Weibull(), 10_000)


def censored_custom(random: Generator) -> Workload:
    """1,000 such lots under the custom model, whose survival function comes by quadrature."""
    return _censored(random, weibull, 1000)


def discrete_custom(random: Generator) -> Workload:
    """10,000 zero-inflated Poisson datasets of 100. The peer's prior is derived by hand."""
    count = 10_000
    y = (
        1.0
        * random.poisson(random.uniform(2, 8, (count, 1)), (count, 100))
        * (random.random((count, 100)) > 0.3)
    )

    def log_posterior(free: Array, data: Array) -> Array:
        (zeros, total), rate, zero = data, jnp.exp(free[0]), jax.nn.sigmoid(free[1])
        none = zero + (1 - zero) * jnp.exp(-rate)
        likelihood = (
            zeros * jnp.log(none) + (100 - zeros) * (jnp.log1p(-zero) - rate) + total * free[0]
        )
        prior = jnp.log((1 - (1 + rate) * jnp.exp(-rate)) / (rate * none)) / 2
        return likelihood + prior + free[0] + jnp.log(zero * (1 - zero))

    return _beside_nuts(
        lambda: jp.fit(inflated_poisson, y=y),
        nuts(log_posterior, lambda _: jnp.zeros(2)),
        np.column_stack([(y == 0).sum(axis=1), y.sum(axis=1)]),
        lambda q: np.stack([np.log(q["rate"]), special.logit(q["zero"])], axis=1),
    )


def _binary_data(
    random: Generator, count: int, rows: int, covariates: int
) -> tuple[np.ndarray, np.ndarray]:
    x, beta = (
        random.normal(size=(count, rows, covariates)),
        random.normal(0, 0.5, (count, 1, covariates)),
    )
    return x, 1.0 * (random.random((count, rows)) < special.expit((x * beta).sum(axis=-1) - 0.5))


def ten_parameters(random: Generator) -> Workload:
    """100 logistic regressions of 200 rows and 9 covariates, under Jeffreys' prior."""
    x, y = _binary_data(random, 100, 200, 9)

    def log_posterior(beta: Array, data: tuple[Array, Array]) -> Array:
        design = jnp.column_stack([jnp.ones(200), data[0]])
        eta = design @ beta
        root = jnp.linalg.cholesky(
            (design.T * (jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta))) @ design
        )
        return (data[1] * eta - jax.nn.softplus(eta)).sum() + jnp.log(jnp.diagonal(root)).sum()

    return _beside_nuts(
        lambda: jp.fit(jp.LogisticRegression(), y=y, x=x),
        nuts(log_posterior, lambda _: jnp.zeros(10)),
        (x, y),
        lambda q: q["beta"].swapaxes(1, 2),
    )


def logistic(random: Generator) -> Workload:
    """10,000 regressions of 200 rows and 4 covariates; the peer is timed on 1,000, on one core."""
    from firthmodels import FirthLogisticRegression

    x, y = _binary_data(random, 10_000, 200, 4)

    def peer() -> np.ndarray:
        fits = (FirthLogisticRegression(backend="numba").fit(x[i], y[i]) for i in range(1000))
        return np.array([np.append(each.intercept_, each.coef_) for each in fits])

    return Workload(
        lambda: jp.fit(jp.LogisticRegression(), y=y, x=x, prior="jeffreys").mode()["beta"],
        peer,
        lambda ours, theirs: float(abs(ours[:1000] - theirs).max()),
        goal=3,
        peer_scale=10 / core_count(),
    )


WORKLOADS = [
    custom,
    logistic,
    discrete_custom,
    censored,
    censored_custom,
    long_datasets,
    ten_parameters,
]
