"""Each engine against closed forms, and the methods of its posteriors."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from scipy import special, stats

import jaxpost as jp
from tests.support import models
from tests.support.checks import close, quietly, within_tolerance

PRIOR = jp.priors.NormalInverseGamma(0.5, 2, 4, 3)
Y = np.random.default_rng(0).normal(1, 2, (3, 8))


@functools.cache
def normal_fit(method):
    return jp.fit(jp.Normal(), y=Y, prior=PRIOR, method=method)


def numbers(post):
    return post.summary()[["mean", "sd", "median", "lower", "upper"]].to_numpy()


@pytest.mark.parametrize("method", ["quadrature", "importance", "mcmc"])
def test_engine_agrees_with_the_closed_form(method):
    post, exact = normal_fit(method), normal_fit("exact")
    assert post.method == method
    assert (post.error < 0.01).all()
    within_tolerance(numbers(post), numbers(exact))
    close(post.log_evidence(), exact.log_evidence(), 0, 0.01)
    close(post.mode()["sigma"], exact.mode()["sigma"], 1e-6)
    close(post.prob("sigma", above=2.0), exact.prob("sigma", above=2.0), 0, 0.004)
    close(post.interval(0.9, "hdi")["sigma"], exact.interval(0.9, "hdi")["sigma"], 0, 0.015)
    drawn = post.sample(20_000, seed=1)
    # The pivot is standard normal only if the draws have the right dependence too.
    pivot = (drawn["mu"] - exact.mean()["mu"][:, None]) * 10**0.5 / drawn["sigma"]
    assert stats.kstest(pivot.ravel(), "norm").statistic < 0.012
    ratio = dict(snr=lambda mu, sigma: mu / sigma)
    within_tolerance(numbers(post.derive(**ratio)), numbers(exact.derive(**ratio)), 0.02)


@pytest.mark.parametrize(
    ("method", "count"), [("quadrature", 1500), ("importance", 150), ("mcmc", 20), ("laplace", 300)]
)
def test_simulation_based_calibration(method, count):
    random = np.random.default_rng(2)
    sigma = np.sqrt(3 / random.gamma(4, size=count))
    mu = random.normal(0.5, sigma / 2**0.5)
    y = random.normal(mu[:, None], sigma[:, None], (count, 500 if method == "laplace" else 8))
    tol = {"quadrature": 0.01, "importance": 0.02, "mcmc": 0.05, "laplace": 0.3}[method]
    post, exact = (
        jp.fit(jp.Normal(), y=y, prior=PRIOR, method=m, tol=tol) for m in (method, "exact")
    )
    for name, truth in (("mu", mu), ("sigma", sigma)):
        assert stats.kstest(post.prob(name, below=truth), "uniform").pvalue > 0.005
        # A shift of `tol` sds moves an area by at most about 0.5 tol.
        close(post.prob(name, below=truth), exact.prob(name, below=truth), 0, tol / 2)


def test_laplace_owns_up_to_its_error():
    with pytest.warns(jp.JaxpostWarning, match="INACCURATE"):
        post = jp.fit(jp.Normal(), y=Y, prior=PRIOR, method="laplace")
    exact = normal_fit("exact")
    assert (
        abs(post.mean()["sigma"] - exact.mean()["sigma"]) < post.error * exact.sd()["sigma"]
    ).all()


def test_many_coefficients_with_covariates_in_large_units():
    random = np.random.default_rng(3)
    x = random.normal(size=(60, 12)) * 10.0 ** random.integers(-3, 4, 12) + 50
    y = random.normal(size=60)
    post = jp.fit(jp.LinearRegression(), y=y, x=x, method="importance")
    within_tolerance(numbers(post), numbers(jp.fit(jp.LinearRegression(), y=y, x=x)))


def test_custom_regression_gets_the_prior_of_its_built_in_twin():
    @jp.model(support=jp.real, a=jp.real, b=jp.real, sigma=jp.positive)
    def line(y, x, a, b, sigma):
        return jax_stats.norm.logpdf(y, a + b * x, sigma)

    x = np.array([2020 + np.arange(8.0), np.arange(8.0) ** 2, Y[1]])
    within_tolerance(
        numbers(jp.fit(line, y=Y[::-1], x=x)),
        numbers(jp.fit(jp.LinearRegression(), y=Y[::-1], x=x[..., None])),
    )


def test_two_peaks_far_apart():
    @jp.model(support=jp.real, root=jp.real)
    def squared(y, root):
        return jax_stats.norm.logpdf(y, root * root, 0.1)

    post = jp.fit(squared, y=[9, 9.1, 8.9], prior=jp.priors.Normal(1, 2))
    share = special.expit((4**2 - 2**2) / 8)
    close(post.prob("root", above=0), share, 0, 1e-4)
    close((post.sample(20_000, seed=0)["root"] > 0).mean(), share, 0, 0.01)
    close(post.mode()["root"], 3, 1e-4)


def test_finite_parameter_is_summed():
    @jp.model(support=jp.counts, size=jp.integers(1, 200))
    def population(y, size):
        return jax_stats.binom.logpmf(y, size, 0.3)

    post, sizes = jp.fit(population, y=[5, 7, 9]), np.arange(1, 201)
    masses = stats.binom.pmf([[5], [7], [9]], sizes, 0.3).prod(axis=0)
    law = stats.rv_discrete(values=(sizes, masses / masses.sum()))
    close(numbers(post)[0], [law.mean(), law.std(), *law.ppf([0.5, 0.025, 0.975])])
    close(post.prob("size", above=25), law.sf(25))
    close(post.log_evidence(), np.log(masses.mean()))
    close(post.predict(20_000, seed=0).mean(), 0.3 * law.mean(), 0.01)


def test_change_point_beside_continuous_parameters():
    @jp.model(support=jp.counts, at=jp.integers(1, 7), rate=jp.positive)
    def step(y, t, at, rate):
        return jax_stats.poisson.logpmf(y, jnp.where(t < at, 1.0, rate))

    y, at = np.array([1, 0, 2, 1, 4, 3, 6, 4]), np.arange(1, 8)
    post = jp.fit(step, y=y, t=np.arange(8), prior={"at": "flat", "rate": jp.priors.Gamma(1, 1)})
    shapes, rates = 1 + y.sum() - y.cumsum()[:-1], 1 + 8 - at
    shares = special.softmax(special.gammaln(shapes) - shapes * np.log(rates) - at)
    close([post.mean()["at"], post.mean()["rate"]], [shares @ at, shares @ (shapes / rates)], 1e-3)
    close(
        shares @ stats.gamma.cdf(post.quantile(0.3)["rate"], shapes, scale=1 / rates), 0.3, 0, 1e-3
    )


def test_simplex_parameter():
    prior, counts = jp.priors.Dirichlet([1, 1, 2]), [[2, 1, 3]]
    post = jp.fit(jp.Multinomial(), y=counts, prior=prior, method="quadrature")
    within_tolerance(numbers(post), numbers(jp.fit(jp.Multinomial(), y=counts, prior=prior)))


def test_ragged_batch_with_bad_and_hard_neighbours(compilations):
    random = np.random.default_rng(4)
    y = [random.weibull(2, n) for n in (30, 25, 3, 20, 20)]
    y[3][0], y[4][0] = -1, np.nan
    post = quietly(jp.fit, models.weibull, y=y, prior="jeffreys")
    assert list(post.status) == ["OK", "OK", "OK", "INVALID_DATA", "OK"]
    assert list(post.dropped) == [0, 0, 0, 0, 1]
    compilations.clear()
    for k in (0, 1, 2, 4):
        close(
            numbers(jp.fit(models.weibull, y=y[k], prior="jeffreys")),
            numbers(post)[2 * k : 2 * k + 2],
            1e-8,
        )
    first = jp.fit(models.weibull, y=y[0][:20], prior="jeffreys")
    close(numbers(first.update(y[0][20:])), numbers(post)[:2], 1e-8)
    assert not compilations

    with pytest.raises(ValueError, match="improper"):
        first.log_evidence()
    derived = first.derive(
        life=lambda shape, scale: scale * 0.10536 ** (1 / shape), log=lambda scale: jnp.log(scale)
    )
    assert np.isinf(derived.mean()["life"])
    close(
        derived.quantile(0.5)["log"],
        np.log(first.quantile(0.5)["scale"]),
        0,
        0.01 * derived.sd()["log"],
    )
    # The outcome is drawn by inverting the density, which is all that the model has.
    drawn, outcomes = first.sample(4000, seed=5), first.predict(4000, seed=5)
    assert stats.kstest((outcomes / drawn["scale"]) ** drawn["shape"], "expon").pvalue > 0.01


@pytest.mark.parametrize(
    ("model", "call", "message"),
    [
        (jp.Weibull(), dict(method="exact"), "no exact posterior"),
        (jp.Weibull(), dict(method="nuts"), "method"),
        (jp.Weibull(), dict(tol=1e-9), "tol"),
        (jp.Weibull(), dict(event=[1, 0, 1], prior="jeffreys"), "censor_at"),
        (jp.PoissonRegression(), dict(x=np.eye(3), method="quadrature"), "up to 3"),
        (jp.model(support=jp.real, k=jp.counts)(lambda y, k: -y * k), {}, "Bound"),
    ],
)
def test_mistake_in_the_call(model, call, message):
    with pytest.raises(ValueError, match=message):
        jp.fit(model, y=[1, 2, 3], **call)
