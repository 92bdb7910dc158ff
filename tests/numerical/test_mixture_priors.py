"""Mixture priors without a closed form, against mixtures of closed forms."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxpost as jp
from jaxpost.priors import Gamma, Mixture, Normal, splitting
from tests.support.checks import close, within_tolerance

A, B = np.array([3000.0, 1]), np.array([30000.0, 1])
CENSORED = dict(y=[20.1, 20.1], event=[0, 0])
NUMBERS = ["mean", "sd", "median", "lower", "upper"]


def robust(weight):
    return Mixture([Gamma(*each) for each in zip(A, B, strict=True)], [weight, 1 - weight])


def summary_of(laws, shares):
    def area(x):
        return shares @ [law.cdf(x) for law in laws]

    mean = shares @ [law.mean() for law in laws]
    sd = np.sqrt(shares @ [law.var() + (law.mean() - mean) ** 2 for law in laws])
    found = [optimize.brentq(lambda x, q=q: area(x) - q, -50, 50) for q in (0.5, 0.025, 0.975)]
    return [mean, sd, *found]


def gammas(weight):
    """The posterior's components, and the logs of their masses."""
    with np.errstate(divide="ignore"):
        logs = np.log([weight, 1 - weight]) + A * np.log(B / (B + 40.2))
    return [stats.gamma(a, scale=1 / (b + 40.2)) for a, b in zip(A, B, strict=True)], logs


def test_a_narrow_component_keeps_its_mass_in_every_answer():
    weights = np.array([0.8, 0.0, 1.0, 0.05])
    post = jp.fit(jp.Exponential(), **CENSORED, prior=robust(weights))
    assert set(post.status) == {"OK"}
    draws, halved = post.sample(100_000, seed=0)["rate"], post.derive(half=lambda rate: rate / 2)
    for k, weight in enumerate(weights):
        laws, logs = gammas(weight)
        shares = special.softmax(logs)
        wanted = summary_of(laws, shares)
        within_tolerance(post.summary()[NUMBERS].iloc[k], wanted)
        within_tolerance(2 * halved.summary()[NUMBERS].iloc[k], wanted)
        above = shares @ [law.sf(0.09) for law in laws]
        close(post.prob("rate", above=0.09)[k], above, 0, 1e-3)
        close(np.mean(draws[k] > 0.09), above, 0, 5e-3)
        close(post.log_evidence()[k], special.logsumexp(logs), 0, 1e-3)
    close(post.interval(0.95, "hdi")["rate"][1], [0, -np.log(0.05) / 41.2], 0, 0.01 / 41.2)
    close(post[0].mode()["rate"], 2999 / 30040.2, 1e-3)
    close(post[3].sample(5, seed=0)["rate"], draws[3, :5])


def test_a_bad_dataset_leaves_its_neighbours_alone():
    data = dict(y=[[20.1, 20.1], [-1, 3]], event=0)
    with pytest.warns(jp.JaxpostWarning):
        post = jp.fit(jp.Exponential(), **data, prior=robust(0.8))
    assert list(post.status) == ["OK", "INVALID_DATA"]
    assert np.isnan(post.summary()[NUMBERS].iloc[1]).all()
    assert np.isnan(post.sample(3, seed=0)["rate"]).all(axis=1).tolist() == [False, True]


def test_a_bound_prior_and_its_transform_are_split_too():
    laws, logs = gammas(0.8)
    doubled = dict(twice=jp.positive)
    model, prior = (
        jp.reparameterise(each, lambda twice: {"rate": twice / 2}, **doubled)
        for each in (jp.Exponential(), jp.prior(jp.Exponential(), robust(0.8)))
    )
    post = jp.fit(model, **CENSORED, prior=prior)
    within_tolerance(post.summary()[NUMBERS] / 2, summary_of(laws, special.softmax(logs)))


def test_a_mixture_beside_an_improper_prior():
    y, sds = np.array([1.2, -0.3, 2.2, 0.9, 1.7, 0.1]), np.array([0.002, 3])
    prior = {"mu": Mixture([Normal(0.2, 0.002), Normal(0.2, 3)], [0.5, 0.5]), "sigma": "jeffreys"}
    post = jp.fit(jp.Normal(), y=y, prior=prior)
    mu = np.linspace(-15, 15, 600_001)  # with sigma integrated out
    density = stats.norm.pdf(mu[:, None], 0.2, sds).sum(1) * ((y - mu[:, None]) ** 2).sum(1) ** -3
    density /= density.sum()
    limits = np.interp([0.5, 0.025, 0.975], density.cumsum(), mu)
    wanted = [density @ mu, np.sqrt(density @ (mu - density @ mu) ** 2), *limits]
    within_tolerance(post.summary()[NUMBERS].iloc[0], wanted)
    with pytest.raises(ValueError, match="improper"):
        post.log_evidence()


X = np.array([[1.0, 0.3], [0.2, 1], [1, 1], [-1, 0.5]])
SPIKE_AND_SLAB = dict(
    y=np.array([0.9, 0.1, 1.6, -1.1]),
    x=X,
    sigma=0.5,
    intercept=False,
    prior=Mixture([Normal(0, 0.001), Normal(0, 2)], [0.6, 0.4]),
)


def test_each_coefficient_has_a_spike_of_its_own():
    post, y = jp.fit(jp.LinearRegression(), **SPIKE_AND_SLAB), SPIKE_AND_SLAB["y"]
    logs, laws = [], []
    for chosen in map(list, itertools.product([0, 1], repeat=2)):
        variances = np.array([0.001, 2])[chosen] ** 2
        evidence = stats.multivariate_normal(cov=X * variances @ X.T + np.eye(4) / 4).logpdf(y)
        logs.append(np.log([0.6, 0.4])[chosen].sum() + evidence)
        cov = np.linalg.inv(4 * X.T @ X + np.diag(1 / variances))
        laws.append(list(map(stats.norm, 4 * cov @ X.T @ y, np.sqrt(np.diag(cov)))))
    wanted = [summary_of(each, special.softmax(logs)) for each in zip(*laws, strict=True)]
    within_tolerance(post.summary()[NUMBERS], wanted)
    close(post.log_evidence(), special.logsumexp(logs), 0, 1e-3)
    within_tolerance(post.derive(b=lambda beta: jnp.asarray(beta)).summary()[NUMBERS], wanted)


def test_too_many_combinations_are_not_called_ok(monkeypatch):
    monkeypatch.setattr(splitting, "MOST_COMPONENTS", 1)
    with pytest.warns(jp.JaxpostWarning, match="mixtures combine"):
        assert jp.fit(jp.Exponential(), **CENSORED, prior=robust(0.8)).status == "INACCURATE"


def test_the_power_of_a_mixture_keeps_its_narrow_component():
    found = jp.sensitivity(jp.Exponential(), **CENSORED, prior=robust(0.8)).set_index("changed")
    rate = np.linspace(1e-7, 0.6, 600_001)
    log_prior = np.log(stats.gamma.pdf(rate[:, None], A, scale=1 / B) @ [0.8, 0.2])
    density = special.softmax(log_prior - 40.2 * rate)
    # The derivative of a mean in the power is its covariance with the log-prior.
    slope = density @ ((rate - density @ rate) * log_prior)
    close(found["mean"]["prior power"], slope, 0, 0.01 * np.sqrt(np.cov(rate, aweights=density)))


def test_a_mixture_shares_its_random_numbers_with_its_components():
    parts = [jp.priors.Beta(2, 2), jp.priors.Beta(40, 10)]
    post = jp.sweep(jp.Binomial(), y=[7], trials=10, priors=[*parts, Mixture(parts, [0.5, 0.5])])
    first, second, mixed = post.sample(20_000, seed=0)["p"]
    is_first = np.isclose(mixed, first, 1e-12, 0)
    close(mixed[~is_first], second[~is_first])
    shares = special.softmax([stats.betabinom(10, *ab).logpmf(7) for ab in ((2, 2), (40, 10))])
    close(is_first.mean(), shares[0], 0, 0.01)
    assert stats.kstest(mixed[is_first], stats.beta(9, 5).cdf).pvalue > 1e-3
