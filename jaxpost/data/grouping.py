"""Which dataset each row belongs to, and sums over datasets.

This is NumPy on the host: ragged rows need no padding and no compilation, and a dataset's sums
come out the same whatever its neighbours hold, which a scatter on a GPU does not promise.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

_PIECE_ROWS = 2**16
_LONGEST_RUN = 2**20
_LONGEST_UNPADDED = 64

_BAND_BITS, _FEWEST_BANDS = 16, 4

Piece = tuple[slice | np.ndarray, slice, "Grouping"]
"""Some rows, the range of datasets that they touch, and their own grouping."""


class Grouping(ABC):
    """An assignment of rows to `count` datasets."""

    count: int
    sizes: np.ndarray

    @abstractmethod
    def total(self, values: np.ndarray) -> np.ndarray:
        """(rows, ...) to the sums (datasets, ...)."""

    @abstractmethod
    def spread(self, values: np.ndarray) -> np.ndarray:
        """(datasets, ...) to each row's value (rows, ...)."""

    @abstractmethod
    def keep(self, mask: np.ndarray) -> "Grouping":
        """The grouping of the rows under the mask."""

    @abstractmethod
    def in_order(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """The rows, dataset by dataset."""

    @abstractmethod
    def pieces(self, width: int) -> Iterator[Piece]:
        """Cut rows of `width` values each into pieces of bounded size."""

    def rows_of(self, members: np.ndarray) -> np.ndarray:
        """The positions of some datasets' rows, one dataset after another."""
        sizes = self.sizes[members]
        ends = np.cumsum(sizes)
        return np.repeat(self._ends[members] - ends, sizes) + np.arange(sizes.sum())

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.sizes)

    def buckets(
        self, arrays: Sequence[np.ndarray]
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """(datasets' positions, their rows padded with zeros), for each class of like length."""
        arrays, sizes = self.in_order(arrays), self.sizes
        lengths = np.where(sizes <= _LONGEST_UNPADDED, sizes, padded_length(sizes))
        if sizes[0] and (sizes == lengths[0]).all():
            yield (
                np.arange(self.count),
                [a.reshape(self.count, sizes[0], *a.shape[1:]) for a in arrays],
            )
            return
        starts = np.cumsum(sizes) - sizes
        with_zero_row = [np.concatenate([a, np.zeros((1, *a.shape[1:]))]) for a in arrays]
        for length in np.unique(lengths[sizes > 0]):
            members, steps = np.flatnonzero(lengths == length), np.arange(length)
            rows = np.where(steps < sizes[members, None], starts[members, None] + steps, -1)
            yield members, [array.take(rows, axis=0) for array in with_zero_row]


def padded_length(sizes: np.ndarray) -> np.ndarray:
    """Round up by at most a quarter. It depends on a dataset's own size, not on its neighbours."""
    step = 2 ** np.maximum(np.frexp(sizes)[1].astype(np.int64) - 3, 0)
    return -(-sizes // step) * step


def _piece_lengths(width: int) -> tuple[int, int]:
    """The rows of a usual piece, and of the longest dataset that is not cut."""
    divisor = max(1, width // 8)
    return max(1, _PIECE_ROWS // divisor), max(1, _LONGEST_RUN // divisor)


class Runs(Grouping):
    """Datasets that lie one after another."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes, self.count = sizes, len(sizes)

    @cached_property
    def _one_row_each(self) -> bool:
        return bool((self.sizes == 1).all())

    def total(self, values: np.ndarray) -> np.ndarray:
        if self._one_row_each:
            return values.astype(np.float64)
        filled = self.sizes > 0
        totals = np.zeros((self.count, *values.shape[1:]))
        starts = (np.cumsum(self.sizes) - self.sizes)[filled]
        totals[filled] = np.add.reduceat(values, starts, axis=0, dtype=np.float64)
        return totals

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.sizes, axis=0)

    def keep(self, mask: np.ndarray) -> Grouping:
        return Runs(self.total(mask).astype(np.int64))

    def in_order(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return arrays

    def pieces(self, width: int) -> Iterator[Piece]:
        usual, longest = _piece_lengths(width)
        ends, first = np.cumsum(self.sizes), 0
        while first < self.count:
            start = int(ends[first] - self.sizes[first])
            last = max(first + 1, int(np.searchsorted(ends, start + usual, side="right")))
            stop = int(ends[last - 1])
            if stop - start <= longest:
                yield slice(start, stop), slice(first, last), Runs(self.sizes[first:last])
            else:
                for cut in range(start, stop, longest):
                    size = min(longest, stop - cut)
                    yield slice(cut, cut + size), slice(first, last), Runs(np.array([size]))
            first = last


class Owners(Grouping):
    """Rows in any order, each with the position of its dataset."""

    def __init__(self, owners: np.ndarray, count: int) -> None:
        self._owners, self.count = owners, count

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows of each dataset."""
        return np.bincount(self._owners, minlength=self.count)

    def total(self, values: np.ndarray) -> np.ndarray:
        if values.ndim > 1:
            return np.stack([self.total(column) for column in values.swapaxes(0, 1)], axis=1)
        return np.bincount(self._owners, values, self.count).astype(np.float64, copy=False)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._owners, axis=0)

    def keep(self, mask: np.ndarray) -> Grouping:
        return Owners(self._owners[mask], self.count)

    def in_order(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return [array.take(self._order, axis=0) for array in arrays]

    def rows_of(self, members: np.ndarray) -> np.ndarray:
        return self._order[super().rows_of(members)]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._owners, kind="stable")

    def pieces(self, width: int) -> Iterator[Piece]:
        # A piece yields statistics for every dataset in its range, so very many go by bands.
        length, band = max(_piece_lengths(width)[1], 2 ** (_BAND_BITS + 1)), 2**_BAND_BITS
        if self.count <= _FEWEST_BANDS * band:
            for start in range(0, len(self._owners), length):
                rows = slice(start, start + length)
                yield rows, slice(0, self.count), Owners(self._owners[rows], self.count)
            return
        bands = np.empty(len(self._owners), np.uint16)  # which NumPy sorts in linear time
        np.right_shift(self._owners, _BAND_BITS, out=bands, casting="unsafe")
        order = np.argsort(bands, kind="stable")
        ends = np.searchsorted(bands[order], np.arange(bands.max(), dtype=np.uint16), "right")
        for first, own in zip(range(0, self.count, band), np.split(order, ends), strict=True):
            count = min(band, self.count - first)
            for index in (own[start : start + length] for start in range(0, len(own), length)):
                yield index, slice(first, first + count), Owners(self._owners[index] - first, count)


def grouping_of(owners: np.ndarray, count: int) -> Grouping:
    """From each row's dataset. Rows that are in order already are quicker to sum."""
    in_order = all((part[1:] >= part[:-1]).all() for part in (owners[:1000], owners))
    return Runs(np.bincount(owners, minlength=count)) if in_order else Owners(owners, count)
