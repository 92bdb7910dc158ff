"""Censoring and truncation around any model with a one-dimensional outcome.

The probability of a range of outcomes comes from the density by quadrature, so no CDF is needed.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.core import thresholds
from jaxpost.core.domains import Domain, Interval, Vector, extended_real
from jaxpost.core.model import OUTCOME, Cells, Input, Model, Shapes, Values, check_model
from jaxpost.core.status import Cause
from jaxpost.information.integrate import log_mass
from jaxpost.information.site import Site
from jaxpost.information.sites import Sites
from jaxpost.models.limits import apart, open_intervals
from jaxpost.models.wrapper import Wrapper

Limit = float | str | None
"""A number, or the name of a new input that holds one for each row."""
EVENT, CUT_OFF = "event", "censor_at"


class Windows(NamedTuple):
    """Ranges (low, high] of the underlying outcome."""

    kept: Any
    """Whether such an outcome reaches the data at all."""
    seen: Any
    own: Any
    """The range that the outcome lies in, if it is not seen."""
    span: Any
    """The range to which outcomes are truncated, or None."""


@dataclass(frozen=True)
class Observed(Wrapper):
    """Outcomes outside [lower, upper] never reach the data; some others are only bracketed."""

    lower: Limit = None
    upper: Limit = None
    left: Limit = None
    right: Limit = None
    edges: tuple[float, ...] | str | None = None
    edge_count: int = 0
    event: str | None = None
    """The input that is 1 where the outcome was seen, and 0 where it is a censoring time."""

    @property
    def name(self) -> str:
        cut = "truncated " if self.is_truncated else ""
        return f"{'censored ' if self._is_censored else ''}{cut}{self.base.name}"

    @property
    def inputs(self) -> Mapping[str, Input]:
        limits = (self.lower, self.upper, self.left, self.right)
        added = {limit: Input(None) for limit in limits if isinstance(limit, str)}
        if isinstance(self.right, str):  # a unit that failed needs no cut-off
            default = np.nan if self.event else None
            added[self.right] = Input(None, default, may_be_missing=True)
        if self.event is not None:
            added[self.event] = Input(None)
        if isinstance(self.edges, str):
            added[self.edges] = Input(Vector(extended_real, self.edge_count))
        return {**added, **self.base.inputs}

    def sized(self, shapes: Shapes) -> Model:
        count = shapes[self.edges][0] if isinstance(self.edges, str) else self.edge_count
        return dataclasses.replace(self, base=self.base.sized(shapes), edge_count=count)

    def support(self, values: Values) -> Domain:
        return self.base.support(values)

    def uncensored(self) -> Model:
        return Observed(self.base, self.lower, self.upper) if self.is_truncated else self.base

    @property
    def is_truncated(self) -> bool:
        return (self.lower, self.upper) != (None, None)

    def untruncated(self) -> Model:
        return dataclasses.replace(self, lower=None, upper=None) if self._is_censored else self.base

    def cuts_off(self, known: Values, rows: int) -> np.ndarray:
        return map_datasets(
            _cuts_off, np.zeros(rows), dict(known), shared=self, unoptimised=rows < 2**12
        )

    @property
    def revision(self) -> str | None:
        """For a checkpoint: the way in which limits are read."""
        both_sides = self.left is not None and self.right is not None
        changed = self.is_truncated or both_sides or self.edges is not None
        return "equal, open and idle limits" if changed else None

    def cells(self, values: Values) -> Cells:
        discrete = self.base.support(values).discrete

        def cut(limit: Limit, *, belongs_above: bool) -> list[Array]:
            if limit is None:
                return []
            at = jnp.asarray(_limit(limit, values), float)
            at = jnp.where(jnp.isnan(at), jnp.inf, at)
            if discrete and belongs_above:
                return [jnp.where(jnp.isfinite(at), at - 1e-12 * (1 + jnp.abs(at)), at)]
            return [at]

        lower, upper = cut(self.lower, belongs_above=True), cut(self.upper, belongs_above=False)
        left, right = cut(self.left, belongs_above=False), cut(self.right, belongs_above=True)
        edges = values[self.edges] if isinstance(self.edges, str) else jnp.asarray(self.edges or [])
        inner = [*left, *jnp.sort(edges), *right]
        if may_be_exact := isinstance(self.edges, str) and self.edge_count > 1:
            # A last cell of values that are seen is empty, unless the edges are all equal.
            exact = (edges == edges[0]).all() & jnp.isfinite(edges[0])
            inner = [jnp.where(exact, -jnp.inf, cut) for cut in (*inner, jnp.inf)]
        bounds = lower[0] if lower else -jnp.inf, upper[0] if upper else jnp.inf
        cuts = jax.lax.cummax(jnp.stack([*lower, *(jnp.clip(c, *bounds) for c in inner), *upper]))
        seen = [False] * (len(inner) + 1)
        seen[-1 if may_be_exact else len(left)] = may_be_exact or self.edges is None
        outside = (False,) * len(lower), (False,) * len(upper)
        kept = (*outside[0], *[True] * len(seen), *outside[1])
        return Cells(cuts, kept, (*outside[0], *seen, *outside[1]))

    def cell_model(self) -> Model:
        return self.base

    @property
    def censored_on_right_only(self) -> bool:
        """Whether each row has a cut-off, and nothing else is hidden."""
        return self.right is not None and self == Observed(
            self.base, right=self.right, event=self.event
        )

    def completed(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Censored outcomes are set to their limits, and an event flag sets the right limit."""
        y, done = columns[OUTCOME], dict(columns)
        if self.event is not None:
            assert isinstance(self.right, str)
            limit, event = columns[self.right], columns[self.event]
            y = np.where((event == 0) & np.isnan(y), limit, y)
            limit = np.where(limit == y, np.nextafter(y + 4e-12 * (1 + abs(y)), np.inf), limit)
            done[self.right] = np.where(event == 0, y, limit)
        if isinstance(self.edges, str):
            y, done[self.edges] = open_intervals(y, columns[self.edges], self._is_possible(columns))
        if self.left is not None:
            if self.right is not None and self.event is None:
                done |= apart(y, self.left, self.right, done)
            y = np.where(y < _limit(self.left, done), _limit(self.left, done), y)
        if self.right is not None and self.event is None:
            y = np.where(y > _limit(self.right, done), _limit(self.right, done), y)
        return {**done, OUTCOME: y}

    def _is_possible(self, known: Values) -> Callable[[np.ndarray], np.ndarray]:
        def test(y: np.ndarray) -> np.ndarray:
            faults = [mask for mask, _ in self.base.outcome_faults(y, known)]
            return ~np.any(faults, axis=0)

        return test

    def outcome_faults(self, y: np.ndarray, known: Values) -> Iterator[tuple[np.ndarray, Cause]]:
        yield from self.base.outcome_faults(y, known)
        if self.event is not None:
            event, late = known[self.event], y > _limit(self.right, known)
            yield late | ((event != 0) & (event != 1)), Cause.INCONSISTENT_EVENT
        if self.lower is not None:
            yield y < _limit(self.lower, known), Cause.OUTSIDE_SUPPORT
        if self.upper is not None:
            yield y > _limit(self.upper, known), Cause.OUTSIDE_SUPPORT

    def windows(self, y: Array, values: Values) -> Windows:
        """What is known of one outcome."""
        cells = self.cells(values)
        cuts = jnp.concatenate([jnp.array([-jnp.inf]), cells.cuts, jnp.array([jnp.inf])])
        cell = (y > cells.cuts).sum()
        if self.right is not None:  # a value at the limit is censored
            last = len(cells.kept) - 1 - (self.upper is not None)
            cell = jnp.where(y >= _limit(self.right, values), jnp.maximum(cell, last), cell)
        if self.lower is not None:
            cell = jnp.where(y == cells.cuts[0], jnp.maximum(cell, 1), cell)
        span = None if all(cells.kept) else cuts[np.flatnonzero(cells.kept)[[0, -1]] + [0, 1]]
        own = jnp.stack([cuts[cell], cuts[cell + 1]])
        return Windows(jnp.asarray(cells.kept)[cell], jnp.asarray(cells.resolved)[cell], own, span)

    def log_density(self, y: Array, values: Values) -> Array:
        """The density of a value that is seen, or the probability of the cell that y lies in."""
        kept, seen, own, span = self.windows(y, values)
        result = self.base.log_density(y, values)
        if self._is_censored:
            result = jnp.where(seen, result, log_probability(self.base, values, own))
        if span is not None:
            result -= log_probability(self.base, values, span)
        return jnp.where(kept, result, -jnp.inf)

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

    Each may be a string instead, which names a new input, so that rows can differ. A row whose
    limits are equal to its outcome is an exact value. An infinite or missing edge is an open end.
    """
    if edges is not None and not isinstance(edges, str):
        edges = tuple(sorted({float(edge) for edge in edges if not math.isinf(edge)}))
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
    if low is not None and low == high:
        raise ValueError(
            f"{pair[0]} and {pair[1]} are both {low!r}. For an outcome that is known only to lie "
            f"on one side of a value, write jp.censored(model, edges={low!r})."
        )
    observed = model if isinstance(model, Observed) else Observed(model)
    given = {name: limit for name, limit in limits.items() if limit is not None}
    if any(getattr(observed, name) is not None for name in given):
        raise ValueError(f"{model.name} has such a limit already.")
    return dataclasses.replace(observed, **given)


def with_censoring_keywords(model: Model, known: Values) -> Model:
    """The model, censored on the right if a call gives `event=` or `censor_at=` beyond its own."""
    check_model(model)
    extra = {n for n in (EVENT, CUT_OFF) if known.get(n) is not None}
    extra -= {*model.inputs, *model.parameters}
    if not extra:
        return model
    named_limit = isinstance(model, Observed) and isinstance(model.right, str)
    observed: Any = model if named_limit and extra == {EVENT} else censored(model, right=CUT_OFF)
    return dataclasses.replace(observed, event=EVENT if EVENT in extra else None)


def log_probability(model: Model, values: Values, window: Array) -> Array:
    """log P(window[0] < y <= window[1]), or NaN if the integral does not settle. Traceable."""
    if (by_formula := from_log_tails(model, values, window)) is not None:
        return by_formula
    alone = Sites.alone(Site.of(model, values, model.parameters))
    return log_mass(alone, window[None], thresholds.QUICK_TOLERANCE, thorough=True)[0]


def from_log_tails(model: Model, values: Values, window: Array) -> Array | None:
    """`log_probability` by the model's formula for its tails, or None if it has none."""
    support: Any = model.support(values)
    if not isinstance(support, Interval):
        return None
    inside = support.contains(window)
    # An end outside the support is moved in, or its gradient would be NaN.
    ends = jnp.where(inside, window, support.constrain(jnp.zeros(1)))
    low, high = model.log_tails(ends[0], values), model.log_tails(ends[1], values)
    if low is None or high is None:
        return None
    # Subtract within the smaller tail, which has the digits.
    larger, smaller = (
        jnp.where(low[0] < low[1], *pair) for pair in ((high[0], low[1]), (low[0], high[1]))
    )
    gap = jnp.where(inside.all() & (larger > -jnp.inf), smaller - larger, -1.0)
    between = larger + jnp.log(-jnp.expm1(gap))
    found = jnp.where(
        inside[0], jnp.where(inside[1], between, low[1]), jnp.where(inside[1], high[0], 0.0)
    )
    return jnp.where((window[0] >= support.high) | (window[1] <= support.low), -jnp.inf, found)


def _cuts_off(model: Observed, _row: Array, known: Values) -> Array:
    # A bound that depends on a free parameter is then NaN, and no limit is known to lie beyond it.
    blanks = {name: jnp.full(domain.shape, jnp.nan) for name, domain in model.parameters.items()}
    support: Any = model.support({**blanks, **known})
    listed = getattr(support, "values", None)
    low, high = (listed[0], listed[-1]) if listed else (support.low, support.high)
    lower = -jnp.inf if model.lower is None else _limit(model.lower, known)
    upper = jnp.inf if model.upper is None else _limit(model.upper, known)
    below, above = (lower <= low) | (lower == -jnp.inf), (upper >= high) | (upper == jnp.inf)
    return ~jnp.asarray(below & above)


def _limit(limit: Limit, values: Values) -> Any:
    return values[limit] if isinstance(limit, str) else limit
