"""Arrow columns that have a type, from a table in memory or from Parquet, as NumPy and pandas."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxpost.io.categories import categorical


class BadCell(ValueError):
    """A cell that cannot be read, by its place in the column."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def is_string(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's three layouts of text."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's five layouts of lists."""
    layouts = pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, (*layouts, pa.FixedSizeListType))


def decoded(column: pa.ChunkedArray) -> pa.Array:
    """The values themselves in one array, with text as `large_string`."""
    encoded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if encoded else column.type
    kind = pa.large_string() if is_string(kind) else kind
    if encoded:
        chunks = [chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks]
        column = pa.chunked_array(chunks, kind)
    return column.cast(kind).combine_chunks()


def as_series(column: pa.ChunkedArray, *, keep_order: bool = False, **options: Any) -> pd.Series:
    """Labels exactly as they are, with text as categories. The options are `to_pandas`'s."""
    if is_string(column.type):
        return categorical(pa.chunked_array([decoded(column).dictionary_encode()]))
    if pa.types.is_dictionary(column.type):
        return categorical(column, keep_order=keep_order)
    if column.null_count and pa.types.is_integer(column.type):  # as floats, large ones would merge
        whole = pd.UInt64Dtype() if pa.types.is_unsigned_integer(column.type) else pd.Int64Dtype()
        return column.to_pandas(types_mapper=lambda _: whole)
    return column.to_pandas(**options)


def as_floats(column: pa.Array, shape: tuple[int, ...] = ()) -> np.ndarray:
    """float64, with NaN for what is missing. Lists give one more axis each.

    `shape` is that of one row's value, where earlier rows have settled it.
    """
    if is_list(column.type):
        return _stacked(column, shape)
    if not is_string(column.type):
        try:
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    first = max(pc.index(column.is_valid(), True).as_py(), 0)
    raise BadCell(first, f"{column[first].as_py()!r} is a {column.type}, not a number")


def refuse(column: pa.Array, mask: pa.Array, reason: str) -> None:
    """Raise for the first cell that the mask marks, if there is one."""
    if (index := pc.index(mask, True).as_py()) >= 0:
        raise BadCell(index, f"{column[index].as_py()!r} {reason}")


def _stacked(column: pa.Array, shape: tuple[int, ...]) -> np.ndarray:
    sizes, given = pc.list_value_length(column), np.flatnonzero(column.is_valid())
    if not len(given):
        return np.full((len(column), *(shape or [getattr(column.type, "list_size", 1)])), np.nan)
    width = shape[0] if shape else sizes[given[0]].as_py()
    refuse(column, pc.not_equal(sizes, width), "differs in length from the first")
    if not width:
        raise BadCell(int(given[0]), "[] holds no number")
    try:
        flat = as_floats(column.flatten(), shape[1:])
    except BadCell as error:
        raise BadCell(int(given[error.index // width]), str(error)) from None
    rows = flat.reshape(len(given), width, *flat.shape[1:])
    if len(given) == len(column):
        return rows
    whole = np.full((len(column), *rows.shape[1:]), np.nan)
    whole[given] = rows
    return whole
