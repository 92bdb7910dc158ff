"""Finding each posterior's peak, or peaks, with no starting value from the user."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.status import Cause
from jaxpost.core.trees import put, take
from jaxpost.data.outline import Outline
from jaxpost.survey import starts
from jaxpost.targets.source import Targets
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.climb import FLOOR, climb, rounding_noise, trials_at_once

MOST_PEAKS = 8
NUDGE = 1e-4
"""In sds: the step across which rounding is measured."""
NEGLIGIBLE_DROP = 22.0
"""What lies this far below the peak, in log-density or log mass, changes no answer."""
FINEST_WIDTH = 1e-13
"""Relative to its place. Rounding makes a peak of anything narrower."""

_QUICK_STEPS, _THOROUGH_STEPS, _POLISHING_STEPS = 32, 250, 60
_ENOUGH = 0.03
_LBFGS_FROM, _LBFGS_STEPS = 12, 150
_RESTARTS = 18
_APART = 7.0  # a distance in sds
_LONGEST_LOG_STEP = 8.0
_NUDGES = 8
_VALLEY = 1.0
_FARTHEST_LOG = 330.0
_MODE_SPAN, _EDGE_STEPS = 1e-4, 3.0 ** -np.arange(16)


class Search(NamedTuple):
    """The outcome of a search."""

    peak: Peak
    settled: np.ndarray


class Peaks(NamedTuple):
    """The distinct peaks of each target, heaviest first; the first repeats in spare places."""

    peaks: Peak
    counts: np.ndarray
    causes: np.ndarray


def quick_search(targets: Targets, outline: Outline) -> Search:
    """One climb for each target."""
    return _searched(
        targets, *starts.first_guesses(targets.frame.space.continuous, outline), _QUICK_STEPS
    )


def has_rival(targets: Targets, outline: Outline, peaks: Peak) -> np.ndarray:
    """Whether the density has mass beyond a valley, at a place that suggests another peak."""
    points = starts.rivals(targets.frame.space.continuous, outline, peaks.point)
    return targets.map(_stands_out, peaks, points, nodes=2 * points.shape[-1])


def thorough_search(targets: Targets, outline: Outline, first: Search) -> Peaks:
    """Long climbs from many starts, among them the end of the first search and its rivals."""
    space, count = targets.frame.space.continuous, len(targets)
    known = np.concatenate(
        [
            first.peak.point[..., None],
            starts.rivals(space, outline, first.peak.point)[..., [0, -1]],
        ],
        axis=-1,
    )
    near = np.repeat(known.swapaxes(1, 2)[..., None], starts.GUESSES, axis=-1)
    guesses = np.concatenate([near, starts.wide_guesses(space, outline, _RESTARTS)], axis=1)
    usable = first.settled[:, None, None]
    basis = np.where(usable, first.peak.basis, np.eye(space.size) / 2)
    owners = np.repeat(np.arange(count), guesses.shape[1])
    flat = _searched(
        targets.take(owners),
        guesses.reshape(len(owners), *guesses.shape[2:]),
        basis[owners],
        _THOROUGH_STEPS,
    )
    wild = ran_away(targets, flat.peak)
    peaks, settled, wild = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), (*flat, wild))

    mass = peaks.height + np.log(np.diagonal(peaks.basis, axis1=-2, axis2=-1)).sum(axis=-1)
    mass = np.where(settled & ~wild & np.isfinite(mass), mass, -np.inf)
    chosen, counts = _distinct(peaks, mass)
    best = np.where(mass > -np.inf, peaks.height, -np.inf).max(axis=1)
    # A spike may be high and hold no mass, so with a sound peak at hand the ridges decide.
    causes = np.select(
        [~(peaks.height > FLOOR).any(axis=1), best > -np.inf, wild.any(axis=1)],
        [Cause.NOTHING_FINITE, Cause.NONE, Cause.NO_PEAK],
        Cause.LOST,
    )
    return Peaks(take(peaks, (np.arange(count)[:, None], chosen)), counts, causes.astype(np.int8))


def ran_away(targets: Targets, peaks: Peak) -> np.ndarray:
    """Whether a climb ended at the limits of float64, and not at a peak."""
    widths = np.diagonal(peaks.basis, axis1=-2, axis2=-1)
    is_real = targets.frame.space.real_coordinates
    far = np.maximum(abs(peaks.point), widths / 10) > np.where(
        is_real, np.exp(_FARTHEST_LOG), _FARTHEST_LOG
    )
    narrow = widths < FINEST_WIDTH * np.maximum(abs(peaks.point), ~is_real)
    return (far | narrow | (widths < np.exp(-_FARTHEST_LOG))).any(axis=-1) & (peaks.height > FLOOR)


def modes(targets: Targets, peaks: Peak) -> Peak:
    """The maxima of the density in the declared parameters that lie nearest to the peaks."""
    size = peaks.point.shape[-1]
    found = targets.map(_mode, peaks, nodes=4 * trials_at_once(size), turns=6)
    put(found.point, ~(found.height > FLOOR), np.nan)
    return found


def _searched(targets: Targets, guesses: np.ndarray, basis: np.ndarray, steps: int) -> Search:
    nodes = 4 * trials_at_once(basis.shape[-1])
    return targets.map(_search, guesses, basis, nodes=nodes, turns=6, shared=(np.int32(steps),))


def _search(target: Target, guesses: Array, basis: Array, steps: Array) -> Search:
    if len(basis) >= _LBFGS_FROM:
        guesses = jnp.column_stack([_by_lbfgs(target, guesses[:, 0]), guesses])
    if len(basis) == 1:  # a line takes fewer trials at once than there are guesses
        heights = target.heights(guesses)
        guesses = guesses[:, jnp.argmax(jnp.where(heights > FLOOR, heights, -jnp.inf)), None]
    # A leap of many decades could land where the density is all rounding, and looks high.
    longest = np.where(target.space.real_coordinates, np.inf, _LONGEST_LOG_STEP)
    found = climb(target.heights, guesses, basis, steps, lambda _: _ENOUGH, longest=longest)
    nudges = jnp.matmul(
        found.basis,
        NUDGE * np.sin(np.outer(1.0 + np.arange(len(basis)), np.arange(1, _NUDGES + 1))),
    )
    noise = rounding_noise(target.heights, jnp.tile(found.point[:, None], _NUDGES), nudges)[1].max()
    return Search(Peak(*found[:3]), found.settled & (noise < _ENOUGH))  # type: ignore[arg-type]


def _by_lbfgs(target: Target, start: Array) -> Array:
    """With many parameters a gradient is far cheaper than a stencil, so it goes first."""
    import optax

    whole, solver = target.differentiable(), optax.lbfgs()

    def depth(free: Array) -> Array:
        return -whole.heights(free[:, None])[0]

    def step(state: tuple[Array, optax.OptState, Array]) -> tuple[Array, optax.OptState, Array]:
        free, memory, _ = state
        value, slope = jax.value_and_grad(depth)(free)
        move, memory = solver.update(slope, memory, free, value=value, grad=slope, value_fn=depth)
        return free + move, memory, jnp.abs(move @ slope)

    def unfinished(state: tuple[Array, optax.OptState, Array]) -> Array:
        return (state[2] > 1e-3) & (optax.tree.get(state[1], "count") < _LBFGS_STEPS)

    return lax.while_loop(unfinished, step, (start, solver.init(start), jnp.asarray(jnp.inf)))[0]


def _stands_out(target: Target, peak: Peak, points: Array) -> Array:
    both = jnp.hstack([points, (points + peak.point[:, None]) / 2])
    drops, halfway = jnp.split(peak.height - target.heights(both), 2)
    return ((drops < NEGLIGIBLE_DROP) & ~(halfway < drops + _VALLEY)).any()


def _distinct(peaks: Peak, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of up to `MOST_PEAKS` peaks that lie apart, and how many there are in all."""
    rows, left = (
        np.arange(len(mass)),
        np.where(mass > mass.max(axis=1, keepdims=True) - NEGLIGIBLE_DROP, mass, -np.inf),
    )
    chosen, counts = (
        np.repeat(mass.argmax(axis=1)[:, None], MOST_PEAKS + 1, axis=1),
        np.zeros(len(mass), int),
    )
    for k in range(MOST_PEAKS + 1):
        alive = left.max(axis=1) > -np.inf
        chosen[alive, k] = left.argmax(axis=1)[alive]
        point, basis, _ = take(peaks, (rows, chosen[:, k]))
        basis = np.where(alive[:, None, None], basis, np.eye(point.shape[1]))
        offsets = np.linalg.solve(basis, (peaks.point - point[:, None]).swapaxes(1, 2))
        left[~((offsets**2).sum(axis=1) > _APART**2)] = -np.inf
        counts += alive
    return chosen[:, :MOST_PEAKS], counts


def _mode(target: Target, peak: Peak) -> Peak:
    def heights(free: Array) -> Array:
        return target.heights(free) - target.log_jacobians(free)

    point, basis, height, *_ = climb(
        heights, peak.point[:, None], peak.basis, _POLISHING_STEPS, lambda _: 1e-12, span=_MODE_SPAN
    )
    # Newton's method stops short of a maximum on an edge, which ever shorter steps can reach.
    moves = np.kron(np.eye(len(point)), np.append(_EDGE_STEPS, -_EDGE_STEPS))

    def edge_closer(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        point, height, _, count = state
        trials = point[:, None] + peak.sds[:, None] * moves
        found = jnp.nan_to_num(heights(trials), nan=-jnp.inf)
        better = found.max() > height + 1e-12 * (100 + jnp.abs(height))
        point = jnp.where(better, trials[:, found.argmax()], point)
        return point, jnp.where(better, found.max(), height), better, count + 1

    start = point, height, jnp.asarray(True), jnp.asarray(0)
    point, height, _, _ = lax.while_loop(
        lambda s: s[2] & (s[3] < _POLISHING_STEPS), edge_closer, start
    )
    return Peak(point, basis, height)
