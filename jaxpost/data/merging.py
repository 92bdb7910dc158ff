"""Joining what was kept of several runs of rows, dataset by dataset."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxpost.data.datasets import Reduced
from jaxpost.data.joining import as_one_column
from jaxpost.data.tables import group_by


class Labelled(NamedTuple):
    """Reduced datasets and their labels; without labels there is one dataset."""

    reduced: Reduced
    labels: pd.Index | None

    def merge(
        self, other: "Labelled", join: Callable[[pd.Index, pd.Index], pd.Index] = as_one_column
    ) -> tuple["Labelled", np.ndarray, np.ndarray]:
        """Both together, and where the datasets of each went. `join` lines up two label columns."""
        mine, theirs = self.labels, other.labels
        if mine is None or theirs is None or _are_identical(mine, theirs):
            same = np.arange(len(self.reduced.causes))
            return Labelled(self.reduced.merge(other.reduced), mine), same, same
        if mine.nlevels != theirs.nlevels:
            raise ValueError(f"The new rows must be grouped by {list(mine.names)}, like the first.")
        keys = [
            (name, join(mine.get_level_values(i), theirs.get_level_values(i)))
            for i, name in enumerate(mine.names)
        ]
        owners, labels = group_by(keys)
        old, new = np.split(owners.spread(np.arange(len(labels))), [len(mine)])
        if len(labels) == len(mine) and np.array_equal(old, new):  # they keep the order they had
            labels, old, new = mine, np.arange(len(mine)), np.arange(len(mine))
        placed = self.reduced.placed(old, len(labels)), other.reduced.placed(new, len(labels))
        return Labelled(Reduced.merge(*placed), labels), old, new


def merged(runs: Iterable[Labelled]) -> Labelled:
    """Of one file's runs. Only like sizes are joined, so the work is not quadratic in labels."""
    pile: list[Labelled] = []
    for run in runs:
        if run.labels is None and len(run.reduced.causes) > 1:
            raise ValueError(
                "The outcome's column holds lists, which this model takes as a dataset for each "
                "row. A file this long cannot be read so; pass it as a table."
            )
        while pile and len(pile[-1].reduced.causes) <= 2 * len(run.reduced.causes):
            run = pile.pop().merge(run, _end_to_end)[0]
        pile.append(run)
    whole = pile.pop()
    while pile:
        whole = pile.pop().merge(whole, _end_to_end)[0]
    return whole


def one_after_another(runs: Iterable[Labelled]) -> Labelled:
    """For runs that share no dataset."""
    parts = [run.reduced for run in runs]
    return Labelled(jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts), None)


def _are_identical(first: pd.Index, second: pd.Index) -> bool:
    """pandas alone takes some labels of different types for equal."""
    types = [[level.dtype for level in getattr(own, "levels", [own])] for own in (first, second)]
    return types[0] == types[1] and first.equals(second)


def _end_to_end(first: pd.Index, second: pd.Index) -> pd.Index:
    """The labels of two runs of one file, which sort as they would if it were read whole.

    Only runs of text cells have orders that differ, since each has just its own labels.
    """
    both = first.append(second)
    if not getattr(first, "ordered", False) or isinstance(both, pd.CategoricalIndex):
        return both
    from jaxpost.io.values import in_natural_order

    return pd.Index(in_natural_order(pd.Series(both)))
