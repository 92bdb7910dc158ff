"""Censoring intervals with equal or open ends, and truncation that cuts nothing off."""

import numpy as np
import pytest
from scipy import special

import jaxpost as jp
from tests.support.checks import close, within_tolerance

NUMBERS = ["mean", "sd", "median", "lower", "upper"]
INF, NAN = np.inf, np.nan
RATE = np.linspace(1e-6, 4, 400_001)


def on_a_grid(log_density):
    weights = special.softmax(log_density)
    mean = weights @ RATE
    limits = np.interp([0.5, 0.025, 0.975], weights.cumsum(), RATE)
    return [mean, np.sqrt(weights @ (RATE - mean) ** 2), *limits]


# Exact at 2 and 0.5; within (1, 3]; at most 4; above 5.
LIKELIHOOD = 2 * np.log(RATE) - 7.5 * RATE + np.log(np.exp(-RATE) - np.exp(-3 * RATE))
LIKELIHOOD += np.log(-np.expm1(-4 * RATE))
BY_EDGES = jp.censored(jp.Exponential(), edges="ends")


@pytest.mark.parametrize(
    ("y", "first", "last"),
    [(INF, 0, INF), (NAN, NAN, NAN), (5, -INF, INF), (5, 0, NAN), (99, NAN, INF)],
)
def test_equal_ends_are_an_exact_value_and_infinite_or_missing_ones_are_open(y, first, last):
    ends = [[2, 2], [0.5, 0.5], [1, 3], [first, 4], [5, last]]
    post = jp.fit(BY_EDGES, y=[2, 0.5, 3, 4, y], ends=ends)
    assert (post.status, post.dropped) == ("OK", 0)
    within_tolerance(post.summary()[NUMBERS], on_a_grid(LIKELIHOOD - np.log(RATE)))


def test_an_exact_row_has_all_its_information_and_an_open_one_a_single_cut():
    found = jp.fisher(BY_EDGES, {"rate": 0.5}, ends=[[2, 2], [3, INF]])
    close(found.matrix, [[4 + 9 / np.expm1(1.5)]], 1e-6)


def test_an_open_interval_of_counts():
    model = jp.censored(jp.Poisson(), edges="ends")
    rows = {"y": np.array([1, INF, INF]), "ends": np.array([[1, 1], [2, INF], [2.5, INF]])}
    completed = model.sized({"ends": (2,)}).completed({**rows, "exposure": np.ones(3)})
    assert list(completed["y"]) == [1, 3, 3]


def test_equal_left_and_right_limits():
    model = jp.censored(jp.Exponential(), left="low", right="high")
    post = jp.fit(model, y=[2, 1, 9], low=[2, 4, 5], high=[2, 4, 5])
    wanted = -7 * RATE + np.log(-np.expm1(-4 * RATE))  # exact; at most 4; at least 5
    within_tolerance(post.summary()[NUMBERS], on_a_grid(wanted))


def test_lower_ends_as_the_outcome_are_refused():
    with pytest.raises(ValueError, match="give the upper edges as y"):
        jp.fit(BY_EDGES, y=[2, 1, 4], ends=[[2, 2], [1, 3], [4, 6]])


def test_a_truncation_that_cuts_nothing_off_is_none():
    y, entry = np.tile([3.1, 4.7, 2.2, 5.9, 4.0], (2, 1)), [[0], [-1]]
    post = jp.fit(jp.truncated(jp.Weibull(), lower="entry"), y=y, entry=entry)
    k = np.linspace(1e-3, 40, 40_000)
    # With the scale integrated out under 1 / (shape scale); Jeffreys' rule would give k ** 4.
    logs = k * np.log(y[0]).sum() - 5 * np.log((y[0, :, None] ** k).sum(axis=0)) + 3 * np.log(k)
    close(post.mean()["shape"], special.softmax(logs) @ k, 0, 0.01 * post.sd()["shape"].min())


def test_truncated_and_untruncated_datasets_keep_their_places():
    y, entry = np.array([[3.0, 5], [4, 9], [6, 7]]), np.array([[2], [0], [5]])
    post = jp.fit(jp.truncated(jp.Exponential(), lower="entry"), y=y, entry=entry, prior="flat")
    means = 3 / (y - entry).sum(axis=1)
    close(post.mean()["rate"], means, 1e-3)
    close(post.sample(20_000, seed=0)["rate"].mean(axis=1), means, 0.02)
    close(post.derive(double=lambda rate: 2 * rate)[1:].mean()["double"], 2 * means[1:], 1e-3)


@pytest.mark.parametrize(
    ("limits", "known"),
    [(dict(lower=0), {}), (dict(lower=-1, upper=INF), {}), (dict(lower="a"), {"a": [0, -2]})],
)
def test_a_prior_ignores_a_truncation_that_cuts_nothing_off(limits, known):
    prior = jp.independence(jp.truncated(jp.Weibull(), **limits), **known)
    logs = prior.log_prob({"shape": [1.0, 3.0], "scale": [1.0, 2.0]})
    close(np.diff(logs), -np.log(6), 1e-6)
