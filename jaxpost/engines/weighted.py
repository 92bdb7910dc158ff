"""Summaries of distributions that are known through weighted points.

This is NumPy on the host, whose sort is many times quicker than XLA's on a CPU.
"""

from functools import cached_property

import numpy as np

# A moment of order k counts as existing when the tail index is above k by this factor.
_TAIL_MARGIN = 1.15
_FAR, _NEAR = 24, 256  # ranks, from the extreme, between which the index is measured


class WeightedPoints:
    """One distribution per row of `x`, with weights that need not add up to 1."""

    def __init__(self, x: np.ndarray, weights: np.ndarray) -> None:
        self._x, self._weights = x, weights / weights.sum(axis=1, keepdims=True)

    def moments(self) -> np.ndarray:
        """(rows, 2): the mean and the sd, whether or not they exist."""
        mean = np.vecdot(self._x, self._weights)
        variance = np.vecdot(np.square(self._x - mean[:, None]), self._weights)
        return np.column_stack([mean, np.sqrt(variance)])

    def quantiles(self, below: np.ndarray) -> np.ndarray:
        """(rows, levels), interpolated; the levels are shared or per row."""
        x, _, cdf = self._sorted
        offsets = 2.0 * np.arange(len(x))[:, None]  # so that one search serves every row
        levels = np.clip(below, cdf[:, :1], cdf[:, -1:]) + offsets
        return np.interp(levels, (cdf + offsets).ravel(), x.ravel())

    def tails(self, points: np.ndarray) -> np.ndarray:
        """(rows, 2 * points): the weights at or below each point, then those above."""
        sides = [np.vecdot(self._x <= at[:, None], self._weights) for at in points.T]
        sides += [np.vecdot(self._x > at[:, None], self._weights) for at in points.T]
        return np.column_stack(sides)

    def shortest_interval(self, level: float) -> np.ndarray:
        """(rows, 2). The widths are noisy near their minimum, so a local cubic locates it."""

        def below(logit: np.ndarray) -> np.ndarray:
            return (1 - level) / (1 + np.exp(-logit))

        def widths(logit: np.ndarray) -> np.ndarray:
            return self.quantiles(below(logit) + level) - self.quantiles(below(logit))

        coarse, window = np.linspace(-16, 16, 129), np.linspace(-1, 1, 201)
        best = coarse[widths(coarse).argmin(axis=1), None]
        basis = np.vander(window, 4)
        smooth = widths(best + window) @ (basis @ np.linalg.pinv(basis))
        return self.quantiles(
            below(best + window[smooth.argmin(axis=1), None]) + np.array([0, level])
        )

    def missing_moments(self) -> np.ndarray:
        """(rows, 2): 0 where the mean and the sd exist, and otherwise what stands in for them."""
        x, weights, _ = self._sorted
        median = self.quantiles(np.array([0.5]))
        low = _tail_index(median - x[:, : _NEAR + 1], weights[:, : _NEAR + 1])
        high = _tail_index(x[:, : -_NEAR - 2 : -1] - median, weights[:, : -_NEAR - 2 : -1])
        mean = np.where(high < _TAIL_MARGIN, np.inf, 0) - np.where(low < _TAIL_MARGIN, np.inf, 0)
        sd = np.where(np.minimum(low, high) < 2 * _TAIL_MARGIN, np.inf, 0)
        return np.column_stack([mean, np.where(np.isnan(mean), np.nan, sd)])

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(self._x, axis=1) + self._x.shape[1] * np.arange(len(self._x))[:, None]
        weights = np.broadcast_to(self._weights, self._x.shape).ravel().take(order)
        return self._x.ravel().take(order), weights, np.cumsum(weights, axis=1) - weights / 2


def _tail_index(distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The α of P(X > x) ~ x^-α, from the most extreme points inwards; inf for a bounded tail."""
    areas = np.cumsum(weights, axis=1)
    index = np.log(areas[:, _NEAR] / areas[:, _FAR]) / np.log(
        distances[:, _FAR] / distances[:, _NEAR]
    )
    bounded = distances[:, 1] <= 1.3 * distances[:, _FAR]
    return np.where(np.isinf(distances[:, 0]), 0.0, np.where(bounded, np.inf, index))
