"""Many proper priors on one dataset, from one grid of likelihood values.

Each prior gets its own error estimate and its own verdict on the tails. Where either fails, the
caller fits that posterior afresh.
"""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.trees import take
from jaxpost.inference.diagnostics import tails
from jaxpost.inference.diagnostics.components import Components, Shape
from jaxpost.inference.diagnostics.diagnosis import diagnose
from jaxpost.inference.diagnostics.ridges import points_near
from jaxpost.inference.integrators.base import Integral, Integrator
from jaxpost.inference.integrators.quadrature import Grid
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.density import Lanes
from jaxpost.inference.log_posterior.loading import Loader
from jaxpost.inference.log_posterior.prior_plan import Evaluator
from jaxpost.inference.numerical.marginals import Marginals
from jaxpost.inference.numerical.refinement import Result
from jaxpost.priors.densities import Density
from jaxpost_kernels.arrays import Array, computed_once, xp

_LEAST_PRIORS = 8
_COMPILES_FROM = 2**21  # nodes, over all datasets and priors


def reweighted(
    loader: Loader, evaluator: Evaluator, grid: Integrator, wanted: np.ndarray
) -> Iterator[Result]:
    """The posteriors that one grid for each dataset can settle, if it has many proper priors."""
    count, plan = len(loader.rows.sizes), loader.plan
    are_proper = plan.log_mass == 0 and plan.laws and loader.exponents == (1, 1)
    if not (isinstance(grid, Grid) and are_proper and len(wanted) >= _LEAST_PRIORS * count):
        return
    by_dataset = np.argsort(loader.owners, kind="stable").reshape(count, -1)
    priors = by_dataset.shape[1]
    middles, nodes = by_dataset[:, priors // 2], grid.nodes(loader.space.size) * priors
    for positions in loader.batches(middles[wanted[middles]], 1 + priors // 8):
        batch = loader.load(positions, evaluator)
        diagnosis = diagnose(batch, None, np.zeros((1, 0)), is_proper=loader.is_surely_proper)
        for every in diagnosis.groups:
            group = every.take(diagnosis.causes[every.positions] == 0)
            if len(group.discrete) > 1 or not len(group.positions):
                continue
            posterior, shape = group.flattened(batch.posterior.take(group.positions), grid.detail)
            at = by_dataset[loader.owners[positions[group.positions]]]
            integral, divergent = posterior.map(
                _under_each_prior,
                shape,
                loader.laws_at(at),
                nodes=nodes // 2,
                shared=(grid,),
                compiles_from=_COMPILES_FROM / nodes,
            )
            good = np.nonzero(integral.error <= loader.tolerance)
            if len(good[0]):
                some = dataclasses.replace(group, profiles=None).take(good[0])
                some = dataclasses.replace(some, positions=at[good], divergent=divergent[good])
                yield _result(some, evaluator, grid, take(integral, good))


def _result(group: Components, evaluator: Evaluator, grid: Grid, integral: Integral) -> Result:
    count = len(group.positions)
    # The old mode serves as a start, but its log-density is that under another prior.
    modes = group.modes._replace(log_density=np.full((count, 1), np.nan))
    marginals = Marginals(take(integral.curves, (slice(None), None)), np.ones((count, 1)))
    numbers = integral.summary, integral.log_mass, integral.error, np.zeros(count, np.int8)
    return Result(dataclasses.replace(group, modes=modes), evaluator, grid, marginals, *numbers)


def _under_each_prior(
    posterior: LogPosterior, shape: Shape, priors: tuple[Density, ...], grid: Grid
) -> tuple[Integral, Array]:
    """Integrals on the grid of each posterior's own prior, and the moments that diverge.

    The leaves of `priors`, and those of the results, lead with (datasets, priors).
    """
    assert shape.profiles is not None
    space, profiles, count = posterior.space, shape.profiles, len(posterior)
    slices = grid.evaluated(posterior, shape, space.size)
    nodes = slices.points.swapaxes(1, 2).reshape(count, space.size, -1)
    on_profiles = points_near(profiles, shape.mode, space.real_coordinates, beside=False)
    points = computed_once(xp.concatenate([nodes, on_profiles.reshape(count, space.size, -1)], -1))
    before = posterior.evaluate(Lanes.log_prior, points)[:, None]
    after = posterior.under_priors(priors, points)
    # Where the old prior has no mass, nothing is known of the likelihood.
    change = computed_once(xp.where(before > -np.inf, after - before, np.nan))
    at_nodes, shift = xp.split(change, [nodes.shape[-1]], axis=-1)

    slices, profiles = jax.tree.map(lambda leaf: leaf[:, None], (slices, profiles))
    shift = shift.reshape(count, -1, *profiles.log_marginals.shape[2:])
    paths = profiles.paths._replace(log_densities=profiles.paths.log_densities + shift)
    logs = profiles.log_marginals + shift
    # Without the barriers, XLA judges the tails again for each use of the verdict.
    profiles = computed_once(
        profiles._replace(log_marginals=logs, paths=tails.cut_where_unknown(paths))
    )
    report = computed_once(tails.report(space, profiles)._replace(profiles=None))  # type: ignore[arg-type]
    log_masses = slices.log_masses + at_nodes.reshape(count, -1, *slices.log_masses.shape[2:])
    integral = grid.summed(
        space, slices._replace(log_masses=log_masses), report.divergent, compares_moments=False
    )
    rises = (logs - logs[..., :1] >= thresholds.REWEIGHTED_RISE) & (profiles.distances < 1e3)
    is_sound = (report.cause == 0) & ~report.rises_again & ~rises.any(axis=(-3, -2, -1))
    axis = jax.tree.map(lambda a: xp.broadcast_to(a, report.divergent.shape[:3]), slices.axis)
    error = xp.where(is_sound, integral.error, np.inf)
    return integral._replace(
        curves=integral.curves._replace(axis=axis), error=error
    ), report.divergent
