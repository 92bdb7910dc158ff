"""Newton's method on finite differences, for many maxima of unknown place and width at once.

The stencil is kept about one sd wide. So it measures the curvature that matters to an integral,
also across a kink or beside an edge, where derivatives are 0 or mislead. It needs values only.

Each problem is a lane. The lanes are the last axis of every array, because the other axes are too
short for NumPy or XLA to vectorise.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpost_kernels.arrays import Array, iterate, pick, rsqrt, xp
from jaxpost_kernels.linalg import diagonal, floored_cholesky, identity, invert_upper, product

FLOOR = -1e250
"""A log-density at or below this, or NaN, counts as no density at all."""

Objective = Callable[[Array, Array], Array]
"""From points (coordinates, points, lanes) and the lanes' positions, to values (points, lanes)."""

_STRIDES = np.array([1, 0.25, 3, 12, 0.5, 1 / 32, 100, 1.7])  # as multiples of Newton's step
_WIDEST_CHANGE = 16.0  # the factor by which one step may change the stencil's width
_LEAST_PIVOT, _LEAST_DAMPING = 1e-3, 1e-2
_FEW_POINTS = 4


class Maximum(NamedTuple):
    """The best point of each lane, and the normal approximation there."""

    point: Array
    """(coordinates, lanes)."""
    factor: Array
    """(coordinates, coordinates, lanes): an upper triangular Cholesky factor of the covariance."""
    value: Array
    converged: Array
    blocked: Array
    """Whether the search stands against points at which the objective is NaN."""


class _State(NamedTuple):
    best: Maximum
    trials: Array
    """(coordinates, points, lanes): the starts, and later the points along Newton's step."""
    gain: Array
    """The rise that Newton's method predicts for its step, or inf before the first."""
    change_limit: Array
    """The most by which each column of the factor may change. It tightens if the width swings."""
    growth: Array
    """For each column: 1 if it has just grown, -1 if it has shrunk, and otherwise 0."""
    damping: Array
    """The part of the step that is tried. It shrinks when every stride overshoots."""


def stencil_size(size: int, *, is_diagonal: bool = False) -> int:
    """How many points of each lane are evaluated together, for so many coordinates."""
    return max(4 if size == 1 else 8, 2 * size if is_diagonal else size * (size + 1))


def maximise(
    objective: Objective,
    starts: Array,
    factor: Array,
    most_steps: Array,
    tolerance: Callable[[Array, Array], Array],
    *,
    span: float = 1.0,
    longest_step: np.ndarray | None = None,
    is_diagonal: bool = False,
    is_hopeless: Callable[[Array, Array, Array], Array] | None = None,
) -> Maximum:
    """Maximise each lane from the best of its `starts` (coordinates, points, lanes).

    Args:
        objective: The function to maximise.
        starts: The points to start from.
        factor: A first guess at the Cholesky factor of the covariance.
        most_steps: The limit on Newton's steps.
        tolerance: From values and their lanes, the predicted gain at which a lane has converged.
        span: The half-width of the stencil, in sds.
        longest_step: For each coordinate, the furthest that one step may move it.
        is_diagonal: Whether the factor keeps its directions, which makes a step far cheaper.
        is_hopeless: From values, predicted gains and their lanes, whether to give up.
    """
    size, _, count = starts.shape
    stencil = _stencil(size, is_diagonal)
    trials = max(starts.shape[1], 4 if size == 1 else 8)
    strides = np.resize(_STRIDES, trials)[:, None]

    def search_line(state: _State, lanes: Array) -> _State:
        best = _moved(state.best, state.trials, objective(state.trials, lanes))
        is_stuck = (best.value <= state.best.value) & (state.damping > _LEAST_DAMPING)
        return state._replace(best=best, damping=xp.where(is_stuck, state.damping / 16, 1.0))

    def measure(state: _State, lanes: Array) -> _State:
        before = state.best
        # Far from the maximum, the stencil widens to rise above the rounding of huge values.
        width = xp.maximum(span, xp.sqrt(1e-8 * span * xp.abs(before.value)))
        points = before.point[:, None] + product(before.factor * width, stencil)
        values, enough = objective(points, lanes), tolerance(before.value, lanes)
        state, step = _after_stencil(state, points, values, width, enough, is_diagonal)
        reach = state.damping * strides
        if longest_step is not None:
            most = (longest_step[:, None] / xp.abs(step)).min(axis=0)
            reach = xp.minimum(reach * xp.minimum(most, 1), most)
        return state._replace(trials=before.point[:, None] + step[:, None] * reach)

    def is_unfinished(state: _State, lanes: Array) -> Array:
        best, is_new = state.best, (state.gain == np.inf) & (state.damping == 1)
        unfinished = ~best.converged & ((best.value > FLOOR) | is_new)
        if is_hopeless is None:
            return unfinished
        return unfinished & (is_new | ~is_hopeless(best.value, state.gain, lanes))

    no, ones, infinite = np.zeros(count, bool), np.ones((size, count)), np.full(count, np.inf)
    first = Maximum(starts[:, 0], factor, -infinite, no, no)
    starts = starts[:, np.arange(trials) % starts.shape[1]]
    state = _State(first, starts, infinite, _WIDEST_CHANGE * ones, 0 * ones, ones[0])
    return iterate([search_line, measure], state, is_unfinished, most_steps, axis=-1).best


def rounding_noise(objective: Objective, points: Array, nudges: Array) -> tuple[Array, Array]:
    """The values at points (coordinates, points, lanes), and second differences across the nudges.

    The nudges are far too small for curvature to show, so what shows is rounding.
    """
    around = xp.concatenate([points - nudges, points, points + nudges], axis=1)
    low, middle, high = xp.split(objective(around, np.arange(points.shape[-1])), 3)
    return middle, xp.where((low > FLOOR) & (high > FLOOR), xp.abs(low - 2 * middle + high), 0.0)


def _moved(best: Maximum, points: Array, values: Array) -> Maximum:
    """Move each lane to the highest of its points, if that is higher than where it stands."""
    values = xp.where(values > FLOOR, values, -np.inf)
    if len(values) > _FEW_POINTS:
        points = pick(points, values.argmax(axis=0)[None], axis=1)[:, None]
        values = values.max(axis=0)[None]
    point, value = best.point, best.value
    for k in range(len(values)):  # quicker than `argmax` along a short axis, in NumPy and in XLA
        point, value = (
            xp.where(values[k] > value, points[:, k], point),
            xp.maximum(values[k], value),
        )
    return best._replace(point=point, value=value)


def _after_stencil(
    state: _State, points: Array, values: Array, width: Array, tolerance: Array, is_diagonal: bool
) -> tuple[_State, Array]:
    """Update the factor from the values on the stencil, and find Newton's step."""
    before, size = state.best, len(points)
    slope, own, mixed, met_edge = _differences(
        values - before.value, values > FLOOR, size, is_diagonal
    )
    slope, bend = slope / width, xp.abs(own) / width**2
    has_swung = ((bend < 1) != (state.growth > 0)) & (state.growth != 0)
    root = xp.sqrt(state.change_limit)
    relaxed = xp.minimum(state.change_limit * xp.sqrt(root), _WIDEST_CHANGE)
    change_limit = xp.where(has_swung, root, relaxed)
    inverse_root = rsqrt(bend)
    change = xp.minimum(xp.maximum(inverse_root, 1 / change_limit), change_limit)
    is_sound = (bend > _WIDEST_CHANGE**-2) & (bend < _WIDEST_CHANGE**2) & ~met_edge

    # Newton's step trusts the curvature even where the factor may not change so fast.
    newton = xp.minimum(inverse_root, _WIDEST_CHANGE)
    if mixed is None:
        pull = newton * slope
        step, factor = product(before.factor, newton * pull), before.factor * change
    else:
        correlation = mixed / width**2 * inverse_root[:, None] * inverse_root
        correlation = xp.where(is_sound[:, None] & is_sound, correlation, 0.0)
        correlation = xp.where(identity(correlation) == 1, 1.0, correlation.clip(-0.9995, 0.9995))
        unmix = invert_upper(floored_cholesky(correlation, _LEAST_PIVOT))
        pull = product(unmix.swapaxes(0, 1), newton * slope)
        step = product(before.factor, newton * product(unmix, pull))
        factor, change = product(before.factor * change, unmix), change * diagonal(unmix)
    gain = (pull * pull).sum(axis=0) / 2

    # A tight limit holds any factor still, so its width must be near the mark too.
    is_fair = (bend < 16) & ((bend > 1 / 16) | met_edge | (state.growth < 0))
    is_steady = ((change < 2) & (change > 0.5) & is_fair).all(axis=0)
    is_cornered = (change_limit < 1.5).any(axis=0) & (values.max(axis=0) <= before.value)
    converged = is_steady & ((gain < tolerance) | is_cornered)
    trusted, moved = converged & is_sound.all(axis=0), _moved(before, points, values)
    best = Maximum(
        xp.where(trusted, before.point + step, moved.point),
        factor,
        xp.where(trusted, before.value + xp.minimum(gain, tolerance), moved.value),
        converged,
        (before.blocked | xp.isnan(values).any(axis=0)) & ~(trusted & (gain < tolerance)),
    )
    growth = 1.0 * (bend <= 0.25) - 1.0 * (bend >= 4)
    return _State(best, state.trials, gain, change_limit, growth, state.damping), step


@functools.cache
def _stencil(size: int, is_diagonal: bool) -> np.ndarray:
    """(coordinates, points, 1): each axis and each sum of two, their negatives, and some nearer."""
    axes = np.eye(size)
    first, second = np.triu_indices(0 if is_diagonal else size, 1)
    half = np.hstack([axes, axes[:, first] + axes[:, second]])
    both = np.hstack([half, -half])
    spare = stencil_size(size, is_diagonal=is_diagonal) - both.shape[1]
    return np.hstack([both, 0.4 * both[:, np.resize(np.arange(both.shape[1]), spare)]])[..., None]


def _differences(
    rises: Array, is_finite: Array, size: int, is_diagonal: bool
) -> tuple[Array, Array, Array, Array]:
    """The slope, minus the Hessian's diagonal, minus its other entries, and which axes met an edge.

    The other entries are None for a stencil that has no sums of two axes.
    """
    half = size if is_diagonal else size * (size + 1) // 2
    up, down = rises[:half], rises[half : 2 * half]
    has_up, has_down = is_finite[:half], is_finite[half : 2 * half]
    # Beyond an edge, let the density fall as fast as it changes on the other side.
    up, down = xp.where(has_up, up, -xp.abs(down)), xp.where(has_down, down, -xp.abs(up))
    up, down = (xp.where(has_up | has_down, side, -1e10) for side in (up, down))
    bends, has_both = -(up + down), has_up & has_down
    slope, own, mixed = (up - down)[:size] / 2, bends[:size], None
    if half > size:
        place = np.diag(np.arange(size))
        first, second = np.triu_indices(size, 1)
        place[first, second] = place[second, first] = size + np.arange(len(first))
        mixed = xp.where(has_both[place], (bends[place] - own[:, None] - own) / 2, 0.0)
    return slope, own, mixed, ~has_both[:size]
