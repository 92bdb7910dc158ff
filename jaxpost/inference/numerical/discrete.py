"""Summaries of discrete parameters, from the probability of each of their values. On the host."""

from typing import NamedTuple

import numpy as np


class Discrete(NamedTuple):
    """Results are (datasets, elements, ...)."""

    values: np.ndarray
    """(values, elements): every value that the parameters can take together."""
    weights: np.ndarray
    """(datasets, values): the probability of each."""

    def moments(self) -> np.ndarray:
        """The mean and the sd."""
        mean = self.weights @ self.values
        squares = [
            np.vecdot(self.weights, (v - m[:, None]) ** 2)
            for v, m in zip(self.values.T, mean.T, strict=True)
        ]
        return np.stack([mean, np.sqrt(np.transpose(squares))], axis=-1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The least values with at least these areas at or below them."""
        results = []
        for values, areas in self._cumulative():
            reached = [(areas >= max(level - 1e-12, 1e-300)).argmax(axis=1) for level in levels]
            results.append(values[np.transpose(reached)])
        return np.stack(results, axis=1)

    def shortest_interval(self, level: float) -> np.ndarray:
        """The narrowest ranges of values that hold at least this much, and of those the fullest."""
        results, rows = [], np.arange(len(self.weights))
        for values, areas in self._cumulative():
            before, offsets = np.pad(areas[:, :-1], ((0, 0), (1, 0))), 3.0 * rows[:, None]
            ends = (
                np.searchsorted((areas + offsets).ravel(), before + offsets + level - 1e-9)
                - len(values) * rows[:, None]
            )
            last = ends.clip(0, len(values) - 1)
            held = np.take_along_axis(areas, last, axis=1) - before
            widths = np.where(ends < len(values), values[last] - values, np.inf)
            first = np.where(widths <= widths.min(axis=1, keepdims=True), held, -1).argmax(axis=1)
            results.append(np.column_stack([values[first], values[last[rows, first]]]))
        return np.stack(results, axis=1)

    def below(self, x: np.ndarray) -> np.ndarray:
        """P(X <= x), for x shaped (datasets, elements, points)."""
        results = [
            np.take_along_axis(
                np.pad(areas, ((0, 0), (1, 0))), np.searchsorted(values, at, "right"), axis=1
            )
            for (values, areas), at in zip(self._cumulative(), x.swapaxes(0, 1), strict=True)
        ]
        return np.stack(results, axis=1).clip(0, 1)

    def _cumulative(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each element, its distinct values and the area up to each."""
        results = []
        for column in self.values.T:
            order = np.argsort(column, kind="stable")
            values, counts = np.unique(column, return_counts=True)
            results.append(
                (values, np.cumsum(self.weights[:, order], axis=1)[:, np.cumsum(counts) - 1])
            )
        return results
