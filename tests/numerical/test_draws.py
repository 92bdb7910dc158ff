"""Draws and derived quantities of numerical posteriors meet the tolerance, in bounded memory."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost.batch.draws import values_held
from jaxpost.inference.derived import scores
from jaxpost.inference.derived import solution as derived
from jaxpost.inference.integrators.draw_check import DrawError
from jaxpost.inference.numerical import redrawing
from jaxpost_kernels.curves import Cumulative, roots_of
from tests.support.checks import close, within_tolerance

NUMBERS = ["mean", "sd", "median", "lower", "upper"]


def summary_of(law):
    return [law.mean(), law.std(), *law.ppf([0.5, 0.025, 0.975])]


@pytest.mark.parametrize("edge", np.linspace(1, 2, 7))
def test_a_density_that_ends_between_two_nodes_is_inverted(edge, x64):
    x, law = np.linspace(0, 30, 41), stats.gamma(5, loc=edge)
    found = 30 * Cumulative.of_any_shape(roots_of(jnp.asarray(law.logpdf(x)))).quantile(
        np.array([0.025, 0.5, 0.975])
    )
    close(found, law.ppf([0.025, 0.5, 0.975]), 0, 0.01 * law.std())


@pytest.fixture(scope="module")
def thin_ridge():
    return jp.fit(jp.Weibull(), y=[1, 2, 3, 4, 5] + [6] * 100, event=[1] * 5 + [0] * 100)


def hazard(shape, scale):
    """Whatever the shape, the total hazard has the posterior Gamma(failures, 1)."""
    return ((np.arange(1, 6) / scale) ** shape).sum() + 100 * (6 / scale) ** shape


def test_a_quantity_across_a_thin_curved_ridge(thin_ridge):
    found = thin_ridge.derive(hazard)
    assert found.status == "OK"
    within_tolerance(found.summary()[NUMBERS], summary_of(stats.gamma(5)))


def test_draws_that_no_grid_can_settle_are_flagged(thin_ridge, monkeypatch):
    monkeypatch.setattr(redrawing, "_TRIAL_POINTS", (None,))
    monkeypatch.setattr(
        redrawing,
        "draw_error",
        lambda _, draws, __: DrawError(0.02 + 0 * draws.edge_area, 0 * draws.edge_area),
    )
    monkeypatch.setattr(thin_ridge._solution, "_kept_samplers", {})
    with pytest.warns(jp.JaxpostWarning, match="these draws miss the tolerance"):
        thin_ridge.sample(10, seed=0)
    with pytest.warns(jp.JaxpostWarning, match="INACCURATE"):
        assert thin_ridge.derive(hazard).error >= 0.02


def test_the_peaks_of_a_sampled_posterior_share_one_pool():
    @jp.model(support=jp.real, mu=jp.real)
    def folded(y, mu):
        return -((y - jnp.abs(mu)) ** 2) / 2

    post = jp.fit(folded, y=[9.0], prior=jp.priors.Normal(3, 6), method="importance")
    means, sd = (np.array([9, -9]) + 3 / 36) * 36 / 37, (36 / 37) ** 0.5
    shares = special.softmax(stats.norm.logpdf([9, -9], 3, 37**0.5))
    found = post.derive(size=lambda mu: jnp.abs(mu), right=lambda mu: mu > 0)
    close(found.mean()["size"], shares @ abs(means), 0, 0.01 * sd)
    close(found.mean()["right"], shares[0], 0, 4e-3)
    ((_, sampler),) = post._solution.samplers(10**9)
    assert values_held(sampler) <= 2 * 2**20


def test_a_wide_quantity_is_computed_in_parts(monkeypatch):
    monkeypatch.setattr(scores, "_CALL_VALUES", 2**14)
    monkeypatch.setattr(scores, "_HELD_VALUES", 2**15)
    monkeypatch.setattr(derived, "_SORTED_VALUES", 2**16)
    times, post = np.linspace(1, 9, 10), jp.fit(jp.Exponential(), y=[[3.0, 8, 9], [1, 2, 4]])
    found = post.derive(hazards=lambda rate: (rate * times).reshape(2, 5))
    wanted = [summary_of(stats.gamma(3, scale=t / total)) for total in (20, 7) for t in times]
    within_tolerance(found.summary()[NUMBERS], wanted)
    close(found.prob("hazards[1,4]", above=1), stats.gamma(3).sf([20 / 9, 7 / 9]), 0, 2e-3)
