"""Arrow's dictionary columns as pandas categoricals, whatever dictionary each chunk has."""

import graphlib
import heapq
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa


def categorical(
    column: pa.ChunkedArray, *, keep_order: bool = False, levels: pd.Index | None = None
) -> pd.Series:
    """The column's values as categories. A null is missing, in the indices or in a dictionary.

    The categories are sorted unless the type is ordered or `keep_order` is set. If `levels` are
    given, they are the categories, in their order.
    """
    ordered = levels is not None or column.type.ordered
    chunks = column.chunks or [column.combine_chunks()]
    runs = [[chunks[0]]]
    for chunk in chunks[1:]:
        if not chunk.dictionary.equals(runs[-1][0].dictionary):
            runs.append([])
        runs[-1].append(chunk)
    dictionaries = [entries(run[0].dictionary) for run in runs]
    every = dictionaries[0].append(dictionaries[1:])
    if levels is None and (ordered or keep_order):
        levels = joined_order(dictionaries)
    if levels is None:
        ranks, levels = pd.factorize(every, sort=True)
    else:
        ranks = levels.get_indexer(every)
    ends = np.cumsum([len(each) for each in dictionaries])
    codes = []
    for run, own_ranks in zip(runs, np.split(ranks, ends[:-1]), strict=True):
        lookup = np.append(own_ranks, -1).astype(np.int32)
        codes += [lookup[np.asarray(c.indices.cast(pa.int32()).fill_null(-1))] for c in run]
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), levels, ordered))


def entries(dictionary: pa.Array) -> pd.Index:
    """The values of a dictionary. Integers beside a null stay integers, so that none merge."""
    if pa.types.is_string_view(dictionary.type):
        dictionary = dictionary.cast(pa.large_string())
    if dictionary.null_count and pa.types.is_integer(dictionary.type):
        return pd.Index(pd.array(dictionary.to_pylist()))
    return pd.Index(dictionary.to_pandas())


def joined_order(orders: Sequence[pd.Index]) -> pd.Index:
    """All the levels, in an order that agrees with each of the given ones.

    Where those leave it open or contradict each other, the level that appears first goes first.
    """
    orders = [order.dropna().unique() for order in orders]
    codes, levels = pd.factorize(orders[0].append(orders[1:]))
    chains = np.split(codes, np.cumsum([len(order) for order in orders])[:-1])
    if all((np.diff(chain) > 0).all() for chain in chains):
        return levels
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(range(len(levels)), ()))
    for chain in chains:
        for earlier, later in itertools.pairwise(chain.tolist()):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return levels
    ready, placed = list[int](), list[int]()
    while sorter.is_active():
        for code in sorter.get_ready():
            heapq.heappush(ready, code)
        placed.append(heapq.heappop(ready))
        sorter.done(placed[-1])
    return levels.take(placed)


def pandas_columns(schema: pa.Schema) -> dict[str, dict]:
    """What pandas noted about each column, if the table came from there."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {column.get("field_name", column["name"]): column for column in columns}


def was_categorical(schema: pa.Schema, name: str) -> bool:
    """Whether the column was a pandas categorical, whose first category is the reference level.

    Any other dictionary that is not ordered lists its values as they happened to come.
    """
    return pandas_columns(schema).get(name, {}).get("pandas_type") == "categorical"
