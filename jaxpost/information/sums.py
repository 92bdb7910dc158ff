"""The sums over outcomes from which the information follows."""

from typing import NamedTuple

import numpy as np

from jaxpost_kernels.arrays import Array, held_constant, matmul, xp


class Sums(NamedTuple):
    """The integral of f v vᵀ over some outcomes, with v = (1, score - origin).

    Any leading axes are a batch of sites.
    """

    log_scale: Array
    moments: Array
    """(..., 1 + coordinates, 1 + coordinates): the integral, divided by exp(log_scale)."""
    origin: Array
    error: Array
    """The error of the worst entry, relative to the root of the product of its diagonal entries."""
    diverges: Array
    jumps_at: Array
    """(..., 2): an outcome just inside each end where the density does not fall to 0; else NaN."""
    inner_jump_moves: Array
    """Whether the density jumps within the support, at a place that a parameter moves."""

    @staticmethod
    def smooth(log_scale: Array, moments: Array, error: Array) -> "Sums":
        """Sums about an origin of 0, with nothing amiss at the ends."""
        *batch, _, terms = moments.shape
        log_scale, error = (xp.broadcast_to(each, batch) for each in (log_scale, error))
        no, no_jumps = np.zeros(batch, bool), np.full((*batch, 2), np.nan)
        return Sums(log_scale, moments, np.zeros((*batch, terms - 1)), error, no, no_jumps, no)


def root_terms(log_weights: Array, scores: Array) -> Array:
    """sqrt(weight) * (1, score) at each node. The root keeps a huge score's square finite."""
    root = xp.exp(log_weights / 2)[..., None, :]
    return xp.concatenate([root, root * scores], axis=-2)


def outer_sum(terms: Array, factors: Array | None = None) -> Array:
    """Σ factor * v vᵀ over the last axis. This is the one formula for the information."""
    left = terms if factors is None else terms * factors[..., None, :]
    return matmul(left, terms.swapaxes(-1, -2))


def diagonal_of(matrices: Array) -> Array:
    """The diagonals of the last two axes."""
    return xp.diagonal(matrices, axis1=-2, axis2=-1)


def outer(left: Array, right: Array) -> Array:
    """The outer products of the last axes."""
    return left[..., :, None] * right[..., None, :]


def relative(error: Array, moments: Array) -> Array:
    """The largest entry of an error matrix, on the scale of the moments' diagonal."""
    root = xp.sqrt(diagonal_of(moments))
    return xp.where(error == 0, 0.0, xp.abs(error) / outer(root, root)).max(axis=(-2, -1))


def finite_max(logs: Array) -> Array:
    """A constant to take out of log-weights: their maximum, or 0 if there is no weight at all."""
    top = held_constant(logs.max(axis=-1))
    return xp.where(xp.isfinite(top), top, 0.0)
