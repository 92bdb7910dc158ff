"""Evidence, prediction, derived quantities, and what the batch layer promises."""

import pickle

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from tests.support.checks import close, quietly

RANDOM = np.random.default_rng(0)
Y, X = RANDOM.normal(3, 2, 8), RANDOM.normal(size=(8, 2))
DESIGN = np.column_stack([np.ones(8), X])


def test_small_cases():
    close(
        jp.fit(jp.Normal(), y=[1, 2, 3, 4, 5], prior="jeffreys").interval()["mu"],
        [1.3742, 4.6258],
        1e-4,
    )
    close(jp.fit(jp.Binomial(), y=0, trials=10).interval()["p"], [4.789e-5, 0.21720], 1e-4)
    huge = jp.fit(jp.Binomial(), y=1e9, trials=2e9, prior=jp.priors.Beta(0, 0))
    close([huge.quantile(0.5)["p"], huge.prob("p", above=0.5)], 0.5, 1e-14)


def test_evidence_of_count_models():
    close(jp.fit(jp.Binomial(), y=2, trials=10, prior="flat").log_evidence(), -np.log(11))
    close(
        jp.fit(jp.Binomial(), y=3e8, trials=1e9, prior="flat").log_evidence(),
        -np.log(1e9 + 1),
        1e-12,
    )
    gamma, beta = jp.priors.Gamma(2, 3), jp.priors.Beta(2, 3)
    close(
        jp.fit(jp.Poisson(), y=4, exposure=2, prior=gamma).log_evidence(),
        stats.nbinom.logpmf(4, 2, 0.6),
    )
    close(
        jp.fit(jp.Exponential(), y=4, prior=gamma).log_evidence(), stats.lomax.logpdf(4, 2, scale=3)
    )
    close(
        jp.fit(jp.NegativeBinomial(5), y=4, prior=beta).log_evidence(),
        stats.betanbinom.logpmf(4, 5, 2, 3),
    )
    close(
        jp.fit(jp.Multinomial(), y=[1, 0, 4]).log_evidence(),
        stats.dirichlet_multinomial.logpmf([1, 0, 4], [0.5] * 3, 5),
    )


def test_evidence_of_normal_models():
    post = jp.fit(jp.Normal(), y=Y, prior=jp.priors.NormalInverseGamma(1, 2, 3, 4))
    close(
        post.log_evidence(),
        stats.multivariate_t.logpdf(Y, np.ones(8), (np.eye(8) + 0.5) * 4 / 3, 6),
    )
    post = jp.fit(jp.Normal(), y=Y, sigma=2, prior=jp.priors.Normal(1, 3))
    close(post.log_evidence(), stats.multivariate_normal.logpdf(Y, np.ones(8), 4 * np.eye(8) + 9))
    prior = jp.priors.MultivariateNormalInverseGamma(np.ones(3), 2 * np.eye(3), 3, 4)
    exact = stats.multivariate_t(DESIGN.sum(1), (np.eye(8) + DESIGN @ DESIGN.T / 2) * 4 / 3, 6)
    close(jp.fit(jp.LinearRegression(), y=Y, x=X, prior=prior).log_evidence(), exact.logpdf(Y))
    prior = jp.priors.NormalInverseWishart([0, 1], 2, 5, np.eye(2))
    exact = stats.multivariate_t([0, 1], np.eye(2) * 3 / (2 * 4), 4)
    close(jp.fit(jp.MultivariateNormal(), y=X[:1], prior=prior).log_evidence(), exact.logpdf(X[0]))


def test_evidence_is_refused_under_an_improper_prior_or_after_the_data_changed():
    for post in (jp.fit(jp.Normal(), y=Y), jp.fit(jp.Geometric(), y=[1])):
        with pytest.raises(ValueError, match="improper"):
            post.log_evidence()
    y = np.array([1, 0, 1])
    post = jp.fit(jp.Bernoulli(), y=y)
    y[1] = 1
    with pytest.raises(ValueError, match="changed in place"):
        post.log_evidence()


def test_sd_of_sigma_does_not_cancel_at_large_counts():
    prior = jp.priors.NormalInverseGamma(0, 1, 1e9, 1e9)
    with mp.workdps(50):
        a = mp.mpf(10) ** 9
        exact = mp.sqrt(a / (a - 1) - a * mp.exp(2 * (mp.loggamma(a - 0.5) - mp.loggamma(a))))
    close(jp.fit(jp.Normal(), y=[], prior=prior).sd()["sigma"], float(exact))


@pytest.mark.parametrize(
    ("model", "arguments", "inputs", "exact"),
    [
        (jp.Bernoulli(), dict(y=[1, 1, 0]), {}, stats.bernoulli(2.5 / 4)),
        (jp.Binomial(), dict(y=[3], trials=10), dict(trials=40), stats.betabinom(40, 3.5, 7.5)),
        (jp.Geometric(), dict(y=[3, 1, 2, 0]), {}, stats.betanbinom(1, 4, 6.5)),
        (jp.NegativeBinomial(3), dict(y=[3, 5]), {}, stats.betanbinom(3, 6, 8.5)),
        (jp.Poisson(), dict(y=[3, 5]), dict(exposure=6), stats.nbinom(8.5, 2 / 8)),
        (jp.Exponential("mean"), dict(y=[3, 5]), {}, stats.lomax(2, scale=8)),
        (jp.Normal(), dict(y=Y), {}, stats.t(7, Y.mean(), Y.std(ddof=1) * np.sqrt(9 / 8))),
        (jp.Multinomial(), dict(y=[[3, 1, 2]]), dict(trials=9), stats.betabinom(9, 2.5, 5)),
        (
            jp.MultivariateNormal(),
            dict(y=X),
            {},
            stats.t(6, X[:, 1].mean(), X[:, 1].std() * np.sqrt(9 / 6)),
        ),
    ],
)
def test_predictive_draws(model, arguments, inputs, exact):
    draws = (
        jp.fit(model, **arguments).predict(100_000, seed=0, **inputs).reshape(100_000, -1)[:, -1]
    )
    marks = np.quantile(draws, [0.02, 0.2, 0.5, 0.8, 0.98], method="lower")
    close((draws[:, None] <= marks).mean(0), exact.cdf(marks), atol=0.006)


def test_new_rows_share_the_parameters_of_their_draw():
    post = jp.fit(jp.LinearRegression(), y=Y, x=X)
    draws, outcomes = post.sample(20_000, seed=3), post.predict(20_000, seed=3, x=X[:2])
    noise = (outcomes - draws["beta"] @ DESIGN[:2].T) / draws["sigma"][:, None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.03


def test_derived_quantities_are_within_tolerance():
    post = quietly(jp.fit, jp.Normal(), y=[Y, Y[:1]])
    derived = post.derive(variance=lambda sigma: sigma**2, upper=lambda mu, sigma: mu + 2 * sigma)
    exact = stats.invgamma(3.5, scale=3.5 * Y.var(ddof=1))
    within = dict(rtol=0, atol=0.01 * exact.std())
    assert derived.status.tolist() == ["OK", "IMPROPER"]
    close(derived.mean()["variance"], [exact.mean(), np.nan], **within)
    close(derived.sd()["variance"][0], exact.std(), **within)
    close(
        derived.quantile([0.025, 0.3, 0.99])["variance"][0], exact.ppf([0.025, 0.3, 0.99]), **within
    )
    close(derived.prob("variance", above=5)[0], exact.sf(5), atol=0.004)
    upper = stats.nct(7, 2 * np.sqrt(8), Y.mean(), Y.std(ddof=1) / np.sqrt(8))
    close(derived.interval()["upper"][0], upper.interval(0.95), 0, 0.01 * upper.std())
    shortest = jp.fit(jp.Normal("variance"), y=Y).interval(0.9, "hdi")["variance"]
    close(derived.interval(0.9, "hdi")["variance"][0], shortest, **within)
    close(derived.sample(9, seed=1)["variance"], post.sample(9, seed=1)["sigma"] ** 2)


def test_derived_moments_that_do_not_exist():
    post = jp.fit(jp.Binomial(), y=[[5], [4], [1]], trials=5)
    odds = quietly(post.derive, odds=lambda p: p / (1 - p), rare=lambda p: p < 0.01)
    close(odds.mean()["odds"], [np.inf, 4.5 / 0.5, 1.5 / 3.5], 0.02)
    assert np.isinf(odds.sd()["odds"]).tolist() == [True, True, False]
    close(odds.mean()["rare"][2], special.betainc(1.5, 4.5, 0.01), atol=1e-3)
    ratio = quietly(jp.fit(jp.Normal(), y=Y - 3).derive, lambda mu, sigma: sigma / mu)
    assert np.isnan(ratio.mean()["derived"])
    with pytest.warns(jp.JaxpostWarning, match="NaN on part"):
        jp.fit(jp.Normal(), y=Y - 3).derive(lambda mu: jnp.log(mu))


def test_derived_moments_are_judged_far_beyond_the_points():
    post = jp.fit(jp.Binomial(), y=[64], trials=100)
    loss = quietly(post.derive, lambda p: jnp.maximum(0.5 - p, 0))
    close(loss.mean()["derived"], stats.beta(64.5, 36.5).expect(lambda p: 0.5 - p, ub=0.5), 0.02)
    normal = jp.fit(jp.Normal(), y=[0.0], sigma=2.0)
    found = quietly(normal.derive, grows=lambda mu: jnp.exp(mu), pole=lambda mu: 1 / (mu + 6))
    close(found.sd()["grows"], stats.lognorm(2).std(), 0.01)
    assert np.isnan(found.mean()["pole"])
    student = jp.fit(jp.Normal(), y=np.tile(np.arange(10.0), 3)).derive(lambda mu: jnp.exp(mu))
    assert student.mean()["derived"] == np.inf
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        normal.derive(lambda mu: np.exp(mu))


def test_predictions_overflow_to_infinity_and_not_to_nan():
    vague = jp.fit(jp.Normal(), y=[], prior=jp.priors.NormalInverseGamma(0, 1, 1e-3, 1e-3))
    for post in (vague, jp.fit(jp.NegativeBinomial(0.01), y=[5])):
        assert not np.isnan(post.predict(100_000, seed=1)).any()


def test_draws_depend_on_seed_and_position_alone():
    y = [RANDOM.normal(size=n) for n in RANDOM.integers(2, 9, 20)]
    post = jp.fit(jp.Normal(), y=y)
    draws = post.sample(100, seed=5)
    for other in (
        *(post.sample(100, 5, chunk_size=n) for n in (1, 7, 20)),
        jp.fit(jp.Normal(), y=y[:3]).sample(100, 5),
    ):
        assert all((draws[name][: len(other[name])] == other[name]).all() for name in draws)
    assert (post.sample(100, seed=5 + 2**32)["mu"] != draws["mu"]).all()
    assert (post.sample(100, seed=5, dtype="float32")["mu"] == draws["mu"].astype(np.float32)).all()
    assert (
        len(np.unique(jp.fit(jp.Poisson(), y=np.ones((3, 1))).sample(10_000, 0)["rate"])) == 30_000
    )


def test_new_data_and_hyperparameters_compile_nothing(compilations):
    def study(datasets, rows, a):
        post = jp.fit(
            jp.Poisson(), y=RANDOM.poisson(3, (datasets, rows)), prior=jp.priors.Gamma(a, 1)
        )
        return post.summary(), post.sample(123, seed=datasets), post.prob("rate", above=a)

    study(9000, 5, 1.0)
    assert compilations
    compilations.clear()
    study(12_345, 8, 2.5)
    assert not compilations


def test_global_precision_is_left_alone():
    post = jp.fit(jp.Normal(), y=[1700000001.0, 1700000002.0, 1700000003.0])
    assert post.mean()["mu"] == 1700000002.0
    assert not jax.config.jax_enable_x64


def test_absurd_request_is_refused_at_once():
    with pytest.raises(MemoryError, match="GiB"):
        jp.fit(jp.Poisson(), y=np.ones((100_000, 1))).sample(10**9, seed=0)


def test_derive_refuses_too_many_parameters():
    with pytest.raises(ValueError, match="up to 512"):
        jp.fit(jp.Multinomial(), y=np.ones(600)).derive(lambda p: p[0])


def test_posterior_pickles():
    post = jp.fit(jp.Normal(), y=Y)
    assert pickle.loads(pickle.dumps(post)).summary().equals(post.summary())
