"""From sums over outcomes to the expected information of a design, with its checks. Traceable."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.model import Cells
from jaxpost.core.status import Cause, first_cause
from jaxpost.core.trees import Tree
from jaxpost.information.integrate import (
    Route,
    closed_sums,
    first_sums,
    over_windows,
    redone,
    route_of,
)
from jaxpost.information.site import Site, Sums
from jaxpost_kernels.linalg import pivots_and_inverse

TOLERANCE = 1e-6
_QUICK_TOLERANCE, _QUICK_BIAS = 2e-7, 5e-9
_SAMPLED_TOLERANCE = 0.1
_SINGULAR_CONDITION = 1e12


class Tally(NamedTuple):
    """The information of one or more rows, and the evidence on whether to believe it."""

    matrix: Array
    doubt: Array
    """By coordinate: the estimated error of the diagonal entry."""
    drift: Array
    """By coordinate: the size of the mean score, which is 0 in a regular model."""
    square: Array
    """By coordinate: the mean squared score, against which the drift is measured."""
    rows: Array
    mass_error: Array
    roughness: Array
    """The relative error of the integrals behind the mass and the drift."""
    cause: Array

    @property
    def bias(self) -> Array:
        """The largest mean score, in sds of the score."""
        return _worst(self.drift, jnp.sqrt(self.square * self.rows))

    def error(self, sampled: bool = False) -> Array:
        """The error relative to sqrt(J_ii J_jj). Departures from regularity reveal rounding."""
        own = _worst(self.doubt, jnp.diagonal(self.matrix))
        return (own if sampled else own + 4 * self.bias) + self.mass_error

    def verdict(self, route: Route) -> Array:
        """The `Cause`, short of the check for singularity."""
        sampled = route is Route.SAMPLED
        noise = 3 * self.roughness if sampled else 100 * self.roughness
        tolerance = _SAMPLED_TOLERANCE if sampled else TOLERANCE
        return first_cause(
            (self.cause > 0, self.cause),
            (self.mass_error > 1e-4 + noise, Cause.UNNORMALISED),
            (self.bias > 1e-3 + noise, Cause.BIASED_SCORE),
            (~(self.error(sampled) <= tolerance), Cause.UNSETTLED_INTEGRAL),
        )


def underlying(site: Site) -> tuple[Site, Cells | None]:
    """The site without censoring and truncation, and the cells that those make."""
    cells = site.model.cells(site.values)
    return (site if cells is None else dataclasses.replace(site, model=cells.model)), cells


def tally_row(site: Site, *, thorough: bool) -> Tally:
    """One observation's information. Without `thorough`, what needs more work gets a cause."""
    if site.model.divergence(site.values, site.values) is not None:
        return _closed_tally(site)
    site, cells = underlying(site)
    windows = None
    if cells is not None:
        cuts = jnp.concatenate([jnp.array([-jnp.inf]), cells.cuts, jnp.array([jnp.inf])])
        windows = jnp.column_stack([cuts[:-1], cuts[1:]])
    sums = over_windows(lambda window: first_sums(site, window), windows)
    tally = _combine(site, sums, cells)
    if route_of(site) is not Route.QUADRATURE:
        return tally
    # Any visible mean score means rounding noise, which the quick pass cannot measure well.
    unsettled = (
        ~(tally.error() <= _QUICK_TOLERANCE) | (tally.bias > _QUICK_BIAS) | (tally.cause > 0)
    )
    if not thorough:
        doubt = jnp.where(tally.cause > 0, jnp.inf, tally.doubt)
        return tally._replace(doubt=doubt, cause=first_cause((unsettled, Cause.UNSETTLED_INTEGRAL)))
    unsettled &= site.space.contains(site.theta)
    sums = over_windows(lambda first, window: redone(unsettled, first, site, window), windows, sums)
    return _combine(site, sums, cells)


def _closed_tally(site: Site) -> Tally:
    matrix, zero = closed_sums(site).moments[1:, 1:], jnp.zeros(())
    cause = first_cause((~site.space.contains(site.theta), Cause.INVALID_PARAMETER))
    nothing, square = jnp.zeros(len(matrix)), jnp.diagonal(matrix)
    return Tally(matrix, 1e-14 * square, nothing, square, zero + 1, zero, zero, cause)


def log_det(matrix: Array, mask: Array | np.ndarray) -> tuple[Array, Array]:
    """log det of the masked rows and columns, and the factor by which it magnifies their error.

    It is NaN if they are singular to working precision.
    """
    diagonal = jnp.where(mask, jnp.diagonal(matrix), 1.0)
    root = lax.rsqrt(diagonal)
    both = mask[:, None] & mask[None]
    scaled = jnp.where(both, matrix * root[:, None] * root[None], jnp.eye(len(matrix)))
    pivots, inverse = pivots_and_inverse(scaled)
    regular = (pivots > 0).all() & (inverse.max() < _SINGULAR_CONDITION)
    return jnp.where(regular, jnp.log(pivots * diagonal).sum(), jnp.nan), inverse.sum()


def weighted_total(each: Tree, weights: Array) -> Tree:
    """Sum every leaf over its leading axis."""
    return jax.tree.map(lambda a: (a * weights.reshape(-1, *(1,) * (a.ndim - 1))).sum(0), each)


def pooled(each: Tally, weights: Array) -> Tally:
    """The tally of several rows together: their amounts add, and their worst flaws stand."""
    return Tally(*weighted_total(each[:5], weights), *(leaf.max(axis=0) for leaf in each[5:]))


def _combine(site: Site, sums: Sums, cells: Cells | None) -> Tally:
    """The variance of the score of what is observed, by the law of total variance over cells."""
    kept = np.array(cells.kept if cells else [True])
    resolved = np.array(cells.resolved if cells else [True])
    filled = sums.moments[:, 0, 0] > 0
    mass = jnp.where(filled, sums.moments[:, 0, 0], 1.0)
    log_mass = jnp.where(filled, sums.log_scale + jnp.log(mass), -jnp.inf)
    moments = jnp.where(filled[:, None, None], sums.moments / mass[:, None, None], 0.0)
    offset, error = moments[:, 0, 1:], jnp.where(filled, sums.error, 0.0)
    means = sums.origin + offset
    within = moments[:, 1:, 1:] - offset[:, :, None] * offset[:, None]
    about_origin = jnp.diagonal(moments, axis1=1, axis2=2)[:, 1:]

    shares = jax.nn.softmax(jnp.where(kept, log_mass, -jnp.inf))[:, None]
    gaps = means - (shares * means).sum(axis=0, keepdims=True)
    spread = resolved[:, None, None] * within + gaps[:, :, None] * gaps[:, None]
    doubt = (shares * (error[:, None] + 1e-14) * (about_origin + 2 * gaps**2)).sum(axis=0)

    # Regularity is a property of the underlying model, so every cell counts, kept or not.
    overall = jax.nn.softmax(log_mass)[:, None]
    square = (overall * (jnp.diagonal(within, axis1=1, axis2=2) + means**2)).sum(axis=0)
    cause = first_cause(
        (~site.space.contains(site.theta), Cause.INVALID_PARAMETER),
        (~(filled & kept).any(), Cause.NO_MASS_FOUND),
        ((sums.diverges & kept).any(), Cause.INFINITE_INFORMATION),
        (_edge_moves(site, sums.jumps_at.ravel()) | sums.inner_jump_moves.any(), Cause.MOVING_EDGE),
    )
    return Tally(
        matrix=(shares[..., None] * spread).sum(axis=0),
        doubt=doubt,
        drift=jnp.abs((overall * means).sum(axis=0)),
        square=square,
        rows=jnp.asarray(1.0),
        mass_error=jnp.abs(jnp.exp(log_mass).sum() - 1),
        roughness=(overall[:, 0] * error).sum(),
        cause=cause,
    )


def _edge_moves(site: Site, outcomes: Array) -> Array:
    """Whether a small change of a parameter puts one of these outcomes outside the support.

    The mean score misses this when two edges move together, as in Uniform(θ - 1, θ + 1).
    """
    if route_of(site) is not Route.QUADRATURE or site.support.discrete:
        return jnp.asarray(False)
    logs = lax.stop_gradient(site).nudged_log_densities(lax.stop_gradient(outcomes))
    return (~jnp.isnan(outcomes) & (logs == -jnp.inf).any(axis=0)).any()


def _worst(error: Array, scale: Array) -> Array:
    return jnp.where(error == 0, 0.0, error / jnp.abs(scale)).max()
