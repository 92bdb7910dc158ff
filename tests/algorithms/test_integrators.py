"""Grids, Laplace's approximation and tabulated densities, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import special, stats

import jaxpost as jp
from jaxpost.inference.integrators.laplace import Laplace
from jaxpost.inference.integrators.quadrature import SCHEDULES
from jaxpost.inference.numerical.marginals import Marginals
from jaxpost_kernels import intervals
from jaxpost_kernels.curves import Axis, Curve
from jaxpost_kernels.rules import romberg_weights
from tests.support.analytic import Analytic
from tests.support.checks import close

LEVELS = [0.025, 0.5, 0.975]


def summary(law):
    return [law.mean(), law.std(), *law.ppf(LEVELS)]


def funnel(mu, u):
    """mu is t with 8 degrees of freedom, and exp(u) is inverse gamma(4, 4)."""
    return -4.5 * u - (4 + mu * mu / 2) * np.exp(-u)


CASES = {
    "gamma": (
        Analytic(lambda u: 0.7 * u - np.exp(u), jp.positive),
        [stats.gamma(0.7)],
        special.gammaln(0.7),
    ),
    "beta": (
        Analytic(lambda u: 2 * u - 11 * np.logaddexp(0, u), jp.unit),
        [stats.beta(2, 9)],
        special.betaln(2, 9),
    ),
    "funnel": (
        Analytic(funnel, jp.real, jp.positive),
        [stats.t(8), stats.invgamma(4, scale=4)],
        np.log(6 / 4**4 * np.sqrt(2 * np.pi)),
    ),
    "thin ridge": (
        Analytic(lambda a, b, c: -(a * a + 1e4 * (b - a) ** 2 + (c - b - 5) ** 2) / 2),
        [stats.norm(), stats.norm(0, 1.0001**0.5), stats.norm(5, 2.0001**0.5)],
        1.5 * np.log(2 * np.pi) - np.log(100),
    ),
}


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("name", CASES)
def test_a_grid_is_within_its_stated_error(name, level):
    posterior, laws, log_mass = CASES[name]
    integral = posterior.integral(SCHEDULES[len(laws)][level])
    expected = np.array(list(map(summary, laws)))
    gap = np.abs((integral.summary[0] - expected) / expected[:, 1:2]).max()
    assert gap < max(integral.error[0], 1e-4)
    assert integral.error[0] < [0.1, 0.01, 1e-3][level]
    close(integral.log_mass, log_mass, 0, max(integral.error[0], 1e-6))


def test_a_hole_in_the_density_is_charged_to_the_error():
    holed = Analytic(lambda x: np.where(abs(x - 1.3) < 0.2, np.nan, -x * x / 2))
    assert holed.integral(SCHEDULES[1][0]).undefined[0] > 0.05


def test_laplace_is_exact_for_a_normal_and_owns_up_otherwise():
    posterior, laws, log_mass = CASES["thin ridge"]
    integral = posterior.integral(Laplace())
    close(integral.summary[0], list(map(summary, laws)), 0, 1e-3)
    close([integral.log_mass[0], integral.error[0]], [log_mass, 0], 0, 1e-6)
    assert CASES["gamma"][0].integral(Laplace()).error[0] > 0.1


def test_a_mixture_of_curves():
    centres, ends = np.array([[[-3.0], [4.0]]]), np.full((1, 2, 1), 2.5)
    axis = Axis(centres, ends / 2, -ends, ends)
    nodes, slopes = axis.position(np.linspace(0, 1, 65))
    curves = Curve.of(axis, stats.norm.logpdf(nodes, centres[..., None]) + np.log(slopes))
    mixture, x = Marginals(curves, np.array([[0.3, 0.7]])), np.array([[[-4.0, -2, 3, 6]]])
    areas = 0.3 * stats.norm.cdf(x, -3) + 0.7 * stats.norm.cdf(x, 4)
    close(mixture.cdf(x), areas, 0, 1e-5)
    close(mixture.quantile(areas), x, 0, 1e-3)


def test_the_shortest_interval_has_ends_of_equal_density():
    law = stats.gamma(3)
    low, high = intervals.shortest(lambda below, _: law.ppf(below), 0.9, np.zeros(1), 6)[0]
    close([law.cdf(high) - law.cdf(low), law.pdf(low)], [0.9, law.pdf(high)], 1e-4)


@pytest.mark.parametrize("power", [0, 1, 5])
def test_romberg_weights_sum_a_polynomial_over_integers(power):
    every, nodes = np.arange(16 * 2**power + 1.0), 2.0**power * np.arange(17)
    exact = (every**7).sum() - every[-1] ** 7 / 2
    close([weights[power] @ nodes**7 for weights in romberg_weights()], exact, 1e-12)
