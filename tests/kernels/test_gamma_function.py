"""The log-gamma function, its differences and its derivatives, against mpmath."""

import jax
import mpmath
import numpy as np
import pytest

from jaxpost_kernels.gamma_function import log_beta, log_gamma, log_gamma_difference
from tests.support.checks import close

POINTS = np.array(
    [1e-300, 1e-9, 0.3, 1, 2, 9.999, 10, 47.5, 1e9, 1e200, -0.5, -3.001, -20.7, -1e5 - 0.25]
)


@pytest.fixture(autouse=True)
def _precise(x64):
    with mpmath.workdps(80):
        yield


def exact(x):
    return mpmath.re(mpmath.loggamma(x))


def test_values_and_two_derivatives():
    close(jax.jit(log_gamma)(POINTS), [float(exact(x)) for x in POINTS], 1e-13, 2e-14)
    for order, function in enumerate([jax.grad(log_gamma), jax.jacfwd(jax.grad(log_gamma))]):
        some = POINTS[1:-1]
        expected = [float(mpmath.polygamma(order, x)) for x in some]
        close(jax.jit(jax.vmap(function))(some), expected, 1e-10, 1e-13)


def test_poles_and_ends():
    values = jax.jit(log_gamma)(np.array([0.0, -1, -30, np.inf, np.nan]))
    np.testing.assert_array_equal(values, [np.inf] * 4 + [np.nan])


def test_a_difference_keeps_its_digits():
    lower, step = np.meshgrid(
        [1e-8, 0.5, 9.5, 12, 1e6, 1e17, 1e40, -2.5], [1e-3, 0.25, 7, 1e4, -0.4]
    )
    lower, step = lower.ravel(), step.ravel()
    expected = [
        float(exact(mpmath.mpf(a) + s) - exact(a)) for a, s in zip(lower, step, strict=True)
    ]
    close(jax.jit(log_gamma_difference)(lower + step, lower, step), expected, 1e-12, 1e-13)


def test_log_beta():
    a, b = (each.ravel() for each in np.meshgrid(*[[1e-5, 0.5, 3, 1e3, 1e18]] * 2))
    expected = [float(mpmath.log(mpmath.beta(x, y))) for x, y in zip(a, b, strict=True)]
    close(jax.jit(log_beta)(a, b), expected, 1e-12, 1e-13)
