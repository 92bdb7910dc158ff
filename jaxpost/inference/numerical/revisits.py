"""What needs the rows again: modes, points far out, and the curves of a huge batch."""

import jax
import numpy as np

from jaxpost.core.space import Space
from jaxpost.inference.diagnostics.components import Components, Shape
from jaxpost.inference.diagnostics.modes import declared_modes
from jaxpost.inference.diagnostics.profiles import Detail, Paths
from jaxpost.inference.diagnostics.ridges import points_near
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.loading import Loader
from jaxpost.inference.log_posterior.prior_plan import Evaluator
from jaxpost.inference.numerical.marginals import Marginals
from jaxpost.inference.numerical.refinement import Result, by_component
from jaxpost_kernels.arrays import Array, xp

_BESIDE_PROFILES_UP_TO = 6  # coordinates


@np.errstate(all="ignore")
def modes(loader: Loader, evaluator: Evaluator, group: Components) -> tuple[np.ndarray, np.ndarray]:
    """The highest of the components' modes (datasets, elements), and the log-density there."""
    parts, shape = group.flattened(loader.load(group.positions, evaluator).posterior, Detail.NONE)
    free, _, logs = group.by_dataset(declared_modes(parts.replace(modes=None), shape.mode))
    logs = np.where(group.has_mass & ~np.isnan(logs), logs, -np.inf)
    best = logs.argmax(axis=1)
    return _points(loader.space, free[np.arange(len(best)), best], group.discrete[best]), logs.max(
        axis=1
    )


def marginals(loader: Loader, result: Result) -> Marginals:
    """The marginals of a result with their curves, also if those were not kept."""
    if result.marginals.curves is not None:
        return result.marginals
    posterior = loader.load(result.components.positions, result.evaluator).posterior
    integral = by_component(posterior, result.components, result.integrator, loader.tolerance)
    return result.marginals._replace(curves=integral.curves)


def far_points(loader: Loader, result: Result) -> tuple[np.ndarray, Paths]:
    """Points (datasets, elements, paths * points) on and beside every profile, and their paths."""
    group, count = result.components, len(result.error)
    posterior = loader.load(group.positions, result.evaluator).for_tails
    parts, shape = group.flattened(posterior, Detail.SPARSE)
    points, paths = group.by_dataset(parts.map(_far_points, shape, nodes=50 * loader.space.size**2))
    paths = paths._replace(closed=paths.closed | ~group.has_mass[..., None])
    points = points.reshape(count, -1, points.shape[-1]).swapaxes(1, 2)
    return points, jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[3:]), paths)


def _points(space: Space, free: Array, discrete: Array) -> Array:
    return space.pack(space.values(free, discrete))


def _far_points(posterior: LogPosterior, shape: Shape) -> tuple[Array, Paths]:
    assert shape.profiles is not None
    space, paths, count = posterior.common.likelihood.space, shape.profiles.paths, len(posterior)
    beside = 1 < space.size <= _BESIDE_PROFILES_UP_TO
    free = points_near(shape.profiles, shape.mode, space.real_coordinates, beside=beside)
    flat, offsets = free.reshape(count, space.size, -1), free.shape[4]
    logs = posterior(flat).reshape(count, *free.shape[2:])
    logs = logs + (paths.log_densities - logs[..., 0, :])[..., None, :]
    paths = jax.tree.map(lambda a: xp.repeat(a.reshape(count, -1, *a.shape[3:]), offsets, 1), paths)
    points = _points(space, flat.swapaxes(1, 2), posterior.each.discrete[:, None])
    return points, paths._replace(log_densities=logs.reshape(paths.reach.shape))
