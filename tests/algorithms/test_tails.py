"""The verdict on propriety and moments, for densities whose tails are known."""

import numpy as np
import pytest

import jaxpost as jp
from jaxpost.core.status import Cause
from jaxpost.inference.diagnostics.profiles import Paths
from jaxpost.inference.diagnostics.tails import Tail, judge
from tests.support.analytic import Analytic

REACH = np.array([0, 1, 2, 4, 8, 16, 32, 100, 300.0])


def verdict(function, trusted=None, closed=False):
    logs = np.append(0.0, function(REACH[1:]))
    count = np.array([trusted or len(REACH)])
    paths = Paths(logs[None], REACH[None], count, np.array([closed]), np.ones((1, 9), bool))
    return judge(paths, 0.0)[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda r: -r / 10, Tail.FALLS),
        (lambda r: -2 * np.log(r), Tail.FALLS),
        (lambda r: -1.2 * np.log(r), Tail.UNCLEAR),
        (lambda r: -np.log(r), Tail.ENDLESS),
        (lambda r: 0 * r - 50, Tail.ENDLESS),
        (lambda r: r - 1e4 * np.log(r), Tail.ENDLESS),
    ],
    ids=["exponential", "square", "borderline", "harmonic", "plateau", "hidden rise"],
)
def test_one_path(function, expected):
    assert verdict(function) == expected


def test_a_short_path_passes_only_if_it_has_plunged_or_is_closed():
    assert verdict(lambda r: -r, trusted=3) == Tail.UNCLEAR
    assert verdict(lambda r: -10 * r, trusted=3) == Tail.FALLS
    assert verdict(lambda r: r, closed=True) == Tail.FALLS


@pytest.mark.parametrize(
    ("degrees", "divergent"),
    [(0.5, [True, True]), (1, [True, True]), (2, [False, True]), (2.5, [False, False])],
)
def test_moments_of_student_t(degrees, divergent):
    report = Analytic(lambda x: -(degrees + 1) / 2 * np.log1p(x * x)).tails()
    assert report.cause[0] == Cause.NONE
    assert report.divergent[0, 0].tolist() == [divergent, divergent]


@pytest.mark.parametrize(("count", "cause"), [(2, Cause.ENDLESS_TAIL), (3, Cause.NONE)])
def test_a_normal_sample_under_a_flat_prior_needs_three_values(count, cause):
    def log_density(mu, log_sd):
        return (1 - count) * log_sd - (1 + count * mu**2) * np.exp(-2 * log_sd) / 2

    assert Analytic(log_density, jp.real, jp.positive).tails().cause[0] == cause


def test_a_level_ridge_that_bends_is_followed():
    def log_density(a, b):
        return np.logaddexp(-a * a / 2, -6.0) - (b - np.arcsinh(a)) ** 2 / 2

    assert Analytic(log_density).tails().cause[0] == Cause.ENDLESS_TAIL


def test_a_second_mode_on_a_profile_is_noticed():
    assert Analytic(lambda x: np.logaddexp(-x * x / 2, -((x - 10) ** 2) / 2)).tails().rises_again
    assert not Analytic(lambda x: -x * x / 2).tails().rises_again
