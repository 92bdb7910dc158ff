"""Many proper priors on one dataset, from one grid of likelihood values. Traceable.

Each prior gets its own error estimate and its own verdict on the tails. Where either fails, the
caller fits that posterior afresh.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.engines.rules.base import Estimate, Survey
from jaxpost.engines.rules.quadrature import Grid
from jaxpost.survey import existence, ridges
from jaxpost.targets.factors import Factor
from jaxpost.targets.target import Target

_FURTHEST_RISE = 3.0  # in log mass, from the old peak to any station


@dataclasses.dataclass(frozen=True)
class Reweighting:
    """On the grid of the target's own prior."""

    grid: Grid

    def __call__(
        self, target: Target, survey: Survey, priors: tuple[Factor, ...]
    ) -> tuple[Estimate, Array]:
        """The leaves of `priors` lead with the priors, as do the estimates and the moments lacking."""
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
            # Where the old prior has no mass, nothing is known of the likelihood.
            at_nodes, at_stations = jnp.split(
                jnp.where(before > -jnp.inf, change, jnp.nan), [nodes.shape[1]]
            )
            shift = at_stations.reshape(own.log_marginals.shape)
            moved = own._replace(
                log_marginals=own.log_marginals + shift,
                paths=own.paths._replace(heights=own.paths.heights + shift),
            )
            probe = existence.judged(space, existence.cut_where_unknown(moved))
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
