"""Draws from a grid by inversion: the first coordinate, then each other given those before it.

A draw is then a smooth function of normal scores, which suits quasi-Monte Carlo.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jax.scipy.special import ndtr

from jaxpost.core.space import Space
from jaxpost.core.trees import Static, pytree
from jaxpost.engines.rules.base import values_at
from jaxpost_kernels.curves import Axis, Cumulative, Curve, roots_of
from jaxpost_kernels.sobol import sobol
from jaxpost_kernels.streams import Source

_WIDEST_SCORE, _OUTER_SCORES, _MOST_SCORES = 6.0, 1025, 513
_LATTICE, _LINE, _WIDENING = np.linspace(-4.5, 4.5, 19), np.linspace(-5, 5, 201), 1.3
_CHECKED, _STEP_WIDTH = np.array([-1.96, -1, 0, 1, 1.96]), 0.4  # as normal scores


@pytree
class Conditionals:
    """The quantile functions of one grid, each given the coordinates before it."""

    outer: Axis
    inner: Axis
    """In conditional sds."""
    centres: Array
    """(coordinates - 1, outer nodes): the middle of each slice."""
    bases: Array
    """(coordinates - 1, coordinates - 1, outer nodes): the steps of one sd within each slice."""
    fractions: tuple[Array, ...]
    """How far along each axis a quantile lies, by the nodes of the earlier axes and by score."""
    edge_area: Array
    """The probability that is in doubt where the density ends abruptly along the outer axis."""

    @staticmethod
    def of(outer: Axis, inner: Axis, centres: Array, bases: Array, logs: Array) -> "Conditionals":
        """From the log masses of the nodes, with an axis for each coordinate."""
        by_slice = jax.nn.logsumexp(logs.reshape(len(logs), -1), axis=1)
        fractions = list[Array]()
        while logs.ndim:
            count = _OUTER_SCORES if logs.ndim == 1 else min(3 * logs.shape[-1], _MOST_SCORES)
            fractions.insert(0, _quantiles(logs, count))
            logs = jax.nn.logsumexp(logs, axis=-1)
        edge_area = Curve.of(outer, by_slice).edge_area
        return Conditionals(outer, inner, centres, bases, tuple(fractions), edge_area)

    def free(self, source: Source) -> Array:
        """(coordinates, draws)."""
        return self.at(source.normal((len(self.fractions),)))

    def at(self, scores: Array) -> Array:
        """The unbounded coordinates for normal scores, both (coordinates, points)."""
        fractions = list[Array]()
        for table, z in zip(self.fractions, scores, strict=True):
            along = [*fractions, (z / _WIDEST_SCORE + 1) / 2]
            places = [share * (size - 1) for share, size in zip(along, table.shape, strict=True)]
            fractions.append(map_coordinates(table, places, 1, "nearest"))
        steps = [self.inner.position(fraction)[0] for fraction in fractions[1:]]
        rest = [
            _between(self.centres[i], fractions[0])
            + sum(_between(self.bases[i, j], fractions[0]) * steps[j] for j in range(i, len(steps)))
            for i in range(len(steps))
        ]
        return jnp.stack([self.outer.position(fractions[0])[0], *rest])

    def steps(self, free: Array) -> list[Array]:
        """How many conditional sds points lie from the middle of their slice, by inner axis."""
        fraction, found = self.outer.fraction(free[0]), dict[int, Array]()
        for i in reversed(range(len(self.centres))):
            along = sum(_between(self.bases[i, j], fraction) * step for j, step in found.items())
            offset = free[1 + i] - _between(self.centres[i], fraction) - along
            found[i] = offset / _between(self.bases[i, i], fraction)
        return list(found.values())

    def halved(self) -> "Conditionals":
        """With every other slice and every other line within it."""
        tables = tuple(t[(slice(None, None, 2),) * (t.ndim - 1)] for t in self.fractions)
        centres, bases = self.centres[..., ::2], self.bases[..., ::2]
        return Conditionals(self.outer, self.inner, centres, bases, tables, self.edge_area)


class Trial(NamedTuple):
    """Normal scores (coordinates, points) and their weights, at which draws are checked."""

    scores: Any
    weights: Any

    @staticmethod
    @functools.cache
    def of(size: int, points: int | None) -> "Trial":
        """So many Sobol points; or else a lattice, which is far smaller but needs smooth draws."""
        if points is None:
            scores = _LATTICE[np.indices((len(_LATTICE),) * size).reshape(size, -1)]
            log_weights = -(scores**2).sum(axis=0) / 2
        else:
            scores = _WIDENING * scipy.special.ndtri(sobol(size, points))
            log_weights = (_WIDENING**-2 - 1) * (scores**2).sum(axis=0) / 2
        return Trial(scores, scipy.special.softmax(log_weights))


def draw_error(shared: tuple[Static, Trial], draws: Conditionals, marginals: Curve) -> Array:
    """Estimates of the errors of one target's draws, in posterior sds. Traceable.

    The first is that of the parameters. The second is what a hard edge of the density may add in a
    function that is steep there, such as a log: the area in doubt, as a shift of a normal's limits.

    The marginals come from other grids, and so check the whole construction. They cannot see a
    shift across a thin ridge, which is judged by how much it grows when slices are left out.
    """
    space, trial = shared[0].value, shared[1]
    free = draws.at(trial.scores)
    errors = [_marginal_error(space, free, trial.weights, marginals)]
    coarse = draws.halved().at(trial.scores)
    for pair in zip(draws.steps(free), draws.steps(coarse), strict=True):
        own, other = (jnp.arcsinh(steps / 2) for steps in pair)  # so that far points count little
        centred = own - trial.weights @ own
        variance = trial.weights @ centred**2
        shift = jnp.abs(trial.weights @ (other - own)) / jnp.sqrt(variance)
        stretch = jnp.abs(trial.weights @ ((other - own) * centred)) / variance
        # Linear interpolation is four times as wrong at twice the step.
        errors.append((shift + 2 * stretch) / 3)
    areas = jax.vmap(lambda curve: curve.edge_area)(marginals).at[0].set(draws.edge_area)
    at_edge = areas.max() / jax.scipy.stats.norm.pdf(_CHECKED[0])
    return jnp.nan_to_num(jnp.stack([jnp.stack(errors).max(), at_edge]), nan=jnp.inf)


def _marginal_error(space: Space, free: Array, weights: Array, marginals: Curve) -> Array:
    """The largest shift of a quantile, seen in the mean of a smooth step that lies there."""

    def quantiles(scores: np.ndarray) -> Array:
        areas = jnp.asarray(scipy.special.ndtr(scores))
        return jax.vmap(lambda curve: curve.quantile(areas))(marginals)

    below, middles, above = jnp.split(
        quantiles(np.concatenate([_CHECKED - _STEP_WIDTH, _CHECKED, _CHECKED + _STEP_WIDTH])), 3, 1
    )
    widths = (above - below) / 2

    def means(points: Array, weights: Any) -> tuple[Array, Array]:
        z = (points[:, None] - middles[..., None]) / widths[..., None]
        return ndtr(z) @ weights, jax.scipy.stats.norm.pdf(z) @ weights / widths

    wanted, slopes = means(quantiles(_LINE), scipy.special.softmax(-(_LINE**2) / 2))
    shifts = (means(free, weights)[0] - wanted) / slopes
    values, moved = values_at(space, middles), values_at(space, middles + shifts)
    unit = (values[:, -1:] - values[:, :1]) / 4
    return jnp.where(jnp.isinf(unit), 0.0, jnp.abs(moved - values) / unit).max()


def _between(values: Array, fraction: Array) -> Array:
    return map_coordinates(values, [fraction * (len(values) - 1)], 1, "nearest")


def _quantiles(logs: Array, count: int) -> Array:
    """Along the last axis, as fractions of its length, at so many evenly spaced scores."""
    areas = jnp.asarray(scipy.special.ndtr(np.linspace(-_WIDEST_SCORE, _WIDEST_SCORE, count)))
    invert = jnp.vectorize(
        lambda roots: Cumulative.of_any_shape(roots).quantile(areas), signature="(n)->(k)"
    )
    # A density may end abruptly between two nodes, and no draw may lie beyond that end.
    nodes, inside = np.linspace(0, 1, logs.shape[-1]), logs > -jnp.inf
    first = jnp.where(inside, nodes, 1.0).min(axis=-1, keepdims=True)
    last = jnp.where(inside, nodes, 0.0).max(axis=-1, keepdims=True)
    return jnp.nan_to_num(jnp.clip(invert(roots_of(logs)), first, last), nan=0.5)
