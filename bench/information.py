"""Fisher information and Jeffreys priors beside SciPy's quadrature on hand-derived scores."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from numpy.random import Generator
from scipy import integrate, special

import jaxpost as jp
from bench.harness import Workload
from jaxpost.batch.workers import core_count


@jp.model(support=jp.real, loc=jp.real, scale=jp.positive, nu=jp.positive)
def student_t(y: Array, loc: Array, scale: Array, nu: Array) -> Array:
    """As a user would write it."""
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(nu * jnp.pi) / 2
    return constant - jnp.log(scale) - (nu + 1) / 2 * jnp.log1p(((y - loc) / scale) ** 2 / nu)


def _points(random: Generator, count: int) -> dict[str, np.ndarray]:
    scale, nu = np.exp(random.normal(0, 1.5, count)), 10 ** random.uniform(0, 2, count)
    return {"loc": random.normal(0, 10, count), "scale": scale, "nu": nu}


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


def fisher(random: Generator) -> Workload:
    """Three-parameter Student t as a custom model, 20,000 points."""
    points = _points(random, 20_000)

    def gap(ours: np.ndarray, theirs: np.ndarray) -> float:
        root = np.sqrt(np.diagonal(theirs, axis1=1, axis2=2))
        return float(np.abs((ours - theirs) / root[:, None] / root[:, :, None]).max())

    return Workload(
        lambda: jp.fisher(student_t, points).matrix,
        lambda: _by_quad_vec(points["scale"], points["nu"]),
        gap,
        goal=3,
        peer_scale=1 / core_count(),
    )


def repeated_prior(random: Generator) -> Workload:
    """Jeffreys' prior of the same model at 1,000,000 points; the peer is timed on 20,000."""
    points, prior, part = _points(random, 1_000_000), jp.jeffreys(student_t), slice(20_000)
    return Workload(
        lambda: prior.log_prob(points),
        lambda: np.linalg.slogdet(_by_quad_vec(points["scale"][part], points["nu"][part]))[1] / 2,
        lambda ours, theirs: float(np.abs(ours[part] - theirs).max()),
        peer_scale=50 / core_count(),
    )


WORKLOADS = [fisher, repeated_prior]
