"""Joining what was kept of several runs of rows, dataset by dataset."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxpost.data.datasets import Reduced
from jaxpost.data.tables import as_text, group_by


class Labelled(NamedTuple):
    """Reduced datasets and their labels; without labels there is one dataset."""

    reduced: Reduced
    labels: pd.Index | None

    def merge(self, other: "Labelled") -> tuple["Labelled", np.ndarray, np.ndarray]:
        """Both together, and where the datasets of each went."""
        mine, theirs = self.labels, other.labels
        if mine is None or theirs is None or mine.equals(theirs):
            same = np.arange(len(self.reduced.causes))
            return Labelled(self.reduced.merge(other.reduced), mine), same, same
        if mine.nlevels != theirs.nlevels:
            raise ValueError(f"The new rows must be grouped by {list(mine.names)}, like the first.")
        keys = [
            (name, _end_to_end(mine.get_level_values(i), theirs.get_level_values(i)))
            for i, name in enumerate(mine.names)
        ]
        owners, labels = group_by(keys)
        old, new = np.split(owners.spread(np.arange(len(labels))), [len(mine)])
        placed = self.reduced.placed(old, len(labels)), other.reduced.placed(new, len(labels))
        return Labelled(Reduced.merge(*placed), labels), old, new


def merged(runs: Iterable[Labelled]) -> Labelled:
    """Of all the runs. Only like sizes are joined, so the work is not quadratic in the labels."""
    pile: list[Labelled] = []
    for run in runs:
        while pile and len(pile[-1].reduced.causes) <= 2 * len(run.reduced.causes):
            run = pile.pop().merge(run)[0]
        pile.append(run)
    whole = pile.pop()
    while pile:
        whole = pile.pop().merge(whole)[0]
    return whole


def one_after_another(runs: Iterable[Labelled]) -> Labelled:
    """For runs that share no dataset."""
    parts = [run.reduced for run in runs]
    return Labelled(jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts), None)


def _end_to_end(first: pd.Index, second: pd.Index) -> pd.Index | pd.Series:
    """A file's labels are text, and then others match them by how they are written."""
    from_file = any(getattr(each, "ordered", False) for each in (first, second))
    is_text = [isinstance(v, str) for each in (first, second) for v in each.dropna()[:1]]
    if is_text == [False, True]:
        first = as_text(first)
    if is_text == [True, False]:
        second = as_text(second)
    both = first.append(second)
    if not (from_file and any(is_text)) or isinstance(both, pd.CategoricalIndex):
        return both
    from jaxpost.io.values import in_natural_order

    return in_natural_order(pd.Series(both))
