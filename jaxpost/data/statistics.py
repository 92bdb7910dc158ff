"""Sufficient statistics that are stable and that merge."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxpost.data.grouping import Grouping
from jaxpost_kernels.linalg import stack_roots


class Totals(NamedTuple):
    """Sums over each dataset's rows."""

    sums: tuple[Any, ...]

    @staticmethod
    def of(grouping: Grouping, *columns: np.ndarray) -> "Totals":
        """Add up each column."""
        return Totals(tuple(grouping.total(column) for column in columns))

    @property
    def invariants(self) -> tuple[Any, ...]:
        """Numbers that tell datasets apart, whatever the order of their rows."""
        return self.sums

    def merge(self, other: "Totals") -> "Totals":
        """The sums over both sets of rows."""
        return Totals(tuple(a + b for a, b in zip(self.sums, other.sums, strict=True)))

    def times(self, weight: float) -> "Totals":
        """As if each row occurred so many times."""
        return Totals(tuple(weight * each for each in self.sums))


class Moments(NamedTuple):
    """The number of rows, their total weight, their mean and their centred sum of squares.

    The mean is kept in two parts, so that a large offset costs no digits when two are merged.
    """

    rows: Any
    weight: Any
    origin: Any
    offset: Any
    squares: Any

    @property
    def mean(self) -> Any:
        """The weighted mean."""
        return self.origin + self.offset

    @property
    def invariants(self) -> tuple[Any, ...]:
        """Numbers that tell datasets apart, whatever the order of their rows."""
        # A mean near 0 is all rounding, unless it is measured from some way off.
        away = self.mean + np.pi * np.sqrt(self.squares / np.maximum(self.weight, 1e-300))
        return self.weight, away, self.squares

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
        return Moments(rows, weight, rough, correction, squares)

    def merge(self, other: "Moments") -> "Moments":
        """Pool two sets of rows. It is also the conjugate update, and traceable."""
        weight = self.weight + other.weight
        share = other.weight / (weight + (weight == 0))
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        # Start from the heavier side, whose mean then keeps all of its digits.
        mine = share < 0.5
        origin = mine * self.origin + ~mine * other.origin
        offset = mine * (self.offset + share * gap) + ~mine * (other.offset - (1 - share) * gap)
        squares = self.squares + other.squares + self.weight * share * gap * gap
        return Moments(self.rows + other.rows, weight, origin, offset, squares)

    def times(self, weight: float) -> "Moments":
        """As if each row occurred so many times."""
        rows, weights, squares = (weight * a for a in (self.rows, self.weight, self.squares))
        return self._replace(rows=rows, weight=weights, squares=squares)


class Triangle(NamedTuple):
    """The number of rows, and the triangle R of their QR decomposition.

    RᵀR is the matrix of cross-products, which is never formed: that would square its condition.
    With an intercept, columns are measured from `origin`, so that a large offset costs no digits.
    """

    rows: Any
    root: Any
    origin: Any

    @staticmethod
    def of(
        grouping: Grouping, *parts: np.ndarray, intercept: bool, sigma: np.ndarray | None = None
    ) -> "Triangle":
        """Reduce parts (rows, columns) that stand side by side, after a column of ones if asked.

        Each row is divided by its `sigma`. With neither that nor an intercept, a row may itself
        be a stack of rows: (rows, stack, columns).
        """
        width = sum(part.shape[-1] for part in parts) + intercept
        root, origin = np.zeros((grouping.count, width, width)), np.zeros((grouping.count, width))
        factor = np.ones((len(parts[0]), 1)) if sigma is None else 1 / sigma[:, None]
        for members, (factors, *blocks) in grouping.buckets([factor, *parts]):
            blocks = [b.reshape(len(b), -1, b.shape[-1]) for b in blocks if b.size]
            # Column-major, as LAPACK wants it.
            columns = np.concatenate([b.mT for b in [factors] * intercept + blocks], axis=1)
            measured = columns[:, int(intercept) :]
            if intercept:
                origin[members, 1:] = measured[..., 0]
                measured -= origin[members, 1:, None]
            if sigma is not None or (intercept and not factors.all()):  # padding has factor 0
                measured *= factors.mT
            root[members] = _root(columns.mT)
        return Triangle(grouping.sizes.astype(np.float64), root, origin)

    @property
    def invariants(self) -> tuple[Any, ...]:
        """Numbers that tell datasets apart, whatever the order of their rows."""
        root = _shifted(self.root, self.origin)
        # The last column's products with the others, as lengths, in which nothing cancels.
        tilted = root + np.pi * root[..., -1:]
        return self.rows, (root**2).sum(axis=1), (tilted**2).sum(axis=1)

    def merge(self, other: "Triangle") -> "Triangle":
        """The triangle of both sets of rows."""
        origin = np.where(self.rows[:, None] > 0, self.origin, other.origin)
        moved = _shifted(other.root, other.origin - origin)
        return Triangle(
            self.rows + other.rows, _root(np.concatenate([self.root, moved], 1)), origin
        )

    def times(self, weight: float) -> "Triangle":
        """As if each row occurred so many times."""
        return self._replace(rows=weight * self.rows, root=weight**0.5 * self.root)

    def plain_root(self, more: Array | None = None) -> Array:
        """One dataset's triangle for the columns as given, with more such rows. Traceable."""
        root = self.root if more is None else stack_roots(self.root, _shifted(more, -self.origin))
        return _shifted(root, self.origin)


def _shifted(rows: Any, amounts: Any) -> Any:
    """Add a multiple of the first column, the intercept's, to each of the others."""
    return rows + rows[..., :1] * amounts[..., None, :]


def _root(block: np.ndarray) -> np.ndarray:
    root = np.linalg.qr(block, mode="r")
    missing = block.shape[2] - root.shape[1]
    return np.pad(root, ((0, 0), (0, missing), (0, 0))) if missing else root
