"""From sums over outcomes to the expected information of observations, with its checks."""

from typing import NamedTuple

import jax
import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.status import Cause, first_cause
from jaxpost.core.trees import Tree
from jaxpost.information.integrate import Route, closed_sums, first_sums, redone, route_of
from jaxpost.information.sites import Sites, Traits
from jaxpost.information.sums import Sums, diagonal_of, outer
from jaxpost_kernels.arrays import Array, held_constant, if_any, logsumexp, rsqrt, xp
from jaxpost_kernels.linalg import pivots_and_inverse


class Estimate(NamedTuple):
    """The information of one or more rows, and the evidence on whether to believe it.

    The leading axes are a batch of points. A last axis after those is of the coordinates.
    """

    matrix: Array
    diagonal_error: Array
    mean_score: Array
    """Its absolute value, which is 0 in a regular model."""
    mean_square: Array
    """The mean squared score, against which the mean score is measured."""
    rows: Array
    mass_error: Array
    roughness: Array
    """The relative error of the integrals behind the mass and the mean score."""
    cause: Array

    @property
    def bias(self) -> Array:
        """The largest mean score, in sds of the score."""
        return _worst(self.mean_score, xp.sqrt(self.mean_square * self.rows[..., None]))

    def error(self, sampled: bool = False) -> Array:
        """The error relative to sqrt(J_ii J_jj). Departures from regularity reveal rounding."""
        own = _worst(self.diagonal_error, diagonal_of(self.matrix))
        return (own if sampled else own + thresholds.BIAS_FACTOR * self.bias) + self.mass_error

    def verdict(self, route: Route) -> Array:
        """The `Cause`, short of the check for singularity."""
        sampled = route is Route.SAMPLED
        noise = self.roughness * (thresholds.SAMPLED_NOISE if sampled else thresholds.RULE_NOISE)
        tolerance = thresholds.SAMPLED_TOLERANCE if sampled else thresholds.INFORMATION_TOLERANCE
        return first_cause(
            (self.cause > 0, self.cause),
            (self.mass_error > thresholds.MASS_ERROR + noise, Cause.UNNORMALISED),
            (self.bias > thresholds.MEAN_SCORE + noise, Cause.BIASED_SCORE),
            (~(self.error(sampled) <= tolerance), Cause.UNSETTLED_INTEGRAL),
        )


def information_of(sites: Sites, *, thorough: bool) -> Estimate:
    """Each site's information. Without `thorough`, what needs more work gets a cause."""
    if sites.traits.has_closed_form:
        return _closed_form(sites)
    traits, (sites, cuts) = sites.traits, sites.underlying()
    cells, in_cells, windows = len(traits.kept or [True]), sites, None
    if cuts is not None:
        ends = xp.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        windows = xp.stack([ends[:, :-1], ends[:, 1:]], axis=-1).reshape(-1, 2)
        in_cells = sites.take(np.arange(len(sites)).repeat(cells))
    sums = first_sums(in_cells, windows)
    estimate = _combined(sites, sums, traits)
    if route_of(sites) is not Route.QUADRATURE:
        return estimate
    # Any visible mean score means rounding noise, which the quick pass cannot measure well.
    is_rough = ~(estimate.error() <= thresholds.QUICK_TOLERANCE) | (
        estimate.bias > thresholds.QUICK_BIAS
    )
    is_unsettled = is_rough | (estimate.cause > 0)
    if not thorough:
        error = xp.where(estimate.cause[:, None] > 0, np.inf, estimate.diagonal_error)
        cause = first_cause((is_unsettled, Cause.UNSETTLED_INTEGRAL))
        return estimate._replace(diagonal_error=error, cause=cause)
    is_needed = xp.repeat(is_unsettled & sites.space.contains(sites.theta), cells)
    return _combined(sites, redone(is_needed, sums, in_cells, windows), traits)


def log_det(matrices: Array, mask: Array) -> tuple[Array, Array]:
    """log det of the masked rows and columns, and the factor by which it magnifies their error.

    It is NaN if they are singular to working precision.
    """
    diagonal = xp.where(mask, diagonal_of(matrices), 1.0)
    root = rsqrt(diagonal)
    scaled = matrices * root[..., None] * root[..., None, :]
    scaled = xp.where(mask[..., None] & mask[..., None, :], scaled, np.eye(mask.shape[-1]))
    pivots, inverse = pivots_and_inverse(xp.moveaxis(scaled, (-2, -1), (0, 1)))
    is_regular = (pivots > 0).all(axis=0) & (inverse.max(axis=0) < thresholds.SINGULAR_CONDITION)
    value = xp.log(pivots * xp.moveaxis(diagonal, -1, 0)).sum(axis=0)
    return xp.where(is_regular, value, np.nan), inverse.sum(axis=0)


def weighted_total(each: Tree, weights: Array) -> Tree:
    """Sum every leaf (points, rows, ...) over its rows. The weights are (points or 1, rows)."""
    return jax.tree.map(
        lambda a: (a * weights.reshape(*weights.shape, *(1,) * (a.ndim - 2))).sum(1), each
    )


def pooled(each: Estimate, weights: Array) -> Estimate:
    """The estimate for several rows together: their amounts add, and their worst flaws stand."""
    return Estimate(*weighted_total(each[:5], weights), *(leaf.max(axis=1) for leaf in each[5:]))


def _closed_form(sites: Sites) -> Estimate:
    matrix = sites.each(closed_sums, (1 + sites.space.size) ** 2).moments[:, 1:, 1:]
    cause = first_cause((~sites.space.contains(sites.theta), Cause.INVALID_PARAMETER))
    square, zero = diagonal_of(matrix), np.zeros(len(sites))
    return Estimate(
        matrix, 1e-14 * square, xp.zeros_like(square), square, zero + 1, zero, zero, cause
    )


def _combined(sites: Sites, sums: Sums, traits: Traits) -> Estimate:
    """The variance of the score of what is observed, by the law of total variance over cells."""
    is_kept, is_resolved = (np.array(each or [True]) for each in (traits.kept, traits.resolved))
    sums = jax.tree.map(lambda leaf: leaf.reshape(len(sites), len(is_kept), *leaf.shape[1:]), sums)
    is_filled = sums.moments[..., 0, 0] > 0
    mass = xp.where(is_filled, sums.moments[..., 0, 0], 1.0)
    log_mass = xp.where(is_filled, sums.log_scale + xp.log(mass), -np.inf)
    moments = xp.where(is_filled[..., None, None], sums.moments / mass[..., None, None], 0.0)
    offset, error = moments[..., 0, 1:], xp.where(is_filled, sums.error, 0.0)[..., None]
    means, within = sums.origin + offset, moments[..., 1:, 1:] - outer(offset, offset)

    probabilities = _normalised(xp.where(is_kept, log_mass, -np.inf))
    gaps = means - (probabilities * means).sum(axis=1, keepdims=True)
    spread = is_resolved[:, None, None] * within + outer(gaps, gaps)
    sizes = diagonal_of(moments)[..., 1:] + 2 * gaps**2

    # Regularity is a property of the underlying model, so every cell counts, kept or not.
    overall = _normalised(log_mass)
    edge_moves = _edge_moves(sites, sums.jumps_at.reshape(len(sites), -1))
    return Estimate(
        matrix=(probabilities[..., None] * spread).sum(axis=1),
        diagonal_error=(probabilities * (error + 1e-14) * sizes).sum(axis=1),
        mean_score=xp.abs((overall * means).sum(axis=1)),
        mean_square=(overall * (diagonal_of(within) + means**2)).sum(axis=1),
        rows=np.ones(len(sites)),
        mass_error=xp.abs(xp.exp(log_mass).sum(axis=1) - 1),
        roughness=(overall * error).sum(axis=(1, 2)),
        cause=first_cause(
            (~sites.space.contains(sites.theta), Cause.INVALID_PARAMETER),
            (~(is_filled & is_kept).any(axis=1), Cause.NO_MASS_FOUND),
            ((sums.diverges & is_kept).any(axis=1), Cause.INFINITE_INFORMATION),
            (edge_moves | sums.inner_jump_moves.any(axis=1), Cause.MOVING_EDGE),
        ),
    )


def _normalised(log_mass: Array) -> Array:
    """(lanes, cells, 1): the probabilities."""
    return xp.exp(log_mass - logsumexp(log_mass)[:, None])[..., None]


def _edge_moves(sites: Sites, outcomes: Array) -> Array:
    """Whether a small change of a parameter puts one of these outcomes outside the support.

    The mean score misses this when two edges move together, as in Uniform(θ - 1, θ + 1).
    """
    is_jump, no = ~xp.isnan(outcomes), np.zeros(len(sites), bool)
    if route_of(sites) is not Route.QUADRATURE or sites.traits.discrete:
        return no

    def has_left() -> Array:
        logs = held_constant(sites).nudged_log_densities(held_constant(outcomes))
        return (is_jump & (logs == -np.inf).any(axis=1)).any(axis=1)

    return if_any(is_jump, has_left, no)


def _worst(error: Array, scale: Array) -> Array:
    return xp.where(error == 0, 0.0, error / xp.abs(scale)).max(axis=-1)
