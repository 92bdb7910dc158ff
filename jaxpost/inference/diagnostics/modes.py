"""Finding the mode or the modes of each posterior, with no starting value from the user."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.core import thresholds
from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.core.trees import take
from jaxpost.data.outline import Outline
from jaxpost.inference.diagnostics import starts
from jaxpost.inference.log_posterior.batch import LogDensity, LogPosterior, objective_of
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, iterate, pick, xp
from jaxpost_kernels.linalg import product
from jaxpost_kernels.newton import FLOOR, Objective, maximise, rounding_noise, stencil_size

NUDGE = 1e-4
"""The step, in sds, across which rounding is measured."""

_QUICK_STEPS, _THOROUGH_STEPS, _POLISHING_STEPS = 32, 250, 60
_LBFGS_FROM, _LBFGS_STEPS = 12, 150
_RESTARTS = 18
_NUDGES = 8
_LONGEST_LOG_STEP = (
    8.0  # a longer leap could land where the density is all rounding, and looks high
)
_POLISHING_SPAN, _EDGE_STEPS = 1e-4, 3.0 ** -np.arange(16)  # in sds


class Search(NamedTuple):
    """The end of one search for each posterior."""

    mode: Mode
    converged: Array


class SeparateModes(NamedTuple):
    """What a thorough search has found of each posterior."""

    modes: Mode
    """(posteriors, `MOST_MODES`, ...), heaviest first. The first is repeated in spare places."""
    counts: np.ndarray
    causes: np.ndarray


def quick_search(posterior: LogPosterior, outline: Outline) -> Search:
    """Search once for each posterior, from the best of a few guesses."""
    return _searched(posterior, *starts.first_guesses(posterior.space, outline), _QUICK_STEPS)


def thorough_search(posterior: LogPosterior, outline: Outline, first: Search) -> SeparateModes:
    """Search at length from many starts, among them the end of the first search and its rivals."""
    space, count = posterior.space, len(posterior)
    rivals = starts.rivals(space, outline, first.mode.point)[..., [0, -1]]
    known = np.concatenate([first.mode.point[..., None], rivals], axis=-1)
    near = np.repeat(known.swapaxes(1, 2)[..., None], starts.GUESSES, axis=-1)
    guesses = np.concatenate([near, starts.wide_guesses(space, outline, _RESTARTS)], axis=1)
    factor = np.where(first.converged[:, None, None], first.mode.factor, np.eye(space.size) / 2)
    owners = np.repeat(np.arange(count), guesses.shape[1])
    guesses = guesses.reshape(len(owners), *guesses.shape[2:])
    searches = _searched(posterior.take(owners), guesses, factor[owners], _THOROUGH_STEPS)
    modes, converged = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), searches)

    is_wild, log_mass = ran_away(space, modes), modes.log_density + modes.log_volume
    is_sound = converged & ~is_wild & np.isfinite(log_mass)
    chosen, counts = _separate(modes, np.where(is_sound, log_mass, -np.inf))
    # A spike may be high and hold no mass, so with a sound mode at hand the tails decide.
    causes = np.select(
        [~(modes.log_density > FLOOR).any(axis=1), is_sound.any(axis=1), is_wild.any(axis=1)],
        [Cause.NOTHING_FINITE, Cause.NONE, Cause.NO_PEAK],
        Cause.LOST,
    )
    modes = take(modes, (np.arange(count)[:, None], chosen))
    return SeparateModes(modes, counts, causes.astype(np.int8))


def has_rival(posterior: LogPosterior, outline: Outline, mode: Mode) -> np.ndarray:
    """Whether there is mass beyond a valley, at a place where another mode would be likely."""
    points = starts.rivals(posterior.space, outline, mode.point)
    return posterior.map(_stands_out, mode, points, nodes=2 * points.shape[-1])


def ran_away(space: Space, mode: Mode) -> np.ndarray:
    """Whether a search ended at the limits of float64, and not at a mode."""
    is_real, widths, farthest = space.real_coordinates, mode.widths, thresholds.FARTHEST_LOG
    is_far = np.maximum(abs(mode.point), widths / 10) > np.where(
        is_real, np.exp(farthest), farthest
    )
    is_narrow = widths < thresholds.FINEST_WIDTH * np.maximum(abs(mode.point), ~is_real)
    is_wild = is_far | is_narrow | (widths < np.exp(-farthest))
    return is_wild.any(axis=-1) & (mode.log_density > FLOOR)


def declared_modes(posterior: LogPosterior, start: Mode) -> Mode:
    """The nearest maxima of the density of the declared parameters, to full accuracy."""
    mode = posterior.map(polish, start, nodes=4 * stencil_size(posterior.space.size))
    mode.point[~(mode.log_density > FLOOR)] = np.nan
    return mode


def search(log_density: LogDensity, guesses: Array, factor: Array, steps: Array) -> Search:
    """Maximise each posterior from the best of its guesses (posteriors, coordinates, points)."""
    count, size, _ = guesses.shape
    objective = objective_of(log_density, np.arange(count))
    best = maximise(
        objective,
        xp.moveaxis(guesses, 0, -1),
        xp.moveaxis(factor, 0, -1),
        steps,
        lambda *_: thresholds.MODE_GAIN,
        longest_step=np.where(log_density.space.real_coordinates, np.inf, _LONGEST_LOG_STEP),
    )
    directions = np.sin(np.outer(1.0 + np.arange(size), np.arange(1, _NUDGES + 1)))
    nudges = product(best.factor, NUDGE * directions[..., None])
    noise = rounding_noise(objective, xp.broadcast_to(best.point[:, None], nudges.shape), nudges)[1]
    return Search(Mode.of(best), best.converged & (noise.max(axis=0) < thresholds.MODE_GAIN))


def polish(log_density: LogDensity, start: Mode) -> Mode:
    """Maximise without the Jacobian of the unconstrained coordinates."""
    with_jacobian = objective_of(log_density, np.arange(len(start.point)))

    def objective(points: Array, lanes: Array) -> Array:
        jacobians = log_density.space.log_jacobian(xp.moveaxis(points, 0, -1))
        return with_jacobian(points, lanes) - jacobians

    point, factor = start.point.T[:, None], xp.moveaxis(start.factor, 0, -1)
    best = maximise(
        objective, point, factor, _POLISHING_STEPS, lambda *_: 1e-12, span=_POLISHING_SPAN
    )
    point, value = _towards_edges(objective, best.point, best.value, start.sds.T)
    return Mode.of(best._replace(point=point, value=value))


def _towards_edges(
    objective: Objective, point: Array, value: Array, sds: Array
) -> tuple[Array, Array]:
    """Newton's method stops short of a maximum on an edge, which ever shorter steps can reach."""
    moves = np.kron(np.eye(len(point)), np.append(_EDGE_STEPS, -_EDGE_STEPS))[..., None]

    def step(state: tuple[Array, ...], lanes: Array) -> tuple[Array, ...]:
        point, value, _ = state
        points = point[:, None] + sds[:, None, lanes] * moves
        values = xp.nan_to_num(objective(points, lanes), nan=-np.inf)
        top, highest = values.max(axis=0), pick(points, values.argmax(axis=0)[None], axis=1)
        is_better = top > value + 1e-12 * (100 + xp.abs(value))
        return xp.where(is_better, highest, point), xp.where(is_better, top, value), is_better

    start: tuple[Array, ...] = point, value, np.ones(len(value), bool)
    point, value, _ = iterate([step], start, lambda state, _: state[2], _POLISHING_STEPS, axis=-1)
    return point, value


def _searched(
    posterior: LogPosterior, guesses: np.ndarray, factor: np.ndarray, steps: int
) -> Search:
    size = posterior.space.size
    if size >= _LBFGS_FROM:
        nearer = posterior.map(_by_lbfgs, guesses[..., 0], nodes=8 * size, compiles_from=0)
        guesses = np.concatenate([nearer[..., None], guesses], axis=-1)
    nodes = size * stencil_size(size)
    return posterior.map(search, guesses, factor, nodes=nodes, shared=(np.int32(steps),))


def _by_lbfgs(posterior: LogPosterior, starts: Array) -> Array:
    """Approach the modes by L-BFGS: with many parameters a gradient costs less than a stencil."""
    import optax

    solver = optax.lbfgs()
    State = tuple[Array, optax.OptState, Array]

    def descend(one: LogPosterior, start: Array) -> Array:
        def loss(point: Array) -> Array:
            return -one(point[None, :, None])[0, 0]

        def step(state: State) -> State:
            point, memory, _ = state
            value, slope = jax.value_and_grad(loss)(point)
            move, memory = solver.update(
                slope, memory, point, value=value, grad=slope, value_fn=loss
            )
            return point + move, memory, jnp.abs(move @ slope)

        def goes_on(state: State) -> Array:
            return (state[2] > 1e-3) & (optax.tree.get(state[1], "count") < _LBFGS_STEPS)

        return lax.while_loop(goes_on, step, (start, solver.init(start), jnp.asarray(jnp.inf)))[0]

    return posterior.in_one_block().one_by_one(descend, starts)


def _stands_out(log_density: LogDensity, mode: Mode, points: Array) -> Array:
    both = xp.concatenate([points, (points + mode.point[..., None]) / 2], axis=-1)
    drops, halfway = xp.split(mode.log_density[:, None] - log_density(both), 2, axis=-1)
    is_past_valley = ~(halfway < drops + thresholds.VALLEY_DEPTH)
    return ((drops < thresholds.NEGLIGIBLE_DROP) & is_past_valley).any(axis=-1)


def _separate(modes: Mode, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of up to `MOST_MODES` modes that lie apart, and how many there are in all."""
    rows, most = np.arange(len(log_mass)), thresholds.MOST_MODES
    matters = log_mass > log_mass.max(axis=1, keepdims=True) - thresholds.NEGLIGIBLE_DROP
    remaining = np.where(matters, log_mass, -np.inf)
    chosen = np.repeat(log_mass.argmax(axis=1)[:, None], most + 1, axis=1)
    counts = np.zeros(len(log_mass), int)
    for k in range(most + 1):
        has_more = remaining.max(axis=1) > -np.inf
        chosen[has_more, k] = remaining.argmax(axis=1)[has_more]
        point, factor, _ = take(modes, (rows, chosen[:, k]))
        factor = np.where(has_more[:, None, None], factor, np.eye(point.shape[1]))
        scores = np.linalg.solve(factor, (modes.point - point[:, None]).swapaxes(1, 2))
        remaining[~((scores**2).sum(axis=1) > thresholds.MODES_APART**2)] = -np.inf
        counts += has_more
    return chosen[:, :most], counts
