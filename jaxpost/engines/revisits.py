"""What needs the rows again: modes, points far out, and the curves of a huge batch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.core.trees import Static
from jaxpost.engines.ladder import Result, estimated
from jaxpost.engines.marginals import Marginals
from jaxpost.engines.rules.base import Survey
from jaxpost.survey import peaks, ridges
from jaxpost.survey.components import Components
from jaxpost.survey.ridges import Detail, Paths
from jaxpost.targets.planning import Attempt
from jaxpost.targets.source import Source
from jaxpost.targets.target import Target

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
