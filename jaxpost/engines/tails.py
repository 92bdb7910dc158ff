"""Whether a derived quantity has a mean and an sd.

A moment of order k exists if the tail index α, in P(X > x) ~ x^-α, is above k. A quantity can grow
without bound far out in the posterior, which rays through the normal scores reveal; or at a pole
within it, which the most extreme of the points reveal.
"""

import functools

import numpy as np

from jaxpost.engines.weighted import WeightedPoints

_RADII = np.arange(4.0, 37.0, 2.0)  # the last is a tail area of 1e-284
_SLANTED_RAYS = 24
_RAY_MARGIN, _POLE_MARGIN = 1.02, 1.15
_FAR, _NEAR = 24, 256  # ranks, from the extreme, between which a pole's index is measured
_SIDES = np.array([-1.0, 1.0])[:, None, None]


@functools.lru_cache(maxsize=8)
def rays(size: int) -> np.ndarray:
    """(scores, rays, radii): along each axis with the other scores at ±1, and at random slants."""
    axes = np.tile(np.hstack([np.eye(size), -np.eye(size)]), 2)
    others = (1 - np.abs(axes)) * np.repeat([1, -1], 2 * size) / np.sqrt(size)
    slants = np.random.default_rng(0).normal(size=(size, _SLANTED_RAYS))
    slants /= np.linalg.norm(slants, axis=0)
    return np.hstack([axes[..., None] * _RADII + others[..., None], slants[..., None] * _RADII])


def missing_moments(points: WeightedPoints, on_rays: np.ndarray) -> np.ndarray:
    """(rows, 2): 0 where the mean and the sd exist, and otherwise what stands in for them.

    `on_rays` holds each row's values at the points of `rays`.
    """
    median = points.quantiles(np.array([0.5]))
    outward = _SIDES[..., None] * (on_rays - median).reshape(len(median), -1, len(_RADII))
    x, weights = points.extremes(_NEAR + 1)
    distances = _SIDES * (x - median)
    # Only at a pole does a point within the posterior outdo everything on the rays.
    has_pole = distances[..., 0] > np.where(np.isnan(outward), 0, outward).max(axis=(2, 3))
    pole = np.where(has_pole, _pole_index(distances, weights), np.inf)
    pole = np.where(has_pole, pole.min(axis=0), np.inf)  # as in 1/x, one pole has two sides
    low, high = np.minimum(_ray_index(outward) / _RAY_MARGIN, pole / _POLE_MARGIN)
    mean = np.where(high < 1, np.inf, 0) - np.where(low < 1, np.inf, 0)
    sd = np.where(np.minimum(low, high) < 2, np.inf, 0)
    return np.column_stack([mean, np.where(np.isnan(mean), np.nan, sd)])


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
    unbounded = (distances[..., 1] > 1.3 * distances[..., _FAR]) & (distances[..., _NEAR] > 0)
    return np.where(unbounded, index, np.inf)
