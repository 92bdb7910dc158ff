"""The samplers of numerical posteriors, which go through the rows again, a few at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.batch.draws import Sampler
from jaxpost.core import thresholds
from jaxpost.core.trees import Static, Tree, take
from jaxpost.inference.diagnostics.components import Shape, flattened
from jaxpost.inference.integrators.base import Integrator
from jaxpost.inference.integrators.conditionals import COMPILES_FROM, Conditionals
from jaxpost.inference.integrators.draw_check import DrawError, Trial, draw_error
from jaxpost.inference.integrators.laplace import Laplace
from jaxpost.inference.integrators.quadrature import Grid
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.loading import Loader
from jaxpost.inference.numerical import revisits
from jaxpost.inference.numerical.refinement import Result
from jaxpost.inference.numerical.samplers import MergedPool, Mixture
from jaxpost_kernels.sobol import sobol

_TRIAL_POINTS = (None, 2**15, 2**16, 2**17)  # for each grid of draws in turn
_SAMPLER_VALUES = 2**21
_FEW_DRAWS, _SMALL_POOL, _LARGE_POOL, _POOL_VALUES = 2**12, 2**16, 2**20, 2**23

Samplers = Iterator[tuple[np.ndarray, Sampler]]


def draw_tolerance(tolerance: float) -> float:
    """The error allowed in the draws of a fit with this tolerance."""
    return max(tolerance, thresholds.LEAST_DRAW_TOLERANCE)


def samplers(loader: Loader, result: Result, draws: int) -> Samplers:
    """The samplers for the datasets of one result, a bounded number at a time."""
    if len(result.components.discrete) > 1 and not isinstance(result.integrator, Grid | Laplace):
        return (_merged(loader, result.take([k]), draws) for k in range(len(result.error)))
    return _by_component(loader, result, result.integrator.for_draws(draws), _TRIAL_POINTS)


def _by_component(
    loader: Loader, result: Result, integrator: Integrator, trials: Sequence[int | None]
) -> Samplers:
    """The draws of a grid are checked at the first of the `trials`, and if need be refined."""
    size, parts = loader.space.size, len(result.components.discrete)
    length = max(1, _SAMPLER_VALUES // (integrator.nodes(size) * size * parts))
    finer = integrator.finer(size, parts) if isinstance(integrator, Grid) and trials[1:] else None
    allowed, pending = thresholds.DRAW_MARGIN * draw_tolerance(loader.tolerance), []
    for start in range(0, len(result.error), length):
        some = result.take(slice(start, start + length))
        group, weights = some.components, some.marginals.weights
        draws = integrator.draws(*_parts(loader, some, integrator))
        errors = DrawError.none(len(weights))
        if isinstance(draws, Conditionals):
            errors = _errors(loader, some, draws, trials[0 if finer else -1])
        discrete = np.broadcast_to(group.discrete, (len(weights), *group.discrete.shape))
        areas = weights.cumsum(axis=1)
        sampler = Mixture(group.by_dataset(draws), areas, discrete, errors, loader.space)
        is_done = (np.maximum(*errors) <= allowed) | (finer is None)
        pending.append(start + np.flatnonzero(~is_done))
        if is_done.any():
            yield group.positions[is_done], sampler if is_done.all() else take(sampler, is_done)
    if finer is not None and len(again := np.concatenate(pending)):
        yield from _by_component(loader, result.take(again), finer, trials[1:])


def _merged(loader: Loader, result: Result, draws: int) -> tuple[np.ndarray, Sampler]:
    """One dataset's pool, to which each component gives points in proportion to its weight.

    A pool for each would take memory in proportion to their number, however small their weights.
    """
    size, group, (weights,) = loader.space.size, result.components, result.marginals.weights
    count = _SMALL_POOL if draws <= _FEW_DRAWS else _LARGE_POOL
    count = min(count, 1 << (_POOL_VALUES // size).bit_length() - 1)
    chosen = np.searchsorted(weights.cumsum()[:-1], sobol(1, count)[0])
    points, (parts, shape) = np.empty((size, count)), _parts(loader, result, result.integrator)
    for k in np.unique(chosen):
        places = np.flatnonzero(chosen == k)
        integrator = result.integrator.for_draws(math.ceil(len(places) / 8))
        pool: Tree = take(integrator.draws(parts.take([k]), take(shape, [k])), 0)
        # Rising areas keep the points block by block, as they are in the pool.
        picked = np.searchsorted(pool.areas[:-1], (np.arange(len(places)) + 0.5) / len(places))
        points[:, places] = pool.points[:, picked]
    merged = MergedPool(points, chosen.astype(np.int32), group.discrete, loader.space)
    return group.positions, take(merged, None)


def _parts(loader: Loader, result: Result, integrator: Integrator) -> tuple[LogPosterior, Shape]:
    posterior = loader.load(result.components.positions, result.evaluator).posterior
    return result.components.flattened(posterior, integrator.detail)


def _errors(loader: Loader, result: Result, draws: Conditionals, points: int | None) -> DrawError:
    """The errors of each dataset's draws, from the grids of its components."""
    curves, weights = revisits.marginals(loader, result)
    trial = Trial.of(loader.space.size, points)
    cost = max(trial.scores.size, draws.fractions[-1][0].size / 8)
    errors = map_batches(
        draw_error,
        draws,
        flattened(curves),
        shared=(Static(loader.space.continuous), trial),
        cost=cost,
        compiles_from=COMPILES_FROM * cost,
    )
    each = (np.where(weights > 0, error.reshape(weights.shape), 0.0) for error in errors)
    return DrawError(*((weights * error).sum(axis=1) for error in each))
