"""Draws from a grid by inversion: the first coordinate, then each other given those before it.

A draw is then a smooth function of normal scores, which suits quasi-Monte Carlo.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxpost.core.trees import pytree
from jaxpost_kernels.arrays import Array, gather, logsumexp, normal_cdf, xp
from jaxpost_kernels.curves import Axis, Cumulative, Curve, roots_of
from jaxpost_kernels.streams import Source

COMPILES_FROM = 200
"""The number of posteriors at once from which it pays to compile the work on draws."""

_WIDEST_SCORE, _OUTER_SCORES, _MOST_SCORES = 6.0, 1025, 513


@pytree
class Conditionals:
    """The quantile functions of a grid, each given the coordinates before it.

    The leaves may lead with an axis of posteriors, as do then the arguments and the results.
    """

    outer: Axis
    inner: Axis
    """An inner axis, in conditional sds."""
    centres: Array
    """(inner axes, outer nodes): the middle of each slice."""
    factors: Array
    """(inner axes, inner axes, outer nodes): the steps of one sd within each slice."""
    fractions: tuple[Array, ...]
    """How far along each axis a quantile lies, by the nodes of the earlier axes and by score."""
    edge_area: Array
    """The probability that is in doubt where the density ends abruptly along the outer axis."""

    @staticmethod
    def of(outer: Axis, inner: Axis, centres: Array, factors: Array, logs: Array) -> "Conditionals":
        """Invert the log masses of the nodes, shaped (posteriors, *an axis for each coordinate)."""
        fractions = list[Array]()
        while logs.ndim > 2:
            fractions.insert(0, _quantiles(logs, min(3 * logs.shape[-1], _MOST_SCORES)))
            logs = logsumexp(logs)
        tables = _quantiles(logs, _OUTER_SCORES), *fractions
        return Conditionals(outer, inner, centres, factors, tables, Curve.of(outer, logs).edge_area)

    def free(self, source: Source) -> Array:
        """(coordinates, draws)."""
        return self.at(source.normal((len(self.fractions),)))

    def at(self, scores: Array) -> Array:
        """The unconstrained coordinates (..., coordinates, points) at these normal scores."""
        fractions = list[Array]()
        for table, z in zip(self.fractions, scores, strict=True):
            fractions.append(_interpolated(table, [*fractions, (z / _WIDEST_SCORE + 1) / 2]))
        steps = [self.inner.position(fraction)[0] for fraction in fractions[1:]]
        rest = [
            self._centre(i, fractions[0])
            + sum(self._factor(i, j, fractions[0]) * steps[j] for j in range(i, len(steps)))
            for i in range(len(steps))
        ]
        return xp.stack([self.outer.position(fractions[0])[0], *rest], axis=-2)

    def steps(self, free: Array) -> list[Array]:
        """For each inner axis: how many conditional sds points lie from their slice's middle."""
        fraction, steps = self.outer.fraction(free[..., 0, :]), dict[int, Array]()
        for i in reversed(range(len(self.fractions) - 1)):
            along = sum(self._factor(i, j, fraction) * step for j, step in steps.items())
            offset = free[..., 1 + i, :] - self._centre(i, fraction) - along
            steps[i] = offset / self._factor(i, i, fraction)
        return list(steps.values())

    def halved(self) -> "Conditionals":
        """A coarser copy, with every other slice and every other line within it."""
        tables = tuple(
            table[(..., *(slice(None, None, 2),) * k, slice(None))]
            for k, table in enumerate(self.fractions)
        )
        centres, factors = self.centres[..., ::2], self.factors[..., ::2]
        return Conditionals(self.outer, self.inner, centres, factors, tables, self.edge_area)

    def _centre(self, i: int, fraction: Array) -> Array:
        return _interpolated(self.centres[..., i, :], [fraction])

    def _factor(self, i: int, j: int, fraction: Array) -> Array:
        return _interpolated(self.factors[..., i, j, :], [fraction])


def _interpolated(table: Array, fractions: Sequence[Array]) -> Array:
    """Multilinear interpolation in a table's last axes, at fractions (..., points) of each."""
    lengths = table.shape[table.ndim - len(fractions) :]
    flat = table.reshape(*table.shape[: -len(lengths)], -1)
    strides = [math.prod(lengths[k + 1 :]) for k in range(len(lengths))]
    first, parts = np.zeros((), np.int32), []
    for fraction, length, stride in zip(fractions, lengths, strides, strict=True):
        place = xp.clip(fraction, 0, 1) * (length - 1)
        cell = xp.clip(place.astype(np.int32), 0, length - 2)
        first = first + stride * cell
        parts.append(place - cell)
    offsets = map(sum, itertools.product(*((0, stride) for stride in strides)))
    values = [gather(flat, first + offset) for offset in offsets]
    for part in reversed(parts):
        values = [a + part * (b - a) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


def _quantiles(logs: Array, count: int) -> Array:
    """Quantiles along the last axis, as fractions of its length, at evenly spaced normal scores."""
    areas = normal_cdf(np.linspace(-_WIDEST_SCORE, _WIDEST_SCORE, count))
    fractions = Cumulative.of_any_shape(roots_of(logs)).quantile(areas)
    # A density may end abruptly between two nodes, and no draw may lie beyond that end.
    nodes, is_inside = np.linspace(0, 1, logs.shape[-1]), logs > -np.inf
    first = xp.where(is_inside, nodes, 1.0).min(axis=-1, keepdims=True)
    last = xp.where(is_inside, nodes, 0.0).max(axis=-1, keepdims=True)
    return xp.nan_to_num(xp.clip(fractions, first, last), nan=0.5)
