"""A few order statistics of each dataset's outcomes."""

from typing import NamedTuple

import numpy as np


class Outline(NamedTuple):
    """Arrays that lead with the datasets. An empty dataset has NaN for its values."""

    count: np.ndarray
    quartiles: np.ndarray
    """(datasets, 5), from the least value to the greatest."""
    commonest: np.ndarray
    ties: np.ndarray
    """How often the commonest value occurs."""

    @staticmethod
    def of(values: np.ndarray) -> "Outline":
        """From (datasets, places), with NaN in the empty places."""
        ordered, places = np.sort(values, axis=1), np.arange(values.shape[1])
        count = np.count_nonzero(ordered == ordered, axis=1)
        ranks = np.rint(np.maximum(count - 1, 0)[:, None] * np.linspace(0, 1, 5)).astype(int)
        quartiles = np.take_along_axis(ordered, ranks, axis=1)
        repeats = np.pad(ordered[:, 1:] == ordered[:, :-1], ((0, 0), (1, 0)))
        runs = places + 1 - np.maximum.accumulate(np.where(repeats, 0, places), axis=1)
        ties, longest = np.minimum(runs.max(axis=1), count), runs.argmax(axis=1)
        commonest = np.where(ties > 1, ordered[np.arange(len(count)), longest], quartiles[:, 2])
        return Outline(count, quartiles, commonest, ties)
