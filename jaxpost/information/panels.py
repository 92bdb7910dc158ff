"""Globally adaptive quadrature: in each round, the panels with the largest errors are bisected."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpost.core import thresholds
from jaxpost.information.sums import diagonal_of
from jaxpost_kernels.arrays import Array, gather, iterate, largest, updated, xp

_SPLITS, _MOST_ROUNDS = 4, 72
FIRST_PANELS = 2 * _SPLITS

OverPanels = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From the left and right ends (lanes, panels) and the lanes' positions, to the sums
(lanes, panels, terms, terms) and the errors of their first row and then of their diagonal."""


class _Panels(NamedTuple):
    """The leaves lead with (lanes, slots), or with the lanes alone."""

    bounds: Array
    moments: Array
    errors: Array
    fresh: Array
    """The slots whose bounds are set, but whose sums are not yet."""
    error: Array
    used: Array
    """The number of slots that have been handed out."""


def refined(
    over_panels: OverPanels, cuts: Array, terms: int, is_wanted: Array
) -> tuple[Array, ...]:
    """Each lane's total, its relative error, and the bounds (lanes, slots, 2) of its panels.

    The first panels lie between the `cuts`. A slot without a panel has NaN for its bounds.
    """

    def advance(panels: _Panels, lanes: Array) -> _Panels:
        left, right = (gather(panels.bounds[..., k], panels.fresh) for k in (0, 1))
        new_moments, new_errors = over_panels(left, right, lanes)
        is_empty = xp.isnan(left)[..., None]
        moments = updated(
            panels.moments, panels.fresh, xp.where(is_empty[..., None], 0.0, new_moments)
        )
        errors = updated(panels.errors, panels.fresh, xp.where(is_empty, 0.0, new_errors))
        root = xp.sqrt(diagonal_of(moments.sum(axis=1)))
        scale = xp.hstack([root * root[:, :1], root * root])[:, None]
        parts = xp.where(errors == 0, 0.0, errors / scale).max(axis=-1)

        worst = largest(parts, _SPLITS)
        left, right = (gather(panels.bounds[..., k], worst) for k in (0, 1))
        # A panel with no error may be too short to halve. It is redone beside an empty one.
        middle = xp.where(gather(parts, worst) > 0, (left + right) / 2, right)
        second = xp.where((middle < right)[..., None], xp.stack([middle, right], axis=-1), np.nan)
        halves = xp.concatenate([xp.stack([left, middle], axis=-1), second], axis=1)
        slots = xp.hstack([worst, panels.used[:, None] + np.arange(_SPLITS)])
        bounds = updated(panels.bounds, slots, halves)
        return _Panels(bounds, moments, errors, slots, parts.sum(axis=1), panels.used + _SPLITS)

    count, capacity = len(cuts), FIRST_PANELS + _SPLITS * _MOST_ROUNDS
    first = xp.stack([cuts[:, :-1], cuts[:, 1:]], axis=-1)
    start = _Panels(
        xp.concatenate([first, np.full((count, capacity - FIRST_PANELS, 2), np.nan)], axis=1),
        xp.broadcast_to(xp.zeros_like(cuts[:, :1, None, None]), (count, capacity, terms, terms)),
        xp.broadcast_to(xp.zeros_like(cuts[:, :1, None]), (count, capacity, 2 * terms)),
        np.tile(np.arange(FIRST_PANELS), (count, 1)),
        xp.where(is_wanted, np.inf, 0.0),
        np.full(count, FIRST_PANELS),
    )
    end = iterate(
        [advance], start, lambda each, _: each.error > thresholds.ADAPTIVE_TARGET, _MOST_ROUNDS
    )
    return end.moments.sum(axis=1), end.error, end.bounds
