import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import special

from jaxpost_kernels import log_f, log_f_quantile
from jaxpost_kernels.log_f import INFINITE_SHAPE, LogF
from jaxpost_kernels.special import log_gamma_ratio, log_poisson, stirling_error
from tests.support.checks import close

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.portability]

SHAPES = [1e-3, 0.5, 3.0, 24.0, 26.0, 1e4, 1e9]
COUNT = 20_000  # one size, so that each kernel compiles once


@jax.jit
def _tails(a, b, u):
    return log_f.tails(LogF.of(a, b), u)


@jax.jit
def _quantile(a, b, below):
    return log_f_quantile.quantile(LogF.of(a, b), below, 1 - below)


def run(kernel, *arrays):
    count = np.broadcast(*arrays).size
    full = [np.resize(np.broadcast_to(array, count), COUNT).astype(float) for array in arrays]
    return np.array(kernel(*full))[..., :count]


def exact_lower_tail(a, b, u):
    """By quadrature of the density, since mpmath's own series are too slow at 1e9."""
    with mp.workdps(70):
        a, b, u = map(mp.mpf, (a, b, u))
        constant = a * mp.log(a / b) - mp.loggamma(a) - mp.loggamma(b) + mp.loggamma(a + b)

    def density(t):
        with mp.workdps(70):
            return mp.exp(constant + a * t - (a + b) * mp.log1p(a / b * mp.exp(t)))

    with mp.workdps(20):
        sd = min(mp.sqrt(1 / a + 1 / b), 1)
        first = min(u, 0) - 60 / a - 40 * sd
        marks = [c + s * sd * 4**k for c in (u, 0) for s in (-1, 1) for k in range(10)]
        marks = sorted({first, u} | {t for t in marks if first < t < u})
        return float(mp.quad(density, marks, method="gauss-legendre"))


@pytest.mark.parametrize("a", [*SHAPES, INFINITE_SHAPE])
def test_quantiles_and_tails_match_mpmath(a):
    others = SHAPES if a == INFINITE_SHAPE else [*SHAPES[::2], INFINITE_SHAPE]
    b, level = np.array(list(itertools.product(others, [1e-6, 0.5]))).T
    u = run(_quantile, a, b, level)
    exact = [exact_lower_tail(a, *point) for point in zip(b, u, strict=True)]
    close(level, exact, 1e-9)
    close(run(_tails, a, b, u)[0], exact, 1e-9)
    close(run(_tails, b, a, -u)[1], exact, 1e-9)


def test_quantile_inverts_tails_for_any_shapes_and_far_tails():
    random = np.random.default_rng(0)
    a, b = 10 ** random.uniform(-3, 12, (2, COUNT))
    a[::5], b[1::5] = INFINITE_SHAPE, INFINITE_SHAPE
    level = np.where(
        np.arange(COUNT) % 2, random.random(COUNT), 10 ** -random.uniform(0, 280, COUNT)
    )
    close(run(_tails, a, b, run(_quantile, a, b, level))[0], level, 1e-8)


def test_tails_match_scipy_at_moderate_shapes():
    random = np.random.default_rng(1)
    a, b = 10 ** random.uniform(-0.4, 3, (2, COUNT))
    x = np.clip(random.beta(a, b) * np.exp(random.normal(0, 0.05, COUNT)), 1e-12, 0.999)
    below, above = run(_tails, a, b, np.log(x * b / ((1 - x) * a)))
    close(below, special.betainc(a, b, x), 1e-10, 1e-200)
    close(above, special.betaincc(a, b, x), 1e-10, 1e-200)


def test_ends_and_missing_values():
    close(run(_quantile, 2.0, 3.0, [0, 1, np.nan]), [-np.inf, np.inf, np.nan])
    close(run(_tails, 2.0, 3.0, [-np.inf, np.inf, np.nan])[0], [0, 1, np.nan])


def test_saddle_point_pieces_match_mpmath():
    a = 10.0 ** np.arange(-3, 10)
    with mp.workdps(50):
        big = [mp.mpf(x) for x in a]
        stirling = [mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2 for x in big]
        ratio = [mp.loggamma(x + 0.5) - mp.loggamma(x) - mp.log(x) / 2 for x in big]
        poisson = [x * mp.log(x + 3) - x - 3 - mp.loggamma(x + 1) for x in big]
    close(stirling_error(a), np.array(stirling, float), 1e-11)
    close(log_gamma_ratio(a, 0.5), np.array(ratio, float), 1e-11)
    close(log_poisson(a, a + 3), np.array(poisson, float), 1e-12)
