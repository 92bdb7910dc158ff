import numpy as np
import pytest

import jaxpost as jp
from tests.support.checks import close, quietly

pytestmark = pytest.mark.portability

LINE = np.arange(6.0)[:, None]
NOISY = np.array([1.0, 3, 2, 5, 4, 7])

FLAGGED = [
    (jp.Normal(), dict(y=[1.5]), "IMPROPER", "too few"),
    (jp.Normal(), dict(y=[1.5], prior="jeffreys"), "IMPROPER", "too few"),
    (jp.Normal(), dict(y=[0.1] * 7), "IMPROPER", "no spread"),
    (jp.Normal(), dict(y=[2, 2, 2], mu=2), "IMPROPER", "no spread"),
    (jp.Normal("variance"), dict(y=[1, 2, 4], prior="flat"), "IMPROPER", "too few"),
    (jp.Normal(), dict(y=[np.nan], sigma=1), "IMPROPER", "too few"),
    (jp.Binomial(), dict(y=[0], trials=10, prior=jp.priors.Beta(0, 0)), "IMPROPER", "never seen"),
    (jp.Poisson(), dict(y=[0, 0], prior=jp.priors.Gamma(0, 0)), "IMPROPER", "never seen"),
    (jp.Poisson(), dict(y=[]), "IMPROPER", "exposure"),
    (jp.Exponential(), dict(y=[0, 0]), "IMPROPER", "time"),
    (jp.Exponential("mean"), dict(y=[2], prior="flat"), "IMPROPER", "too few"),
    (
        jp.LinearRegression(),
        dict(y=NOISY, x=np.hstack([LINE, 0.1 * LINE + 7])),
        "IMPROPER",
        "collinear",
    ),
    (jp.LinearRegression(), dict(y=NOISY, x=0 * LINE + 0.1), "IMPROPER", "collinear"),
    (jp.LinearRegression(), dict(y=0.1 * LINE[:, 0] + 0.7, x=LINE), "IMPROPER", "exact"),
    (jp.LinearRegression(), dict(y=[1, 3], x=LINE[:2], prior="jeffreys"), "IMPROPER", "too few"),
    (jp.LinearRegression(), dict(y=NOISY[:3], x=LINE[:3], prior="flat"), "IMPROPER", "too few"),
    (jp.MultivariateNormal(), dict(y=[[1, 2], [2, 1]]), "IMPROPER", "too few"),
    (jp.MultivariateNormal(), dict(y=np.c_[NOISY, 0.3 * NOISY + 1]), "IMPROPER", "collinear"),
    (jp.Binomial(), dict(y=[12], trials=10), "INVALID_DATA", "exceeds"),
    (jp.Binomial(), dict(y=[1], trials=[2.5]), "INVALID_DATA", "input"),
    (jp.Bernoulli(), dict(y=[2]), "INVALID_DATA", "exceeds"),
    (jp.Poisson(), dict(y=[2.5]), "INVALID_DATA", "whole"),
    (jp.Poisson(), dict(y=[-1]), "INVALID_DATA", "negative"),
    (jp.Poisson(), dict(y=[1, 1], exposure=[1, 0]), "INVALID_DATA", "exposure"),
    (jp.Multinomial(), dict(y=[[1, 2]], trials=4), "INVALID_DATA", "add up"),
    (jp.Exponential(), dict(y=[1, -1]), "INVALID_DATA", "support"),
    (jp.Normal(), dict(y=[1, 2, np.inf]), "INVALID_DATA", "infinite"),
    (jp.Normal(), dict(y=[1e200, 3e200]), "INVALID_DATA", "too large"),
    (jp.Normal(), dict(y=[1e-200, 3e-200]), "INVALID_DATA", "too small"),
]


@pytest.mark.parametrize(("model", "arguments", "status", "cause"), FLAGGED)
def test_flagged_dataset_names_its_cause_and_holds_nan(model, arguments, status, cause):
    with pytest.warns(jp.JaxpostWarning, match=f"1 {status}"):
        post = jp.fit(model, **arguments)
    assert post.status == status
    assert cause in post.problems().cause[0]
    assert post.summary().select_dtypes("number").isna().all(axis=None)
    assert all(np.isnan(value).all() for value in post.mode().values())


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (jp.Normal(), dict(y=[1, 2])),
        (jp.Normal(), dict(y=[1.5], sigma=1)),
        (jp.Normal(), dict(y=[1e9, 1e9 + 1e-6])),
        (jp.Normal(), dict(y=[], prior=jp.priors.NormalInverseGamma(0, 1, 1, 1))),
        (jp.Normal("variance"), dict(y=[1, 2, 4, 8], prior="flat")),
        (jp.Binomial(), dict(y=[0], trials=0)),
        (jp.Poisson(), dict(y=[0, 0], exposure=[0, 1])),
        (jp.Exponential(), dict(y=[2])),
        (jp.LinearRegression(), dict(y=NOISY[:4], x=LINE[:4], prior="flat")),
        (jp.LinearRegression(), dict(y=NOISY, x=1.7e9 + LINE)),
        (jp.MultivariateNormal(), dict(y=[[1, 2], [2, 1], [0, 0]])),
    ],
)
def test_barely_proper_posterior_is_ok(model, arguments):
    post = jp.fit(model, **arguments)
    assert post.status is jp.Status.OK
    assert np.isfinite(post.summary()[["lower", "median", "upper"]]).all(axis=None)


def test_nearly_collinear_design_is_inaccurate_but_keeps_its_numbers():
    x = np.hstack([LINE, LINE + 1e-11 * np.sin(LINE)])
    post = quietly(jp.fit, jp.LinearRegression(), y=NOISY, x=x)
    assert post.status is jp.Status.INACCURATE
    assert np.isfinite(post.quantile(0.5)["beta"]).all()


def test_moments_that_do_not_exist():
    post = jp.fit(jp.Normal(), y=[[1, 2], [1, 2, 3], [1, 2, 3, 4]])
    close(post.mean()["mu"], [np.nan, 2, 2.5])
    close(post.sd()["mu"], [np.nan, np.inf, np.sqrt(5 / 4)])
    assert np.isinf(post.mean()["sigma"]).tolist() == [True, False, False]
    assert np.isinf(post.sd()["sigma"]).tolist() == [True, True, False]


def test_bad_dataset_leaves_its_neighbours_bit_for_bit():
    y = np.random.default_rng(0).normal(size=(40, 30))
    spoiled = y.copy()
    spoiled[3], spoiled[7, 2], spoiled[9, 5] = 1.0, np.inf, np.nan
    with pytest.warns(jp.JaxpostWarning, match="2 of 40") as caught:
        post = jp.fit(jp.Normal(), y=spoiled)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert post.problems().dataset.tolist() == [3, 7]
    clean, rest = jp.fit(jp.Normal(), y=y), np.setdiff1d(range(40), [3, 7, 9])
    draws = post.sample(50, seed=0)["mu"]
    assert (draws[rest] == clean.sample(50, seed=0)["mu"][rest]).all()
    assert np.isnan(draws[[3, 7]]).all()
    assert np.isnan(post.predict(5, seed=0)[[3, 7]]).all()
    assert (post.dropped[9], post.observations[9]) == (1, 29)
