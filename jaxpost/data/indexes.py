"""pandas Series and frames, lined up by their indexes as pandas would, never by position."""

import contextlib
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.data.matching import positions


def on_one_index(values: Mapping[Any, Any], table: Any = None) -> dict[Any, Any]:
    """The values, with each Series or frame in the row order of the table, or of the first one.

    Lists of Series, one for each dataset, are lined up dataset by dataset.
    """
    lined_up = dict(values)
    indexed = {name: value for name, value in values.items() if _has_index(value)}
    columns = table.items() if isinstance(table, Mapping) else [("the table", table)]
    leaders = (item for item in (*columns, *indexed.items()) if _has_index(item[1]))
    if leader := next(leaders, None):
        for name, value in indexed.items():
            lined_up[name] = _reindexed(value, leader[1].index, str(name), str(leader[0]))
    lists = {name: value for name, value in values.items() if _is_list_of_indexed(value)}
    if len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        datasets = zip(*lists.values(), strict=True)
        each = [on_one_index(dict(zip(lists, parts, strict=True))) for parts in datasets]
        lined_up |= {name: [dataset[name] for dataset in each] for name in lists}
    return lined_up


def across_datasets(
    values: Mapping[str, Any], outcome: str, covariates: Container[str]
) -> dict[str, Any]:
    """`on_one_index` for an outcome with a dataset in each row of a frame, or each item of a list.

    Its observations often have other labels than those of a design that the datasets share, so the
    two are lined up only where they have the same labels in another order.
    """
    y = values[outcome]
    designs = {n: v for n, v in values.items() if n in covariates and _has_index(v)}
    lined_up = on_one_index({name: v for name, v in values.items() if name not in designs})
    if isinstance(y, pd.DataFrame):
        frames = {n: v for n, v in lined_up.items() if isinstance(v, pd.DataFrame) and n != "by"}
        lined_up |= {name: _in_order(frame, y.columns, axis=1) for name, frame in frames.items()}
        return lined_up | {name: _in_order(x, y.columns) for name, x in designs.items()}
    for design in designs.values():
        for name in (name for name, value in lined_up.items() if _is_list_of_indexed(value)):
            lined_up[name] = [_in_order(part, design.index) for part in lined_up[name]]
    return lined_up | designs


def by_label(value: Any, labels: pd.Index | None, name: str) -> Any:
    """A Series with a value for each dataset, in the order of the datasets' labels.

    One with the default index goes by position, unless those numbers are the labels.
    """
    if not isinstance(value, pd.Series) or labels is None or is_unlabelled(value.index, labels):
        return value
    places = _places(value.index, labels)
    if places is None and labels.nlevels == value.index.nlevels:
        with contextlib.suppress(ValueError):  # what is unclear is not found
            places = _places(_respelled(value.index, labels), labels)
    if places is None:
        raise mismatch(name, "the datasets")
    return value.iloc[places]


def is_default(index: pd.Index) -> bool:
    """Whether an index is the 0, 1, 2 and so on that pandas gives to values without labels."""
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def is_unlabelled(index: pd.Index, labels: pd.Index) -> bool:
    """Whether an index is the default one, and not these labels in some order."""
    return is_default(index) and _places(index, labels) is None


def mismatch(name: str, other: str) -> ValueError:
    """The error for two indexes that cannot be lined up."""
    return ValueError(
        f"The index of {name} does not match that of {other}. "
        "Give them the same index, or pass .to_numpy() to pair them by position."
    )


def _has_index(value: Any) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame)


def _is_list_of_indexed(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and _has_index(value[0])


def _places(own: pd.Index, index: pd.Index) -> np.ndarray | slice | None:
    """Where each label of `index` is in `own`; None unless both have just the same labels."""
    if len(own) != len(index) or own.nlevels != index.nlevels:
        return None
    if own.names != index.names and len({*own.names} & {*index.names} - {None}) == own.nlevels > 1:
        own = own.reorder_levels(index.names)
    if own is index or own.equals(index):
        return slice(None)
    found = own.get_indexer(index) if own.is_unique and index.is_unique else None
    return None if found is None or (found < 0).any() else found


def _reindexed(value: Any, index: pd.Index, name: str, leader: str) -> Any:
    if len(value.index) != len(index):  # which a later check of its shape will name
        return value
    if (places := _places(value.index, index)) is None:
        raise mismatch(name, leader)
    return value if isinstance(places, slice) else value.iloc[places]


def _in_order(value: Any, index: pd.Index, axis: int = 0) -> Any:
    places = _places(value.axes[axis], index) if _has_index(value) else None
    return value.take(places, axis=axis) if isinstance(places, np.ndarray) else value


def _respelled(index: pd.Index, labels: pd.Index) -> pd.Index:
    """An index in the spelling of the labels, as a frame's numbers are in a file's text."""
    levels = []
    for level in range(labels.nlevels):
        codes, own = pd.factorize(index.get_level_values(level), use_na_sentinel=False)
        known = labels.get_level_values(level).unique()
        if ((places := positions(known, own, known.name)) < 0).any():
            return index
        levels.append(known[places[codes]])
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
