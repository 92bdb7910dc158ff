"""Following each coordinate far out on both sides, with the others at their conditional peak.

Along such a ridge, Laplace's approximation gives the coordinate's marginal density. That shows
how its tails fall, how far a grid must reach, and where each slice of the grid has its mass.
"""

import functools
import math
from enum import Enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.domains import Interval
from jaxpost.core.space import Space
from jaxpost.survey import starts
from jaxpost.survey.peaks import FINEST_WIDTH, NEGLIGIBLE_DROP, NUDGE
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.climb import FLOOR, climb, rounding_noise, trials_at_once
from jaxpost_kernels.curves import sinh_cosh
from jaxpost_kernels.linalg import invert_upper, product, upper_root

SIDES = np.array([-1.0, 1.0])

_REAL_STATIONS = np.array([2, 4.5, 10, 25, 80, 400, 3e3, 4e4, 6e5, 1e7])  # in sds
# A log or a logit goes by geometric steps to 16, which is a factor of 1e7, and then further.
_MIDDLE, _BEYOND = 16.0, np.array([6, 18, 2e3, 4e6])
_NOISY_LOG, _NOISY_STATION, _MORE_NUDGES = 32.0, 6, np.array([1.3, 1.7, 2.3, 2.9, 3.7])
_RESOLVED_LOGIT = 30.0
_DENSE_STATIONS = 96
_STEPS, _DIAGONAL_FROM = 8, 6
_OVERFLOW_FROM, _UNDERFLOW_FROM = 300.0, 8.0


class Detail(Enum):
    """How closely a rule of integration needs the ridges followed."""

    NONE, SPARSE, DENSE = range(3)


class Paths(NamedTuple):
    """Routes into the tails. The last axis holds the stations, of which the first is the peak."""

    heights: Any
    """The log-density per unit of `reach`."""
    reach: Any
    """The distance on a scale on which a power tail is exponential."""
    trusted: Any
    """How many of the stations, from the first, have heights that can be believed."""
    closed: Any
    """Whether the mass ends there."""
    settled: Any
    """By station: whether the conditional peak was found."""


class Ridges(NamedTuple):
    """Leaves are (coordinates, sides, stations, ...)."""

    distances: Any
    centres: Any
    """Of the other coordinates, in order."""
    bases: Any
    log_marginals: Any
    usable: Any
    """How many stations are trusted, and wide enough for a grid to resolve."""
    paths: Paths


def others(size: int) -> np.ndarray:
    """(coordinates, coordinates - 1): for each, the rest."""
    return np.array([[j for j in range(size) if j != k] for k in range(size)], int).reshape(
        size, -1
    )


def joined(k: Array, own: Array, rest: Array) -> Array:
    """Points (coordinates, ...) from coordinate k and the rest."""
    if len(rest) == 1:  # much quicker than the gather
        first = (np.arange(2) == k).reshape(2, *(1,) * own.ndim)
        return jnp.where(first, own[None], rest)
    index = np.arange(len(rest) + 1)
    order = jnp.where(index == k, len(rest), index - (index > k))
    return jnp.concatenate([rest, own[None]]).at[order].get(mode="promise_in_bounds")


def nodes_at_once(size: int) -> int:
    """Of `trace`."""
    return 2 * size * trials_at_once(max(size - 1, 1), diagonal=size > _DIAGONAL_FROM)


def limits(space: Space) -> np.ndarray:
    """(coordinates, sides): beyond this, a value cannot be told from its bound."""

    def of_bound(bound: Any) -> float:
        return math.inf if bound == 0 or math.isinf(bound) else _RESOLVED_LOGIT

    domains = [dict(space.items)[name].scalar for name in space.owners]
    bounds = [(d.low, d.high) if isinstance(d, Interval) else (1, 1) for d in domains]
    return np.array([list(map(of_bound, pair)) for pair in bounds]).reshape(-1, 2)


def trace(target: Target, peak: Peak, commonest: Array, *, dense: bool = False) -> Ridges:
    """Every ridge of one target. Spikes are looked for at the `commonest` outcome.

    A few stations serve to judge the tails. `dense` ones follow a thin, curved ridge closely.
    """
    size = len(peak.point)
    order = np.column_stack([others(size), np.arange(size)])
    hinted = np.isin(others(size), starts.locations(target.space))
    follow = functools.partial(_follow, target, peak, commonest, dense)
    each = np.arange(size), order, hinted, target.space.real_coordinates
    lanes: list[Any] = [a.repeat(2, axis=0) for a in each] + [
        np.tile(SIDES, size),
        limits(target.space).ravel(),
    ]
    return jax.tree.map(lambda a: a.reshape(size, 2, *a.shape[1:]), jax.vmap(follow)(*lanes))


def _follow(
    target: Target,
    peak: Peak,
    commonest: Array,
    dense: bool,
    k: Array,
    order: Array,
    hinted: Array,
    is_real: Array,
    side: Array,
    limit: Array,
) -> Ridges:
    root, start = upper_root(peak.basis[order]), peak.point[order]
    sd, size = root[-1, -1], len(order) - 1
    distances = _stations(sd, is_real, side * start[-1])
    if dense:
        # On a curved ridge the sd can be far off; the width with all else fixed is safe.
        least = 2 * lax.rsqrt((invert_upper(root)[:, -1] ** 2).sum())
        least = jnp.clip(least, sd / 30, sd)
        distances = (
            least
            * sinh_cosh(jnp.arcsinh(distances[-1] / least) * np.linspace(0, 1, _DENSE_STATIONS))[0]
        )
    own = start[-1] + side * distances
    if size:
        tilt = side * root[:-1, -1] / sd
        first = Peak(start[:-1], root[:-1, :-1], peak.height)
        hints = jnp.where(jnp.diag(hinted), commonest, jnp.nan)[:, : min(size, 3)]
        slices, settled = _conditional_peaks(target, k, first, tilt, hints, own, distances, is_real)
    else:
        heights = target.heights(own[None])
        slices = Peak(jnp.zeros((len(own), 0)), jnp.zeros((len(own), 0, 0)), heights)
        settled = jnp.ones(len(own), bool)

    widths = jnp.diagonal(slices.basis, axis1=-2, axis2=-1)
    tiny = 1e-5 * jnp.minimum(sd, 1.0) * jnp.minimum(widths.min(axis=-1, initial=1.0), 1.0)
    nudges = NUDGE * joined(k, tiny, slices.basis.sum(axis=-1).T)
    # Noise can cancel by chance, so the station that is most likely to have any gets more tries.
    tried = np.append(np.arange(len(own)), [_NOISY_STATION] * len(_MORE_NUDGES))
    factors = np.append(np.ones(len(own)), _MORE_NUDGES)[None]
    points = joined(k, own, slices.point.T)[:, tried]
    middle, noise = rounding_noise(target.heights, points, nudges[:, tried] * factors)
    noise = jnp.zeros(len(own)).at[tried].max(noise)
    log_marginals = slices.height + slices.log_volume
    drops = log_marginals[0] - log_marginals
    resolved = ((widths > FINEST_WIDTH * jnp.abs(slices.point)) | (slices.point == commonest)).all(
        axis=-1
    ) & (side * own < limit)
    sound = (
        (slices.height > FLOOR)
        & jnp.isfinite(log_marginals)
        & resolved
        & (noise < 2e-3 + 1e-5 * jnp.abs(drops))
    )
    if dense:  # a grid must reach across a gap in the prior, if there is mass beyond it
        has_mass = sound & (drops < NEGLIGIBLE_DROP)
        has_mass_beyond = lax.cummax(has_mass.astype(int), reverse=True) > 0
        sound |= (middle[: len(own)] == -jnp.inf) & has_mass_beyond
    trusted = jnp.where(sound | (distances == 0), len(own), np.arange(len(own))).min()

    reach = jnp.where(is_real, jnp.log1p(distances / sd), distances)
    # Where the climbs fall behind, the heights are too low: judge by those that kept up.
    kept_up = jnp.where(settled & (np.arange(len(own)) < trusted), np.arange(len(own)), 0).max()
    lagging = (kept_up + 1 < trusted) & (reach[kept_up] > _UNDERFLOW_FROM)
    trusted = jnp.where(lagging, kept_up + 1, trusted)
    after = jnp.minimum(trusted, len(own) - 1)
    ending = jnp.where((trusted < len(own)) & (slices.height[after] < FLOOR), middle[after], 0.0)
    # Far out, a likelihood of 0 is more likely an overflow than an edge of the support.
    closed = jnp.where(
        ending == -jnp.inf,
        reach[after] < _OVERFLOW_FROM,
        (ending < FLOOR) & (reach[after - 1] < _UNDERFLOW_FROM / 2),
    )
    wide = (widths > FINEST_WIDTH * jnp.abs(slices.point)).all(axis=-1) | (distances == 0)
    usable = jnp.where(wide, trusted, jnp.minimum(trusted, np.arange(len(own)))).min()
    paths = Paths(log_marginals + jnp.where(is_real, reach, 0.0), reach, trusted, closed, settled)
    return Ridges(distances, slices.point, slices.basis, log_marginals, usable, paths)


def _stations(sd: Array, is_real: Array, start: Array) -> Array:
    near, middle = sd * _REAL_STATIONS[:2], jnp.maximum(_MIDDLE, 25 * sd)
    between = near[1] * jnp.exp(jnp.log(middle / near[1]) * np.array([0.3, 0.65, 1]))
    # A difference of log-gammas is all noise at e^32. From e^37 on it is smoothly wrong.
    noisy = jnp.clip(_NOISY_LOG - start, 1.25 * middle, 3 * middle)
    logarithmic = jnp.concatenate([near, between, noisy[None], middle * _BEYOND])
    return jnp.pad(jnp.where(is_real, sd * _REAL_STATIONS, logarithmic), (1, 0))


def _conditional_peaks(
    target: Target,
    k: Array,
    first: Peak,
    tilt: Array,
    hints: Array,
    own: Array,
    distances: Array,
    is_real: Array,
) -> tuple[Peak, Array]:
    """A climb at each station, from where the last two stations point."""
    size = len(first.point)
    # So far below the peak, a ridge that is hard to find is not worth making its neighbours wait.
    hopeless = first.height - 3000 - 100 * target.count

    def advance(state: tuple[Peak, Array, Array], station: Any) -> tuple[Any, tuple[Peak, Array]]:
        (last, slope, growth), (at, gap, behind, bent) = state, station
        ahead = last.point[:, None] + slope[:, None] * jnp.stack([gap, bent, 0 * gap])[None]
        spikes = jnp.where(jnp.isnan(hints), (ahead[:, :1] + ahead[:, 1:2]) / 2, hints)
        # A width that changes exponentially does so at a simple rate, such as that of a scale.
        rate = jnp.round(4 * growth / behind) / 4
        change = jnp.clip(jnp.where(rate == 0, growth, rate * gap), -300, 300)
        # Within a spike that narrows fast, an old correlation would only step out of it.
        kept = np.eye(size, dtype=bool) | (change > -1)[:, None]
        expected = jnp.where(kept, last.basis, 0.0) * jnp.exp(change)[:, None]
        found = climb(
            lambda rest: target.heights(joined(k, jnp.broadcast_to(at, rest.shape[1:]), rest)),
            jnp.concatenate([ahead, spikes], axis=1),
            expected,
            _STEPS,
            lambda height: 0.1 + 0.01 * jnp.abs(height - last.height),
            diagonal=size >= _DIAGONAL_FROM,
            matters=lambda height: height > hopeless,
        )
        # On an outcome, a spike has an exact height even when it is too narrow to measure.
        pinned = (found.point[:, None] == hints).any(axis=1) & (
            jnp.diagonal(expected) < FINEST_WIDTH * jnp.abs(found.point)
        )
        basis = jnp.where(pinned[:, None], jnp.diag(jnp.diagonal(expected)), found.basis)
        alive, settled = (found.height > FLOOR) & ~found.blocked, found.settled | pinned.any()
        new = Peak(
            jnp.where(alive, found.point, last.point),
            jnp.where(alive, basis, last.basis),
            jnp.where(found.blocked, jnp.nan, found.height),
        )
        growth = settled * jnp.log(jnp.diagonal(new.basis) / jnp.diagonal(last.basis))
        return (new, (new.point - last.point) / gap, growth), (new, settled)

    gaps = jnp.diff(distances)
    # A ridge is straight, or else, as in a funnel, straight in the log of the distance.
    log_gaps = jnp.diff(jnp.log(distances + distances[1]))
    behind = jnp.where(is_real, jnp.inf, jnp.roll(gaps, 1))
    bent = jnp.concatenate([gaps[:1] / 2, gaps[:-1] * log_gaps[1:] / log_gaps[:-1]])
    _, passed = lax.scan(advance, (first, tilt, jnp.zeros(size)), (own[1:], gaps, behind, bent))
    found, settled = passed
    whole = jax.tree.map(lambda a, b: jnp.concatenate([jnp.asarray(a)[None], b]), first, found)
    return whole, jnp.append(True, settled)


def extent(ridge: Ridges, log_weights: Any, drop: float) -> Array:
    """How far one side of one ridge runs before its mass, times the weights, has dropped so far."""
    distances, count = ridge.distances, ridge.usable
    index = np.arange(len(distances))
    spacing = jnp.log1p(distances / distances[len(distances) // _DENSE_STATIONS * 4 + 1])
    drops = ridge.log_marginals[0] - ridge.log_marginals - spacing - log_weights
    last = jnp.where((drops < drop) & (index < count), index, 0).max()
    after = jnp.minimum(last + 1, len(distances) - 1)
    near, far = jnp.sqrt(jnp.maximum(drops[last], 1e-6)), jnp.sqrt(drops[after])
    chord = distances[last] + (distances[after] - distances[last]) * (drop**0.5 - near) / (
        far - near
    )
    # Before a steep flank the chord falls short, and a parabola from the last station is safer.
    parabola = distances[last] * drop**0.5 / near
    found = jnp.where(after < count, jnp.fmax(chord, parabola), parabola)
    # A flank before the first station may be a cliff, anywhere up to there.
    found = jnp.where(last > 0, found, jnp.inf)
    return jnp.clip(found, distances[last], distances[after])


def slices_at(ridges: Ridges, offsets: Array) -> tuple[Array, Array]:
    """For one coordinate: conditional centres and bases at these offsets from the peak."""
    index = np.arange(ridges.distances.shape[-1])
    kept = jnp.minimum(index[None], ridges.usable[:, None] - 1)
    centres, bases = (jax.vmap(lambda a, i: a[i])(a, kept) for a in (ridges.centres, ridges.bases))
    lengths = jnp.diagonal(bases, axis1=-2, axis2=-1)
    # Each station's share, as a hat function of the distance.
    gaps = jnp.diff(ridges.distances, axis=-1)[..., None]
    outward = SIDES[:, None, None] * lax.optimization_barrier(offsets)[None, None]
    along = jnp.clip((outward - ridges.distances[:, :-1, None]) / gaps, 0, 1).reshape(
        -1, len(offsets)
    )

    def blend(values: Array) -> Array:
        steps = jnp.diff(values, axis=1).reshape(len(along), -1)
        flat = values[0, 0].reshape(-1, 1) + jnp.matmul(steps.T, along, precision="highest")
        return flat.reshape(*values.shape[2:], len(offsets))

    return blend(centres), blend(bases / lengths[:, :, None]) * jnp.exp(blend(jnp.log(lengths)))[
        None
    ]


def points_near(ridges: Ridges, peak: Peak, is_real: np.ndarray, spread: bool) -> Array:
    """(coordinates, ridges, sides, offsets, stations): on each ridge, and beside it if `spread`."""
    size = len(peak.point)
    axes = np.eye(size - 1)[:, : (size - 1) * spread]
    offsets = jnp.hstack([np.zeros((size - 1, 1)), axes, -axes])

    def of_ridge(k: Any, ridge: Ridges, real: Array) -> Array:
        widths = jnp.diagonal(ridge.bases, axis1=-2, axis2=-1)
        # In a funnel the other side of the ridge is a factor away, however narrow the ridge is.
        steps = jnp.where(real[None, None], 3.0, jnp.maximum(3.0, jnp.minimum(1.5 / widths, 1e3)))
        moves = (
            jax.vmap(jax.vmap(product, (0, None)), (0, None))(
                ridge.bases * steps[:, :, None], offsets
            )
            if size > 1
            else jnp.zeros((*ridge.centres.shape, 1))
        )
        rest = (ridge.centres[..., None] + moves).transpose(2, 0, 3, 1)
        own = peak.point[k] + SIDES[:, None, None] * ridge.distances[:, None]
        return joined(k, jnp.broadcast_to(own, rest.shape[1:]), rest)

    return jax.vmap(of_ridge, out_axes=1)(np.arange(size), ridges, is_real[others(size)])
