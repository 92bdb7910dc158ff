"""Reading the limits of censored rows as people write them. NumPy, on the host."""

from collections.abc import Callable, Mapping

import numpy as np


def open_intervals(
    y: np.ndarray, edges: np.ndarray, is_possible: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Outcomes (rows,) and edges (rows, k) in which each y lies plainly within its own interval.

    A missing edge is an open end, like an infinite one. Edges that are all equal to y stay so,
    and mark an exact value. `is_possible` tells which outcomes lie in the model's support.
    """
    missing = np.isnan(edges)
    leading = np.logical_and.accumulate(missing, axis=1)
    edges = np.sort(np.where(missing, np.where(leading, -np.inf, np.inf), edges), axis=1)
    finite = np.isfinite(edges)
    last = np.where(finite, edges, -np.inf).max(axis=1)
    survived = y == np.inf
    if edges.shape[1] == 2:  # the two ends of one interval, of which y may repeat either
        low, high = edges.T
        unknown = np.isnan(y)
        survived |= finite[:, 0] & ~finite[:, 1] & (unknown | (y == low))
        y = np.where((unknown | (y == -np.inf)) & ~finite[:, 0] & finite[:, 1], high, y)
        y = np.where(unknown & (low == high) & finite[:, 0], high, y)
    if (survived := survived & finite.any(axis=1)).any():
        just_above = last + 1e-9 * np.abs(last) + 1e-300
        y = np.where(survived, np.where(is_possible(just_above), just_above, np.floor(last) + 1), y)
    # One inspection that is repeated to fill the row says no more than on which side y lies.
    repeated = (edges[:, 0] == edges[:, -1]) & (y != edges[:, 0])
    edges[repeated, 1:] = np.inf
    return np.where(finite.any(axis=1) | ~missing.all(axis=1), y, np.nan), edges


def apart(
    y: np.ndarray, left: float | str, right: float | str, columns: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The columns of the left and right limits, changed in the rows where the two coincide.

    There a y at the limits is an exact value, and any other is censored on its own side alone.
    """
    low, high = (columns[limit] if isinstance(limit, str) else limit for limit in (left, right))
    equal = np.equal(low, high)
    moved = {
        left: np.where(equal & (y >= low), -np.inf, low),
        right: np.where(equal & (y <= high), np.inf, high),
    }
    named = {limit: column for limit, column in moved.items() if isinstance(limit, str)}
    return named if equal.any() else {}


def check_not_lower_ends(y: np.ndarray, edges: np.ndarray) -> None:
    """Raise if y is the lower end of every interval, which is the one end that is not in it."""
    if edges.shape[-1] != 2:
        return
    low, high = np.moveaxis(edges, -1, 0)
    bounded = (low < high) & np.isfinite(low) & np.isfinite(high)
    if bounded.sum() > 1 and (y == low)[bounded].all():
        raise ValueError(
            "y is the lower edge of every interval, and so would be read as lying at or below that "
            "edge. An interval is (lower, upper], so give the upper edges as y."
        )
