"""Summaries of distributions that are known through weighted points.

This is NumPy on the host, whose sort is many times quicker than XLA's on a CPU.
"""

from functools import cached_property

import numpy as np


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

    def extremes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(2, rows, count): the lowest and highest points, outermost first, and their weights."""
        x, weights = (np.stack([a[:, :count], a[:, : -count - 1 : -1]]) for a in self._sorted[:2])
        return x, weights

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(self._x, axis=1) + self._x.shape[1] * np.arange(len(self._x))[:, None]
        weights = np.broadcast_to(self._weights, self._x.shape).ravel().take(order)
        return self._x.ravel().take(order), weights, np.cumsum(weights, axis=1) - weights / 2
