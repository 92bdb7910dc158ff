"""Nested trapezoid rules for up to three coordinates.

Each coordinate gets a grid of its own, in which it is the outer axis and every slice is centred
and scaled by its ridge. So correlation and funnels cost nothing, each grid gives one marginal
directly, and the grids check one another.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.space import Space
from jaxpost.core.trees import Tree, take
from jaxpost.engines.rules.base import (
    Estimate,
    Rule,
    Survey,
    in_units,
    summary_of,
)
from jaxpost.engines.rules.conditionals import Conditionals
from jaxpost.survey.existence import unbounded
from jaxpost.survey.ridges import SIDES, Detail, Ridges, extent, joined, limits, slices_at
from jaxpost.targets.target import Target
from jaxpost_kernels.curves import Axis, Curve
from jaxpost_kernels.lanes import any_lane

_MARGIN, _CAUTION = 0.02, 400
_MOST_DRAW_NODES = 2**21
_SPARSE_INNER, _SPARSE_OUTER = 33, 257  # a grid with more nodes follows the ridges closely


class Slices(NamedTuple):
    """One coordinate's grid."""

    axis: Axis
    centres: Array
    bases: Array
    free: Array
    """(coordinates, outer nodes, inner nodes)."""
    log_masses: Array


@dataclass(frozen=True)
class Grid(Rule):
    """So many nodes on the outer axis and on each inner one."""

    outer: int
    inner: int
    reach: float
    """Of an inner axis, in conditional sds."""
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

    def nodes(self, size: int) -> int:
        return size * self.outer * self.inner ** (size - 1)

    def estimate(self, target: Target, survey: Survey, tables: Tree, tolerance: Array) -> Estimate:
        return self.summed(
            target.space, self.all_slices(target, survey), survey.lacking, compare=True
        )

    def all_slices(self, target: Target, survey: Survey) -> Slices:
        """The grid of each coordinate."""
        axes = self._axes(target.space, survey)
        return jax.vmap(lambda k: self._slices(target, survey, axes, k))(
            np.arange(target.space.size)
        )

    def summed(self, space: Space, slices: Slices, lacking: Array, *, compare: bool) -> Estimate:
        """With `compare`, the grids check one another's moments, and not only their mass."""
        size = space.size
        logs = jax.lax.optimization_barrier(slices.log_masses)
        unknown, logs = jnp.isnan(logs), jnp.where(jnp.isnan(logs), -jnp.inf, logs)
        top = logs.max(axis=(1, 2), keepdims=True)
        masses = jnp.exp(logs - top)
        lines, rough, rim = self._inner_sums(masses, size)
        totals = lines.sum(axis=1, keepdims=True)
        curves, shares = Curve.of(slices.axis, jnp.log(lines)), lines / totals
        log_masses = top[:, 0, 0] + jnp.log(totals[:, 0])

        summary = summary_of(space, curves, lacking)
        # A cruder answer: with every other slice, each off by its own error, and with the mass
        # that lies beyond the ends. The trapezoid rule's error squares as its step halves.
        shifted = (lines + jnp.where(lines > 0, rough / lines, 0.0) / 2 + 3 * rim) / totals
        crude = Curve.of(slices.axis, jnp.log(jnp.abs(shifted + _beyond_the_ends(shares))[:, ::2]))
        weights = masses / totals[..., None]
        undefined = jax.lax.cond(
            any_lane(unknown),
            lambda: self._beside(unknown, weights, size) * self.outer / 4,
            lambda: 0.0,
        )
        error = in_units(summary - summary_of(space, crude, lacking), summary)
        if size > 1:
            nodes = jax.vmap(lambda curve: curve.nodes)(curves)
            apart = _disagreement(slices.free, weights, nodes, shares) if compare else 0.0
            # On a coarse grid, what the grids disagree on may all lie in one tail.
            caution = np.clip(_CAUTION / self.inner, 1, 6)
            error = jnp.maximum(error, caution * jnp.maximum(jnp.ptp(log_masses), apart))
        return Estimate(curves, summary, log_masses.mean(), error + undefined, undefined)

    def for_draws(self, count: int) -> tuple[Rule, int]:
        """Draws interpolate linearly between slices, so they need more of them."""
        outer, inner, drop = max(self.outer, 65), max(self.inner, 25), max(self.drop, 22)
        return dataclasses.replace(self, outer=outer, inner=inner, drop=drop), 0

    def finer(self, size: int, copies: int) -> "Grid | None":
        """The next grid for draws, unless so many copies of it would be too large."""
        outer, inner = 2 * self.outer - 1, 2 * self.inner - 1
        for each in (inner, self.inner):
            if copies * outer * each ** (size - 1) <= _MOST_DRAW_NODES:
                return dataclasses.replace(self, outer=outer, inner=each)
        return None

    def draws(self, target: Target, survey: Survey, tables: Tree, count: int) -> Conditionals:
        slices = self._slices(target, survey, self._axes(target.space, survey), 0)
        logs = jnp.nan_to_num(slices.log_masses, nan=-jnp.inf, neginf=-jnp.inf)
        logs = logs.reshape(self.outer, *(self.inner,) * (target.space.size - 1))
        return Conditionals.of(slices.axis, self.inner_axis, slices.centres, slices.bases, logs)

    @property
    def inner_axis(self) -> Axis:
        """In conditional sds. No node is at 0, where a spike would fill a whole cell."""
        end = math.asinh(self.reach / self.core)
        shift = 0.8 * end / self.inner
        return Axis(0.0, self.core, shift - end, shift + end)  # type: ignore[arg-type]

    def _axes(self, space: Space, survey: Survey) -> Axis:
        """The outer axis of each coordinate, which covers its mass and the moments that exist."""
        is_real = space.real_coordinates

        def one(k: Any, ridges: Any, sd: Array) -> Axis:
            orders = jnp.asarray(unbounded(space))[k] * (~survey.lacking[k]).all(axis=0).sum()
            # Near the peak, a value is nearly linear in its log.
            onset = jnp.where(jnp.asarray(is_real)[k], 1.0, jnp.minimum(ridges.distances / 10, 1))
            ends = jax.vmap(extent, (0, 0, None))(
                ridges, orders[:, None] * onset * ridges.paths.reach, self.drop
            )
            centre = survey.peak.point[k]
            ends = jnp.minimum(
                ends, jnp.maximum(1.2 * jnp.asarray(limits(space))[k] - SIDES * centre, sd)
            )
            if self.detail is Detail.DENSE:
                sd = jnp.minimum(sd, jax.vmap(extent, (0, None, None))(ridges, 0.0, 2.0).min())
            return Axis(centre, self.core * sd, *(SIDES * jnp.arcsinh(ends / (self.core * sd))))

        return jax.vmap(one)(np.arange(space.size), survey.ridges, survey.peak.sds)

    def _slices(self, target: Target, survey: Survey, axes: Axis, k: Any) -> Slices:
        size, peak, axis = target.space.size, survey.peak, take(axes, k)
        ridges: Ridges = take(survey.ridges, k)
        own, slopes = axis.position(np.linspace(0, 1, self.outer))
        log_steps = jnp.log(slopes / (self.outer - 1))[:, None]
        if size == 1:
            free, empty = own[None, :, None], jnp.zeros(0)
            return Slices(axis, empty, empty, free, target.heights(own[None])[:, None] + log_steps)

        with jax.ensure_compile_time_eval():
            line, line_slopes = self.inner_axis.position(np.linspace(0, 1, self.inner))
        index = np.indices((self.inner,) * (size - 1)).reshape(size - 1, -1)
        scores = np.asarray(line)[index]
        log_cells = np.log(np.asarray(line_slopes) / (self.inner - 1))[index].sum(axis=0)
        # The barrier keeps XLA from working these out again for every inner node.
        found = own, *slices_at(ridges, own - peak.point[k])
        own, centres, bases = jax.lax.optimization_barrier(found)
        rest = centres[..., None] + sum(
            bases[:, j, :, None] * scores[j][None, None] for j in range(size - 1)
        )
        free = joined(k, jnp.broadcast_to(own[:, None], rest.shape[1:]), rest)
        log_steps += jnp.log(jnp.diagonal(bases)).sum(axis=-1)[:, None] + log_cells[None]
        free = jax.lax.optimization_barrier(free)
        heights = target.heights(free.reshape(size, -1)).reshape(self.outer, -1)
        # Far past its own axis a coordinate has no mass, and the density may be all rounding.
        low, high = (axes.position(end)[0] for end in (-_MARGIN, 1 + _MARGIN))
        for j in range(size):
            heights = jnp.where((free[j] < low[j]) | (free[j] > high[j]), -jnp.inf, heights)
        return Slices(axis, centres, bases, free, heights + log_steps)

    def _inner_sums(self, masses: Array, size: int) -> tuple[Array, Array, Array]:
        """By slice: the sum, the signed square of its alternating sum, and its outermost terms."""
        index = np.indices((self.inner,) * (size - 1)).reshape(size - 1, masses.shape[-1])
        rim = ((index == 0) | (index == self.inner - 1)).any(axis=0)
        rules = np.vstack([np.ones_like(rim), rim, (-1.0) ** index])
        sums = jnp.matmul(masses, rules.T, precision="highest")
        return sums[..., 0], (sums[..., 2:] * jnp.abs(sums[..., 2:])).sum(axis=-1), sums[..., 1]

    def _beside(self, unknown: Array, weights: Array, size: int) -> Array:
        """The weight of the nodes that are next to an unknown one."""
        shaped = unknown.reshape(size, self.outer, *(self.inner,) * (size - 1))
        near = shaped
        for axis in range(1, size + 1):
            wider = jnp.pad(shaped, [(int(a == axis),) * 2 for a in range(size + 1)])
            length = shaped.shape[axis]
            near |= jax.lax.slice_in_dim(wider, 0, length, axis=axis) | jax.lax.slice_in_dim(
                wider, 2, length + 2, axis=axis
            )
        return jnp.where(near.reshape(unknown.shape), weights, 0.0).sum(axis=(1, 2)).max()


LADDERS = {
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
"""By the number of coordinates: ever finer grids."""


def _beyond_the_ends(shares: Array) -> Array:
    """The mass past each end of the outer axis, if it goes on falling as it does there."""
    ends, inside = shares[:, [0, -1]], shares[:, [1, -2]]
    slowest = 1 - 0.5 / shares.shape[1]  # a level end counts as going on for twice the axis
    ratio = jnp.where(ends < slowest * inside, ends / inside, slowest)
    beyond = ends * (0.5 + ratio / (1 - ratio))
    return jnp.matmul(beyond, np.eye(shares.shape[1])[[0, -1]], precision="highest")


def _disagreement(free: Array, weights: Array, nodes: Array, shares: Array) -> Array:
    """Between the grids, on bounded functions that are like two moments near the middle."""
    size, modal = len(weights), jnp.take_along_axis(nodes, shares.argmax(axis=1)[:, None], axis=1)
    # Much like the sd of a normal, and finite whatever the tails.
    distances = jnp.abs(nodes - modal) + jnp.diff(nodes).min(axis=1, keepdims=True) / 4
    spread = 1.5 * jnp.exp((shares * jnp.log(distances)).sum(axis=1, keepdims=True))
    z = (free.reshape(size, size, -1) - modal[None]) * (1 / spread)[None]
    bounded = z / (1 + z * z / 25)
    both = jnp.concatenate([bounded, bounded * bounded / 2], axis=1)
    means = jnp.einsum("gkn,gn->gk", both, weights.reshape(size, -1), precision="highest")
    return jnp.ptp(means, axis=0).max()
