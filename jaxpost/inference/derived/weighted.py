"""Summaries of distributions that are known through weighted points.

This is NumPy on the host, whose sort is many times quicker than XLA's on a CPU.
"""

from functools import cached_property

import numpy as np

_FEW_LEVELS, _LONG_BLOCK = 8, 2**16


class WeightedPoints:
    """One distribution per row of `x`, with weights that need not add up to 1."""

    def __init__(self, x: np.ndarray, weights: np.ndarray) -> None:
        self._x, self._weights = x, weights / weights.sum(axis=1, keepdims=True)

    def moments(self) -> np.ndarray:
        """(rows, 2): the mean and the sd, whether or not they exist."""
        return self._moments.copy()

    def in_blocks(self, count: int) -> "WeightedPoints":
        """A row for each of so many runs of each row's points."""
        return _Blocks(self, count)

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
    def _moments(self) -> np.ndarray:
        mean = np.vecdot(self._x, self._weights)
        gaps = self._x - mean[:, None]
        return np.column_stack([mean, np.sqrt(np.vecdot(np.square(gaps, out=gaps), self._weights))])

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = _order(self._x)
        shared = len(self._weights) == 1
        places = order + self._x.shape[1] * np.arange(len(self._x))[:, None]
        weights = self._weights.ravel().take(order if shared else places)
        return self._x.ravel().take(places), weights, np.cumsum(weights, axis=1) - weights / 2


class _Blocks(WeightedPoints):
    """A few quantiles come from a block's areas at those of the whole, with no more sorting."""

    def __init__(self, whole: WeightedPoints, count: int) -> None:
        shape = len(whole._x) * count, -1
        weights = np.broadcast_to(whole._weights, whole._x.shape)
        super().__init__(whole._x.reshape(shape), weights.reshape(shape))
        self._whole, self._count = whole, count

    def quantiles(self, below: np.ndarray) -> np.ndarray:
        # That is right to first order. The longest pass decides a status, so it sorts after all.
        if below.ndim > 1 or len(below) > _FEW_LEVELS or self._x.shape[1] >= _LONG_BLOCK:
            return super().quantiles(below)
        points = self._whole.quantiles(below).repeat(self._count, axis=0)
        areas = np.column_stack([np.vecdot(self._x <= x[:, None], self._weights) for x in points.T])
        areas = areas.reshape(-1, self._count, len(below))
        moved = below - (areas - areas.mean(axis=1, keepdims=True))
        return self._whole.quantiles(moved.reshape(len(moved), -1)).reshape(-1, len(below))


def _order(x: np.ndarray) -> np.ndarray:
    """`argsort` along the rows, three times as fast: each value carries its place in its last bits.

    That leaves nine digits of its distance from a typical value.
    """
    typical = np.sort(x[:, :15], axis=1)[:, 7:8]
    keys = np.subtract(x, np.where(np.isfinite(typical), typical, 0))
    bits, mask = (
        np.clip(keys, -1e308, 1e308, out=keys).view(np.int64),
        2 ** (x.shape[1] - 1).bit_length() - 1,
    )
    bits &= ~mask
    bits |= np.arange(x.shape[1])
    keys.sort(axis=1)
    bits &= mask
    return np.minimum(bits, x.shape[1] - 1, out=bits)  # a NaN loses its last bits
