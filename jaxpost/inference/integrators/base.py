"""What an integrator takes and gives, and how its error is measured."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import jax
import numpy as np

from jaxpost.core.space import Space
from jaxpost.core.trees import Tree
from jaxpost.inference.diagnostics.components import Shape
from jaxpost.inference.diagnostics.profiles import Detail
from jaxpost.inference.log_posterior.batch import COMPILES_FROM, LogPosterior
from jaxpost_kernels.arrays import Array, xp
from jaxpost_kernels.curves import Curve
from jaxpost_kernels.streams import Source

SUMMARY_LEVELS = np.array([0.025, 0.5, 0.975])


class Integral(NamedTuple):
    """Posteriors that have been integrated. The leaves lead with them."""

    curves: Curve
    """(..., coordinates): the marginal density of each unconstrained coordinate."""
    summary: Array
    """(..., coordinates, 5): the mean, the sd and the `SUMMARY_LEVELS` of its value."""
    log_mass: Array
    """The log of the normalising constant."""
    error: Array
    """The largest error in the summary, in posterior sds."""
    undefined: Array
    """The part of the error that is due to nodes at which the density could not be computed."""


class Draws(Protocol):
    """A pytree that draws one posterior's unconstrained coordinates."""

    def free(self, source: Source) -> Array:
        """(coordinates, draws)."""


class Integrator(ABC):
    """A way to integrate a batch of posteriors around their modes. It is a frozen dataclass."""

    method: ClassVar[str]
    least_area: ClassVar[float] = 1e-3
    """Quantiles with less than this in a tail are not covered by the error estimate."""
    compiles_from: ClassVar[int] = COMPILES_FROM
    """The number of datasets from which it is traced together with the model."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @property
    def detail(self) -> Detail:
        """What it needs of the profiles."""
        return Detail.NONE

    @abstractmethod
    def nodes(self, size: int) -> int:
        """How many nodes of a posterior it holds at once, for so many coordinates."""

    def tables(self, size: int) -> Tree:
        """Arrays that every posterior shares."""
        return ()

    def for_draws(self, count: int) -> "Integrator":
        """The integrator whose `draws` are good for so many of them."""
        return self

    def integrate(self, posterior: LogPosterior, shape: Shape, tolerance: float) -> Integral:
        """The marginals and the mass of each posterior, with their error."""
        return self._map(_integral, posterior, shape, np.float64(tolerance))

    def draws(self, posterior: LogPosterior, shape: Shape) -> Draws:
        """Something to draw each posterior from, whose leaves lead with the posteriors."""
        return self._map(_draws, posterior, shape)

    @abstractmethod
    def integral_of(
        self, posterior: LogPosterior, shape: Shape, tables: Tree, tolerance: Array
    ) -> Integral:
        """`integrate` for one chunk, in NumPy or traced."""

    @abstractmethod
    def draws_of(self, posterior: LogPosterior, shape: Shape, tables: Tree) -> Tree:
        """`draws` for one chunk, in NumPy or traced."""

    def _map(self, stage: Tree, posterior: LogPosterior, shape: Shape, *more: Array) -> Tree:
        size = posterior.space.size
        shared = self, self.tables(size), *more
        nodes = self.nodes(size)
        return posterior.map(
            stage, shape, nodes=nodes, shared=shared, compiles_from=self.compiles_from
        )


def values_at(space: Space, free: Array) -> Array:
    """Each coordinate's value at (..., coordinates, points), or itself if it has none."""
    if not space.elementwise:
        return free
    domains = [dict(space.items)[name].scalar for name in space.owners]
    if len(set(domains)) == 1:
        return domains[0].constrain(free[..., None])
    return xp.stack([d.constrain(free[..., k, :, None]) for k, d in enumerate(domains)], axis=-2)


def moments_of(values: Array, weights: Array, divergent: Array) -> Array:
    """(..., coordinates, 2): the weighted mean and sd along the last axis, or 0 if divergent."""
    counts = (weights > 0) & ~divergent[..., 0].any(axis=-1, keepdims=True)
    mean = xp.where(counts, weights * values, 0.0).sum(axis=-1)
    variance = xp.where(counts, weights * (values - mean[..., None]) ** 2, 0.0).sum(axis=-1)
    return xp.stack([mean, xp.where(divergent.any(axis=(-2, -1)), 0.0, xp.sqrt(variance))], axis=-1)


def summary_of(space: Space, curves: Curve, divergent: Array) -> Array:
    """The `summary` of an `Integral`."""
    moments = moments_of(values_at(space, curves.nodes), curves.weights, divergent)
    return xp.concatenate([moments, values_at(space, curves.quantile(SUMMARY_LEVELS))], axis=-1)


def in_sds(gaps: Array, summary: Array) -> Array:
    """The largest of the gaps (..., coordinates, k), in posterior sds.

    A quarter of the 95% interval stands in for a missing sd. If that is beyond float64, so are the
    quantiles, which are then rightly inf.
    """
    sd, low, high = (summary[..., k, None] for k in (1, 2, 4))
    unit = xp.where(sd > 0, sd, (high - low) / 4)
    relative = xp.where(xp.isinf(unit) | (gaps == 0), 0.0, xp.abs(gaps) / unit)
    return xp.where(xp.isnan(relative), np.inf, relative).max(axis=(-2, -1))


def _integral(
    posterior: LogPosterior, shape: Shape, integrator: Integrator, *rest: Tree
) -> Integral:
    return integrator.integral_of(posterior, shape, *rest)


def _draws(posterior: LogPosterior, shape: Shape, integrator: Integrator, tables: Tree) -> Tree:
    return integrator.draws_of(posterior, shape, tables)
