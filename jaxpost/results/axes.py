"""What the batch axes of a result are called, and what lies along them."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.messages import unknown
from jaxpost.data.matching import positions


@dataclass(frozen=True)
class Axes:
    """A batch shape with labels along its last axes, and perhaps along a first axis of priors."""

    shape: tuple[int, ...]
    indexes: tuple[pd.Index, ...] = ()
    priors: pd.Index | None = None

    @property
    def count(self) -> int:
        """The number of positions."""
        return math.prod(self.shape)

    @property
    def labels(self) -> pd.Index | None:
        """Along the last axis."""
        return self.indexes[-1] if self.indexes else None

    @property
    def each(self) -> list[pd.Index]:
        """A named index for every axis; positions stand in where there are no labels."""
        first = [] if self.priors is None else [self.priors.rename("prior")]
        sizes = self.shape[len(first) : len(self.shape) - len(self.indexes)]
        stem = "prior" if self.indexes else "dataset"
        names = [stem] if len(sizes) == 1 else [f"{stem}_{i}" for i in range(len(sizes))]
        plain = [pd.RangeIndex(size, name=name) for size, name in zip(sizes, names, strict=True)]
        return [*first, *plain, *self.indexes]

    def without_first(self) -> "Axes":
        """Those of the datasets, in a result whose first axis is priors."""
        return Axes(self.shape[1:], self.indexes)

    def table(self, columns: Mapping[str, object], rows: np.ndarray) -> pd.DataFrame:
        """The columns, after those that name the posterior at each flat position in `rows`."""
        places = np.unravel_index(rows, self.shape) if len(self.shape) > 1 else [rows]
        named: dict[str, object] = {}
        for axis, (index, at) in enumerate(zip(self.each, places, strict=False)):
            if not axis and self.priors is not None:
                named["prior"] = pd.Categorical.from_codes(at, index)
                continue
            is_count = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
            chosen = pd.Index(at, copy=False) if is_count else index.take(at)
            for level, name in enumerate(map(str, index.names)):
                title = f"{name}_label" if name in columns or name in named else name
                named[title] = chosen.get_level_values(level)
        return pd.DataFrame({**named, **columns}, copy=False)

    def select(self, key: Any) -> tuple[np.ndarray, "Axes"]:
        """The flat positions that `posterior[key]` stands for, and their axes.

        A key applies to the axes with labels, or else to those of the datasets.
        """
        each, keys = self.each, key if isinstance(key, tuple) and len(self.indexes) != 1 else (key,)
        kept = len(each) - len(self.indexes) if self.indexes else int(self.priors is not None)
        if len(keys) > len(each) - kept:
            raise IndexError(f"The datasets have {len(each) - kept} axes to index, not {key!r}.")
        places: list[Any] = [np.arange(size) for size in self.shape]
        left: list[pd.Index | None] = list(each)
        for axis, own in enumerate(keys, kept):
            places[axis], left[axis] = _located(each[axis], own, by_label=bool(self.indexes))
        flat = np.ravel_multi_index(np.ix_(*places), self.shape).ravel()
        if not len(flat) or len(np.unique(flat)) < len(flat):
            raise IndexError("Select at least one dataset, and none of them twice.")
        indexes = [index for index in left if index is not None]
        named = indexes if self.priors is None and kept and len(indexes) == kept else indexes[kept:]
        return flat, Axes(tuple(map(len, indexes)), tuple(named), self.priors)


def _located(index: pd.Index, key: Any, *, by_label: bool) -> tuple[np.ndarray, pd.Index | None]:
    """Positions along one axis, and their labels unless the key takes the axis away."""
    is_mask = np.ndim(key) == 1 and not isinstance(key, tuple) and np.asarray(key).dtype == bool
    labelled = isinstance(key, pd.Series) and not isinstance(key.index, pd.RangeIndex)
    if is_mask and labelled and list(key.index) != list(index):
        raise IndexError("The mask's index is not the datasets' labels in order. Reindex it.")
    if isinstance(key, slice) or is_mask or not by_label:
        if isinstance(key, str):
            raise TypeError(
                f"These datasets have no labels, so index them by position, not {key!r}."
            )
        at = np.arange(len(index))[key if isinstance(key, slice) else np.asarray(key)]
        return np.atleast_1d(at), index[at] if np.ndim(at) else None
    if isinstance(key, list | np.ndarray | pd.Index | pd.Series):
        at = np.array([i for each in key for i in _with_label(index, each)], int)
        return at, index[at]
    at, given = _with_label(index, key), len(key) if isinstance(key, tuple) else 1
    if given < index.nlevels:
        return at, index[at].droplevel(list(range(given)))
    return at, None if len(at) == 1 else index[at]


def _with_label(index: pd.Index, label: Any) -> np.ndarray:
    parts = label if isinstance(label, tuple) else (label,)
    if len(parts) > index.nlevels:
        raise KeyError(f"A label has {index.nlevels} parts, {list(index.names)}, not {label!r}.")
    found = np.ones(len(index), bool)
    for level, part in enumerate(parts):
        values = index.get_level_values(level)
        same = values.isna() if pd.isna(part) else pd.Series(values == part).fillna(False)
        if not same.any():  # a file's labels are text, even those that look like numbers
            same = values.astype(str) == str(part)
        if not same.any():
            same = _respelled(values, part)
        if not (found & np.asarray(same, bool)).any():
            raise KeyError(str(unknown("dataset", part, values[found].unique()[:10_000])))
        found &= np.asarray(same, bool)
    return np.flatnonzero(found)


def _respelled(values: pd.Index, label: Any) -> np.ndarray:
    """Which values plainly mean the label, as "2020-01-31" means that day's Timestamp."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    with contextlib.suppress(ValueError):  # what is unclear is not found
        return codes == positions(distinct, pd.Index([label]), values.name, loose=True)[0]
    return np.zeros(len(values), bool)
