"""Draws of the declared parameters from numerical posteriors. Traceable."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxpost.batch.draws import Sampler, Sources
from jaxpost.core.model import Shapes
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static, take
from jaxpost.inference.integrators.base import Draws
from jaxpost.inference.integrators.draw_check import DrawError
from jaxpost.inference.integrators.histograms import Pool


@pytree
class Mixture:
    """A component by its weight, then the continuous parameters given it."""

    components: Draws | None
    """Leaves lead with the components."""
    areas: Any
    discrete: Any
    errors: DrawError
    space: Space = static()

    def draw(self, sources: Sources) -> dict[str, Array]:
        source, count = sources(0), len(self.areas)
        if count == 1 and self.components is not None:
            free = take(self.components, 0).free(source)
            chosen = jnp.zeros(free.shape[1], int)
        else:
            chosen = jnp.searchsorted(self.areas[:-1], ndtr(source.normal()))
            free = jnp.zeros((self.space.size, len(chosen)))
        if count > 1 and self.components is not None:

            def choose(so_far: Array, each: tuple[Array, Draws]) -> tuple[Array, None]:
                return jnp.where((chosen == each[0])[None], each[1].free(source), so_far), None

            free = lax.scan(choose, free, (jnp.arange(count), self.components))[0]
        drawn = jax.vmap(self.space.values, 1, -1)(free, self.discrete[chosen].T)
        return {name: drawn[name] for name in self.space.names}


@pytree
class MergedPool:
    """Equally likely points from the pools of several components, which lie block by block."""

    points: Any
    """(coordinates, points)."""
    components: Any
    """The component of each point."""
    discrete: Any
    space: Space = static()

    def draw(self, sources: Sources) -> dict[str, Array]:
        picked = (sources(0).uniform() * len(self.components)).astype(int)
        discrete = self.discrete[self.components[picked]].T
        drawn = jax.vmap(self.space.values, 1, -1)(self.points[:, picked], discrete)
        return {name: drawn[name] for name in self.space.names}


@pytree
class Fixed:
    """The same points whatever the source: places far out, or NaN where there is no posterior."""

    points: Any
    """(elements, points), or (elements, 1) for one point that fills every draw."""
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = static()

    def draw(self, sources: Sources) -> dict[str, Array]:
        points = self.points
        if points.shape[1] == 1:
            points = points + jnp.zeros_like(sources(0).normal())[None]
        parts = jnp.split(points, np.cumsum([math.prod(shape) for _, shape in self.shapes])[:-1])
        return {
            name: part.reshape(*shape, -1)
            for (name, shape), part in zip(self.shapes, parts, strict=True)
        }


def missing(count: int, shapes: Shapes) -> Fixed:
    """The sampler of so many datasets that have no posterior."""
    elements = sum(map(math.prod, shapes.values()))
    return Fixed(np.full((count, elements, 1), np.nan), tuple(shapes.items()))


def error_of(sampler: Sampler, *, derived: bool = False) -> np.ndarray | float:
    """The largest error of each dataset's numerical draws within a sampler, in posterior sds.

    With `derived`, it also covers functions of the draws that are steep at an edge of the density.
    """
    nodes = jax.tree.leaves(sampler, lambda node: isinstance(node, Mixture))
    errors = [e for node in nodes if isinstance(node, Mixture) for e in node.errors[: 1 + derived]]
    return np.max([e.reshape(len(e), -1).max(axis=1) for e in errors], axis=0, initial=0.0)


def has_pool(sampler: Sampler) -> bool:
    """Whether a sampler picks its draws from a pool of points."""
    nodes = jax.tree.leaves(sampler, lambda node: isinstance(node, Pool | MergedPool))
    return any(isinstance(node, Pool | MergedPool) for node in nodes)
