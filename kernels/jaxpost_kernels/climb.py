"""Newton's method on finite differences, for a peak of unknown place and size.

The stencil is kept about one sd wide. So it measures the curvature that matters to an integral,
also across a kink or beside an edge, where derivatives are 0 or mislead. It needs values only.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost_kernels.lanes import any_lane
from jaxpost_kernels.linalg import floored_cholesky, invert_upper, product

FLOOR = -1e250
"""A height at or below this, or NaN, is no height at all."""

_STRIDES = np.array([1, 0.25, 3, 12, 0.5, 1 / 32, 100, 1.7])
_WIDEST_CHANGE = 16.0
_LEAST_PIVOT, _LEAST_TRUST = 1e-3, 1e-2


class Climb(NamedTuple):
    """Where a climb stands."""

    point: Array
    basis: Array
    """Upper triangular; its columns are steps of one sd."""
    height: Array
    settled: Array
    blocked: Array
    """Whether it stands against points at which the height is NaN."""


class _State(NamedTuple):
    climb: Climb
    trials: Array
    leash: Array
    """By column: the most by which its length may change. It shortens when the length swings."""
    grew: Array
    trust: Array
    """The share of Newton's step that is tried. It shrinks when every stride overshoots."""
    phase: Array


def trials_at_once(size: int, *, diagonal: bool = False) -> int:
    """How many points `climb` evaluates together, and so how many starts it can take."""
    return max(4 if size == 1 else 8, 2 * size if diagonal else size * (size + 1))


def climb(
    heights: Callable[[Array], Array],
    starts: Array,
    basis: Array,
    steps: Any,
    enough: Callable[[Array], Any],
    *,
    span: Any = 1.0,
    longest: np.ndarray | None = None,
    diagonal: bool = False,
    matters: Callable[[Array], Any] = lambda _: True,
) -> Climb:
    """Climb from the highest of `starts` (coordinates, points), for at most so many steps.

    It has settled once the gain that Newton's method predicts is below `enough(height)`, and the
    stencil spans `span` sds. Under `vmap`, only a climb that `matters` keeps the others waiting.
    With `diagonal`, the basis keeps its directions and a step is far cheaper. No step moves a
    coordinate by more than its `longest`.
    """
    size = len(basis)
    count = trials_at_once(size, diagonal=diagonal)
    stencil = _stencil(size, count, diagonal)
    strides = np.resize(_STRIDES, count)

    def moved(climb: Climb, trials: Array, found: Array) -> Climb:
        top = jnp.where(found > FLOOR, found, -jnp.inf).max()
        best = trials[:, jnp.argmax(found == top)]
        better = top > climb.height
        return climb._replace(
            point=jnp.where(better, best, climb.point), height=jnp.where(better, top, climb.height)
        )

    def after_line(state: _State, found: Array) -> _State:
        climb = moved(state.climb, state.trials, found)
        trials = climb.point[:, None] + product(climb.basis, jnp.asarray(stencil)) * _span(
            climb.height, span
        )
        stuck = (climb.height <= state.climb.height) & (state.trust > _LEAST_TRUST)
        trust = jnp.where(stuck, state.trust / 16, 1.0)
        return state._replace(climb=climb, trials=trials, trust=trust)

    def after_stencil(state: _State, found: Array) -> _State:
        before, width = state.climb, _span(state.climb.height, span)
        slope, curvature, rough = _differences(found - before.height, found > FLOOR, size, diagonal)
        slope, curvature = slope / width, curvature / width**2
        bend = jnp.abs(jnp.diagonal(curvature))
        swung = (bend < 1) != (state.grew > 0)
        leash = jnp.where(
            swung & (state.grew != 0),
            jnp.sqrt(state.leash),
            jnp.minimum(state.leash**1.25, _WIDEST_CHANGE),
        )
        scale = jnp.clip(lax.rsqrt(bend), 1 / leash, leash)
        sound = (bend > _WIDEST_CHANGE**-2) & (bend < _WIDEST_CHANGE**2) & ~rough
        scaled = jnp.where(
            sound[:, None] & sound[None], curvature * lax.rsqrt(bend[:, None] * bend[None]), 0.0
        )
        scaled = jnp.where(np.eye(size, dtype=bool), 1.0, jnp.clip(scaled, -0.9995, 0.9995))
        unmix = invert_upper(floored_cholesky(scaled, _LEAST_PIVOT))
        # Newton's step trusts the curvature even where the basis may not change so fast.
        newton = lax.rsqrt(jnp.maximum(bend, _WIDEST_CHANGE**-2))[:, None] * unmix
        pull = product(newton.T, slope)
        step, gain = product(before.basis, product(newton, pull)), (pull * pull).sum() / 2
        change = scale * jnp.diagonal(unmix)
        cornered = leash < 1.5
        # A short leash holds any basis still, so its length must be near the mark too.
        fair = (bend < 16) & ((bend > 1 / 16) | rough | (state.grew < 0))
        steady = ((change < 2) & (change > 0.5) & fair).all()
        settled = steady & (
            (gain < enough(before.height)) | (cornered.any() & (found.max() <= before.height))
        )
        climb = moved(before, state.trials, found)
        trusted = settled & sound.all()
        climb = Climb(
            jnp.where(trusted, before.point + step, climb.point),
            product(before.basis, scale[:, None] * unmix),
            jnp.where(
                trusted, before.height + jnp.minimum(gain, enough(before.height)), climb.height
            ),
            settled & (before.height > FLOOR),
            (before.blocked | (jnp.isnan(found).any() & (before.height > FLOOR)))
            & ~(trusted & (gain < enough(before.height))),
        )
        grew = jnp.where((bend > 0.25) & (bend < 4), 0.0, jnp.where(bend < 1, 1.0, -1.0))
        reach = state.trust * strides
        if longest is not None:
            most = (longest / jnp.abs(step)).min()
            reach = jnp.minimum(reach * jnp.minimum(most, 1), most)
        return _State(
            climb,
            before.point[:, None] + step[:, None] * reach[None],
            leash,
            grew,
            state.trust,
            state.phase,
        )

    def advance(state: _State) -> _State:
        # The two phases share one evaluation, so that the density is compiled once.
        found = heights(state.trials)
        new = lax.cond(state.phase % 2 == 0, after_line, after_stencil, state, found)
        kept = jax.tree.map(
            functools.partial(jnp.where, state.climb.settled), state.climb, new.climb
        )
        return new._replace(climb=kept, phase=state.phase + 1)

    def unfinished(state: _State) -> Array:
        climb = state.climb
        wanted = ~climb.settled & (climb.height > FLOOR) & matters(climb.height)
        return (state.phase < 2) | (any_lane(wanted) & (state.phase < 2 * steps))

    starts = starts[:, np.resize(np.arange(starts.shape[1]), count)]
    first = Climb(
        starts[:, 0], basis, jnp.asarray(-jnp.inf), jnp.asarray(False), jnp.asarray(False)
    )
    leash = jnp.full(size, _WIDEST_CHANGE)
    return lax.while_loop(
        unfinished,
        advance,
        _State(first, starts, leash, jnp.zeros(size), jnp.ones(()), jnp.int32(0)),
    ).climb


def rounding_noise(
    heights: Callable[[Array], Array], points: Array, nudges: Array
) -> tuple[Array, Array]:
    """The heights at (coordinates, points), and their second differences across the nudges.

    Those are far too small for curvature, so what shows is rounding.
    """
    around = points[:, None] + nudges[:, None] * np.array([[[-1], [0], [1]]])
    low, middle, high = heights(around.reshape(len(points), -1)).reshape(3, -1)
    return middle, jnp.where((low > FLOOR) & (high > FLOOR), jnp.abs(low - 2 * middle + high), 0.0)


def _span(height: Array, span: Any) -> Array:
    """Far from the peak, the stencil widens to rise above the rounding of huge heights."""
    return jnp.maximum(span, jnp.sqrt(1e-8 * span * jnp.abs(height)))


def _stencil(size: int, count: int, diagonal: bool) -> np.ndarray:
    """(coordinates, count): each axis and each sum of two, then their negatives, then repeats."""
    axes = np.eye(size)
    first, second = np.triu_indices(0 if diagonal else size, 1)
    half = np.hstack([axes, axes[:, first] + axes[:, second]])
    both = np.hstack([half, -half])
    return np.hstack(
        [both, 0.4 * both[:, np.resize(np.arange(both.shape[1]), count - both.shape[1])]]
    )


def _differences(
    rises: Array, finite: Array, size: int, diagonal: bool
) -> tuple[Array, Array, Array]:
    """The slope, minus the Hessian, and which axes met an edge or an overflow."""
    half = size if diagonal else size * (size + 1) // 2
    up, down, has_up, has_down = (
        rises[:half],
        rises[half : 2 * half],
        finite[:half],
        finite[half : 2 * half],
    )
    # Beyond an edge, let the density fall as fast as it changes on the other side.
    up, down = jnp.where(has_up, up, -jnp.abs(down)), jnp.where(has_down, down, -jnp.abs(up))
    up, down = (jnp.where(has_up | has_down, side, -1e10) for side in (up, down))
    bends, whole = -(up + down), has_up & has_down
    slope, own = (up - down)[:size] / 2, bends[:size]
    if diagonal or size == 1:
        return slope, jnp.diag(own), ~whole[:size]
    place = np.diag(np.arange(size))
    first, second = np.triu_indices(size, 1)
    place[first, second] = place[second, first] = size + np.arange(len(first))
    mixed = jnp.where(whole[place], (bends[place] - own[:, None] - own[None]) / 2, 0.0)
    return slope, jnp.where(np.eye(size, dtype=bool), own[None], mixed), ~whole[:size]
