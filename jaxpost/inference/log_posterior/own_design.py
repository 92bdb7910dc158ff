"""Priors that depend on each dataset's own inputs, and so exist only at the nodes of a fit."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core.trees import Static, Tree, pytree, static, take
from jaxpost.families.base import Family
from jaxpost.inference.log_posterior.rows import Blocks
from jaxpost.priors.densities import COMPILES_FROM, Density, Nodes
from jaxpost.priors.objective import Objective
from jaxpost_kernels.arrays import Array, is_jax, xp

_POINTS_AT_ONCE = 2**20  # times the values in a design, of which each point gets a copy


class _OfOwnDesign(Density):
    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        raise TypeError("This prior needs the inputs of a dataset.")


@pytree
class ByIntegration(_OfOwnDesign):
    """An objective prior that is integrated afresh at each node."""

    template: Objective
    """The prior without any rows, so that its shape does not depend on them."""
    row_cost: int = static()

    @staticmethod
    def of(prior: Objective) -> "ByIntegration":
        """The factor that applies this prior's rule to each dataset's own inputs."""
        design, empty = prior.design, np.zeros(0)
        blank = dataclasses.replace(
            design, rows=dict.fromkeys(design.rows, empty), weights=empty, cost=1
        )
        row_cost = max(1, prior.cost // design.weights.shape[1])
        return ByIntegration(dataclasses.replace(prior, design=blank), row_cost)

    @property
    def integrates(self) -> bool:
        return True

    def at_nodes(self, nodes: Nodes) -> Array:
        assert nodes.design is not None
        lanes, count, _ = nodes.free.shape
        prior, points = (
            dataclasses.replace(self.template, slack=nodes.slack),
            nodes.points(self.template.space),
        )
        design = {name: nodes.design[0][name] for name in prior.design.rows}, nodes.design[1]
        if is_jax(points):
            rows = take(design, np.arange(lanes).repeat(count))
            return _integrated((prior, Static(nodes.thorough)), points, rows).reshape(lanes, count)
        values, size = np.full(len(points), np.nan), sum(a[0].size for a in jax.tree.leaves(design))
        for thorough in (False, True)[: 1 + nodes.thorough]:
            wanted = np.flatnonzero(np.isnan(values) & np.isfinite(points).all(axis=1))
            length = max(1, _POINTS_AT_ONCE // size)
            for some in (wanted[k : k + length] for k in range(0, len(wanted), length)):
                values[some] = map_batches(
                    _integrated,
                    points[some],
                    take(design, some // count),
                    shared=(prior, Static(thorough)),
                    cost=self.row_cost * design[1][0].size,
                    compiles_from=np.inf if thorough else COMPILES_FROM * len(some) / len(wanted),
                )
        return values.reshape(lanes, count)


@pytree
class ByFormula(_OfOwnDesign):
    """A built-in model's closed form of Jeffreys' rule."""

    family: Family = static()
    cut_off: float | str | None = static(default=None)
    """Where outcomes are censored: a number, or the name of the input that holds it."""

    def at_nodes(self, nodes: Nodes) -> Array:
        def of_lane(free: Array, design: Tree) -> Array:
            rows, weights = Blocks(*design).flat()
            if self.cut_off is not None:
                limit = rows[self.cut_off] if isinstance(self.cut_off, str) else self.cut_off
                rows = {"cut-off": jnp.broadcast_to(limit, weights.shape)}
            return self.family.jeffreys_for_design(free.T, rows, weights)

        return jax.vmap(of_lane)(nodes.free, nodes.design)


def _integrated(shared: tuple[Objective, Static], points: Array, rows: Tree) -> Array:
    prior, thorough = shared
    design = dataclasses.replace(prior.design, rows=rows[0], weights=rows[1])
    values, causes = dataclasses.replace(prior, design=design).evaluate(
        points, thorough=thorough.value
    )
    return xp.where(causes > 0, np.nan, values)
