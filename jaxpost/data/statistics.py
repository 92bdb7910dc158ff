"""Sufficient statistics that are stable and that merge."""

from typing import Any, NamedTuple

import numpy as np

from jaxpost.data.grouping import Grouping


class Totals(NamedTuple):
    """Sums over each dataset's rows."""

    sums: tuple[Any, ...]

    @staticmethod
    def of(grouping: Grouping, *columns: np.ndarray) -> "Totals":
        """Add up each column."""
        return Totals(tuple(grouping.total(column) for column in columns))

    def merge(self, other: "Totals") -> "Totals":
        """The sums over both sets of rows."""
        return Totals(tuple(a + b for a, b in zip(self.sums, other.sums, strict=True)))


class Moments(NamedTuple):
    """The number of rows, their total weight, their mean and their centred sum of squares."""

    rows: Any
    weight: Any
    mean: Any
    squares: Any

    @staticmethod
    def of(grouping: Grouping, y: np.ndarray, weights: np.ndarray | None = None) -> "Moments":
        """The corrected two-pass algorithm of Chan, Golub and LeVeque (1983)."""

        def total(values: np.ndarray) -> np.ndarray:
            return grouping.total(values if weights is None else weights * values)

        rows = grouping.sizes.astype(np.float64)
        weight = rows if weights is None else grouping.total(weights)
        divisor = np.where(weight > 0, weight, 1.0)
        rough = total(y) / divisor
        offsets = grouping.spread(rough)
        np.subtract(y, offsets, out=offsets)
        correction = total(offsets) / divisor
        raw = total(np.square(offsets, out=offsets))
        squares = raw - weight * correction**2
        # Equal values leave nothing but the rounding of the correction.
        squares[squares < 1e-10 * raw] = 0.0
        return Moments(rows, weight, rough + correction, squares)

    def merge(self, other: "Moments") -> "Moments":
        """Pool two sets of rows. It is also the conjugate update, and traceable."""
        weight = self.weight + other.weight
        share = other.weight / (weight + (weight == 0))
        gap = other.mean - self.mean
        # Start from the heavier side, whose mean then keeps all of its digits.
        light = share < 0.5
        mean = light * (self.mean + share * gap) + ~light * (other.mean - (1 - share) * gap)
        squares = self.squares + other.squares + self.weight * share * gap * gap
        return Moments(self.rows + other.rows, weight, mean, squares)


class Triangle(NamedTuple):
    """The number of rows, and the triangle R of their QR decomposition.

    RᵀR is the matrix of cross-products, which is never formed: that would square its condition.
    """

    rows: Any
    root: Any

    @staticmethod
    def of(grouping: Grouping, matrix: np.ndarray, *, intercept: bool) -> "Triangle":
        """Reduce (rows, columns), after a column of ones if `intercept`.

        A row may itself be a stack of rows, (rows, stack, columns).
        """
        width = matrix.shape[-1] + intercept
        root = np.zeros((grouping.count, width, width))
        for members, block in grouping.buckets(matrix):
            block = block.reshape(len(block), -1, block.shape[-1])
            if intercept:
                root[members] = _root_with_intercept(block, grouping.sizes[members])
            else:
                root[members] = _root(block)
        return Triangle(grouping.sizes.astype(np.float64), root)

    def merge(self, other: "Triangle") -> "Triangle":
        """The triangle of both sets of rows."""
        return Triangle(self.rows + other.rows, _root(np.concatenate([self.root, other.root], 1)))


def _root(block: np.ndarray) -> np.ndarray:
    root = np.linalg.qr(block, mode="r")
    missing = block.shape[2] - root.shape[1]
    return np.pad(root, ((0, 0), (0, missing), (0, 0))) if missing else root


def _root_with_intercept(block: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Measure from the first row, so that a large offset costs no digits, then shift back."""
    count, length, width = block.shape
    origin = block[:, 0]
    shifted = np.empty((count, width + 1, length))  # column-major, as LAPACK wants it
    shifted[:, 0] = np.arange(length) < sizes[:, None]
    np.subtract(block.swapaxes(1, 2), origin[:, :, None], out=shifted[:, 1:])
    shifted[:, 1:] *= shifted[:, :1]
    root = _root(shifted.swapaxes(1, 2))
    root[:, 0, 1:] += root[:, 0, :1] * origin
    return root
