"""Making a costly prior cheap to evaluate again and again.

In unbounded coordinates the log-prior is linear along location and scale directions. The one or
two that remain are interpolated, piece by piece. Each piece is checked against the direct
computation, which also takes over wherever a piece fails or the table ends.
"""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev

from jaxpost.batch.chunks import map_datasets
from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.core.trees import Static, pytree, static
from jaxpost.information.probes import far_points
from jaxpost.priors.densities import Density
from jaxpost_kernels.lanes import any_lane
from jaxpost_kernels.linalg import dot
from jaxpost_kernels.polynomial import polynomial

TOLERANCE = 1e-6
"""On the log-prior."""

ROUGH_TOLERANCE = 2e-4
"""Enough for a posterior at the default accuracy, even where a piece misses it eightfold."""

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
        """On the log-prior."""
        return ROUGH_TOLERANCE if self.rough else TOLERANCE

    @property
    def layout(self) -> tuple[int, int, float]:
        """The nodes of a piece, the pieces a side, and their width."""
        return (_ROUGH if self.rough else _FINE)[len(self.curved)]

    @property
    def space(self) -> Space:  # type: ignore[override]
        """That of the direct density."""
        return self.direct.space

    @property
    def cost(self) -> int:
        return self.direct.cost

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        value, cause = self.interpolate(theta), jnp.int8(Cause.NONE.value)
        if not self.curved:
            return value, cause
        lacking = jnp.isnan(value) & self.space.contains(theta)

        def compute() -> tuple[Array, Array]:
            # At NaN, the lanes that have their value give up at once.
            exact, why = self.direct.evaluate(jnp.where(lacking, theta, jnp.nan), thorough=thorough)
            return jnp.where(lacking, exact, value), jnp.where(lacking, why, cause)

        return lax.cond(any_lane(lacking), compute, lambda: (value, cause))

    def at_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = map_datasets(
            _interpolate, points, shared=self, cost=self.layout[0] ** len(self.curved) / 8
        )
        causes, lacking = np.zeros(len(points), np.int8), ~np.isfinite(values)
        if lacking.any():
            values[lacking], causes[lacking] = self.direct.at_points(points[lacking])
        return values, causes

    def interpolate(self, theta: Array) -> Array:
        """The log-prior, or NaN where the table does not hold it."""
        value = self.at_free(self.space.unconstrain(theta))
        return jnp.where(self.space.contains(theta), value, jnp.nan)

    def at_free(self, free: Array) -> Array:
        """`interpolate` at unbounded coordinates, which reach beyond the range of a float."""
        _, pieces, width = self.layout
        pieces += 2 * self.open_ended
        place = squeezed(self.space, free)[np.array(self.curved, int)] / width + pieces / 2
        cell = jnp.clip(jnp.floor(place), 0, pieces - 1)
        flat = jnp.asarray(sum(k * pieces**n for n, k in enumerate(cell[::-1]))).astype(np.int32)
        value = jnp.take(self.coefficients, flat, axis=-1, mode="clip")
        for local in 2 * (place - cell) - 1:
            value = polynomial(list(value), local)
        inside = self.open_ended or ((place >= 0) & (place <= pieces)).all()
        return jnp.where(inside, value + dot(jnp.asarray(self.slopes), free), jnp.nan)


def tabulate(
    density: Density, candidates: np.ndarray, rows: int, marks: np.ndarray, *, rough: bool
) -> Density:
    """The density as a `Table`, or itself if too many coordinates are curved.

    `candidates` marks the coordinates in which the model's structure suggests that it is linear,
    and `marks` are the model's landmarks, at which that is put to the test.
    """
    space, random = density.space, np.random.default_rng(0)
    layouts, tolerance = (_ROUGH, ROUGH_TOLERANCE) if rough else (_FINE, TOLERANCE)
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
    miss = (
        map_datasets(_interpolate, points.reshape(exact.size, -1), shared=table, hurried=True)
        - exact.ravel()
    )
    passed = (abs(miss) < tolerance * (8 if rough else 0.5)).reshape(len(points), -1).all(axis=1)
    coefficients[..., np.flatnonzero(hopeful)[~passed]] = np.nan
    if linear.any():
        far = far_points(space, _FAR_CHECKS, marks, np.abs(space.basis) @ linear > 0)
        gaps = (
            map_datasets(_interpolate, far, shared=table, hurried=True) - density.at_points(far)[0]
        )
        if (abs(gaps) > 10 * tolerance).any():
            return tabulate(density, np.zeros_like(linear), rows, marks, rough=rough)
    return table if passed.any() else density


def squeezed(space: Space, free: Array) -> Array:
    """Unbounded coordinates with the real ones on a logarithmic scale too."""
    return jnp.stack(
        [
            jnp.arcsinh(x) if real else x
            for x, real in zip(free, space.real_coordinates, strict=True)
        ]
    )


def constrained(space: Space, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and log-Jacobians for (points, coordinates), on the host."""
    return map_datasets(
        _constrain, free, shared=Static(space), cost=space.size, hurried=len(free) < 2**15
    )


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
    points, _ = constrained(density.space, free.reshape(-1, free.shape[-1]))
    values, _ = density.at_points(points)
    return points.reshape(*free.shape[:-1], -1), values.reshape(free.shape[:-1])


def _constrain(space: Static, free: Array) -> tuple[Array, Array]:
    return space.value.constrain(free), space.value.log_jacobian(free)


def _interpolate(table: Table, theta: Array) -> Array:
    return table.interpolate(theta)
