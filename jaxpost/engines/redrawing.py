"""The samplers of numerical posteriors, which go through the rows again, a few at a time."""

import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.draws import Sampler
from jaxpost.core.trees import Static, Tree, take
from jaxpost.engines import revisits
from jaxpost.engines.ladder import Call, Result
from jaxpost.engines.rules.base import Rule, Survey
from jaxpost.engines.rules.conditionals import Trial, draw_error
from jaxpost.engines.rules.laplace import Laplace
from jaxpost.engines.rules.quadrature import Grid
from jaxpost.engines.samplers import MergedPool, Mixture
from jaxpost.targets.source import Source, Targets
from jaxpost_kernels.sobol import sobol

_LEAST_TOLERANCE = 0.005  # in posterior sds; the check of a grid's draws cannot vouch for less
_MARGIN = 0.4  # of the tolerance; a derived quantity adds an error of its own
_TRIAL_POINTS = (None, 2**15, 2**16, 2**17)  # for each grid of draws in turn
_SAMPLER_VALUES = 2**21
_FEW_DRAWS, _SMALL_POOL, _LARGE_POOL, _POOL_VALUES = 2**12, 2**16, 2**20, 2**23

Samplers = Iterator[tuple[np.ndarray, Sampler]]


def draw_tolerance(tolerance: float) -> float:
    """The error allowed in the draws of a fit with this tolerance."""
    return max(tolerance, _LEAST_TOLERANCE)


def samplers(source: Source, result: Result, draws: int) -> Samplers:
    """For the datasets of one result, a bounded number at a time."""
    if len(result.components.settings) > 1 and not isinstance(result.rule, Grid | Laplace):
        return (_merged(source, result.take([k]), draws) for k in range(len(result.error)))
    return _by_component(source, result, *result.rule.for_draws(draws), _TRIAL_POINTS)


def _by_component(
    source: Source, result: Result, rule: Rule, count: int, trials: Sequence[int | None]
) -> Samplers:
    """The draws of a grid are checked at the first of the `trials`, and if need be refined."""
    size, parts = source.space.size, len(result.components.settings)
    length = max(1, _SAMPLER_VALUES // (rule.nodes(size) * size * max(count, 1) * parts))
    finer = rule.finer(size, parts) if isinstance(rule, Grid) and trials[1:] else None
    pending = []
    for start in range(0, len(result.error), length):
        some = result.take(slice(start, start + length))
        group, shares = some.components, some.marginals.shares
        found = _drawn(*_members(source, some, rule), rule, count)
        errors = np.zeros((len(shares), 2))
        if isinstance(rule, Grid):
            errors = _grid_errors(source, some, found, trials[0 if finer else -1])
        settings = np.broadcast_to(group.settings, (len(shares), *group.settings.shape))
        areas = shares.cumsum(axis=1)
        sampler = Mixture(group.by_dataset(found), areas, settings, errors, source.space)
        done = (errors.max(axis=1) <= _MARGIN * draw_tolerance(source.tolerance)) | (finer is None)
        pending.append(start + np.flatnonzero(~done))
        if done.any():
            yield group.positions[done], sampler if done.all() else take(sampler, done)
    if finer is not None and len(again := np.concatenate(pending)):
        yield from _by_component(source, result.take(again), finer, count, trials[1:])


def _merged(source: Source, result: Result, draws: int) -> tuple[np.ndarray, Sampler]:
    """One dataset's pool, to which each component gives points in proportion to its share.

    A pool for each would take memory in proportion to their number, however small their shares.
    """
    size, group, (shares,) = source.space.size, result.components, result.marginals.shares
    count = _SMALL_POOL if draws <= _FEW_DRAWS else _LARGE_POOL
    count = min(count, 1 << (_POOL_VALUES // size).bit_length() - 1)
    chosen = np.searchsorted(shares.cumsum()[:-1], sobol(1, count)[0])
    points, (members, survey) = np.empty((size, count)), _members(source, result, result.rule)
    for k in np.unique(chosen):
        places = np.flatnonzero(chosen == k)
        rule, rounds = result.rule.for_draws(math.ceil(len(places) / 8))
        pool = take(_drawn(members.take([k]), take(survey, [k]), rule, rounds), 0)
        # Rising areas keep the points block by block, as they are in the pool.
        picked = np.searchsorted(pool.areas[:-1], (np.arange(len(places)) + 0.5) / len(places))
        points[:, places] = pool.points[:, picked]
    merged = MergedPool(points, chosen.astype(np.int32), group.settings, source.space)
    return group.positions, take(merged, None)


def _members(source: Source, result: Result, rule: Rule) -> tuple[Targets, Survey]:
    group = result.components
    targets = source.piece(group.positions, result.attempt).targets
    members, survey = group.members(targets, rule.detail)
    return members, Survey(*survey)


def _drawn(members: Targets, survey: Survey, rule: Rule, count: int) -> Tree:
    size = members.frame.space.size
    call, tables = Call(rule, "draws", (count,)), (rule.tables(size),)
    return members.map(call, survey, nodes=rule.nodes(size), turns=rule.turns, shared=tables)


def _grid_errors(source: Source, result: Result, draws: Tree, points: int | None) -> np.ndarray:
    """The two errors of `draw_error` for each dataset, from the grids of its components."""
    curves, shares = revisits.marginals(source, result)
    flat = jax.tree.map(lambda leaf: leaf.reshape(shares.size, *leaf.shape[2:]), curves)
    trial = Trial.of(source.space.size, points)
    shared = Static(source.space.continuous), trial
    cost = max(trial.scores.size, draws.fractions[-1][0].size / 8)
    errors = map_datasets(draw_error, draws, flat, shared=shared, cost=cost)
    shares = shares[..., None]
    return np.where(shares > 0, shares * errors.reshape(len(shares), -1, 2), 0.0).sum(axis=1)
