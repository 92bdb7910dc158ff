"""Quasi-random normal scores, and a sampler's values at them, in bounded memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.compiling import compiled
from jaxpost.batch.draws import Sampler, taken, values_held
from jaxpost.batch.points import sobol_points
from jaxpost.batch.workers import in_float64
from jaxpost.core.model import Shapes
from jaxpost.core.trees import Tree, split_shared, with_shared
from jaxpost_kernels.sobol import TableSource

_WIDEST_SCORE = 8.5
_CALL_VALUES = 2**21  # that one call of compiled code computes
_HELD_VALUES = 2**24  # beyond this, the elements of a wide quantity are computed in several passes

Tables = tuple[Array, Array]


class Scores(NamedTuple):
    """Points for quasi-Monte Carlo."""

    runs: list[Tables]
    """Tables of normals and of uniforms, for consecutive runs of the points."""
    weights: np.ndarray

    @staticmethod
    def of(normals: int, uniforms: int, count: int, width: int, *, pooled: bool) -> "Scores":
        """So many points, for a sampler that computes `width` values from each.

        The normals are widened and reweighted, because heavy tails would converge slowly.
        """
        from scipy.special import ndtri

        if pooled or not normals:
            # Rising uniforms follow a pool's own blocks, so that its error shows in the estimate.
            z, u = (
                ndtri(sobol_points(max(normals, 1), count)),
                (np.arange(count)[None] + 0.5) / count,
            )
            log_weights = np.zeros(count)
        else:
            points, stretch = sobol_points(normals + uniforms, count), 1 + 2 / normals
            z, u = ndtri(points[:normals]) * math.sqrt(stretch), points[-max(uniforms, 1) :]
            log_weights = (z * z).sum(axis=0) * (1 / stretch - 1) / 2
            np.clip(z, -_WIDEST_SCORE, _WIDEST_SCORE, out=z)
        length = 1 << max(_CALL_VALUES // width, 1).bit_length() - 1
        runs = [(z[:, k : k + length], u[:, k : k + length]) for k in range(0, count, length)]
        weights = np.exp(log_weights - log_weights.max())
        return Scores(in_float64(lambda: jax.device_put(runs)), weights)


def dimensions(sampler: Sampler) -> tuple[int, int]:
    """How many normals and uniforms a draw takes."""

    def count() -> tuple[int, int]:
        source = TableSource(jnp.zeros((1, 1)), jnp.zeros((1, 1)))
        jax.eval_shape(lambda one: one.draw(lambda _: source), taken(sampler, 0))
        return source.used["normal"], source.used["uniform"]

    return in_float64(count)


def values_at(
    samplers: Sampler, scores: Scores, shapes: Shapes
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A name, some of that quantity's elements, and their values (datasets, elements, points)."""
    arguments, count = split_shared(samplers), len(scores.weights)
    first = compiled(_at_points)(*arguments, scores.runs[0])
    for name, shape in shapes.items():
        size, most = math.prod(shape), max(1, _HELD_VALUES // count)
        if len(scores.runs) == 1:
            yield name, np.arange(size), np.asarray(first[name]).reshape(-1, size, count)
            continue
        for elements in np.array_split(np.arange(size), -(-size // most)):
            held = np.empty((len(first[name]), len(elements), count))
            for tables, part in zip(scores.runs, np.split(held, len(scores.runs), -1), strict=True):
                drawn = np.asarray(compiled(_at_points)(*arguments, tables)[name])
                part[:] = drawn.reshape(len(held), size, -1)[:, elements]
            yield name, elements, held


def far_values(samplers: Sampler, rays: np.ndarray) -> dict[str, np.ndarray]:
    """The quantities at the normal scores `rays`, or at the far points that the samplers hold."""
    shared, each = split_shared(samplers)
    cost = max(rays.size, values_held(samplers)) / 16
    return map_datasets(_on_rays, each, shared=(shared, rays), cost=cost)


def _at_points(shared: Tree, samplers: Sampler, tables: Tables) -> dict[str, Array]:
    source = TableSource(*tables)
    return jax.vmap(lambda each: with_shared(shared, each).draw(lambda _: source))(samplers)


def _on_rays(common: tuple[Tree, Array], sampler: Sampler) -> dict[str, Array]:
    shared, rays = common
    source = TableSource(rays, rays, far=True)
    return with_shared(shared, sampler).draw(lambda _: source)
