"""Profiling each coordinate far out on both sides, with the others at their conditional mode.

Along such a profile, Laplace's approximation gives the coordinate's marginal density. That shows
how its tails fall, how far a grid must reach, and where each slice of the grid has its mass.

While they are followed, the two sides of every coordinate of every dataset are the lanes of the
optimiser, and so the last axis of each array.
"""

import functools
import math
from enum import Enum
from typing import NamedTuple

import jax
import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.domains import Interval
from jaxpost.core.space import Space
from jaxpost.inference.diagnostics import starts
from jaxpost.inference.diagnostics.modes import NUDGE
from jaxpost.inference.log_posterior.batch import LogDensity, objective_of
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, pick, rsqrt, scan, xp
from jaxpost_kernels.curves import sinh_cosh
from jaxpost_kernels.linalg import diagonal, identity, invert_upper, upper_root
from jaxpost_kernels.newton import FLOOR, Maximum, Objective, maximise, rounding_noise, stencil_size

SIDES = np.array([-1.0, 1.0])
DENSE_POINTS = 96

_REAL_DISTANCES = np.array([2, 4.5, 10, 25, 80, 400, 3e3, 4e4, 6e5, 1e7])[:, None]  # in sds
# A log or a logit goes by geometric steps to 16, which is a factor of 1e7, and then further.
_MIDDLE, _BEYOND = 16.0, np.array([6, 18, 2e3, 4e6])[:, None]
# A difference of log-gammas is all noise at e^32, and from e^37 on it is smoothly wrong. So one
# point lies there, and since noise can cancel by chance, it is nudged several times.
_NOISY_LOG, _NOISY_POINT, _MORE_NUDGES = 32.0, 6, np.array([1.3, 1.7, 2.3, 2.9, 3.7])
_SHORT_OF_LIMIT = 4.0
_NEWTON_STEPS, _DIAGONAL_FROM, _MOST_SPIKES = 8, 6, 3


class Detail(Enum):
    """How closely an integrator needs the profiles followed."""

    NONE, SPARSE, DENSE = range(3)


class Paths(NamedTuple):
    """Routes into the tails. The last axis holds their points, of which the first is the mode."""

    log_densities: Array
    """The log-density per unit of reach."""
    reach: Array
    """The distance from the mode, on a scale on which a power tail is exponential."""
    trusted: Array
    """How many of the points, from the first, have values that can be believed."""
    closed: Array
    """Whether the mass ends after those."""
    converged: Array
    """For each point: whether its conditional mode was found."""


class Profiles(NamedTuple):
    """The leaves are shaped (datasets, coordinates, sides, points, ...)."""

    distances: Array
    centres: Array
    """The conditional mode of the other coordinates, in order."""
    factors: Array
    """The Cholesky factor of their conditional covariance."""
    log_marginals: Array
    usable: Array
    """How many of the points are trusted, and wide enough for a grid to resolve."""
    paths: Paths


class _Lanes(NamedTuple):
    """What each lane profiles."""

    owners: np.ndarray
    coordinates: np.ndarray
    sides: np.ndarray
    is_real: np.ndarray
    limits: np.ndarray
    may_spike: np.ndarray
    """(other coordinates, lanes): whether each may be a location, with a spike on an outcome."""

    @staticmethod
    def of(space: Space, count: int) -> "_Lanes":
        owners, k, sides = np.indices((count, space.size, 2)).reshape(3, -1)
        may_spike = np.isin(others(space.size), starts.locations(space))[k].T
        return _Lanes(
            owners, k, SIDES[sides], space.real_coordinates[k], limits(space)[k, sides], may_spike
        )


def others(size: int) -> np.ndarray:
    """(coordinates, coordinates - 1): for each coordinate, the rest."""
    rest = np.arange(size - 1)
    return rest + (rest >= np.arange(size)[:, None])


def joined(k: Array, own: Array, rest: Array) -> Array:
    """Points (coordinates, ...) from coordinate k and the rest, which broadcast."""
    own = xp.broadcast_to(own, rest.shape[1:])
    if not len(rest):
        return own[None]
    points = [xp.where(k == 0, own, rest[0])]
    for j in range(1, len(rest)):
        points.append(xp.where(k == j, own, xp.where(k > j, rest[j], rest[j - 1])))
    return xp.stack([*points, xp.where(k == len(rest), own, rest[-1])])


def nodes_at_once(size: int) -> int:
    """How many points of each dataset `follow` evaluates together."""
    return 2 * size * stencil_size(max(size - 1, 1), is_diagonal=size > _DIAGONAL_FROM)


@functools.lru_cache(maxsize=64)
def limits(space: Space) -> np.ndarray:
    """(coordinates, sides): the size beyond which a value cannot be told from its bound."""

    def of_bound(bound: float) -> float:
        return math.inf if bound == 0 or math.isinf(bound) else thresholds.RESOLVED_LOGIT

    domains = [dict(space.items)[name].scalar for name in space.owners]
    bounds = [(d.low, d.high) if isinstance(d, Interval) else (1, 1) for d in domains]
    return np.array([list(map(of_bound, pair)) for pair in bounds]).reshape(-1, 2)


def follow(
    log_density: LogDensity, mode: Mode, commonest: Array, *, dense: bool = False
) -> Profiles:
    """Every profile of each posterior. Spikes are looked for at its `commonest` outcome.

    A few points serve to judge the tails. `dense` ones follow a thin, curved ridge closely.
    """
    count, size = mode.point.shape
    lanes = _Lanes.of(log_density.space, count)
    objective = objective_of(log_density, lanes.owners)
    order = np.vstack([others(size)[lanes.coordinates].T, lanes.coordinates])
    start = mode.point[lanes.owners, order]
    root = upper_root(mode.factor[lanes.owners, order].swapaxes(1, 2))
    sd = root[-1, -1]
    distances = _distances(sd, lanes, lanes.sides * start[-1])
    if dense:
        distances = _dense_distances(root, distances[-1])
    positions, commonest = start[-1] + lanes.sides * distances, commonest[lanes.owners]

    everywhere = np.ones(positions.shape, bool)
    if size == 1:
        values = objective(positions[None], np.arange(len(sd)))
        empty = np.zeros((len(positions), 0, 0, len(sd)))
        slices = Maximum(empty.reshape(len(positions), 0, len(sd)), empty, values, everywhere, None)
    else:
        top = mode.log_density[lanes.owners]
        first = Maximum(start[:-1], root[:-1, :-1], top, everywhere[0], ~everywhere[0])
        slope, rows = lanes.sides * root[:-1, -1] / sd, log_density.observations[lanes.owners]
        hopeless = top - thresholds.HOPELESS_DROP - thresholds.HOPELESS_DROP_PER_ROW * rows
        slices = _conditional_modes(
            objective, lanes, first, slope, positions, distances, commonest, hopeless
        )
    profiles = _assessed(objective, lanes, slices, positions, distances, sd, commonest, dense)

    def by_dataset(leaf: Array) -> Array:
        return xp.moveaxis(leaf, -1, 0).reshape(count, size, 2, *leaf.shape[:-1])

    return jax.tree.map(by_dataset, profiles)


def _distances(sd: Array, lanes: _Lanes, start: Array) -> Array:
    """(points, lanes): where to profile, from the mode outwards."""
    near, middle = sd * _REAL_DISTANCES[:2], xp.maximum(_MIDDLE, 25 * sd)
    between = near[1] * xp.exp(xp.log(middle / near[1]) * np.array([[0.3], [0.65], [1]]))
    # Towards a bound that is not 0 this is the last point that floats resolve. Without it, a
    # likelihood that levels off there could not be told from one that is about to rise.
    place = np.minimum(_NOISY_LOG, lanes.limits - _SHORT_OF_LIMIT)
    noisy = xp.clip(place - start, 1.25 * middle, 3 * middle)
    logarithmic = xp.concatenate([near, between, noisy[None], middle * _BEYOND])
    distances = xp.where(lanes.is_real, sd * _REAL_DISTANCES, logarithmic)
    return xp.concatenate([xp.zeros_like(distances[:1]), distances])


def _dense_distances(root: Array, furthest: Array) -> Array:
    # On a curved ridge the sd can be far off, but the width with all else fixed is safe.
    least = 2 * rsqrt((invert_upper(root)[:, -1] ** 2).sum(axis=0))
    least = xp.clip(least, root[-1, -1] / 30, root[-1, -1])
    fractions = np.linspace(0, 1, DENSE_POINTS)[:, None]
    return least * sinh_cosh(xp.arcsinh(furthest / least) * fractions)[0]


def _conditional_modes(
    objective: Objective,
    lanes: _Lanes,
    first: Maximum,
    slope: Array,
    positions: Array,
    distances: Array,
    commonest: Array,
    hopeless: Array,
) -> Maximum:
    """Maximise over the other coordinates at each position, from an extrapolation of the last two.

    The leaves of the result lead with the positions.
    """
    size = len(first.point)
    on_own_axis = np.eye(size, dtype=bool)[:, :_MOST_SPIKES, None] & lanes.may_spike[:, None]
    spikes = xp.where(on_own_axis, commonest, np.nan)
    State = tuple[Maximum, Array, Array]

    def advance(state: State, ahead: tuple[Array, ...]) -> tuple[State, Maximum]:
        (last, slope, growth), (position, gap, gap_behind, bent_gap) = state, ahead
        guesses = last.point[:, None] + slope[:, None] * xp.stack([gap, bent_gap, 0 * gap])
        on_spikes = xp.where(on_own_axis, spikes, (guesses[:, :1] + guesses[:, 1:2]) / 2)
        # A width that changes exponentially does so at a simple rate, such as that of a scale.
        rate = xp.round(4 * growth / gap_behind) / 4
        change = xp.clip(xp.where(rate == 0, growth, rate * gap), -300, 300)
        # Within a spike that narrows fast, an old correlation would only step out of it.
        is_kept = (identity(last.factor) == 1) | (change > -1)[:, None]
        expected = xp.where(is_kept, last.factor, 0.0) * xp.exp(change)[:, None]

        def at_position(rest: Array, some: Array) -> Array:
            return objective(joined(lanes.coordinates[some], position[some], rest), some)

        def is_hopeless(value: Array, gain: Array, some: Array) -> Array:
            # A first such value may only come from a poor guess. On an exponential wall, Newton's
            # method predicts half of the gain that is left.
            best_case = xp.where(last.value[some] < hopeless[some], value, value + 4 * gain)
            return best_case < hopeless[some]

        best = maximise(
            at_position,
            xp.concatenate([guesses, on_spikes], axis=1),
            expected,
            _NEWTON_STEPS,
            lambda value, some: 0.1 + 0.01 * xp.abs(value - last.value[some]),
            is_diagonal=size >= _DIAGONAL_FROM,
            is_hopeless=is_hopeless,
        )
        # On an outcome, a spike has an exact height even when it is too narrow to measure.
        is_narrow = diagonal(expected) < thresholds.FINEST_WIDTH * xp.abs(best.point)
        is_pinned = lanes.may_spike & (best.point == commonest) & is_narrow
        factor = xp.where(is_pinned[:, None], expected * identity(expected), best.factor)
        is_alive = (best.value > FLOOR) & ~best.blocked
        new = Maximum(
            xp.where(is_alive, best.point, last.point),
            xp.where(is_alive, factor, last.factor),
            xp.where(best.blocked, np.nan, best.value),
            best.converged | is_pinned.any(axis=0),
            best.blocked,
        )
        growth = xp.where(new.converged, xp.log(diagonal(new.factor) / diagonal(last.factor)), 0.0)
        return (new, (new.point - last.point) / gap, growth), new

    gaps = xp.diff(distances, axis=0)
    gaps_behind = xp.where(lanes.is_real, np.inf, xp.roll(gaps, 1, axis=0))
    # A ridge is straight, or else, as in a funnel, straight in the log of the distance.
    log_gaps = xp.diff(xp.log(distances + distances[1]), axis=0)
    bent_gaps = xp.concatenate([gaps[:1] / 2, gaps[:-1] * log_gaps[1:] / log_gaps[:-1]])
    state = first, slope, xp.zeros_like(slope)
    _, passed = scan(advance, state, (positions[1:], gaps, gaps_behind, bent_gaps))
    return jax.tree.map(lambda a, b: xp.concatenate([a[None], b]), first, passed)


def _assessed(
    objective: Objective,
    lanes: _Lanes,
    slices: Maximum,
    positions: Array,
    distances: Array,
    sd: Array,
    commonest: Array,
    dense: bool,
) -> Profiles:
    """The profiles, with how far each can be believed and whether its mass ends there."""
    count = len(positions)
    index = np.arange(count)[:, None]
    centres = slices.point.swapaxes(0, 1)
    widths = diagonal(xp.moveaxis(slices.factor, 0, 2))
    values, noise = _noise(objective, lanes, slices, positions, widths, sd)
    log_marginals = slices.value + xp.log(widths).sum(axis=0)
    drops = log_marginals[0] - log_marginals
    is_wide = widths > thresholds.FINEST_WIDTH * xp.abs(centres)
    is_sound = (
        (slices.value > FLOOR)
        & xp.isfinite(log_marginals)
        & (is_wide | (centres == commonest)).all(axis=0)
        & (lanes.sides * positions < lanes.limits)
        & (noise < thresholds.PROFILE_NOISE + thresholds.PROFILE_RELATIVE_NOISE * xp.abs(drops))
    )
    if dense:  # a grid must reach across a gap in the prior, if there is mass beyond it
        has_mass = is_sound & (drops < thresholds.NEGLIGIBLE_DROP)
        is_sound = is_sound | (values == -np.inf) & (index < (has_mass * index).max(axis=0))
    trusted = xp.where(is_sound | (index == 0), count, index).min(axis=0)

    reach = xp.where(lanes.is_real, xp.log1p(distances / sd), distances)
    # Where the optimiser falls behind, the values are too low: judge by those that kept up.
    kept_up = ((slices.converged & (index < trusted)) * index).max(axis=0)
    lags = (kept_up + 1 < trusted) & (pick(reach, kept_up, 0) > thresholds.UNDERFLOW_REACH)
    trusted = xp.where(lags, kept_up + 1, trusted)
    after = xp.minimum(trusted, count - 1)
    has_ended = (trusted < count) & (pick(slices.value, after, 0) < FLOOR)
    ending = xp.where(has_ended, pick(values, after, 0), 0.0)
    closed = xp.where(
        ending == -np.inf,
        pick(reach, after, 0) < thresholds.OVERFLOW_REACH,
        (ending < FLOOR) & (pick(reach, after - 1, 0) < thresholds.UNDERFLOW_REACH / 2),
    )
    usable = xp.where(is_wide.all(axis=0) | (index == 0), trusted, xp.minimum(trusted, index))
    per_reach = log_marginals + xp.where(lanes.is_real, reach, 0.0)
    paths = Paths(per_reach, reach, trusted, closed, slices.converged)
    return Profiles(
        distances, slices.point, slices.factor, log_marginals, usable.min(axis=0), paths
    )


def _noise(
    objective: Objective, lanes: _Lanes, slices: Maximum, positions: Array, widths: Array, sd: Array
) -> tuple[Array, Array]:
    """The log-density at each point of the profiles, and the size of its rounding."""
    count = len(positions)
    tiny = 1e-5 * xp.minimum(sd, 1.0) * widths.min(axis=0, initial=1.0)
    nudges = NUDGE * joined(lanes.coordinates, tiny, slices.factor.sum(axis=2).swapaxes(0, 1))
    points = joined(lanes.coordinates, positions, slices.point.swapaxes(0, 1))
    tried = np.append(np.arange(count), [_NOISY_POINT] * len(_MORE_NUDGES))
    sizes = np.append(np.ones(count), _MORE_NUDGES)[:, None]
    values, noise = rounding_noise(objective, points[:, tried], nudges[:, tried] * sizes)
    more = (np.arange(count) == _NOISY_POINT)[:, None]
    return values[:count], xp.maximum(noise[:count], xp.where(more, noise[count:].max(axis=0), 0.0))
