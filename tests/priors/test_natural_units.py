"""Models whose structure shows only far from the origin."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import jaxpost as jp
from tests.support.checks import close

YEARS = np.arange(1790.0, 1980, 10)


@jp.model(support=jp.interval(-np.inf, 1000.0), mu=jp.real, sigma=jp.positive)
def capped(y, mu, sigma):
    return stats.norm.logpdf(y, mu, sigma) - stats.norm.logcdf(1000.0, mu, sigma)


@jp.model(support=jp.real, top=jp.positive, middle=jp.real, width=jp.positive, sd=jp.positive)
def growth(y, top, middle, width, sd, year):
    return stats.norm.logpdf(y, top * jax.nn.sigmoid((year - middle) / width), sd)


def test_a_distant_limit_breaks_the_symmetry():
    points = {"mu": np.array([0.0, 900, 1000, 1100]), "sigma": 100.0}
    exact = (
        np.linalg.slogdet(jp.fisher(jp.truncated(jp.Normal(), upper=1000), points).matrix)[1] / 2
    )
    assert (jp.location_scale(capped).role == "other").all()
    prior = jp.independence(capped)
    close(prior.log_prob(points), exact, 1e-6)
    many = prior.log_prob({"mu": np.tile(points["mu"], 1250), "sigma": 100.0})
    close(many[:4], exact, 1e-6)


def test_a_known_component_far_away_is_not_tabulated_over():
    @jp.model(support=jp.real, mu=jp.real)
    def mixture(y, mu):
        return jnp.logaddexp(stats.norm.logpdf(y, mu), stats.norm.logpdf(y, 500.0)) - jnp.log(2)

    prior, mu = jp.jeffreys(mixture), np.array([0.0, 499.0])
    close(prior.log_prob({"mu": np.tile(mu, 2500)})[:2], prior.log_prob({"mu": mu}), 1e-5)


def test_growth_curve_in_calendar_years():
    points = {"top": 300.0, "middle": 1900.0, "width": 40.0, "sd": np.array([1.0, 2, 4])}
    for blocks in (None, [["top", "middle", "width"], "sd"]):
        prior = jp.independence(growth, year=YEARS, blocks=blocks)
        close(np.diff(prior.log_prob(points)), -np.log(2), 1e-6)


def test_dependence_through_a_distant_cut_off_is_kept():
    model, mu = jp.censored(jp.Normal(), right=100.0), np.array([0.0, 90, 100, 110])
    prior = jp.prior(model, {"mu": "flat", "sigma": "jeffreys"})
    exact = np.log(jp.fisher(model, {"mu": mu, "sigma": 10}).matrix[:, 1, 1]) / 2
    close(prior.log_prob({"mu": mu, "sigma": 10.0}), exact, 1e-6)
    with pytest.raises(ValueError, match="does not factor"):
        jp.reference(model)
