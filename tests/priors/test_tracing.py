"""`log_prob` inside a caller's transformations and samplers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from tests.support import models
from tests.support.checks import close


@pytest.fixture(scope="module")
def normal_prior():
    return jp.jeffreys(models.normal_sd)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.portability
def test_jit_vmap_and_grad_in_the_callers_precision(normal_prior, wide):
    with jax.enable_x64(wide):
        point = {"mu": jnp.array([0.0, 1e6]), "sigma": jnp.array([2.0, 1e-3])}
        value, slope = jax.jit(jax.vmap(jax.value_and_grad(normal_prior.log_prob)))(point)
        curvature = jax.hessian(lambda s: normal_prior.log_prob({"mu": 0.0, "sigma": s}))(2.0)
    sigma, rtol = np.array([2.0, 1e-3]), 1e-9 if wide else 1e-6
    assert value.dtype == (np.float64 if wide else np.float32)
    close(value, np.log(np.sqrt(2) / sigma**2), rtol)
    close(slope["sigma"], -2 / sigma, rtol)
    close(slope["mu"], 0)
    close(curvature, 0.5, rtol)


def test_table_and_its_fallback():
    prior = jp.jeffreys(models.gamma)
    shape = np.exp(np.random.default_rng(0).uniform(-6, 9, 20_000))
    trigamma = special.polygamma(1, shape)
    exact = np.log(shape * trigamma - 1) / 2 - np.log(3)
    close(prior.log_prob({"shape": shape, "rate": 3.0}), exact, 0, 1e-6)
    slopes = jax.vmap(jax.grad(lambda a: prior.log_prob({"shape": a, "rate": 3.0})))(shape[:50])
    exact = (trigamma + shape * special.polygamma(2, shape)) / (shape * trigamma - 1) / 2
    close(slopes, exact[:50], 1e-4)


def test_gradient_beyond_the_table_and_across_a_moving_kink():
    @jp.model(support=jp.unit, c=jp.unit)
    def triangular(y, c):
        return jnp.log(jnp.where(y < c, 2 * y / c, 2 * (1 - y) / (1 - c)))

    c = np.array([0.3, 1e-8])  # the table ends near 1e-7
    with jax.enable_x64(True):
        slopes = jax.vmap(jax.grad(lambda c: jp.jeffreys(triangular).log_prob({"c": c})))(c)
    close(slopes, (1 / (1 - c) - 1 / c) / 2, 1e-5)


@pytest.mark.portability
def test_gradient_of_a_design_dependent_prior():
    x, beta = np.random.default_rng(0).normal(size=(20, 3)), np.array([0.5, -1, 0])

    @jp.model(support=jp.integers(0, 1), beta=jp.vector(jp.real, 3))
    def logistic(y, beta, x):
        return jax.nn.log_sigmoid((2 * y - 1) * (x @ beta))

    p = special.expit(x @ beta)
    weighted = x * (p * (1 - p))[:, None]
    leverage = np.einsum("ij,ji->i", weighted, np.linalg.solve(weighted.T @ x, x.T))
    slope = jax.grad(jp.jeffreys(logistic, x=x).log_prob)({"beta": jnp.asarray(beta)})["beta"]
    close(slope, x.T @ (leverage * (0.5 - p)), 1e-5)  # Firth's adjustment


Y = np.array([1.0, 2, 3, 4, 5, 7, 2, 4])
EXACT_SIGMA = stats.gengamma(len(Y) / 2, -2, scale=np.sqrt(len(Y) * Y.var() / 2))


def check_sigma(draws):
    # The default prior, 1/sigma, would put 0.43 below this median.
    close(np.mean(draws < EXACT_SIGMA.median()), 0.5, atol=0.03)


def test_inside_numpyro(normal_prior):
    import numpyro
    import numpyro.distributions as dist

    def model():
        mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
        sigma = numpyro.sample("sigma", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.factor("prior", normal_prior.log_prob({"mu": mu, "sigma": sigma}))
        numpyro.sample("y", dist.Normal(mu, sigma), obs=Y)

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=300, num_samples=10_000, progress_bar=False
    )
    mcmc.run(jax.random.key(0))
    check_sigma(mcmc.get_samples()["sigma"])


def test_inside_blackjax(normal_prior):
    import blackjax

    def log_posterior(free):
        mu, sigma = free[0], jnp.exp(free[1])
        likelihood = jax.scipy.stats.norm.logpdf(Y, mu, sigma).sum()
        return likelihood + normal_prior.log_prob({"mu": mu, "sigma": sigma}) + free[1]

    nuts = blackjax.nuts(log_posterior, 0.4, jnp.array([0.5, 0.08]))

    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position[1]

    keys = jax.random.split(jax.random.key(0), 10_000)
    check_sigma(np.exp(jax.lax.scan(step, nuts.init(jnp.array([3.0, 0.5])), keys)[1]))
