"""What a rule of integration takes and gives, and how its error is measured."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.space import Space
from jaxpost.core.trees import Tree
from jaxpost.survey.ridges import Detail, Ridges
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.curves import Curve
from jaxpost_kernels.streams import Source

SUMMARY_LEVELS = np.array([0.025, 0.5, 0.975])


class Survey(NamedTuple):
    """What is known of a target before it is integrated."""

    peak: Peak
    lacking: Any
    """(coordinates, sides, 2): whether the first and second moments diverge there."""
    ridges: Ridges | None = None


class Estimate(NamedTuple):
    """One target, integrated."""

    curves: Curve
    """The marginal of each unbounded coordinate."""
    summary: Any
    """(coordinates, 5): the mean, the sd and the `SUMMARY_LEVELS` of its value."""
    log_mass: Any
    error: Any
    undefined: Any
    """The part of the error that is due to nodes at which the density could not be computed."""


class Draws(Protocol):
    """A pytree that draws a target's unbounded coordinates."""

    def free(self, source: Source) -> Array:
        """(coordinates, draws)."""


class Rule(ABC):
    """A hashable way to integrate, at some cost."""

    method: ClassVar[str]
    turns: ClassVar[int] = 1
    """About how many times it goes through its nodes."""
    least_area: ClassVar[float] = 1e-3
    """Quantiles with less than this in a tail are not covered by the error estimate."""

    @property
    def detail(self) -> Detail:
        """What it needs of the ridges."""
        return Detail.NONE

    @abstractmethod
    def nodes(self, size: int) -> int:
        """How many nodes it holds at once, for so many coordinates."""

    def tables(self, size: int) -> Tree:
        """Arrays that every target shares."""
        return ()

    @abstractmethod
    def estimate(self, target: Target, survey: Survey, tables: Tree, tolerance: Array) -> Estimate:
        """Traceable."""

    @abstractmethod
    def draws(self, target: Target, survey: Survey, tables: Tree, count: int) -> Draws:
        """Something to draw from, good for `count` draws. Traceable."""

    def for_draws(self, count: int) -> "tuple[Rule, int]":
        """The rule that serves so many draws, and the `count` to give it."""
        return self, 0


def values_at(space: Space, free: Array) -> Array:
    """Each coordinate's value at (coordinates, points), or itself if it has none of its own."""
    return jax.vmap(space.constrain, 1, 1)(free) if space.elementwise else free


def moments_of(values: Array, weights: Array, lacking: Array) -> Array:
    """(coordinates, 2): the weighted mean and sd along the last axis, or 0 where they diverge."""
    weights = jnp.where(lacking[..., 0].any(axis=1)[:, None], 0.0, weights)
    mean = jnp.where(weights > 0, weights * values, 0.0).sum(axis=1)
    squares = jnp.where(weights > 0, weights * (values - mean[:, None]) ** 2, 0.0).sum(axis=1)
    return jnp.column_stack([mean, jnp.where(lacking.any(axis=(1, 2)), 0.0, jnp.sqrt(squares))])


def summary_of(
    space: Space, curves: Curve, lacking: Array, levels: np.ndarray = SUMMARY_LEVELS
) -> Array:
    """(coordinates, 2 + levels)."""
    nodes, weights, quantiles = jax.vmap(
        lambda c: (c.nodes, c.weights, c.quantile(jnp.asarray(levels)))
    )(curves)
    moments = moments_of(values_at(space, nodes), weights, lacking)
    return jnp.concatenate([moments, values_at(space, quantiles)], axis=1)


def units(summary: Array) -> Array:
    """What errors are measured in: the sd, or without one a quarter of the 95% interval."""
    return jnp.where(summary[:, 1] > 0, summary[:, 1], (summary[:, 4] - summary[:, 2]) / 4)


def in_units(gaps: Array, summary: Array) -> Array:
    """The largest of the gaps (coordinates, ...). A quantile beyond float64 is rightly inf."""
    unit = units(summary)[:, None]
    relative = jnp.where(jnp.isinf(unit) | (gaps == 0), 0.0, jnp.abs(gaps) / unit)
    return jnp.where(jnp.isnan(relative), jnp.inf, relative).max()
