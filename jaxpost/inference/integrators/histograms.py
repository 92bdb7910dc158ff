"""Marginals and their error from points that fall into independent blocks."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core import thresholds
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, take
from jaxpost.inference.integrators.base import in_sds, summary_of
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import matmul
from jaxpost_kernels.curves import Axis, Curve
from jaxpost_kernels.streams import Source

BLOCKS, BINS = 8, 161
POOL_VALUES = 2**23
"""The most numbers that are kept of one posterior to draw from."""

_CORE, _REACH = 1.5, 60.0  # in sds


def axes_around(normal: Mode) -> Axis:
    """Bins for each coordinate."""
    end = jnp.full(len(normal.point), math.asinh(_REACH / _CORE))
    return Axis(normal.point, _CORE * normal.sds, -end, end)


def binned(axes: Axis, free: Array, amounts: Array) -> Array:
    """(blocks, coordinates, bins): sums of whole numbers, which a GPU adds up repeatably.

    The points (coordinates, points) lie block by block.
    """
    size, count = free.shape
    bins = jnp.clip(jnp.round(axes.fraction(free) * (BINS - 1)), 0, BINS - 1)
    starts = (np.arange(count)[None] // (count // BLOCKS) * size + np.arange(size)[:, None]) * BINS
    index = starts.astype(np.int32) + jnp.nan_to_num(bins).astype(np.int32)
    sums = jnp.zeros(BLOCKS * size * BINS, jnp.int64)
    sums = sums.at[index].add(jnp.broadcast_to(amounts, index.shape), mode="promise_in_bounds")
    return sums.reshape(BLOCKS, size, BINS)


def summarised(
    space: Space, axes: Axis, whole: Array, blocks: Array, divergent: Array
) -> tuple[Curve, Array, Array]:
    """The curves, their summary and its error, from the masses of all points and of each block."""
    masses = jnp.concatenate([whole[None], blocks])
    summaries = summary_of(space, Curve.of(take(axes, None), jnp.log(masses)), divergent)
    spread = (
        thresholds.BLOCK_STANDARD_ERRORS * summaries[1:].std(axis=0, ddof=1) / math.sqrt(BLOCKS)
    )
    # The outermost bins hold all that lies beyond them, which matters to a moment that exists.
    beyond = (whole[:, 0] + whole[:, -1]) / whole.sum(axis=1) * ~divergent[..., 0].any(axis=1)
    error = in_sds(spread, summaries[0]) + beyond.max() * _REACH**2
    return Curve.of(axes, jnp.log(whole)), summaries[0], error


def distrusted(error: Array, has_failed: Array) -> Array:
    """The error of a sampler, enlarged if a diagnostic says that its estimate is unreliable."""
    larger = jnp.maximum(thresholds.UNRELIABLE_FACTOR * error, thresholds.UNRELIABLE_ERROR)
    return jnp.where(has_failed, larger, error)


def normal_fit(free: Array, weights: Array, earlier: Mode) -> Mode:
    """The normal with the weighted mean and covariance of (coordinates, points).

    It leans on the earlier covariance as far as the points are too few.
    """
    size, weights = len(free), weights / weights.sum()
    mean = matmul(free, weights)
    z = jax.scipy.linalg.solve_triangular(earlier.factor, free - mean[:, None])
    trust = 1 / (1 + 2 * size * (weights**2).sum())
    covariance = trust * matmul(z * weights, z.T) + (1 - trust) * jnp.eye(size)
    root = jnp.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return Mode(mean, matmul(earlier.factor, root), earlier.log_density)


@pytree
class Pool:
    """Draws from weighted points. They lie block by block, as do draws at rising uniforms."""

    points: Array
    areas: Array

    def free(self, source: Source) -> Array:
        return self.points[:, jnp.searchsorted(self.areas[:-1], source.uniform())]
