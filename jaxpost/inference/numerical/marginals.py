"""Questions about marginals that are mixtures of tabulated densities.

A posterior has one component unless it has several modes or discrete parameters.
"""

from typing import NamedTuple

import numpy as np

from jaxpost.core.trees import Static
from jaxpost.inference.integrators.base import SUMMARY_LEVELS, moments_of, values_at
from jaxpost_kernels import intervals
from jaxpost_kernels.arrays import Array, iterate, xp
from jaxpost_kernels.curves import Cumulative, Curve

_BISECTIONS, _ZOOMS = 64, 4


class Marginals(NamedTuple):
    """The marginals of the unconstrained coordinates of each posterior."""

    curves: Curve
    """(posteriors, components, coordinates); None if they were not kept."""
    weights: Array
    """(posteriors, components)."""

    def cdf(self, x: Array) -> Array:
        """P(X <= x), for x shaped (posteriors, coordinates, points)."""
        return self._cdf(Cumulative.of(self.curves.roots), x)

    def quantile(self, areas: Array) -> Array:
        """(posteriors, coordinates, points), for areas of that shape or for one row of them."""
        tables = Cumulative.of(self.curves.roots)
        each = self.curves.axis.position(
            tables.quantile(areas[:, None] if areas.ndim > 1 else areas)
        )[0]
        if self.weights.shape[1] == 1:
            return each[:, 0]

        def bisect(ends: tuple[Array, Array], _lanes: Array) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            is_short = self._cdf(tables, middle) < areas
            return xp.where(is_short, middle, ends[0]), xp.where(is_short, ends[1], middle)

        has_mass = self.weights[..., None, None] > 0
        low = xp.where(has_mass, each, np.inf).min(axis=1)
        high = xp.where(has_mass, each, -np.inf).max(axis=1)
        return iterate([bisect], (low, high), lambda _, lanes: lanes >= 0, _BISECTIONS)[1]

    def _cdf(self, tables: Cumulative, x: Array) -> Array:
        each, weights = (
            tables.below(self.curves.axis.fraction(x[:, None])),
            self.weights[..., None, None],
        )
        return xp.where(weights > 0, weights * each, 0.0).sum(axis=1)


def summary(space: Static, marginals: Marginals, divergent: Array) -> Array:
    """(posteriors, coordinates, 5), as in an `Integral`."""
    curves, of_components = marginals.curves, marginals.weights[..., None, None]
    nodes, weights = (
        each.swapaxes(1, 2).reshape(len(each), space.value.size, -1)
        for each in (curves.nodes, xp.where(of_components > 0, of_components * curves.weights, 0.0))
    )
    moments = moments_of(values_at(space.value, nodes), weights, divergent)
    return xp.concatenate([moments, quantiles((space, SUMMARY_LEVELS), marginals)], axis=-1)


def quantiles(shared: tuple[Static, Array], marginals: Marginals) -> Array:
    """(posteriors, coordinates, levels). The levels 0 and 1 give the ends of the domain."""
    space, levels = shared[0].value, shared[1]
    free = xp.where(levels == 0, -np.inf, xp.where(levels == 1, np.inf, marginals.quantile(levels)))
    return values_at(space, free)


def areas_below(shared: tuple[Static, None], marginals: Marginals, values: Array) -> Array:
    """P(X <= x), for values (posteriors, coordinates, points) in or outside their domains."""
    space = shared[0].value
    low, high = values_at(space, np.tile([-np.inf, np.inf], (space.size, 1))).T[..., None]
    inside = marginals.cdf(space.unconstrain(values.swapaxes(1, 2)).swapaxes(1, 2))
    return xp.where(values <= low, 0.0, xp.where(values >= high, 1.0, inside))


def shortest_interval(shared: tuple[Static, Array], marginals: Marginals) -> Array:
    """(posteriors, coordinates, 2)."""
    space, level = shared[0].value, shared[1]

    def ends(below: Array, _above: Array) -> Array:
        return values_at(space, marginals.quantile(below))

    blank = xp.zeros_like(marginals.curves.axis.centre[:, 0])
    return intervals.shortest(ends, level, blank, _ZOOMS)
