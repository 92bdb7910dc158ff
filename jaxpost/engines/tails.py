"""Whether a derived quantity has a mean and an sd.

A moment of order k exists if the tail index α, in P(X > x) ~ x^-α, is above k. A quantity can grow
without bound far out in the posterior, which its ridges or far normal scores reveal; or at a pole
within it, which the most extreme of the points reveal.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.engines.weighted import WeightedPoints
from jaxpost.survey.existence import Tail, judge, stand_ins
from jaxpost.survey.ridges import Paths

_RADII = np.arange(4.0, 37.0, 2.0)  # the last is a tail area of 1e-284
_SLANTED_RAYS = 24
_RAY_MARGIN, _POLE_MARGIN = 1.02, 1.15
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
    """Each row's values far out: at the stations of `paths`, or without any at those of `rays`."""

    values: np.ndarray
    paths: Paths | None


def missing_moments(points: WeightedPoints, outlying: Outlying) -> np.ndarray:
    """(rows, 2): 0 where the mean and the sd exist, and otherwise what stands in for them."""
    median, paths = points.quantiles(np.array([0.5])), outlying.paths
    stations = len(_RADII) if paths is None else paths.reach.shape[-1]
    outward = _SIDES[..., None] * (outlying.values - median).reshape(len(median), -1, stations)
    if paths is None:
        lacking = _ray_index(outward)[..., None] / _RAY_MARGIN < _ORDERS
    else:
        outward = np.where(np.arange(stations) < paths.trusted[..., None], outward, np.nan)
        lacking = map_datasets(
            _diverges, outward.swapaxes(0, 1), paths, cost=outward[:, 0].size
        ).swapaxes(0, 1)
    x, weights = points.extremes(_NEAR + 1)
    distances = _SIDES * (x - median)
    # Only at a pole does a point within the posterior outdo everything on the rays.
    has_pole = distances[..., 0] > np.where(np.isnan(outward), 0, outward).max(axis=(2, 3))
    pole = np.where(has_pole, _pole_index(distances, weights), np.inf)
    pole = np.where(has_pole, pole.min(axis=0), np.inf)  # as in 1/x, one pole has two sides
    return stand_ins((lacking | (pole[..., None] / _POLE_MARGIN < _ORDERS)).swapaxes(0, 1), np)


def _diverges(_: None, outward: Array, paths: Paths) -> Array:
    """(sides, orders), from values (sides, paths, stations), as far as those stay finite."""

    def one(values: Array, order: Any) -> Array:
        finite = jnp.where(
            jnp.isfinite(values), values.shape[-1], np.arange(values.shape[-1])[None]
        ).min(axis=-1)
        last = jnp.take_along_axis(
            values, jnp.maximum(finite[:, None] - np.array([[2, 1]]), 0), axis=-1
        )
        growing = (last[:, 0] > 0) & (last[:, 1] > 1.2 * last[:, 0])
        lifts = jnp.stack([jnp.zeros_like(values), order * jnp.log(values)])
        plain, lifted = jax.vmap(judge, (None, 0))(paths._replace(trusted=finite), lifts)
        return (growing & (lifted == Tail.ENDLESS) & (plain == Tail.FALLS)).any()

    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(outward, _ORDERS)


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
