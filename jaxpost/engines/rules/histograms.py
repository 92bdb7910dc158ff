"""Marginals and their error from points that fall into independent blocks."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.space import Space
from jaxpost.core.trees import pytree
from jaxpost.engines.rules.base import in_units, summary_of
from jaxpost.targets.target import Peak
from jaxpost_kernels.curves import Axis, Curve
from jaxpost_kernels.streams import Source

BLOCKS, BINS = 8, 161
POOL_VALUES = 2**23
"""The most numbers that are kept of one posterior to draw from."""

_CORE, _REACH = 1.5, 60.0  # in sds
_STANDARD_ERRORS = 2.0  # and the largest of many such estimates is taken


def axes_around(normal: Peak) -> Axis:
    """Bins for each coordinate."""
    end = jnp.full(len(normal.point), math.asinh(_REACH / _CORE))
    return Axis(normal.point, _CORE * normal.sds, -end, end)


def binned(axes: Axis, free: Array, amounts: Array) -> Array:
    """(blocks, coordinates, bins): sums of whole numbers, which a GPU adds up repeatably.

    The points (coordinates, points) lie block by block.
    """
    size, count = free.shape
    bins = jnp.clip(jnp.round(jax.vmap(Axis.fraction)(axes, free) * (BINS - 1)), 0, BINS - 1)
    starts = (np.arange(count)[None] // (count // BLOCKS) * size + np.arange(size)[:, None]) * BINS
    index = starts.astype(np.int32) + jnp.nan_to_num(bins).astype(np.int32)
    sums = jnp.zeros(BLOCKS * size * BINS, jnp.int64)
    sums = sums.at[index].add(jnp.broadcast_to(amounts, index.shape), mode="promise_in_bounds")
    return sums.reshape(BLOCKS, size, BINS)


def summarised(
    space: Space, axes: Axis, whole: Array, blocks: Array, lacking: Array
) -> tuple[Curve, Array, Array]:
    """The curves, their summary and its error, from the masses of all points and of each block."""
    masses = jnp.concatenate([whole[None], blocks])
    found = jax.vmap(lambda each: summary_of(space, Curve.of(axes, jnp.log(each)), lacking))(masses)
    spread = _STANDARD_ERRORS * found[1:].std(axis=0, ddof=1) / math.sqrt(BLOCKS)
    # The outermost bins hold all that lies beyond them, which matters to a moment that exists.
    beyond = (
        whole[:, [0, -1]].sum(axis=1) / whole.sum(axis=1) * ~lacking[..., 0].any(axis=1)
    ).max()
    return Curve.of(axes, jnp.log(whole)), found[0], in_units(spread, found[0]) + beyond * _REACH**2


def normal_fit(free: Array, weights: Array, basis: Array) -> tuple[Array, Array]:
    """The weighted mean of (coordinates, points), and an upper triangular root of their covariance.

    It leans on the earlier `basis` as far as the points are too few.
    """
    size, weights = len(free), weights / weights.sum()
    mean = jnp.matmul(free, weights, precision="highest")
    z = jax.scipy.linalg.solve_triangular(basis, free - mean[:, None])
    trust = 1 / (1 + 2 * size * (weights**2).sum())
    covariance = trust * jnp.matmul(z * weights[None], z.T, precision="highest") + (
        1 - trust
    ) * jnp.eye(size)
    root = jnp.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return mean, jnp.matmul(basis, root, precision="highest")


@pytree
class Pool:
    """Draws from weighted points. They lie block by block, as do draws at rising uniforms."""

    points: Array
    areas: Array

    def free(self, source: Source) -> Array:
        return self.points[:, jnp.searchsorted(self.areas[:-1], source.uniform())]
