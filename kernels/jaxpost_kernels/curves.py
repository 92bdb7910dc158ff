"""A one-dimensional density known at nodes, with its tail areas and quantiles.

The nodes are centre + width * sinh(t) for evenly spaced t, so a few of them cover both a narrow
core and a long tail. What is interpolated is the 16th root of the density: unlike the density it
is nearly a polynomial between nodes, and unlike its logarithm it stays bounded at a steep flank.

The nodes are the last axis of an array, and any axes before it are a batch of densities.
"""

from typing import NamedTuple

import numpy as np
from jax import lax

from jaxpost_kernels.arrays import Array, count_below, gather, is_jax, matmul, xp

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
_LONGEST_PRODUCT = 160  # up to this length, a running sum is quickest as a matrix product


def sinh_cosh(t: Array) -> tuple[Array, Array]:
    """Both from one exponential; XLA's own take several, and `expm1`."""
    rising = xp.exp(t)
    return (rising - 1 / rising) / 2, (rising + 1 / rising) / 2


class Axis(NamedTuple):
    """The positions centre + width * sinh(t), for t from `low` to `high`."""

    centre: Array
    width: Array
    low: Array
    high: Array

    def position(self, fractions: Array) -> tuple[Array, Array]:
        """The points that lie these fractions (..., k) of the way along, and their slopes."""
        centre, width, low, high = (xp.expand_dims(each, -1) for each in self)
        sinh, cosh = sinh_cosh(low + (high - low) * fractions)
        return centre + width * sinh, width * (high - low) * cosh

    def fraction(self, x: Array) -> Array:
        """The inverse of `position`."""
        centre, width, low, high = (xp.expand_dims(each, -1) for each in self)
        return (xp.arcsinh((x - centre) / width) - low) / (high - low)


class Cumulative(NamedTuple):
    """A distribution on [0, 1], at evenly spaced points."""

    density: Array
    cdf: Array

    @staticmethod
    def of(roots: Array) -> "Cumulative":
        """Interpolate the roots of a density from evenly spaced nodes to a finer grid."""
        roots, inside = _continued(roots)
        return Cumulative._of_density(inside * _power(_refined(roots), _ROOT))

    @staticmethod
    def of_any_shape(roots: Array) -> "Cumulative":
        """As `of`, for a density that may fall to 0 at an edge between two nodes.

        There the 16th root has a corner, and the overshoot beside it is raised to the 16th power.
        So each cell takes that root or the 4th, whichever has the smaller estimated error.
        """
        roots, inside = _continued(roots)
        mild = _power(roots, _ROOT // _MILD_ROOT)
        takes_mild = _cell_errors(mild, _MILD_ROOT) < _cell_errors(roots, _ROOT)
        takes_mild = xp.repeat(takes_mild, _REFINEMENT, axis=-1)[..., : inside.shape[-1]]
        usual = _power(_refined(roots), _ROOT // _MILD_ROOT)
        fine = xp.where(takes_mild, _refined(mild), usual)
        return Cumulative._of_density(inside * _power(fine, _MILD_ROOT))

    @staticmethod
    def _of_density(density: Array) -> "Cumulative":
        around = _padded(density, 1)
        middle, outer = around[..., 1:-2] + around[..., 2:-1], around[..., :-3] + around[..., 3:]
        areas = _running_sum(xp.maximum(13 * middle - outer, 0))
        areas = xp.concatenate([xp.zeros_like(areas[..., :1]), areas], axis=-1)
        return Cumulative(density, areas / areas[..., -1:])

    def below(self, fractions: Array) -> Array:
        """The area up to each of the points (..., k)."""
        cells = self.cdf.shape[-1] - 1
        place = xp.clip(fractions, 0, 1) * cells
        cell = xp.minimum(xp.nan_to_num(place).astype(int), cells - 1)
        start, mass, tilt = self._cell(cell)
        within = place - cell
        return start + mass * within * (1 + tilt * (within - 1))

    def quantile(self, areas: Array) -> Array:
        """The points that have these areas (..., k) below them."""
        cell = count_below(self.cdf[..., 1:-1], areas)
        start, mass, tilt = self._cell(cell)
        part = xp.clip((areas - start) / xp.maximum(mass, 1e-300), 0, 1)
        root = xp.sqrt(xp.maximum((1 - tilt) ** 2 + 4 * tilt * part, 0))
        return (cell + 2 * part / xp.maximum(1 - tilt + root, 1e-300)) / (self.cdf.shape[-1] - 1)

    def _cell(self, cell: Array) -> tuple[Array, Array, Array]:
        """The area before a cell, its mass, and the relative slope of the density across it."""
        left, right, start, end = (gather(table, cell + k) for table in self for k in (0, 1))
        return start, end - start, (right - left) / xp.maximum(left + right, 1e-300)


class Curve(NamedTuple):
    """A tabulated density."""

    axis: Axis
    roots: Array
    """The root of the mass at each node, relative to the largest."""

    @staticmethod
    def of(axis: Axis, log_masses: Array) -> "Curve":
        """The curve with these logs of density times slope at its nodes, up to a constant."""
        return Curve(axis, roots_of(log_masses))

    @property
    def nodes(self) -> Array:
        """The positions of the nodes."""
        return self.axis.position(np.linspace(0, 1, self.roots.shape[-1]))[0]

    @property
    def weights(self) -> Array:
        """The weights of the trapezoid rule, which converges exponentially on a smooth density."""
        masses = _power(self.roots, _ROOT)
        return masses / masses.sum(axis=-1, keepdims=True)

    @property
    def edge_area(self) -> Array:
        """The area that is in doubt because the density ends somewhere between two nodes."""
        is_past = _padded(self.roots == 0, 1)
        return xp.where(is_past[..., :-2] | is_past[..., 2:], self.weights, 0.0).max(axis=-1) / 2

    def quantile(self, areas: Array) -> Array:
        """The points that have these areas (..., k) below them."""
        return self.axis.position(Cumulative.of(self.roots).quantile(areas))[0]


def roots_of(log_masses: Array) -> Array:
    """What a curve interpolates."""
    return xp.exp((log_masses - log_masses.max(axis=-1, keepdims=True)) / _ROOT)


def _power(x: Array, exponent: int) -> Array:
    """A power of 2 by squaring, since NumPy's `power` is a scalar call."""
    return x if exponent == 1 else _power(x * x, exponent // 2)


def _padded(values: Array, count: int) -> Array:
    """The values with so many copies of the first before them, and of the last after them."""
    return xp.concatenate(
        [values[..., :1]] * count + [values] + [values[..., -1:]] * count, axis=-1
    )


def _to_fine_grid(cells: Array) -> Array:
    """One axis from (..., nodes, points of each cell), without those after the last node."""
    return cells.reshape(*cells.shape[:-2], -1)[..., : 1 - _REFINEMENT]


def _continued(roots: Array) -> tuple[Array, Array]:
    """The roots, held level past each jump to nothing; and a mask for the finer grid.

    A polynomial through a jump, such as the end of a uniform prior, would overshoot. The mask puts
    the jump halfway between two nodes, where the trapezoid rule has it too.
    """
    count, reach = roots.shape[-1], int(_NEIGHBOURS[-1])

    def moved(padded: Array, steps: int) -> Array:
        return padded[..., reach - steps : reach - steps + count]

    level, padded = xp.zeros_like(roots), _padded(roots, reach)
    for way in (1, -1):
        is_last = (moved(padded, -way) < _JUMP * roots) & (roots > _SLOPE * moved(padded, way))
        lasts = _padded(xp.where(is_last, roots, 0.0), reach)
        for steps in range(1, reach + 1):
            level = xp.maximum(level, moved(lasts, way * steps))
    is_past = roots <= _JUMP * level
    inside = _padded(1.0 * ~is_past, 1)
    mask = xp.stack([inside[..., 1:-1] * w + inside[..., 2:] * (1 - w) for w in _NEARER], axis=-1)
    return xp.where(is_past, level, roots), _to_fine_grid(mask)


def _neighbours(roots: Array) -> list[Array]:
    """The six values around each cell, continued past the ends by reflection in a point."""
    before = 2 * roots[..., :1] - roots[..., 2:0:-1]
    after = 2 * roots[..., -1:] - roots[..., -2:-5:-1]
    extended = xp.concatenate([before, roots, after], axis=-1)
    return [extended[..., k : k + roots.shape[-1]] for k in range(len(_NEIGHBOURS))]


def _refined(roots: Array) -> Array:
    """The roots on the finer grid."""
    around = _neighbours(roots)
    if is_jax(roots):  # XLA fuses these terms, and would store the operands of a product
        cells = sum(each[..., None] * _LAGRANGE[:, k] for k, each in enumerate(around))
    else:
        cells = np.stack(around, axis=-1) @ _LAGRANGE.T
    return xp.maximum(_to_fine_grid(cells), 0)


def _cell_errors(roots: Array, power: int) -> Array:
    """A measure of the error in the density within each cell, if these roots are interpolated."""
    around = _neighbours(roots)
    bend = sum(each * weight for each, weight in zip(around, _FIFTH_DIFFERENCE, strict=True))
    higher = xp.maximum(xp.maximum(around[2], around[3]), 1e-300)
    return power * _power(higher, power) / higher * xp.abs(bend)


def _running_sum(values: Array) -> Array:
    if not is_jax(values):
        return np.cumsum(values, axis=-1)
    length = values.shape[-1]
    if length > _LONGEST_PRODUCT:
        return lax.associative_scan(xp.add, values, axis=-1)
    # XLA's `cumsum` is a quadratic loop on a CPU; the same work as a matrix product is vectorised.
    return matmul(values, np.triu(np.ones((length, length))))
