"""Each dataset's random stream, as a hash of its position and its data.

With the position alone, two arms that are fitted apart and sampled with one seed would get the
same random numbers. The prior has no part in it, so that priors are compared on common ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpost.core.model import Model
from jaxpost.data.datasets import Part, Rows
from jaxpost.data.statistics import Totals
from jaxpost_kernels.streams import splitmix

# Sums differ by rounding with the order of the rows, so their last bits are left out.
_DROPPED_BITS = 16
_WORD_BITS = 20  # of a row's hash; sums of such words are exact in a float64


def of_statistics(columns: Sequence[np.ndarray]) -> np.ndarray:
    """From arrays of sufficient statistics that lead with the datasets."""
    half = np.uint64(1 << _DROPPED_BITS - 1)
    return _with_positions([(_bits(column) + half) >> _DROPPED_BITS for column in columns])


def of_rows(model: Model, parts: Sequence[Part], count: int) -> np.ndarray:
    """From the valid rows of `count` datasets, in whatever order and parts those came."""
    totals = np.zeros((count, 3))
    for part in parts:
        totals[part.positions] += part.datasets.reduce(model, _row_hashes).statistics.sums[0]
    return _with_positions([_bits(totals)])


def _row_hashes(rows: Rows, _datasets: slice) -> Totals:
    columns = [rows.y, *(rows.known[name] for name in sorted(rows.known))]
    hashes = _hashed(np.zeros(len(rows.y), np.uint64), list(map(_bits, columns)))
    words = hashes[:, None] >> np.arange(3, dtype=np.uint64) * _WORD_BITS
    return Totals.of(rows.grouping, words % 2**_WORD_BITS)


def _with_positions(columns: list[np.ndarray]) -> np.ndarray:
    positions = np.arange(len(columns[0]), dtype=np.uint64)
    return _hashed(np.zeros_like(positions), [positions, *columns])


def _hashed(state: Any, columns: list[np.ndarray]) -> np.ndarray:
    for column in columns:
        words: Any = column.reshape(len(column), int(np.prod(column.shape[1:]))).T
        for word in words:
            state = splitmix(state, word)
    return state


def _bits(values: np.ndarray) -> np.ndarray:
    return (np.asarray(values, np.float64) + 0.0).view(np.uint64)  # -0 becomes 0
