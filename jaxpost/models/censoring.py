"""Censoring and truncation around any model with a one-dimensional outcome.

The probability of a range of outcomes comes from the density by quadrature, so no CDF is needed.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.domains import Domain, Vector, real
from jaxpost.core.model import Cells, Input, Model, Shapes, Values, check_model
from jaxpost.information.integrate import first_sums, redone
from jaxpost.information.site import Site
from jaxpost.models.wrapper import Wrapper

Limit = float | str | None
"""A number, or the name of a new input that holds one for each row."""


@dataclass(frozen=True)
class Observed(Wrapper):
    """Outcomes outside [lower, upper] never reach the data; some others are only bracketed."""

    lower: Limit = None
    upper: Limit = None
    left: Limit = None
    right: Limit = None
    edges: tuple[float, ...] | str | None = None
    edge_count: int = 0

    @property
    def name(self) -> str:
        cut = "truncated " if (self.lower, self.upper) != (None, None) else ""
        return f"{'censored ' if self._is_censored else ''}{cut}{self.base.name}"

    @property
    def inputs(self) -> Mapping[str, Input]:
        limits = (self.lower, self.upper, self.left, self.right)
        added = {limit: Input(None) for limit in limits if isinstance(limit, str)}
        if isinstance(self.edges, str):
            added[self.edges] = Input(Vector(real, self.edge_count))
        return {**added, **self.base.inputs}

    def sized(self, shapes: Shapes) -> Model:
        count = shapes[self.edges][0] if isinstance(self.edges, str) else self.edge_count
        return dataclasses.replace(self, base=self.base.sized(shapes), edge_count=count)

    def support(self, values: Values) -> Domain:
        return self.base.support(values)

    def uncensored(self) -> Model:
        is_truncated = (self.lower, self.upper) != (None, None)
        return Observed(self.base, self.lower, self.upper) if is_truncated else self.base

    def cells(self, values: Values) -> Cells:
        discrete = self.base.support(values).discrete

        def cut(limit: Limit, *, belongs_above: bool) -> list[Array]:
            if limit is None:
                return []
            at = jnp.asarray(values[limit] if isinstance(limit, str) else limit, float)
            if discrete and belongs_above:
                return [jnp.where(jnp.isfinite(at), at - 1e-12 * (1 + jnp.abs(at)), at)]
            return [at]

        lower, upper = cut(self.lower, belongs_above=True), cut(self.upper, belongs_above=False)
        left, right = cut(self.left, belongs_above=False), cut(self.right, belongs_above=True)
        edges = values[self.edges] if isinstance(self.edges, str) else jnp.asarray(self.edges or [])
        inner = [*left, *jnp.sort(edges), *right]
        bounds = lower[0] if lower else -jnp.inf, upper[0] if upper else jnp.inf
        cuts = jax.lax.cummax(jnp.stack([*lower, *(jnp.clip(c, *bounds) for c in inner), *upper]))
        seen = [False] * (len(inner) + 1)
        seen[len(left)] = self.edges is None
        outside = (False,) * len(lower), (False,) * len(upper)
        kept = (*outside[0], *[True] * len(seen), *outside[1])
        return Cells(self.base, cuts, kept, (*outside[0], *seen, *outside[1]))

    def log_density(self, y: Array, values: Values) -> Array:
        """The density of a value that is seen, or the probability of the cell that y lies in."""
        cells = self.cells(values)
        cuts = jnp.concatenate([jnp.array([-jnp.inf]), cells.cuts, jnp.array([jnp.inf])])
        cell = (y > cells.cuts).sum()
        if self.right is not None:  # a value at the limit is censored
            limit = values[self.right] if isinstance(self.right, str) else self.right
            last = len(cells.kept) - 1 - (self.upper is not None)
            cell = jnp.where(y >= limit, jnp.maximum(cell, last), cell)
        if self.lower is not None:
            cell = jnp.where(y == cells.cuts[0], jnp.maximum(cell, 1), cell)
        result = self.base.log_density(y, values)
        if self._is_censored:
            bracketed = _log_probability(self.base, values, jnp.stack([cuts[cell], cuts[cell + 1]]))
            result = jnp.where(jnp.asarray(cells.resolved)[cell], result, bracketed)
        if not all(cells.kept):
            span = np.flatnonzero(cells.kept)[[0, -1]] + [0, 1]
            result -= _log_probability(self.base, values, cuts[span])
        return jnp.where(jnp.asarray(cells.kept)[cell], result, -jnp.inf)

    @property
    def _is_censored(self) -> bool:
        return (self.left, self.right, self.edges) != (None, None, None)


def censored(
    model: Model,
    *,
    left: Limit = None,
    right: Limit = None,
    edges: Sequence[float] | str | None = None,
) -> Model:
    """The model of outcomes that are sometimes known only to lie in a range.

    Args:
        model: A model with a one-dimensional outcome.
        left: An outcome at or below this is known only to be so.
        right: An outcome at or above this is known only to be so.
        edges: Interval censoring: only the interval (edge, next edge] of each outcome is known.

    Each may be a string instead, which names a new input, so that rows can differ.
    """
    if edges is not None and not isinstance(edges, str):
        edges = tuple(sorted(map(float, edges)))
    if edges is not None and (left, right) != (None, None):
        raise ValueError("With `edges`, the first and last are the left and right limits already.")
    if edges == () or (left, right, edges) == (None, None, None):
        raise ValueError("censored() needs `left`, `right` or `edges`.")
    return _observed(model, ("left", "right"), left=left, right=right, edges=edges)


def truncated(model: Model, *, lower: Limit = None, upper: Limit = None) -> Model:
    """The model of outcomes that are recorded only if lower <= y <= upper.

    Each limit is a number, or a string that names a new input.
    """
    if (lower, upper) == (None, None):
        raise ValueError("truncated() needs `lower` or `upper`.")
    return _observed(model, ("lower", "upper"), lower=lower, upper=upper)


def _observed(model: Model, pair: tuple[str, str], **limits: Any) -> Model:
    check_model(model)
    if model.outcome_ndim:
        raise ValueError("Only a one-dimensional outcome can be censored or truncated.")
    for name in pair:
        if limits[name] in model.parameters:
            raise ValueError(f"A limit must be known, but {limits[name]!r} is a parameter.")
        if not isinstance(limits[name], str | None):
            limits[name] = float(limits[name])
            if math.isnan(limits[name]):
                raise ValueError(f"{name} is NaN.")
    low, high = (limits[name] for name in pair)
    if isinstance(low, float) and isinstance(high, float) and low >= high:
        raise ValueError(f"{pair[0]} must be below {pair[1]}, not {low} and {high}.")
    observed = model if isinstance(model, Observed) else Observed(model)
    given = {name: limit for name, limit in limits.items() if limit is not None}
    if any(getattr(observed, name) is not None for name in given):
        raise ValueError(f"{model.name} has such a limit already.")
    return dataclasses.replace(observed, **given)


def _log_probability(model: Model, values: Values, window: Array) -> Array:
    """log P(window[0] < y <= window[1]); NaN if the integral does not settle."""
    site = Site.of(model, values, model.parameters)
    first = first_sums(site, window)
    unsettled = ~(first.error < 1e-7) & (window[0] < window[1])
    sums = redone(unsettled, first, site, window)
    return jnp.where(sums.error > 1e-6, jnp.nan, sums.log_scale + jnp.log(sums.moments[0, 0]))
