"""Sums over nodes that need no refinement: small lattices and tensor grids of a vector outcome."""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core import thresholds
from jaxpost.core.domains import Domain, Integers, Vector
from jaxpost.information.site import Site
from jaxpost.information.sites import MOST_LISTED
from jaxpost.information.sums import Sums, finite_max, outer_sum, relative, root_terms
from jaxpost_kernels.newton import maximise

MOST_NODES = 2**17
_AXIS_NODES = {1: 257, 2: 161, 3: 49}
_REACHES = np.array([2.8, 3.5, 4.5, 6, 8, 11, 15, 22, 32])


def has_grid(support: Domain) -> bool:
    """Whether a vector outcome has few enough dimensions to do without a sampler."""
    if not isinstance(support, Vector) or not support.discrete:
        return support.basis.shape[1] in _AXIS_NODES
    values = support.element.listed(MOST_LISTED)
    return support.size <= 3 or (values is not None and len(values) ** support.size <= MOST_NODES)


def grid_sums(site: Site) -> Sums:
    """Sums over a vector outcome, by enumeration or by a tensor trapezoid rule."""
    still = lax.stop_gradient(site)
    support = still.support
    if isinstance(support, Vector) and support.discrete:
        return _lattice_sums(site, support)
    size = support.basis.shape[1]

    def log_densities(free: Array) -> Array:
        logs = still.log_densities(jnp.moveaxis(support.constrain(free), 0, -1))
        return logs + support.log_jacobian(free)

    mode, axes = _whitened_mode(log_densities, size)
    directions = np.sinh(_REACHES)[:, None, None] * np.vstack([np.eye(size), -np.eye(size)])[None]
    drops = log_densities(mode[None])[0] - log_densities(
        mode[None] + directions.reshape(-1, size) @ axes.T
    )
    enough = drops.reshape(len(_REACHES), -1).min(axis=1) - size * _REACHES > 24
    reach = jnp.where(enough, _REACHES, _REACHES[-1]).min()

    count = _AXIS_NODES[size]
    index = np.indices((count,) * size).reshape(size, -1).T
    # A second, milder stretch keeps nodes near the mode when the tails are long.
    half = 3 * jnp.arcsinh(reach / 3)
    t = half * (2 * index / (count - 1) - 1)
    u = 3 * jnp.sinh(t / 3)
    free = mode[None] + jnp.sinh(u) @ axes.T
    log_steps = jnp.log(jnp.cosh(u) * jnp.cosh(t / 3) * 2 * half / (count - 1)).sum(axis=1)
    log_steps += jnp.linalg.slogdet(axes)[1] + support.log_jacobian(free)
    log_scale, terms = _terms(site, support.constrain(free), log_steps)
    moments = outer_sum(terms)
    coarse = outer_sum(terms, jnp.asarray(2.0**size * (index % 2 == 0).all(axis=1)))
    rim = outer_sum(
        terms, jnp.asarray(thresholds.TAIL_LEAK * ((index == 0) | (index == count - 1)).any(axis=1))
    )
    return Sums.smooth(
        log_scale, moments, relative(coarse - moments, moments) + relative(rim, moments)
    )


def _lattice_sums(site: Site, support: Vector) -> Sums:
    element, values = support.element, support.element.listed(MOST_LISTED)
    if values is not None and len(values) ** support.size <= MOST_NODES:
        outcomes = jnp.array(list(itertools.product(values, repeat=support.size)))
        log_scale, terms = _terms(site, outcomes, jnp.asarray(0.0))
        return Sums.smooth(log_scale, outer_sum(terms), 0.0)
    assert isinstance(element, Integers)
    side = int(MOST_NODES ** (1 / support.size))
    index = np.indices((side,) * support.size).reshape(support.size, -1).T
    start = jnp.where(jnp.isfinite(element.low), element.low, -(side // 2))
    log_scale, terms = _terms(site, start + 1.0 * index, jnp.asarray(0.0))
    moments = outer_sum(terms)
    cut_off = (index == side - 1) & (start + side <= element.high) | (index == 0) & (
        start > element.low
    )
    error = relative(outer_sum(terms, thresholds.TAIL_LEAK * cut_off.any(axis=1)), moments)
    return Sums.smooth(log_scale, moments, error)


def _terms(site: Site, outcomes: Array, log_steps: Array) -> tuple[Array, Array]:
    logs, scores = site.scores(jnp.moveaxis(outcomes, 0, -1))
    log_scale = finite_max(logs + log_steps)
    return log_scale, root_terms(logs + log_steps - log_scale, scores)


def _whitened_mode(log_densities: Callable[[Array], Array], size: int) -> tuple[Array, Array]:
    """The mode, and axes of one sd each."""
    start, unit = 0.01 * jnp.arange(1.0, size + 1)[:, None, None], jnp.eye(size)[..., None]
    best = maximise(
        lambda points, _: log_densities(points[..., 0].T)[:, None],
        start,
        unit,
        100,
        lambda *_: 1e-3,
    )
    return best.point[:, 0], best.factor[..., 0]
