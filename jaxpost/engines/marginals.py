"""Questions about marginals that are mixtures of curves, for one dataset. Traceable.

A posterior has one component unless it has several peaks or discrete parameters.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.trees import Static, take
from jaxpost.engines.rules.base import SUMMARY_LEVELS, moments_of, values_at
from jaxpost_kernels.curves import Cumulative, Curve

_BISECTIONS, _ZOOMS = 64, 4


class Marginals(NamedTuple):
    """Of the unbounded coordinates."""

    curves: Any
    """A `Curve` with leaves (components, coordinates, ...); None where it was not kept."""
    shares: Any

    def below(self, x: Array) -> Array:
        """P(X <= x), for x shaped (coordinates, points)."""
        return self._mixed(jax.vmap(jax.vmap(Cumulative.of))(self.curves.roots), x)

    def quantile(self, areas: Array) -> Array:
        """(coordinates, points), for areas of that shape."""
        each = jax.vmap(jax.vmap(Curve.quantile), (0, None))(self.curves, areas)
        if len(self.shares) == 1:
            return each[0]
        tables, has_mass = (
            jax.vmap(jax.vmap(Cumulative.of))(self.curves.roots),
            (self.shares > 0)[:, None, None],
        )

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            short = self._mixed(tables, middle) < areas
            return jnp.where(short, middle, ends[0]), jnp.where(short, ends[1], middle)

        ends = (
            jnp.where(has_mass, each, jnp.inf).min(axis=0),
            jnp.where(has_mass, each, -jnp.inf).max(axis=0),
        )
        return lax.fori_loop(0, _BISECTIONS, halve, ends)[1]

    def _mixed(self, tables: Cumulative, x: Array) -> Array:
        def one(curve: Curve, table: Cumulative, x: Array) -> Array:
            return table.below(curve.axis.fraction(x))

        each, shares = (
            jax.vmap(jax.vmap(one), (0, 0, None))(self.curves, tables, x),
            self.shares[:, None, None],
        )
        return jnp.where(shares > 0, shares * each, 0.0).sum(axis=0)


def summary(space: Static, marginals: Marginals, lacking: Array) -> Array:
    """(coordinates, 5), as in an `Estimate`."""
    nodes, weights = jax.vmap(jax.vmap(lambda curve: (curve.nodes, curve.weights)))(
        marginals.curves
    )
    shares, size = marginals.shares[:, None, None], nodes.shape[1]
    nodes, weights = (
        a.swapaxes(0, 1).reshape(size, -1)
        for a in (nodes, jnp.where(shares > 0, shares * weights, 0.0))
    )
    moments = moments_of(values_at(space.value, nodes), weights, lacking)
    return jnp.concatenate(
        [moments, quantiles((space, jnp.asarray(SUMMARY_LEVELS)), marginals)], axis=1
    )


def quantiles(shared: tuple[Static, Array], marginals: Marginals) -> Array:
    """(coordinates, levels). The levels 0 and 1 give the ends of the domain."""
    space, levels = shared[0].value, shared[1][None]
    free = marginals.quantile(jnp.broadcast_to(levels, (space.size, levels.size)))
    return values_at(space, jnp.where(levels == 0, -jnp.inf, jnp.where(levels == 1, jnp.inf, free)))


def areas_below(shared: tuple[Static, None], marginals: Marginals, values: Array) -> Array:
    """P(X <= x), for values shaped (coordinates, points), which may lie outside their domains."""
    space = shared[0]
    low, high = values_at(space.value, jnp.tile(np.array([-np.inf, np.inf]), (len(values), 1))).T[
        ..., None
    ]
    inside = marginals.below(jax.vmap(space.value.unconstrain, 1, 1)(values))
    return jnp.where(values <= low, 0.0, jnp.where(values >= high, 1.0, inside))


def shortest_interval(shared: tuple[Static, Array], marginals: Marginals) -> Array:
    """(coordinates, 2), by ever finer searches over the logit of the lower tail's share."""
    space, level = shared[0].value, shared[1]
    rows, steps = np.arange(space.size), np.linspace(-1, 1, 17)

    def zoom(state: tuple[Array, Array], reach: Array) -> tuple[tuple[Array, Array], None]:
        logits = state[0][:, None] + reach * steps[None]
        below = (1 - level) * jax.nn.sigmoid(logits)
        ends = values_at(space, marginals.quantile(jnp.hstack([below, below + level])))
        low, high = jnp.split(ends, 2, axis=1)
        best = jnp.argmin(high - low, axis=1)
        return (logits[rows, best], take(jnp.stack([low, high], axis=-1), (rows, best))), None

    start = jnp.zeros(space.size), jnp.zeros((space.size, 2))
    return lax.scan(zoom, start, 16 / 8.0 ** jnp.arange(_ZOOMS))[0][1]
