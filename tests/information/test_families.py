"""Families beyond the reference file, against closed forms and mpmath."""

import dataclasses

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy import special, stats
from scipy import special as sp
from scipy import stats as st

import jaxpost as jp
from jaxpost.models.wrapper import Wrapper
from tests.support.checks import matrix_error


def trigamma(x):
    return sp.polygamma(1, x)


@jp.model(support=jp.positive, mu=jp.real, sigma=jp.positive)
def lognormal(y, mu, sigma):
    return stats.norm.logpdf(jnp.log(y), mu, sigma) - jnp.log(y)


@jp.model(support=jp.positive, mean=jp.positive, shape=jp.positive)
def inverse_gaussian(y, mean, shape):
    return jnp.log(shape / (2 * jnp.pi * y**3)) / 2 - shape * (y - mean) ** 2 / (2 * mean**2 * y)


@jp.model(support=jp.interval(1, jnp.inf), alpha=jp.positive)
def pareto(y, alpha):
    return jnp.log(alpha) - (alpha + 1) * jnp.log(y)


@jp.model(support=jp.unit, a=jp.positive, b=jp.positive)
def kumaraswamy(y, a, b):
    return jnp.log(a * b) + (a - 1) * jnp.log(y) + (b - 1) * jnp.log(1 - y**a)


def kumaraswamy_exact(a, b):
    gap = sp.digamma(b) - sp.digamma(2)
    first = 1 + b / (b - 2) * (gap**2 - trigamma(b) + trigamma(2))
    cross = -(sp.digamma(b + 1) - sp.digamma(2)) / (b - 1) / a
    return [[first / a**2, cross], [cross, b**-2]]


@jp.model(support=jp.interval(-jnp.pi, jnp.pi), mu=jp.real, kappa=jp.positive)
def von_mises(y, mu, kappa):
    return kappa * (jnp.cos(y - mu) - 1) - jnp.log(2 * jnp.pi * special.i0e(kappa))


def von_mises_exact(mu, kappa):
    ratio = sp.i1e(kappa) / sp.i0e(kappa)
    return np.diag([kappa * ratio, 1 - ratio / kappa - ratio**2])


@jp.model(support=jp.real, loc=jp.real, scale=jp.positive, tau=jp.unit)
def asymmetric_laplace(y, loc, scale, tau):
    z = (y - loc) / scale
    return jnp.log(tau * (1 - tau) / scale) - z * jnp.where(z < 0, tau - 1, tau)


def asymmetric_laplace_exact(loc, scale, tau):
    v = tau * (1 - tau)
    cross = -(1 - 2 * tau) / v / scale
    return [
        [v / scale**2, 0, -1 / scale],
        [0, scale**-2, cross],
        [-1 / scale, cross, tau**-2 + (1 - tau) ** -2],
    ]


@jp.model(support=jp.real, loc=jp.real)
def huber(y, loc):
    z = jnp.abs(y - loc)
    mass = np.sqrt(2 * np.pi) * sp.erf(1.3 / np.sqrt(2)) + 2 * np.exp(-(1.3**2) / 2) / 1.3
    return -jnp.where(z < 1.3, z**2 / 2, 1.3 * z - 1.3**2 / 2) - np.log(mass)


def huber_exact(loc):
    core = np.sqrt(2 * np.pi) * sp.erf(1.3 / np.sqrt(2))
    return [[core / (core + 2 * np.exp(-(1.3**2) / 2) / 1.3)]]


@jp.model(support=jp.unit, c=jp.unit)
def triangular(y, c):
    return jnp.log(jnp.where(y < c, 2 * y / c, 2 * (1 - y) / (1 - c)))


@jp.model(support=jp.positive, scale=jp.positive, xi=jp.real)
def generalised_pareto(y, scale, xi):
    return -jnp.log(scale) - (1 + 1 / xi) * jnp.log1p(xi * y / scale)


def generalised_pareto_exact(scale, xi):
    return np.array([[(1 + xi) / scale**2, 1 / scale], [1 / scale, 2]]) / ((1 + xi) * (1 + 2 * xi))


@jp.model(support=jp.counts, zero=jp.unit, rate=jp.positive)
def zero_inflated_poisson(y, zero, rate):
    return jnp.log(zero * (y == 0) + (1 - zero) * stats.poisson.pmf(y, rate))


def zero_inflated_poisson_exact(zero, rate):
    none = np.exp(-rate)
    at_zero = zero + (1 - zero) * none
    second = (1 - zero) * (1 / rate - zero * none / at_zero)
    return [[(1 - none) / ((1 - zero) * at_zero), -none / at_zero], [-none / at_zero, second]]


@jp.model(support=jp.integers(1, jnp.inf), s=jp.interval(1, jnp.inf))
def zipf(y, s):
    return -s * jnp.log(y) - jnp.log(special.zeta(s, 1))


def zipf_exact(s):
    return [[float(mp.zeta(s, 1, 2) / mp.zeta(s) - (mp.zeta(s, 1, 1) / mp.zeta(s)) ** 2)]]


@jp.model(support=jp.integers(0, 3000), a=jp.positive, b=jp.positive)
def beta_binomial(y, a, b):
    ways = special.gammaln(3001.0) - special.gammaln(y + 1) - special.gammaln(3001 - y)
    rising = special.gammaln(y + a) + special.gammaln(3000 - y + b) - special.gammaln(3000 + a + b)
    return ways + rising - special.gammaln(a) - special.gammaln(b) + special.gammaln(a + b)


def beta_binomial_exact(a, b):
    y, common = np.arange(3001), sp.digamma(a + b) - sp.digamma(3000 + a + b)
    scores = common + np.array(
        [sp.digamma(y + a) - sp.digamma(a), sp.digamma(3000 - y + b) - sp.digamma(b)]
    )
    return scores * st.betabinom.pmf(y, 3000, a, b) @ scores.T


@jp.model(support=jp.choices([-1, 0.5, 4]), p=jp.simplex(3))
def categorical(y, p):
    return jnp.log(jnp.sum(p * (y == jnp.array([-1, 0.5, 4]))))


@jp.model(support=jp.simplex(3), alpha=jp.vector(jp.positive, 3))
def dirichlet(y, alpha):
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return constant + jnp.sum((alpha - 1) * jnp.log(y))


FAMILIES = [
    (lognormal, [(0, 1), (30, 5), (14, 1e-4)], lambda mu, s: np.diag([1, 2]) / s**2),
    (
        inverse_gaussian,
        [(1, 2), (50, 0.01), (1e-3, 1e3)],
        lambda m, s: np.diag([s / m**3, 0.5 / s**2]),
    ),
    (pareto, [(3,), (0.02,), (1e4,)], lambda alpha: [[alpha**-2]]),
    (kumaraswamy, [(2, 5), (0.1, 0.3), (40, 0.5)], kumaraswamy_exact),
    (von_mises, [(0, 1), (3.1, 200), (-1, 0.01)], von_mises_exact),
    (asymmetric_laplace, [(0, 1, 0.3), (-500, 0.01, 0.98)], asymmetric_laplace_exact),
    (huber, [(0,), (1234.5,)], huber_exact),
    (triangular, [(0.3,), (0.999,)], lambda c: [[1 / (c * (1 - c))]]),
    (generalised_pareto, [(1, 0.3), (20, -0.4), (0.1, 3)], generalised_pareto_exact),
    (zero_inflated_poisson, [(0.3, 2), (0.01, 500), (0.9, 1e6)], zero_inflated_poisson_exact),
    (zipf, [(5,), (2.5,)], zipf_exact),
    (beta_binomial, [(2, 3), (0.2, 0.1), (500, 40)], beta_binomial_exact),
    (
        categorical,
        [([0.2, 0.3, 0.5],), ([0.5, 0.5 - 1e-9, 1e-9],)],
        lambda p: np.diag(1 / p[:2]) + 1 / p[2],
    ),
    (
        dirichlet,
        [([2, 3, 4],), ([50, 9, 200],)],
        lambda a: np.diag(trigamma(a)) - trigamma(a.sum()),
    ),
]


@pytest.mark.parametrize(("model", "points", "exact"), FAMILIES, ids=[f[0].name for f in FAMILIES])
def test_information_matches_the_closed_form(model, points, exact):
    columns = [np.array(column, float) for column in zip(*points, strict=True)]
    found = jp.fisher(model, dict(zip(model.parameters, columns, strict=True)))
    assert (found.status == jp.Status.OK).all()
    for matrix, *point in zip(found.matrix, *columns, strict=True):
        assert matrix_error(matrix, exact(*point)) < 1e-6


POSITIVE = np.array([0.3, 2.5, 40.0])
X = dict(x=[[0.5], [-1.0], [2.0]])
LOCATED = dict(loc=-3.0, scale=POSITIVE)


@pytest.mark.parametrize(
    ("model", "point", "known"),
    [
        (jp.Binomial(), dict(p=[0.01, 0.6]), dict(trials=[3, 20])),
        (jp.NegativeBinomial(), dict(p=[0.6, 0.9]), dict(successes=3)),
        (jp.Poisson(), dict(rate=POSITIVE), dict(exposure=0.5)),
        (jp.Exponential(parameter="mean"), dict(mean=POSITIVE), {}),
        (jp.LogNormal(scale="variance"), dict(mu=1.0, variance=POSITIVE), {}),
        (jp.LinearRegression(), dict(beta=[0.5, 1.0], sigma=2.0), X),
        (jp.ProbitRegression(), dict(beta=[0.5, 1.0]), X | dict(trials=3)),
        (jp.Gamma(), dict(shape=POSITIVE + 2, rate=3.0), {}),
        (jp.Beta(), dict(a=POSITIVE + 4, b=6.0), {}),
        (jp.Weibull(), dict(shape=POSITIVE, scale=3.0), {}),
        (jp.Gumbel(), LOCATED, {}),
        (jp.Logistic(), LOCATED, {}),
        (jp.Cauchy(), LOCATED, {}),
        (jp.StudentT(), LOCATED | dict(df=[1.5, 7, 150]), {}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_closed_form_equals_the_integral(model, point, known):
    closed, integral = (jp.fisher(each, point, **known) for each in (model, Opaque(model)))
    assert (closed.method, integral.method != closed.method) == ("closed form", True)
    pairs = (each.matrix.reshape(-1, *closed.matrix.shape[-2:]) for each in (closed, integral))
    assert max(map(matrix_error, *pairs)) < 1e-6


@dataclasses.dataclass(frozen=True)
class Opaque(Wrapper):
    """The density alone."""

    def support(self, values):
        return self.base.support(values)

    def log_density(self, y, values):
        return self.base.log_density(y, values)
