"""pandas Series and frames, lined up by their indexes as pandas would, never by position."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

_BY_POSITION = "Give them the same index, or pass .to_numpy() to pair them by position."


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
    lists = {
        n: v for n, v in values.items() if isinstance(v, list | tuple) and v and _has_index(v[0])
    }
    if len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        each = [
            on_one_index(dict(zip(lists, parts, strict=True)))
            for parts in zip(*lists.values(), strict=True)
        ]
        lined_up |= {name: [dataset[name] for dataset in each] for name in lists}
    return lined_up


def by_label(value: Any, labels: pd.Index | None, what: str) -> Any:
    """A Series with a value for each dataset, in the order of the datasets.

    One with the default index goes by position, as do datasets without labels.
    """
    if not isinstance(value, pd.Series) or is_default(value.index):
        return value
    if labels is not None:
        return _reindexed(value, labels, what, "the datasets")
    positions = pd.RangeIndex(len(value))
    return value.loc[positions] if positions.isin(value.index).all() else value


def is_default(index: pd.Index) -> bool:
    """Whether an index is the 0, 1, 2 and so on that pandas gives to values without labels."""
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _has_index(value: Any) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame)


def _reindexed(value: Any, index: pd.Index, name: str, leader: str) -> Any:
    own = value.index
    if own is index or len(own) != len(index) or own.equals(index):  # a wrong length raises later
        return value
    comparable = own.is_unique and index.is_unique and own.nlevels == index.nlevels
    positions = own.get_indexer(index) if comparable else None
    if positions is None or (positions < 0).any():
        raise ValueError(f"The index of {name} does not match that of {leader}. {_BY_POSITION}")
    return value.iloc[positions]
