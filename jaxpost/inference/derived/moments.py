"""Whether a derived quantity has a mean and an sd.

A moment of order k exists if the tail index α, in P(X > x) ~ x^-α, is above k. A quantity can grow
without bound far out in the posterior, which its profiles or far normal scores reveal; or at a pole
within it, which the most extreme of the points reveal.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core import thresholds
from jaxpost.core.trees import take
from jaxpost.inference.derived.weighted import WeightedPoints
from jaxpost.inference.diagnostics.profiles import Paths
from jaxpost.inference.diagnostics.tails import Tail, finite_length, judge, stand_ins
from jaxpost_kernels.arrays import Array, pick, xp

_RADII = np.arange(4.0, 37.0, 2.0)  # the last is a tail area of 1e-284
_SLANTED_RAYS = 24
_FAR, _NEAR = 24, 256  # ranks, from the extreme, between which a pole's index is measured
_ORDERS = np.array([1.0, 2.0])
_SIDES = np.array([-1.0, 1.0])[:, None, None]


@functools.lru_cache(maxsize=8)
def rays(size: int) -> np.ndarray:
    """(scores, rays, radii): along each axis with the other scores at ±1, and at random slants."""
    axes = np.tile(np.hstack([np.eye(size), -np.eye(size)]), 2)
    others = (1 - np.abs(axes)) * np.repeat([1, -1], 2 * size) / np.sqrt(size)
    slants = np.random.default_rng(0).normal(size=(size, _SLANTED_RAYS))
    slants /= np.linalg.norm(slants, axis=0)
    return np.hstack([axes[..., None] * _RADII + others[..., None], slants[..., None] * _RADII])


class Outlying(NamedTuple):
    """Each row's values far out: at the points of `paths`, or without any at those of `rays`."""

    values: np.ndarray
    paths: Paths | None


def missing_moments(points: WeightedPoints, outlying: Outlying) -> np.ndarray:
    """(rows, 2): 0 where the mean and the sd exist, and otherwise what stands in for them."""
    median, paths = points.quantiles(np.array([0.5])), outlying.paths
    length = len(_RADII) if paths is None else paths.reach.shape[-1]
    outward = _SIDES[..., None] * (outlying.values - median).reshape(len(median), -1, length)
    if paths is None:
        divergent = _ray_index(outward)[..., None] / thresholds.RAY_MARGIN < _ORDERS
    else:
        outward = np.where(np.arange(length) < paths.trusted[..., None], outward, np.nan)
        divergent = map_batches(
            _diverges, outward.swapaxes(0, 1), paths, cost=outward[:, 0].size
        ).swapaxes(0, 1)
    x, weights = points.extremes(_NEAR + 1)
    distances = _SIDES * (x - median)
    # Only at a pole does a point within the posterior outdo everything on the rays.
    has_pole = distances[..., 0] > np.where(np.isnan(outward), 0, outward).max(axis=(2, 3))
    pole = np.where(has_pole, _pole_index(distances, weights), np.inf)
    pole = np.where(has_pole, pole.min(axis=0), np.inf)  # as in 1/x, one pole has two sides
    return stand_ins(
        (divergent | (pole[..., None] / thresholds.POLE_MARGIN < _ORDERS)).swapaxes(0, 1)
    )


def _diverges(_: None, outward: Array, paths: Paths) -> Array:
    """(rows, sides, orders), from values (rows, sides, paths, points) as far as they are finite."""
    finite = finite_length(outward)
    before, last = (pick(outward, xp.maximum(finite - back, 0)) for back in (2, 1))
    is_growing = (before > 0) & (last > thresholds.GROWTH * before)
    paths = take(paths, (slice(None), None))._replace(trusted=finite)
    matters = is_growing & (judge(paths, 0.0) == Tail.FALLS)
    each = [matters & (judge(paths, order * xp.log(outward)) == Tail.ENDLESS) for order in _ORDERS]
    return xp.stack(each, axis=-1).any(axis=-2)


def _ray_index(outward: np.ndarray) -> np.ndarray:
    """The smallest index over the rays, each taken as far as its values stay finite."""
    last = np.maximum(np.isfinite(outward).cumprod(axis=-1).sum(axis=-1) - 1, 0)
    earlier = 2 * last // 3
    outer, inner = (np.take_along_axis(outward, i[..., None], -1)[..., 0] for i in (last, earlier))
    index = (_RADII[last] ** 2 - _RADII[earlier] ** 2) / 2 / np.log(outer / inner)
    return np.where((inner > 0) & (outer > inner), index, np.inf).min(axis=-1)


def _pole_index(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    areas = np.cumsum(weights, axis=-1)
    growth = np.log(distances[..., _FAR] / distances[..., _NEAR])
    index = np.log(areas[..., _NEAR] / areas[..., _FAR]) / growth
    unbounded = (distances[..., 1] > thresholds.POLE_GROWTH * distances[..., _FAR]) & (
        distances[..., _NEAR] > 0
    )
    return np.where(unbounded, index, np.inf)
