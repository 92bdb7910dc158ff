"""Posteriors without a closed form, beside BlackJAX's NUTS and firthmodels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, polygamma
from jax.scipy.stats import t
from numpy.random import Generator
from scipy import special

import jaxpost as jp
from bench.harness import Contest, absolute_gap, one_core, row, threaded
from jaxpost.batch.devices import current
from jaxpost.benchmark import workloads
from jaxpost.benchmark.oracles import LEVELS
from jaxpost.benchmark.workloads import binary_outcomes, lifetimes, weibull

SIZES = 1, 1000, 10_000


@jp.model(support=jp.counts, rate=jp.positive, zero=jp.unit)
def inflated_poisson(y: Array, rate: Array, zero: Array) -> Array:
    """A Poisson count, or with probability `zero` a 0."""
    counted = jnp.log1p(-zero) + y * jnp.log(rate) - rate - gammaln(y + 1)
    return jnp.where(y == 0, jnp.logaddexp(jnp.log(zero), counted), counted)


def nuts(
    log_density: Callable[[Array, Any], Array], start: Callable[[Any], Array]
) -> Callable[[Any], np.ndarray]:
    """300 steps of warm-up and 1,000 draws for each dataset in turn; gives their quantiles."""

    import blackjax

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
        if not current().accelerated:
            return jax.lax.map(lambda pair: one(*pair), (keys, data))
        return jax.vmap(one)(keys, data)

    def run(data: Any) -> np.ndarray:
        with jax.enable_x64(True):
            return np.quantile(np.asarray(every(data)), LEVELS, axis=1).transpose(1, 2, 0)

    return run


def _limits(posterior: jp.Posterior) -> Any:
    return posterior.quantile(LEVELS), posterior.mean()


def _beside_nuts(
    ours: Callable[[], Any],
    peer: Callable[[Any], np.ndarray],
    data: Any,
    free: Callable[[Any], Any],
) -> Contest:
    """The peer runs on the first datasets, on one core. The gap is its typical error, in sds.

    `ours` gives quantiles first, which `free` takes to the peer's coordinates.
    """
    count, on_cpu = len(jax.tree.leaves(data)[0]), not current().accelerated
    part = max(min(2, count), count // 50) if on_cpu else count

    def gap(found: tuple[Any, Any], theirs: np.ndarray) -> float:
        mine = free(found[0])[:part]
        return float(np.nanmedian(abs(mine - theirs).max(axis=-1) * 3.92 / np.ptp(mine, axis=-1)))

    first = jax.tree.map(lambda a: a[:part], data)
    return Contest(ours, lambda: peer(first), gap, one_core(count, part) if on_cpu else 1, data)


def _logs(quantiles: Any) -> np.ndarray:
    return np.log(np.stack(list(quantiles.values()), axis=1))


def _weibull_log_posterior(free: Array, data: tuple[Array, Array]) -> Array:
    """Under Jeffreys' rule without censoring, and under the default prior with it."""
    log_y, failed = data
    z = jnp.exp(free[0]) * (log_y - free[1])
    if failed is None:
        return (free[0] + z - jnp.exp(z)).sum() + free[0]
    return (failed * (free[0] + z) - jnp.exp(z)).sum()


_WEIBULL_NUTS = _weibull_log_posterior, lambda data: jnp.stack([0.0, data[0].mean()])


def _beside_weibull_nuts(ours: Callable[[], Any], y: np.ndarray, failed: Any = None) -> Contest:
    return _beside_nuts(ours, nuts(*_WEIBULL_NUTS), (np.log(y), failed), _logs)


@row(*SIZES, goal=20)
def custom(random: Generator, count: int) -> Contest:
    """The standard workload."""
    job = workloads.custom(random, count)
    return _beside_weibull_nuts(job.run, job.inputs)


@row(1, 200)
def long_datasets(random: Generator, count: int) -> Contest:
    """The same for datasets of 10,000."""
    job = workloads.weibull_job(lifetimes(random, count, 10_000))
    return _beside_weibull_nuts(job.run, job.inputs)


def _more_of_custom(random: Generator, count: int, ask: Callable[[jp.Posterior], Any]) -> Contest:
    job = workloads.custom(random, count)

    def ours() -> Any:
        posterior = job.fit()
        return posterior.quantile(LEVELS), ask(posterior)

    return _beside_weibull_nuts(ours, job.inputs)


@row(1, 1000)
def custom_draws(random: Generator, count: int) -> Contest:
    """As `custom`, with 1,000 independent draws. The peer's draws cost it nothing more."""
    return _more_of_custom(random, count, lambda posterior: posterior.sample(1000, seed=0))


@row(1, 100)
def custom_predictive(random: Generator, count: int) -> Contest:
    """With 1,000 new outcomes, by inverting the density."""
    return _more_of_custom(random, count, lambda posterior: posterior.predict(1000, seed=0))


@row(1, 1000)
def custom_shortest(random: Generator, count: int) -> Contest:
    """With highest-density intervals and the mode."""
    return _more_of_custom(random, count, lambda p: (p.interval(kind="hdi"), p.mode()))


@row(1, 1000)
def custom_derived(random: Generator, count: int) -> Contest:
    """With the B10 life."""

    def b10(shape: Array, scale: Array) -> Array:
        return scale * (-jnp.log(0.9)) ** (1 / shape)

    return _more_of_custom(random, count, lambda posterior: posterior.derive(b10).interval())


def _censored(random: Generator, model: jp.Model, count: int) -> Contest:
    y = lifetimes(random, count, 30)
    cut_off = np.quantile(y, 0.6, axis=1, keepdims=True)
    return _beside_weibull_nuts(
        lambda: _limits(jp.fit(model, y=y, censor_at=cut_off)),
        np.minimum(y, cut_off),
        1.0 * (y < cut_off),
    )


@row(*SIZES)
def censored(random: Generator, count: int) -> Contest:
    """Lots of 30 under the built-in Weibull, each with a cut-off of its own."""
    return _censored(random, jp.Weibull(), count)


@row(1, 1000)
def censored_custom(random: Generator, count: int) -> Contest:
    """Such lots under the custom model, whose survival function comes by quadrature."""
    return _censored(random, weibull, count)


@jp.model(support=jp.positive, shape=jp.positive, rate=jp.positive)
def custom_gamma(y: Array, shape: Array, rate: Array) -> Array:
    """An exponential family, which jaxpost must find out for itself."""
    return shape * jnp.log(rate * y) - jnp.log(y) - rate * y - gammaln(shape)


@row(1, 1000)
def exponential_family(random: Generator, count: int) -> Contest:
    """Gamma datasets of 10,000 with shapes below 1. The peer is given the statistics."""
    y = random.gamma(random.uniform(0.2, 1, (count, 1)), 3, (count, 10_000))

    def log_posterior(free: Array, means: Array) -> Array:
        shape, rate = jnp.exp(free)
        each = shape * (free[1] + means[0]) - rate * means[1] - gammaln(shape)
        return 10_000 * each + jnp.log(polygamma(1, shape) - 1 / shape) / 2 + free[0]

    return _beside_nuts(
        lambda: _limits(jp.fit(custom_gamma, y=y)),
        nuts(log_posterior, lambda means: jnp.stack([0.0, -jnp.log(means[1])])),
        np.column_stack([np.log(y).mean(axis=1), y.mean(axis=1)]),
        _logs,
    )


@row(1, 200)
def student_t(random: Generator, count: int) -> Contest:
    """Datasets of 50 under the built-in t, with three parameters and a gamma prior on the df."""
    y = random.standard_t(4, (count, 50))
    model = jp.StudentT()
    loc, scale, df = model.parameters
    prior = {loc: "flat", scale: "jeffreys", df: jp.priors.Gamma(2, 0.1)}

    def log_posterior(free: Array, data: Array) -> Array:
        nu = jnp.exp(free[2])
        return t.logpdf(data, nu, free[0], jnp.exp(free[1])).sum() + 2 * free[2] - 0.1 * nu

    return _beside_nuts(
        lambda: _limits(jp.fit(model, y=y, prior=prior)),
        nuts(log_posterior, lambda _: jnp.array([0.0, 0.0, 1.5])),
        y,
        lambda q: np.stack([q[loc], np.log(q[scale]), np.log(q[df])], axis=1),
    )


@row(*SIZES)
def discrete_custom(random: Generator, count: int) -> Contest:
    """Zero-inflated Poisson datasets of 100. The peer's prior is derived by hand."""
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
        lambda: _limits(jp.fit(inflated_poisson, y=y)),
        nuts(log_posterior, lambda _: jnp.zeros(2)),
        np.column_stack([(y == 0).sum(axis=1), y.sum(axis=1)]),
        lambda q: np.stack([np.log(q["rate"]), special.logit(q["zero"])], axis=1),
    )


def _logistic_posteriors(random: Generator, count: int, covariates: int) -> Contest:
    x, y = binary_outcomes(random, count, 200, covariates)

    def log_posterior(beta: Array, data: tuple[Array, Array]) -> Array:
        design = jnp.column_stack([jnp.ones(200), data[0]])
        eta = design @ beta
        root = jnp.linalg.cholesky(
            (design.T * (jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta))) @ design
        )
        return (data[1] * eta - jax.nn.softplus(eta)).sum() + jnp.log(jnp.diagonal(root)).sum()

    return _beside_nuts(
        lambda: _limits(jp.fit(jp.LogisticRegression(), y=y, x=x)),
        nuts(log_posterior, lambda _: jnp.zeros(1 + covariates)),
        (x, y),
        lambda q: q["beta"].swapaxes(1, 2),
    )


@row(1, 200)
def five_parameters(random: Generator, count: int) -> Contest:
    """Logistic regressions of 200 rows and 4 covariates under Jeffreys' prior; limits and means."""
    return _logistic_posteriors(random, count, 4)


@row(1, 100)
def ten_parameters(random: Generator, count: int) -> Contest:
    """The same with 9 covariates."""
    return _logistic_posteriors(random, count, 9)


@row(*SIZES, goal=3)
def logistic(random: Generator, count: int) -> Contest:
    """The standard workload; the peer gets at most 1,000."""
    from firthmodels import FirthLogisticRegression

    job, part = workloads.logistic(random, count), min(count, 1000)
    x, y = job.inputs

    def peer() -> np.ndarray:
        fits = (FirthLogisticRegression(backend="numba").fit(x[i], y[i]) for i in range(part))
        return np.array([np.append(each.intercept_, each.coef_) for each in fits])

    return Contest(
        job.run,
        peer,
        lambda ours, theirs: absolute_gap(ours[:part], theirs),
        one_core(count, part),
        job.inputs,
    )


@row(*SIZES)
def poisson_regression(random: Generator, count: int) -> Contest:
    """Modes for 200 rows and 4 covariates under Jeffreys' prior, beside batched Fisher scoring."""
    x = random.normal(size=(count, 200, 4))
    y = 1.0 * random.poisson(np.exp(1 + x @ np.array([0.4, -0.3, 0.2, 0])))

    def block(span: slice) -> np.ndarray:
        design, step = np.dstack([np.ones_like(y[span]), x[span]]), np.inf
        beta = np.log(y[span].mean(axis=1))[:, None, None] * np.eye(5, 1)
        while np.max(abs(step)) > 1e-7:
            mean = np.exp(design @ beta)
            spread = design @ np.linalg.inv((design * mean).mT @ design)
            leverage = mean * np.vecdot(spread, design)[..., None]
            step = spread.mT @ (y[span, :, None] - mean + leverage / 2)
            beta = beta + step
        return beta[..., 0]

    return Contest(
        lambda: jp.fit(jp.PoissonRegression(), y=y, x=x, prior="jeffreys").mode()["beta"],
        lambda: threaded(block, count, 5, block=100),
        absolute_gap,
        inputs=(x, y),
    )
