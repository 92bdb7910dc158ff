"""Nested trapezoid rules for up to three coordinates.

Each coordinate gets a grid of its own, in which it is the outer axis and every slice is centred
and scaled by its profile. So correlation and funnels cost nothing, each grid gives one marginal
directly, and the grids check one another.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core import thresholds
from jaxpost.core.space import Space
from jaxpost.core.trees import Tree, take
from jaxpost.inference.diagnostics.components import Shape
from jaxpost.inference.diagnostics.profiles import SIDES, Detail, limits
from jaxpost.inference.diagnostics.ridges import conditionals_at, extent
from jaxpost.inference.diagnostics.tails import unbounded
from jaxpost.inference.integrators.base import Integral, Integrator, in_sds, summary_of
from jaxpost.inference.integrators.conditionals import COMPILES_FROM, Conditionals
from jaxpost.inference.log_posterior.batch import LogDensity, LogPosterior
from jaxpost_kernels.arrays import Array, computed_once, if_any, matmul, pick, xp
from jaxpost_kernels.curves import Axis, Curve

_MARGIN = 0.02  # of an axis: how far past its ends the other grids may have mass
_MOST_DRAW_NODES = 2**21
_SPARSE_INNER, _SPARSE_OUTER = 33, 257  # a grid with more nodes follows the profiles closely


class Slices(NamedTuple):
    """The evaluated grids of each posterior. The leaves lead with (posteriors, grids)."""

    axis: Axis
    """The outer axis."""
    centres: Array
    """(..., inner axes, outer nodes): the middle of each slice."""
    factors: Array
    """(..., inner axes, inner axes, outer nodes): the steps of one sd within each slice."""
    points: Array
    """(..., coordinates, nodes), slice by slice."""
    log_masses: Array
    """(..., outer nodes, nodes of a slice)."""


@dataclass(frozen=True)
class Grid(Integrator):
    """So many nodes on the outer axis and on each inner one."""

    outer: int
    inner: int
    reach: float
    """The half-length of an inner axis, in conditional sds."""
    core: float
    """Nodes are evenly spaced within so many sds, and ever wider beyond."""
    drop: float
    """The outer axis ends where the log of its mass has fallen by this much."""

    method = "quadrature"
    least_area = 1e-5

    @property
    def detail(self) -> Detail:
        is_sparse = self.inner <= _SPARSE_INNER and self.outer <= _SPARSE_OUTER
        return Detail.SPARSE if is_sparse else Detail.DENSE

    @property
    def inner_axis(self) -> Axis:
        """An inner axis, in conditional sds. No node is at 0, where a spike would fill a cell."""
        end = math.asinh(self.reach / self.core)
        shift = 0.8 * end / self.inner
        return Axis(0.0, self.core, shift - end, shift + end)

    def nodes(self, size: int) -> int:
        return size * self.outer * self.inner ** (size - 1)

    def for_draws(self, count: int) -> "Grid":
        """Draws interpolate linearly between slices, so they need more of them."""
        outer, inner, drop = max(self.outer, 65), max(self.inner, 25), max(self.drop, 22)
        return dataclasses.replace(self, outer=outer, inner=inner, drop=drop)

    def finer(self, size: int, copies: int) -> "Grid | None":
        """The next grid for draws, unless so many copies of it would be too large."""
        outer = 2 * self.outer - 1
        for inner in (2 * self.inner - 1, self.inner):
            if copies * outer * inner ** (size - 1) <= _MOST_DRAW_NODES:
                return dataclasses.replace(self, outer=outer, inner=inner)
        return None

    def integral_of(
        self, posterior: LogDensity, shape: Shape, tables: Tree, tolerance: Array
    ) -> Integral:
        slices = self.evaluated(posterior, shape, posterior.space.size)
        return self.summed(posterior.space, slices, shape.divergent, compares_moments=True)

    def draws(self, posterior: LogPosterior, shape: Shape) -> Conditionals:
        slices: Tree = super().draws(posterior, shape)
        cost = slices.log_masses[0].size
        return map_batches(
            _inverted, slices, shared=self, cost=cost, compiles_from=COMPILES_FROM * cost
        )

    def draws_of(self, posterior: LogDensity, shape: Shape, tables: Tree) -> Slices:
        return take(self.evaluated(posterior, shape, 1)._replace(points=None), (slice(None), 0))

    def evaluated(self, log_density: LogDensity, shape: Shape, grids: int) -> Slices:
        """Evaluate the grids of the first so many coordinates."""
        count, size = shape.mode.point.shape
        axes = self._axes(log_density.space, shape)
        axis, profiles, centre = take(
            (axes, shape.profiles, shape.mode.point), (slice(None), slice(grids))
        )
        own, slopes = axis.position(np.linspace(0, 1, self.outer))
        log_steps = xp.log(slopes / (self.outer - 1))
        if size == 1:
            log_masses = (log_density(own)[:, None] + log_steps)[..., None]
            empty = np.zeros((count, 1, 0, 0, self.outer))
            return Slices(axis, empty.sum(axis=2), empty, own[:, None], log_masses)

        centres, factors = conditionals_at(profiles, own - centre[..., None])
        own, centres, factors = computed_once((own, centres, factors))
        scores, log_cells = self._inner_nodes(size)
        rest = [
            sum(
                (factors[:, :, i, j, :, None] * scores[j] for j in range(i, size - 1)),
                centres[:, :, i, :, None],
            )
            for i in range(size - 1)
        ]
        own = xp.broadcast_to(own[..., None], rest[0].shape)
        in_order = [[*rest[:k], own, *rest[k:]] for k in range(grids)]
        points = xp.stack([values[:, k] for k in range(grids) for values in in_order[k]], axis=1)
        points = computed_once(points.reshape(count, grids, size, -1))
        owners = np.arange(count).repeat(grids)
        logs = log_density(points.reshape(len(owners), size, -1), owners).reshape(count, grids, -1)
        # Far past its own axis a coordinate has no mass, and the density may be all rounding.
        low, high = xp.split(axes.position(np.array([-_MARGIN, 1 + _MARGIN]))[0][:, None], 2, -1)
        logs = xp.where(((points < low) | (points > high)).any(axis=2), -np.inf, logs)
        log_steps = log_steps + sum(xp.log(factors[:, :, i, i]) for i in range(size - 1))
        log_masses = logs.reshape(own.shape) + log_steps[..., None] + log_cells
        return Slices(axis, centres, factors, points, log_masses)

    def summed(
        self, space: Space, slices: Slices, divergent: Array, *, compares_moments: bool
    ) -> Integral:
        """Sum the grids of every coordinate. They always check one another's total mass."""
        size, logs = space.size, computed_once(slices.log_masses)
        is_unknown, logs = xp.isnan(logs), xp.fmax(logs, -np.inf)
        top = logs.max(axis=(-2, -1))
        masses = xp.exp(logs - top[..., None, None])
        lines, roughness, rim = self._inner_sums(masses, size)
        totals = lines.sum(axis=-1, keepdims=True)
        curves, weights = Curve.of(slices.axis, xp.log(lines)), lines / totals
        log_masses, summary = top + xp.log(totals[..., 0]), summary_of(space, curves, divergent)

        # A cruder answer: with every other slice, each off by its own error, and with the mass
        # that lies beyond the ends. The trapezoid rule's error squares as its step halves.
        misses = xp.where(lines > 0, roughness / lines, 0.0) / 2 + thresholds.RIM_FACTOR * rim
        cruder = xp.abs(weights + misses / totals + _beyond_the_ends(weights))[..., ::2]
        cruder_summary = summary_of(space, Curve.of(slices.axis, xp.log(cruder)), divergent)
        error = in_sds(summary - cruder_summary, summary)
        if size > 1:
            gap = xp.ptp(log_masses, axis=-1)
            if compares_moments:
                gap = xp.maximum(gap, _disagreement(slices.points, masses, curves.nodes, weights))
            caution = np.clip(thresholds.GRID_CAUTION / self.inner, 1, thresholds.MOST_GRID_CAUTION)
            error = xp.maximum(error, caution * gap)

        def beside_unknown() -> Array:
            mass = self._beside(is_unknown, masses, size) / totals[..., 0]
            return mass.max(axis=-1) * self.outer / 4

        undefined = if_any(is_unknown, beside_unknown, xp.zeros_like(error))
        return Integral(curves, summary, log_masses.mean(axis=-1), error + undefined, undefined)

    def _axes(self, space: Space, shape: Shape) -> Axis:
        """The outer axis of each coordinate, which covers its mass and the moments that exist."""
        profiles, centre, sd = shape.profiles, shape.mode.point, shape.mode.sds
        assert profiles is not None
        orders = unbounded(space) * (~shape.divergent).all(axis=-2).sum(axis=-1, keepdims=True)
        # Near the mode, a value is nearly linear in its log.
        is_real = space.real_coordinates[:, None, None]
        onset = xp.where(is_real, 1.0, xp.minimum(profiles.distances / 10, 1))
        ends = extent(profiles, orders[..., None] * onset * profiles.paths.reach, self.drop)
        resolved = 1.2 * limits(space) - SIDES * centre[..., None]
        ends = xp.minimum(ends, xp.maximum(resolved, sd[..., None]))
        if self.detail is Detail.DENSE:
            sd = xp.minimum(sd, extent(profiles, 0.0, 2.0).min(axis=-1))
        ends = xp.arcsinh(ends / (self.core * sd[..., None]))
        return Axis(centre, self.core * sd, -ends[..., 0], ends[..., 1])

    def _inner_index(self, size: int) -> np.ndarray:
        return np.indices((self.inner,) * (size - 1)).reshape(size - 1, self.inner ** (size - 1))

    def _inner_nodes(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of a slice (inner axes, nodes) in conditional sds, and their log-weights."""
        line, slopes = self.inner_axis.position(np.linspace(0, 1, self.inner))
        index = self._inner_index(size)
        return line[index], np.log(slopes / (self.inner - 1))[index].sum(axis=0)

    def _inner_sums(self, masses: Array, size: int) -> tuple[Array, Array, Array]:
        """For each slice: its sum, the signed square of its alternating sum, and its rim's sum."""
        index = self._inner_index(size)
        is_rim = ((index == 0) | (index == self.inner - 1)).any(axis=0)
        sums = matmul(masses, np.vstack([np.ones_like(is_rim), is_rim, (-1.0) ** index]).T)
        roughness = sum((sums[..., k] * xp.abs(sums[..., k]) for k in range(2, size + 1)), 0.0)
        return sums[..., 0], roughness, sums[..., 1]

    def _beside(self, is_unknown: Array, masses: Array, size: int) -> Array:
        """For each grid, the mass of the nodes that are next to an unknown one."""
        shaped = is_unknown.reshape(*is_unknown.shape[:-1], *(self.inner,) * (size - 1))
        neighbours = [
            xp.take(
                shaped,
                np.clip(np.arange(shaped.shape[axis]) + step, 0, shaped.shape[axis] - 1),
                axis,
            )
            for axis in range(-size, 0)
            for step in (-1, 1)
        ]
        is_near = functools.reduce(xp.logical_or, neighbours).reshape(masses.shape)
        return xp.where(is_near, masses, 0.0).sum(axis=(-2, -1))


SCHEDULES = {
    1: (Grid(65, 1, 1, 2.0, 18), Grid(513, 1, 1, 1.5, 28), Grid(8193, 1, 1, 1.5, 36)),
    2: (
        Grid(25, 13, 6.5, 2.5, 14),
        Grid(57, 33, 25, 1.5, 20),
        Grid(161, 97, 300, 1.0, 27),
        Grid(449, 321, 1e4, 1.0, 33),
        Grid(2049, 769, 1e5, 1.0, 35),
    ),
    3: (
        Grid(25, 13, 7, 2.5, 14),
        Grid(49, 27, 20, 1.5, 19),
        Grid(97, 57, 150, 1.0, 25),
        Grid(193, 81, 300, 1.0, 31),
    ),
}
"""For each number of coordinates: ever finer grids. The first suits a nearly normal posterior, and
each later one has 6 to 10 times the nodes, a longer reach for heavy tails and a finer core."""


def _inverted(grid: Grid, slices: Slices) -> Conditionals:
    count, size = len(slices.log_masses), 1 + slices.centres.shape[1]
    logs = xp.fmax(slices.log_masses, -np.inf).reshape(count, -1, *(grid.inner,) * (size - 1))
    inner = Axis(*(np.full(count, each) for each in grid.inner_axis))
    return Conditionals.of(slices.axis, inner, slices.centres, slices.factors, logs)


def _beyond_the_ends(weights: Array) -> Array:
    """The mass past each end of the outer axis, if it goes on falling as it does there."""
    count = weights.shape[-1]
    ends, inside = weights[..., np.array([0, -1])], weights[..., np.array([1, -2])]
    slowest = 1 - 0.5 / count  # a level end counts as going on for twice the axis
    ratio = xp.where(ends < slowest * inside, ends / inside, slowest)
    beyond = ends * (0.5 + ratio / (1 - ratio))
    return xp.concatenate([beyond[..., :1], 0 * weights[..., 1:-1], beyond[..., 1:]], axis=-1)


def _disagreement(points: Array, masses: Array, nodes: Array, weights: Array) -> Array:
    """How far the grids differ on bounded functions that are like two moments near the middle."""
    middle = pick(nodes, weights.argmax(axis=-1))[..., None]
    # This spread is much like the sd of a normal, and is finite whatever the tails.
    distances = xp.abs(nodes - middle) + xp.diff(nodes).min(axis=-1, keepdims=True) / 4
    spread = 1.5 * xp.exp((weights * xp.log(distances)).sum(axis=-1, keepdims=True))
    z = (points - middle[:, None]) * (1 / (5 * spread))[:, None]
    bounded, masses = z / (1 + z * z), masses.reshape(*masses.shape[:2], -1, 1)
    means = xp.concatenate(
        [5 * matmul(bounded, masses), 12.5 * matmul(bounded * bounded, masses)], -2
    )
    return xp.ptp(means[..., 0] / masses.sum(axis=-2), axis=1).max(axis=-1)
