"""Many proper priors on one dataset, from one grid of likelihood values.

Each prior gets its own error estimate and its own verdict on the tails. Where either fails, the
caller fits that posterior afresh.
"""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.trees import take
from jaxpost.engines.ladder import Result
from jaxpost.engines.marginals import Marginals
from jaxpost.engines.rules.base import Estimate, Rule, Survey
from jaxpost.engines.rules.quadrature import Grid
from jaxpost.survey import existence, ridges
from jaxpost.survey.components import Components, survey
from jaxpost.targets.factors import Factor
from jaxpost.targets.planning import Attempt
from jaxpost.targets.source import Source
from jaxpost.targets.target import Target

_LEAST_PRIORS = 8
_FURTHEST_RISE = 3.0  # in log mass, from the old peak to any station


def reweighted(
    source: Source, attempt: Attempt, grid: Rule, wanted: np.ndarray
) -> Iterator[Result]:
    """The posteriors that one grid for each dataset can settle, if it has many proper priors."""
    count, size = len(source.rows.sizes), source.space.size
    proper = source.plan.log_mass == 0 and source.plan.laws and source.powers == (1, 1)
    if not (isinstance(grid, Grid) and proper and len(wanted) >= _LEAST_PRIORS * count):
        return
    by_dataset = np.argsort(source.owners, kind="stable").reshape(count, -1)
    priors = by_dataset.shape[1]
    middles = by_dataset[:, priors // 2]
    for positions in source.pieces(middles[wanted[middles]], 1 + priors // 8):
        piece = source.piece(positions, attempt)
        with np.errstate(all="ignore"):
            found = survey(piece, None, np.zeros((1, 0)), surely_proper=source.has_discrete_outcome)
        for whole in found.groups:
            group = whole.take(found.causes[whole.positions] == 0)
            if len(group.settings) > 1 or not len(group.positions):
                continue
            members, surveyed = group.members(piece.targets.take(group.positions), grid.detail)
            at = by_dataset[source.owners[positions[group.positions]]]
            nodes = grid.nodes(size) * priors // 6
            each = members.map(
                _Reweighting(grid), Survey(*surveyed), source.laws_at(at), nodes=nodes
            )
            good = np.nonzero(each[0].error <= source.tolerance)
            if len(good[0]):
                own = dataclasses.replace(group, ridges=None).take(good[0])
                yield _result(
                    dataclasses.replace(own, positions=at[good]), attempt, grid, *take(each, good)
                )


def _result(
    group: Components, attempt: Attempt, grid: Grid, estimate: Estimate, lacking: np.ndarray
) -> Result:
    count = len(lacking)
    # The old peak serves as a start, but its height is that under another prior.
    peaks = group.peaks._replace(height=np.full((count, 1), np.nan))
    group = dataclasses.replace(group, peaks=peaks, lacking=lacking)
    marginals = Marginals(take(estimate.curves, (slice(None), None)), np.ones((count, 1)))
    numbers = estimate.summary, estimate.log_mass, estimate.error, np.zeros(count, np.int8)
    return Result(group, attempt, grid, marginals, *numbers)


@dataclasses.dataclass(frozen=True)
class _Reweighting:
    """On the grid of the target's own prior."""

    grid: Grid

    def __call__(
        self, target: Target, survey: Survey, priors: tuple[Factor, ...]
    ) -> tuple[Estimate, Array]:
        """Estimates, and the moments that they lack, along the first axis of `priors`."""
        assert survey.ridges is not None
        own, space = survey.ridges, target.space
        slices = self.grid.all_slices(target, survey)
        nodes = jnp.moveaxis(slices.free, 1, 0).reshape(space.size, -1)
        stations = ridges.points_near(own, survey.peak, space.real_coordinates, False).reshape(
            space.size, -1
        )
        points = jax.lax.optimization_barrier(jnp.hstack([nodes, stations]))
        before = target.log_prior(points)

        def under(factors: tuple[Factor, ...]) -> tuple[Estimate, Array]:
            change = dataclasses.replace(target, own_factors=factors).log_prior(points) - before
            change = jax.lax.optimization_barrier(change)
            # Where the old prior has no mass, nothing is known of the likelihood.
            at_nodes, at_stations = jnp.split(
                jnp.where(before > -jnp.inf, change, jnp.nan), [nodes.shape[1]]
            )
            shift = at_stations.reshape(own.log_marginals.shape)
            moved = own._replace(
                log_marginals=own.log_marginals + shift,
                paths=own.paths._replace(heights=own.paths.heights + shift),
            )
            # Without the barriers, XLA judges the tails again for each use of the verdict.
            moved = jax.lax.optimization_barrier(existence.cut_where_unknown(moved))
            probe = jax.lax.optimization_barrier(existence.judged(space, moved))
            logs = slices.log_masses + at_nodes.reshape(slices.log_masses.shape)
            estimate = self.grid.summed(
                space, slices._replace(log_masses=logs), probe.lacking, compare=False
            )
            rise = jnp.nanmax(
                moved.log_marginals - moved.log_marginals[..., :1],
                where=own.distances < 1e3,
                initial=0,
            )
            sound = (probe.cause == 0) & ~probe.bumpy & (rise < _FURTHEST_RISE)
            return estimate._replace(error=jnp.where(sound, estimate.error, jnp.inf)), probe.lacking

        return jax.vmap(under)(priors)
