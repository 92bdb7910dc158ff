"""Fisher information and Jeffreys priors beside SciPy's quadrature on hand-derived scores."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import integrate, special

import jaxpost as jp
from bench.harness import MILLION, Contest, absolute_gap, one_core, relative_gap, row, threaded
from jaxpost.benchmark import workloads


def _by_quad_vec(scale: np.ndarray, nu: np.ndarray) -> np.ndarray:
    """The peer is told the location, the scale and the symmetry, and so integrates a half line."""
    constant = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2) - np.log(nu * np.pi) / 2
    offset = (special.digamma((nu + 1) / 2) - special.digamma(nu / 2) - 1 / nu) / 2

    def integrand(z: float) -> np.ndarray:
        log_term, pull = np.log1p(z * z / nu), (nu + 1) / (nu + z * z) * z
        by_scale, by_nu = pull * z - 1, (offset - log_term / 2 + pull * z / nu / 2) * nu**2
        density = 2 * np.exp(constant - (nu + 1) / 2 * log_term)
        return density * np.stack([pull**2, by_scale**2, by_scale * by_nu, by_nu**2])

    a, b, c, d = integrate.quad_vec(integrand, 0, np.inf, epsrel=1e-6, norm="max")[0]
    zero, c = np.zeros_like(a), c / nu**2 / scale
    rows = [[a / scale**2, zero, zero], [zero, b / scale**2, c], [zero, c, d / nu**4]]
    return np.array(rows).transpose(2, 0, 1)


def _fisher_of_student(random: Generator, count: int, model: jp.Model) -> Contest:
    def gap(ours: np.ndarray, theirs: np.ndarray) -> float:
        root = np.sqrt(np.diagonal(theirs, axis1=1, axis2=2))
        return float(np.abs((ours - theirs) / root[:, None] / root[:, :, None]).max())

    points = workloads.fisher(random, count).inputs
    return Contest(
        lambda: jp.fisher(model, points).matrix,
        lambda: _by_quad_vec(points["scale"], points["nu"]),
        gap,
        one_core(count, count),
        points,
    )


_student = jp.model(support=jp.real, loc=jp.real, scale=jp.positive, nu=jp.positive)


@row(1, 1000, 20_000, goal=6)
def fisher(random: Generator, count: int) -> Contest:
    """The standard workload, whose density is a formula."""
    return _fisher_of_student(random, count, workloads.student_t)


@row(1, 1000, 20_000, goal=6)
def fisher_by_stats(random: Generator, count: int) -> Contest:
    """The same, with the density of `jax.scipy.stats`."""
    from jax.scipy.stats import t

    model = _student(lambda y, loc, scale, nu: t.logpdf(y, nu, loc, scale))
    return _fisher_of_student(random, count, model)


@row(1, 1000, 20_000, goal=6)
def fisher_by_numpyro(random: Generator, count: int) -> Contest:
    """The same, with NumPyro's density."""
    from numpyro.distributions import StudentT

    model = _student(lambda y, loc, scale, nu: StudentT(nu, loc, scale).log_prob(y))
    return _fisher_of_student(random, count, model)


@row(1, 1000, MILLION)
def gamma_fisher(random: Generator, count: int) -> Contest:
    """The built-in gamma model at shapes from 0.01, beside the formula with `polygamma`."""
    shape, rate = 10 ** random.uniform(-2, 3, (2, count))

    def block(s: slice) -> np.ndarray:
        entries = (
            special.polygamma(1, shape[s]),
            -1 / rate[s],
            -1 / rate[s],
            shape[s] / rate[s] ** 2,
        )
        return np.stack(entries, axis=-1).reshape(-1, 2, 2)

    return Contest(
        lambda: jp.fisher(jp.Gamma(), {"shape": shape, "rate": rate}).matrix,
        lambda: threaded(block, count, 2, 2, block=2000),
        relative_gap,
        inputs=(shape, rate),
    )


def _prior_of_student(
    random: Generator, count: int, prior: jp.Prior, of_information: Callable[..., np.ndarray]
) -> Contest:
    """At the points of `fisher`. The peer gets at most 20,000, and a constant does not count."""
    points, part = workloads.fisher(random, count).inputs, min(count, 20_000)
    scale, nu = points["scale"][:part], points["nu"][:part]
    return Contest(
        lambda: prior.log_prob(points),
        lambda: of_information(_by_quad_vec(scale, nu), scale),
        lambda ours, theirs: absolute_gap(ours[:part] - ours[0], theirs - theirs[0]),
        one_core(count, part),
        points,
    )


def _half_log_det(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.slogdet(matrices)[1] / 2


@row(1, 1000, MILLION)
def jeffreys_prior(random: Generator, count: int) -> Contest:
    """Of the custom Student t."""
    prior = jp.jeffreys(workloads.student_t)
    return _prior_of_student(random, count, prior, lambda j, _: _half_log_det(j))


@row(1, 1000, MILLION)
def default_prior(random: Generator, count: int) -> Contest:
    """The same with the location apart."""
    prior = jp.independence(workloads.student_t)
    return _prior_of_student(random, count, prior, lambda j, _: _half_log_det(j[:, 1:, 1:]))


@row(1, 1000, MILLION)
def reference_prior(random: Generator, count: int) -> Contest:
    """The same in the declared order, which leaves the root of nu's own information."""
    prior = jp.reference(workloads.student_t)
    return _prior_of_student(
        random, count, prior, lambda j, scale: _half_log_det(j[:, 2:, 2:]) - np.log(scale)
    )
