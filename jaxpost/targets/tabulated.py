"""An interpolated prior as a factor of a target, continued beyond where it can be integrated.

Far from the origin the outcomes overflow, or the score is lost to rounding, and yet the tails of a
posterior lead there. An objective prior tends to a power law, which is a straight line in unbounded
coordinates. So a table that has become straight by its edge is continued, unless a direct value
that can be had further out contradicts that.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.core.trees import pytree, static
from jaxpost.priors.densities import Formula
from jaxpost.priors.table import TOLERANCE, Table, constrained
from jaxpost.targets.factors import Nodes

_STEP = 0.5
_BEND_PER_SLACK, _SLOPE_ERROR = 15.0, 0.03
_FURTHER = np.array([0.5, 1, 2, 3, 5, 8, 12, 20, 35, 60])
_LEAST_STRAIGHT_RANGE = 6.0


@pytree
class OfTable:
    """The table without its fallback."""

    table: Table
    box: Any
    """(2, curved coordinates): the ends of a range in which every piece is sound."""
    continued: bool = static()

    def at(self, nodes: Nodes) -> Array:
        return nodes.each(lambda free, _: self.at_free(free, nodes.slack))

    def at_free(self, free: Array, slack: Any) -> Array:
        """NaN beyond an edge at which the table still bends by more than the slack allows."""
        if not self.continued:
            return self.table.at_free(free)
        axes = np.eye(len(free))[list(self.table.curved)]
        own = jnp.stack([free[k] for k in self.table.curved])
        excess = own - jnp.clip(own, *self.box)
        edge = free - sum(excess[k] * axis for k, axis in enumerate(axes))
        value = total = self.table.at_free(edge)
        for k, axis in enumerate(axes):
            near, far = (
                self.table.at_free(edge - jnp.sign(excess[k]) * n * _STEP * axis) for n in (1, 2)
            )
            bend = value - 2 * near + far
            further = jnp.abs(excess[k]) * (value - near + bend / 2) / _STEP
            total += jnp.where(jnp.abs(bend) < _BEND_PER_SLACK * slack * _STEP**2, further, jnp.nan)
        return total


def of_table(table: Table) -> OfTable:
    """The factor, with as much continuation as the direct density bears out."""
    bare = dataclasses.replace(table, direct=Formula(table.space))
    plain, box = OfTable(bare, None, False), table.sound_box()
    if not table.curved or box is None:
        return plain
    curved, random = list(table.curved), np.random.default_rng(0)
    inside = np.zeros((2, len(curved), len(_FURTHER), table.space.size))
    inside[..., curved] = random.uniform(*box, (*inside.shape[:-1], len(curved)))
    beyond, distances = inside.copy(), np.broadcast_to(_FURTHER, inside.shape[:-1]).ravel()
    for j, k in enumerate(curved):
        beyond[:, j, :, k] = box[:, j, None] + np.array([[-1], [1]]) * _FURTHER
    inside, beyond = (a.reshape(len(distances), -1) for a in (inside, beyond))
    continued = OfTable(bare, box, True)
    within, guessed = np.split(
        map_datasets(_at_free, np.vstack([inside, beyond]), shared=continued), 2
    )
    direct = table.direct.at_points(constrained(table.space, beyond)[0])[0]
    gaps = np.where(np.isfinite(direct), abs(guessed - direct), 0.0)
    if (gaps > _SLOPE_ERROR * distances).any():
        return plain

    # A prior that is straight throughout needs no table at all.
    terms = np.column_stack([inside[:, curved], np.ones(len(inside))])
    slopes = np.round(12 * np.linalg.lstsq(terms, within)[0][:-1]) / 12
    offsets = np.append(within - inside[:, curved] @ slopes, guessed - beyond[:, curved] @ slopes)
    straight = np.ptp(offsets[: len(inside)]) < TOLERANCE and np.ptp(offsets) < 1e-3
    if not (straight and np.diff(box, axis=0).min() >= _LEAST_STRAIGHT_RANGE and gaps.max() < 1e-3):
        return continued
    whole = np.array(table.slopes)
    whole[curved] = slopes
    return OfTable(Table(bare.direct, whole, offsets[:1], ()), None, False)


def _at_free(factor: OfTable, free: Array) -> Array:
    return factor.at_free(free, 1e-3)
