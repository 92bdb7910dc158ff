"""What needs the rows again: modes, draws, points far out, and the curves of a huge batch."""

import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.draws import Sampler
from jaxpost.core.trees import Static, Tree, take
from jaxpost.engines.ladder import Call, Result, estimated
from jaxpost.engines.marginals import Marginals
from jaxpost.engines.rules.base import Rule, Survey
from jaxpost.engines.rules.conditionals import Trial, draw_error
from jaxpost.engines.rules.quadrature import Grid
from jaxpost.engines.samplers import Mixture
from jaxpost.survey import peaks, ridges
from jaxpost.survey.components import Components
from jaxpost.survey.ridges import Detail, Paths
from jaxpost.targets.planning import Attempt
from jaxpost.targets.source import Source
from jaxpost.targets.target import Target

_LEAST_DRAW_TOLERANCE = 0.005  # in posterior sds; the check of draws cannot vouch for less
_DRAW_MARGIN = 0.4  # of the tolerance; a derived quantity adds an error of its own
_TRIAL_POINTS = (None, 2**15, 2**16, 2**17)  # for each grid of draws in turn
_SAMPLER_VALUES = 2**21
_BESIDE_RIDGES_UP_TO = 6


def modes(source: Source, attempt: Attempt, group: Components) -> tuple[np.ndarray, np.ndarray]:
    """The highest of the components' modes (datasets, elements), and the log-density there."""
    members, (start, _, _) = group.members(
        source.piece(group.positions, attempt).targets, Detail.NONE
    )
    point, _, height = group.by_dataset(peaks.modes(members.replace(peaks=None), start))
    height = np.where(group.alive & ~np.isnan(height), height, -np.inf)
    best = height.argmax(axis=1)
    chosen = point[np.arange(len(best)), best]
    found = map_datasets(_point, chosen, group.settings[best], shared=Static(source.space))
    return found, height.max(axis=1)


def marginals(source: Source, result: Result) -> Marginals:
    """With the curves, also if they were not kept."""
    if result.marginals.curves is not None:
        return result.marginals
    targets = source.piece(result.components.positions, result.attempt).targets
    found = estimated(targets, result.components, result.rule, source.tolerance)
    return result.marginals._replace(curves=found.curves)


def draw_tolerance(tolerance: float) -> float:
    """The error allowed in the draws of a fit with this tolerance."""
    return max(tolerance, _LEAST_DRAW_TOLERANCE)


def samplers(source: Source, result: Result, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
    """For the datasets of one result, a bounded number at a time."""
    return _samplers(source, result, *result.rule.for_draws(draws), _TRIAL_POINTS)


def _samplers(
    source: Source, result: Result, rule: Rule, count: int, trials: Sequence[int | None]
) -> Iterator[tuple[np.ndarray, Sampler]]:
    """The draws of a grid are checked at the first of the `trials`, and if need be refined."""
    size = source.space.size
    held = rule.nodes(size) * size * max(count, 1) * len(result.components.settings)
    length = max(1, _SAMPLER_VALUES // held)
    finer = rule.finer(size) if isinstance(rule, Grid) and trials[1:] else None
    aim = _DRAW_MARGIN * draw_tolerance(source.tolerance)
    pending = []
    for start in range(0, len(result.error), length):
        part = result.take(slice(start, start + length))
        group, shares = part.components, part.marginals.shares
        members, survey = group.members(
            source.piece(group.positions, result.attempt).targets, rule.detail
        )
        call, tables = Call(rule, "draws", (count,)), (rule.tables(size),)
        found = members.map(
            call, Survey(*survey), nodes=rule.nodes(size), turns=rule.turns, shared=tables
        )
        error = np.zeros(len(shares))
        if isinstance(rule, Grid):
            error = _draw_errors(source, part, found, trials[0 if finer else -1])
        settings = np.broadcast_to(group.settings, (len(shares), *group.settings.shape))
        areas = shares.cumsum(axis=1)
        sampler = Mixture(group.by_dataset(found), areas, settings, error, source.space)
        done = (error <= aim) | (finer is None)
        pending.append(start + np.flatnonzero(~done))
        if done.any():
            yield group.positions[done], sampler if done.all() else take(sampler, done)
    if finer is not None and len(again := np.concatenate(pending)):
        yield from _samplers(source, result.take(again), finer, count, trials[1:])


def _draw_errors(source: Source, result: Result, draws: Tree, points: int | None) -> np.ndarray:
    """By dataset, from the grids of its components."""
    curves, shares = marginals(source, result)
    flat = jax.tree.map(lambda leaf: leaf.reshape(shares.size, *leaf.shape[2:]), curves)
    trial = Trial.of(source.space.size, points)
    shared = Static(source.space.continuous), trial
    cost = max(trial.scores.size, draws.fractions[-1][0].size / 8)
    errors = map_datasets(draw_error, draws, flat, shared=shared, cost=cost)
    return np.where(shares > 0, shares * errors.reshape(shares.shape), 0.0).sum(axis=1)


def far_points(source: Source, result: Result) -> tuple[np.ndarray, Paths]:
    """Points (datasets, elements, paths * stations) on and beside every ridge, and their paths."""
    group, count = result.components, len(result.error)
    members, survey = group.members(
        source.piece(group.positions, result.attempt).for_survey, Detail.SPARSE
    )
    found = members.map(_far_points, Survey(*survey), nodes=200 * source.space.size**2)
    points, paths = group.by_dataset(found)
    paths = paths._replace(closed=paths.closed | ~group.alive[..., None])
    points = points.swapaxes(1, 2).reshape(count, points.shape[2], -1)
    return points, jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[3:]), paths)


def _point(space: Static, free: Array, setting: Array) -> Array:
    return space.value.pack(space.value.values(free, setting))


def _far_points(target: Target, survey: Survey) -> tuple[Array, Paths]:
    assert survey.ridges is not None
    space, paths = target.frame.space, survey.ridges.paths
    beside = space.size <= _BESIDE_RIDGES_UP_TO
    free = ridges.points_near(survey.ridges, survey.peak, space.real_coordinates, beside)
    flat, offsets = free.reshape(space.size, -1), free.shape[3]
    heights = target.heights(flat).reshape(free.shape[1:])
    heights += (paths.heights - heights[:, :, 0])[:, :, None]
    paths = jax.tree.map(lambda a: jnp.repeat(a.reshape(-1, *a.shape[2:]), offsets, axis=0), paths)
    points = jax.vmap(functools.partial(_point, Static(space)), (1, None), 1)(flat, target.setting)
    return points, paths._replace(heights=heights.reshape(paths.heights.shape))
