"""A one-dimensional density known at nodes, with its tail areas and quantiles.

The nodes are centre + width * sinh(t) for evenly spaced t, so a few of them cover both a narrow
core and a long tail. What is interpolated is the 16th root of the density: unlike the density it
is nearly a polynomial between nodes, and unlike its logarithm it stays bounded at a steep flank.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROOT, _MILD_ROOT = 16, 4
_REFINEMENT = 4
_NEIGHBOURS = np.arange(-2, 4)
_LAGRANGE = np.vander(np.arange(_REFINEMENT) / _REFINEMENT, 6) @ np.linalg.inv(
    np.vander(_NEIGHBOURS)
)
_NEARER = np.heaviside(_REFINEMENT / 2 - np.arange(_REFINEMENT), 0.5)  # to the node before
# A jump is a fall by 37 in the log-density from one node to the next, after one by less than 3.6.
_JUMP, _SLOPE = 0.1, 0.8
_FIFTH_DIFFERENCE = (-1, 5, -10, 10, -5, 1)
_LONGEST_SCAN = 160  # up to here, comparing with every node beats a binary search


def sinh_cosh(t: Array) -> tuple[Array, Array]:
    """Both from one exponential; XLA's own take several, and `expm1`."""
    rising = jnp.exp(t)
    return (rising - 1 / rising) / 2, (rising + 1 / rising) / 2


class Axis(NamedTuple):
    """The positions centre + width * sinh(t), for t from `low` to `high`."""

    centre: Array
    width: Array
    low: Array
    high: Array

    def position(self, fraction: Array | np.ndarray | float) -> tuple[Array, Array]:
        """The point that lies this fraction of the way along, and its slope in the fraction."""
        sinh, cosh = sinh_cosh(self.low + (self.high - self.low) * fraction)
        return self.centre + self.width * sinh, self.width * cosh * (self.high - self.low)

    def fraction(self, x: Array) -> Array:
        """The inverse of `position`."""
        return (jnp.arcsinh((x - self.centre) / self.width) - self.low) / (self.high - self.low)


class Cumulative(NamedTuple):
    """A distribution on [0, 1], at evenly spaced points."""

    density: Array
    areas: Array

    @staticmethod
    def of(roots: Array) -> "Cumulative":
        """From the roots of a density at evenly spaced nodes, on a finer grid."""
        roots, inside = _continued(roots)
        return Cumulative._of_density(inside * _refined(roots, _ROOT)[0])

    @staticmethod
    def of_any_shape(roots: Array) -> "Cumulative":
        """As `of`, for a density that may fall to 0 at an edge between two nodes.

        There the 16th root has a corner, and the overshoot beside it is raised to the 16th power.
        So each cell takes that root or the 4th, whichever has the smaller estimated error.
        """
        roots, inside = _continued(roots)
        usual, usual_error = _refined(roots, _ROOT)
        milder, milder_error = _refined(roots ** (_ROOT // _MILD_ROOT), _MILD_ROOT)
        return Cumulative._of_density(inside * jnp.where(milder_error < usual_error, milder, usual))

    @staticmethod
    def _of_density(density: Array) -> "Cumulative":
        around = jnp.pad(density, 1, mode="edge")
        cells = jnp.maximum(13 * (around[1:-2] + around[2:-1]) - around[:-3] - around[3:], 0)
        areas = jnp.pad(_running_sum(cells), (1, 0))
        return Cumulative(density, areas / areas[-1])

    def below(self, fraction: Array) -> Array:
        """The area up to each point."""
        place = jnp.clip(fraction, 0, 1) * (len(self.areas) - 1)
        cell = jnp.minimum(jnp.nan_to_num(place).astype(int), len(self.areas) - 2)
        start, mass, tilt = self._cell(cell)
        within = place - cell
        return start + mass * within * (1 + tilt * (within - 1))

    def quantile(self, area: Array) -> Array:
        """The points with these areas below them."""
        method = "compare_all" if len(self.areas) <= _LONGEST_SCAN else "scan"
        cell = jnp.searchsorted(self.areas[1:-1], area, method=method)
        start, mass, tilt = self._cell(cell)
        share = jnp.clip((area - start) / jnp.maximum(mass, 1e-300), 0, 1)
        root = jnp.sqrt(jnp.maximum((1 - tilt) ** 2 + 4 * tilt * share, 0))
        return (cell + 2 * share / jnp.maximum(1 - tilt + root, 1e-300)) / (len(self.areas) - 1)

    def _cell(self, cell: Array) -> tuple[Array, Array, Array]:
        """The area before a cell, its mass, and the relative slope of the density across it."""
        left, right = self.density[cell], self.density[cell + 1]
        tilt = (right - left) / jnp.maximum(left + right, 1e-300)
        return self.areas[cell], self.areas[cell + 1] - self.areas[cell], tilt


class Curve(NamedTuple):
    """One distribution."""

    axis: Axis
    roots: Array
    """Of the mass at each node, relative to the largest."""

    @staticmethod
    def of(axis: Axis, log_masses: Array) -> "Curve":
        """From the logs of density times slope, up to a constant."""
        return Curve(axis, roots_of(log_masses))

    @property
    def nodes(self) -> Array:
        """The positions of the nodes."""
        return self.axis.position(np.linspace(0, 1, len(self.roots)))[0]

    @property
    def weights(self) -> Array:
        """The trapezoid rule's, which converges exponentially on a smooth density."""
        masses = self.roots**_ROOT
        return masses / masses.sum()

    @property
    def edge_area(self) -> Array:
        """The area that is in doubt because the density ends somewhere between two nodes."""
        is_past = jnp.pad(self.roots == 0, 1)
        return jnp.where(is_past[:-2] | is_past[2:], self.weights, 0.0).max() / 2

    def quantile(self, area: Array) -> Array:
        """The points with these areas below them."""
        return self.axis.position(Cumulative.of(self.roots).quantile(area))[0]


def roots_of(log_masses: Array) -> Array:
    """What a curve interpolates, along the last axis."""
    return jnp.exp((log_masses - log_masses.max(axis=-1, keepdims=True)) / _ROOT)


def _continued(roots: Array) -> tuple[Array, Array]:
    """The roots, held level past each jump to nothing; and a mask for the finer grid.

    A polynomial through a jump, such as the end of a uniform prior, would overshoot. The mask puts
    the jump halfway between two nodes, where the trapezoid rule has it too.
    """
    count, reach = len(roots), _NEIGHBOURS[-1]

    def moved(values: Array, steps: int) -> Array:
        return jnp.pad(values, reach, mode="edge")[reach - steps : reach - steps + count]

    level = jnp.zeros(count)
    for way in (1, -1):
        is_last = (moved(roots, -way) < _JUMP * roots) & (roots > _SLOPE * moved(roots, way))
        for steps in range(1, reach + 1):
            level = jnp.maximum(level, moved(jnp.where(is_last, roots, 0.0), way * steps))
    is_past = roots <= _JUMP * level
    inside = jnp.where(is_past, 0.0, 1.0)
    mask = inside[:, None] * _NEARER[None] + moved(inside, -1)[:, None] * (1 - _NEARER[None])
    return jnp.where(is_past, level, roots), mask.ravel()[: _REFINEMENT * (count - 1) + 1]


def _refined(roots: Array, power: int) -> tuple[Array, Array]:
    """The density on the finer grid from its roots, and a measure of its error there."""
    count = len(roots)
    before, after = 2 * roots[0] - roots[2:0:-1], 2 * roots[-1] - roots[-2:-5:-1]
    extended = jnp.concatenate([before, roots, after])
    stencils = [extended[k : k + count, None] for k in range(len(_NEIGHBOURS))]
    fine = sum(each * _LAGRANGE[None, :, k] for k, each in enumerate(stencils))
    bend = sum(each * weight for each, weight in zip(stencils, _FIFTH_DIFFERENCE, strict=True))
    higher = jnp.maximum(stencils[2], stencils[3])
    error = jnp.repeat(power * higher ** (power - 1) * jnp.abs(bend), _REFINEMENT)
    length = _REFINEMENT * (count - 1) + 1
    return jnp.maximum(jnp.ravel(fine)[:length], 0) ** power, error[:length]


def _running_sum(values: Array) -> Array:
    if len(values) > _LONGEST_SCAN:
        return lax.associative_scan(jnp.add, values)
    # `cumsum` is a quadratic loop on a CPU; the same work as a matrix product is vectorised.
    return jnp.matmul(values, np.triu(np.ones((len(values),) * 2)), precision="highest")
