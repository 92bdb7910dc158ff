"""Prior functions that end abruptly, against truncated normals."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxpost as jp
from tests.support.checks import close, within_tolerance

NUMBERS = ["mean", "sd", "median", "lower", "upper"]
MEANS = np.random.default_rng(0).uniform(-0.5, 2.5, 30)


def fitted(gap, outside, means=MEANS):
    """Under a prior that is level on (0, 2), but for a gap of this half-width around 1."""

    def prior(mu):
        return jnp.where((mu > 0) & (mu < 2) & (abs(mu - 1) >= gap), 0.0, outside)

    return jp.fit(jp.Normal(), y=means[:, None], sigma=0.5, prior=prior)


def summary_of(mean, gap, function=float):
    ends, law = np.array([[0, 1 - gap], [1 + gap, 2]]), stats.norm(mean, 0.5)

    def area(x):
        return np.diff(law.cdf(np.minimum(ends, x))).sum()

    def moment(power):
        each = (law.expect(lambda x: function(x) ** power, lb=a, ub=b) for a, b in ends)
        return sum(each) / area(2)

    limits = (
        optimize.brentq(lambda x, q=q: area(x) / area(2) - q, 0, 2) for q in (0.5, 0.025, 0.975)
    )
    return [moment(1), (moment(2) - moment(1) ** 2) ** 0.5, *map(function, limits)]


@pytest.mark.parametrize("gap", [0.0, 0.2])
def test_a_uniform_prior_on_one_interval_or_two(gap):
    post, wanted = fitted(gap, -np.inf), np.array([summary_of(mean, gap) for mean in MEANS])
    assert set(post.status) == {"OK"}
    within_tolerance(post.summary()[NUMBERS], wanted)


def test_draws_and_a_quantity_that_is_steep_at_the_edge():
    post = fitted(0.0, -np.inf)
    draws = post.sample(10_000, seed=0)["mu"]
    assert draws.min() > 0
    assert draws.max() < 2
    found = post.derive(log=lambda mu: jnp.log(mu))
    assert set(found.status) == {"OK"}
    within_tolerance(found.summary()[NUMBERS], [summary_of(mean, 0, np.log) for mean in MEANS])


def test_draws_lie_on_both_sides_of_a_gap():
    nearest = np.argsort(abs(MEANS - 1))[:4]
    draws = fitted(0.2, -np.inf).take(nearest).sample(50_000, seed=0)["mu"]
    close(draws.mean(axis=1), [summary_of(mean, 0.2)[0] for mean in MEANS[nearest]], 0, 0.01)


def test_a_large_penalty_in_place_of_minus_infinity():
    means = np.linspace(0.01, 0.2, len(MEANS))  # so that the peak is close to the edge
    post = fitted(0.0, -1e10, means)
    assert set(post.status) == {"OK"}
    within_tolerance(post.summary()[NUMBERS], [summary_of(mean, 0) for mean in means])
