"""A posterior as a mixture, each component of which has one mode to integrate around.

A component is one value of the discrete parameters, or else the share of one of several modes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpost.core.trees import Tree, take
from jaxpost.inference.diagnostics.profiles import Detail, Profiles, follow, nodes_at_once
from jaxpost.inference.log_posterior.batch import LogDensity, LogPosterior
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array


class Shape(NamedTuple):
    """What an integrator is told of each component. The leaves lead with the components."""

    mode: Mode
    divergent: Array
    """(..., coordinates, sides, 2): whether the first and the second moment diverge there."""
    profiles: Profiles | None = None


@dataclass(frozen=True)
class Components:
    """Datasets that have the same number of components. The leaves lead with the datasets."""

    positions: np.ndarray
    modes: Mode
    """(datasets, components, ...)."""
    has_mass: np.ndarray
    """(datasets, components)."""
    divergent: np.ndarray
    """Which moments of each whole posterior diverge, shaped as in `Shape`."""
    commonest: np.ndarray
    """The commonest outcome, at which a location parameter may have a spike."""
    profiles: Profiles | None
    """(datasets, components, ...), if those of the tail check were kept."""
    discrete: np.ndarray
    """(components, discrete elements). If there are no elements, the components are modes."""

    def take(self, index: Any) -> "Components":
        """Some of the datasets."""
        each = self.positions, self.modes, self.has_mass, self.divergent, self.commonest
        return Components(*take((*each, self.profiles), index), self.discrete)  # type: ignore[call-arg]

    def by_dataset(self, tree: Tree) -> Tree:
        """Results for the components of `flattened`, as (datasets, components, ...)."""
        return unflattened(tree, len(self.positions))

    def flattened(self, posterior: LogPosterior, detail: Detail) -> tuple[LogPosterior, Shape]:
        """Every component of these datasets' posteriors, as a posterior of its own."""
        count = self.has_mass.shape[1]
        parts, mode = at_each_value(posterior, self.discrete), flattened(self.modes)
        if count > 1 and not self.discrete.size:
            rotations = (np.arange(count)[:, None] + np.arange(count)) % count
            parts = parts.replace(modes=flattened(take(self.modes, (slice(None), rotations))))
        if np.isnan(mode.log_density).any():
            mode = mode._replace(log_density=parts.map(_at_mode, mode, nodes=1))
        profiles = flattened(self.profiles) if detail is Detail.SPARSE else None
        if profiles is None and detail is not Detail.NONE:
            stage, points = (_dense, 8) if detail is Detail.DENSE else (follow, 2)
            nodes = points * nodes_at_once(posterior.space.size)
            profiles = parts.map(stage, mode, self.commonest.repeat(count), nodes=nodes)
        return parts, Shape(mode, self.divergent.repeat(count, axis=0), profiles)


def at_each_value(posterior: LogPosterior, discrete: np.ndarray) -> LogPosterior:
    """Each posterior once for every row of values of the discrete parameters."""
    if not discrete.size and len(discrete) == 1:
        return posterior
    repeated = posterior.take(np.arange(len(posterior)).repeat(len(discrete)))
    return repeated.replace(discrete=np.tile(discrete, (len(posterior), 1)))


def flattened(tree: Tree) -> Tree:
    """The first two axes of every leaf as one."""
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), tree)


def unflattened(tree: Tree, count: int) -> Tree:
    """The first axis of every leaf as two, of which the first has this length."""
    return jax.tree.map(lambda a: a.reshape(count, len(a) // count, *a.shape[1:]), tree)


def _dense(log_density: LogDensity, mode: Mode, commonest: Array) -> Profiles:
    return follow(log_density, mode, commonest, dense=True)


def _at_mode(log_density: LogDensity, mode: Mode) -> Array:
    return log_density(mode.point[..., None])[:, 0]
