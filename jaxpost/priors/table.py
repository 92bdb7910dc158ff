"""Making a costly prior cheap to evaluate again and again.

In unconstrained coordinates the log-prior is linear along location and scale directions. The one or
two that remain are interpolated, piece by piece. Each piece is checked against the direct
computation, which also takes over wherever a piece fails or the table ends.
"""

import dataclasses
import itertools
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from jaxpost.batch.chunks import map_batches
from jaxpost.core import thresholds
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static
from jaxpost.information.probes import far_points
from jaxpost.priors.densities import Density, Formula, Nodes
from jaxpost_kernels.arrays import Array, if_any, is_jax, xp
from jaxpost_kernels.polynomial import polynomial

# By dimension: the nodes of a piece, the pieces a side, and their width.
_FINE = {0: (1, 1, 1.0), 1: (12, 32, 1.0), 2: (12, 8, 2.0)}
_ROUGH = {0: (1, 1, 1.0), 1: (6, 48, 1.0), 2: (6, 24, 0.75)}
_FAR_CHECKS = 96
_CHECKS = 3  # fresh points in each piece
_MOST_INTEGRALS = 400_000
_LINE_PROBES, _LINE_REACH = 8, 3.0


@pytree
class Table(Density):
    """slopes · free + a piecewise polynomial in the coordinates `curved`."""

    direct: Density
    slopes: Any
    coefficients: Any
    """(*powers, pieces): NaN for a piece that failed its check."""
    curved: tuple[int, ...] = static()
    rough: bool = static(default=False)
    open_ended: bool = static(default=False)
    """Whether there is one more piece at each end, which goes on for ever."""

    @property
    def tolerance(self) -> float:
        """The error that the table may have in the log-prior."""
        return thresholds.ROUGH_TABLE if self.rough else thresholds.FINE_TABLE

    @property
    def layout(self) -> tuple[int, int, float]:
        """The nodes of a piece, the pieces a side, and their width."""
        return (_ROUGH if self.rough else _FINE)[len(self.curved)]

    @property
    def space(self) -> Space:  # type: ignore[override]
        """The parameters of the density that is tabulated."""
        return self.direct.space

    @property
    def cost(self) -> int:
        return self.direct.cost

    @property
    def integrates(self) -> bool:
        return self.direct.integrates

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        value, cause = self.interpolate(theta), np.zeros(len(theta), np.int8)
        if not self.curved:
            return value, cause
        is_lacking = xp.isnan(value) & self.space.contains(theta)
        if not is_jax(theta):
            if is_lacking.any():
                value[is_lacking], cause[is_lacking] = self.direct.evaluate(
                    theta[is_lacking], thorough=thorough
                )
            return value, cause

        def compute() -> tuple[Array, Array]:
            # At NaN, the points that have their value give up at once.
            wanted = xp.where(is_lacking[:, None], theta, np.nan)
            exact, why = self.direct.evaluate(wanted, thorough=thorough)
            return xp.where(is_lacking, exact, value), xp.where(is_lacking, why, cause)

        return if_any(is_lacking, compute, (value, cause))

    def at_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bare, cost = (
            dataclasses.replace(self, direct=Formula(self.space)),
            self.layout[0] ** len(self.curved) / 8,
        )
        values = map_batches(
            Table.interpolate, points, shared=bare, cost=max(cost, 1), compiles_from=2**17
        )
        causes, is_lacking = np.zeros(len(points), np.int8), ~np.isfinite(values)
        if is_lacking.any():
            values[is_lacking], causes[is_lacking] = self.direct.at_points(points[is_lacking])
        return values, causes

    def at_nodes(self, nodes: Nodes) -> Array:
        return super().at_nodes(nodes) if self.integrates else self.at_free(nodes.free)

    def interpolate(self, theta: Array) -> Array:
        """The log-prior at points (..., elements), or NaN where the table does not hold it."""
        return xp.where(
            self.space.contains(theta), self.at_free(self.space.unconstrain(theta)), np.nan
        )

    def at_free(self, free: Array) -> Array:
        """`interpolate` at unconstrained coordinates, which reach beyond the range of a float."""
        _, pieces, width = self.layout
        pieces += 2 * self.open_ended
        is_real, flat, offsets, is_inside = self.space.real_coordinates, np.zeros(()), [], np.True_
        for k in self.curved:
            place = (xp.arcsinh(free[..., k]) if is_real[k] else free[..., k]) / width + pieces / 2
            cell = xp.clip(xp.floor(place), 0, pieces - 1)
            flat = flat * pieces + cell
            offsets.append(2 * (place - cell) - 1)
            is_inside = is_inside & (self.open_ended or (place >= 0) & (place <= pieces))
        value = xp.take(self.coefficients, xp.asarray(flat).astype(np.int32), axis=-1, mode="clip")
        for local in offsets:
            value = polynomial(list(value), local)
        line = sum(self.slopes[k] * free[..., k] for k in range(self.space.size))
        return xp.where(is_inside, value + line, np.nan)


@np.errstate(all="ignore")
def tabulate(
    density: Density, candidates: np.ndarray, rows: int, marks: np.ndarray, *, rough: bool
) -> Density:
    """The density as a `Table`, or itself if too many coordinates are curved.

    `candidates` marks the coordinates in which the model's structure suggests that it is linear,
    and `marks` are the model's landmarks, at which that is put to the test.
    """
    space, random = density.space, np.random.default_rng(0)
    layouts, tolerance = (
        (_ROUGH, thresholds.ROUGH_TABLE) if rough else (_FINE, thresholds.FINE_TABLE)
    )
    if np.count_nonzero(~candidates) > max(layouts):
        return density
    slopes = np.zeros(space.size)
    slopes[candidates] = _slopes(density, np.flatnonzero(candidates), random, tolerance)
    linear = candidates & ~np.isnan(slopes)
    slopes, curved = np.where(linear, slopes, 0.0), np.flatnonzero(~linear)
    if len(curved) not in layouts:
        return density
    size, (order, pieces, width) = len(curved), layouts[len(curved)]
    if rows * (pieces * order) ** size > _MOST_INTEGRALS:
        return density

    def lattice(axis: Any) -> np.ndarray:
        return np.array(list(itertools.product(axis, repeat=size)), float)

    def sample(
        cells: np.ndarray, local: np.ndarray, *, wander: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points (cells, nodes, elements), and the log-prior there. The linear coordinates
        are 0, unless they wander.
        """
        place = (cells[:, None] + (local + 1) / 2 - pieces / 2) * width
        at = random.uniform(-_LINE_REACH, _LINE_REACH, (*place.shape[:2], space.size)) * wander
        at[..., curved] = place
        free = np.where(space.real_coordinates & ~linear, np.sinh(at), at)
        return _at_free(density, free)

    cells, nodes = lattice(range(pieces)), chebyshev.chebpts1(order)
    # Hopeless regions are the slowest to integrate, so first see which pieces can be had at all.
    hopeful = np.isfinite(sample(cells, lattice([-1, 1]), wander=False)[1]).all(axis=1)
    if not hopeful.any():
        return density
    fitted = sample(cells[hopeful], lattice(nodes), wander=False)[1].reshape(-1, *(order,) * size)
    to_powers = np.linalg.inv(np.vander(nodes, increasing=True))
    for axis in range(1, size + 1):
        fitted = (fitted.swapaxes(axis, -1) @ to_powers.T).swapaxes(axis, -1)
    coefficients = np.full((*(order,) * size, len(cells)), np.nan)
    coefficients[..., hopeful] = np.moveaxis(fitted, 0, -1)
    table = Table(density, slopes, coefficients, tuple(curved.tolist()), rough)

    # The error of a Chebyshev fit peaks at the ends, so the checks include those.
    local = np.vstack(
        [0.999 * lattice([-1, 1]), random.uniform(-1, 1, (_CHECKS if size else 32, size))]
    )
    points, exact = sample(cells[hopeful], local, wander=True)
    miss = table.interpolate(points) - exact
    passed = (abs(miss) < tolerance * (8 if rough else 0.5)).reshape(len(points), -1).all(axis=1)
    coefficients[..., np.flatnonzero(hopeful)[~passed]] = np.nan
    if linear.any():
        far = far_points(space, _FAR_CHECKS, marks, np.abs(space.basis) @ linear > 0)
        gaps = table.interpolate(far) - density.at_points(far)[0]
        if (abs(gaps) > 10 * tolerance).any():
            return tabulate(density, np.zeros_like(linear), rows, marks, rough=rough)
    return table if passed.any() else density


def _slopes(
    density: Density, coordinates: np.ndarray, random: np.random.Generator, tolerance: float
) -> np.ndarray:
    """The slope along each coordinate, or NaN if it is not the same everywhere that was tried."""
    if not len(coordinates):
        return np.empty(0)
    size = density.space.size
    starts = random.uniform(-1, 1, (_LINE_PROBES, 1, 1, size))
    steps = _LINE_REACH * np.array([-1, 0.3, 1])
    _, values = _at_free(density, starts + np.eye(size)[coordinates, None] * steps[:, None])
    slopes = np.diff(values) / np.diff(steps)
    slopes = slopes[np.isfinite(slopes).all(axis=(1, 2))]
    if len(slopes) < _LINE_PROBES // 2:
        return np.full(len(coordinates), np.nan)
    # True slopes are small rationals. Rounding to them keeps the line exact however far it runs.
    rounded = np.round(12 * slopes[0, :, 0]) / 12
    straight = (abs(slopes - rounded[:, None]) < tolerance / 10).all(axis=(0, 2))
    return np.where(straight, rounded, np.nan)


def _at_free(density: Density, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = density.space.constrain(free)
    values, _ = density.at_points(points.reshape(-1, points.shape[-1]))
    return points, values.reshape(free.shape[:-1])
