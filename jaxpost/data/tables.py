"""Columns and labels out of pandas, polars and pyarrow tables, and dicts of arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.messages import unknown
from jaxpost.data.grouping import Grouping, grouping_of
from jaxpost.data.indexes import on_one_index


class Table:
    """One way to look up a column, whichever library holds the table."""

    def __init__(self, source: Any) -> None:
        self._native = isinstance(source, Mapping | pd.DataFrame)
        if not self._native:
            import narwhals
            import pyarrow as pa

            source = pa.table(source) if isinstance(source, pa.RecordBatch) else source
            source = narwhals.from_native(source)
            source = source.collect() if isinstance(source, narwhals.LazyFrame) else source
        self.source: Any = on_one_index(source) if isinstance(source, Mapping) else source
        self.names = list(source if self._native else source.columns)

    def check_not_a_name(self, role: str, value: Any) -> None:
        """Raise if numbers that are given as data could as well be the names of columns."""
        items = value if isinstance(value, list | tuple) else [value]
        if items and all(
            isinstance(item, int | np.integer) and item in self.names for item in items
        ):
            raise ValueError(
                f"{role}={value!r} could be data or column names. Give the columns text names, "
                "or pass their values."
            )

    def column(self, name: Any) -> Any:
        """The column of that name, as a pandas Series or an array."""
        if name not in self.names:
            raise unknown("column", name, self.names)
        if self.names.count(name) > 1:
            raise ValueError(f"The table has more than one column named {name!r}; rename one.")
        if self._native:
            return as_column(self.source[name], f"Column {name!r}")
        import pyarrow as pa

        from jaxpost.io.categories import was_categorical

        table = self.source.to_native()
        if isinstance(table, pa.Table):
            keep_order = was_categorical(table.schema, name)
            return _from_arrow(table[name], f"Column {name!r}", keep_order=keep_order)
        return _from_narwhals(self.source[name], f"Column {name!r}")


def as_column(value: Any, what: str) -> Any:
    """A column of Arrow's or of polars', as a pandas Series or an array; anything else as it is.

    NumPy's own conversion takes the nulls of a dictionary for its last value.
    """
    library = type(value).__module__.partition(".")[0]
    if library == "polars" and hasattr(value, "dtype"):
        import narwhals

        return _from_narwhals(narwhals.from_native(value, series_only=True), what)
    if library == "pyarrow" and hasattr(value, "null_count"):
        return _from_arrow(value, what)
    if isinstance(value, pd.Series) and isinstance(value.dtype, pd.ArrowDtype):
        column = _from_arrow(value.array.__arrow_array__(), what, keep_order=True)
        return column if column.ndim > 1 else pd.Series(column).set_axis(value.index)
    return value


def _from_narwhals(column: Any, what: str) -> Any:
    import narwhals

    if column.dtype in (narwhals.Object, narwhals.Int128, narwhals.UInt128):  # Arrow has none
        return np.array(column.to_list(), object)
    return _from_arrow(column.to_arrow(), what)


def _from_arrow(column: Any, what: str, *, keep_order: bool = False) -> Any:
    import pyarrow as pa

    from jaxpost.io import typed

    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if typed.is_list(column.type):
        try:
            return typed.as_floats(column.combine_chunks())
        except typed.BadCell as error:
            raise ValueError(f"{what}, at position {error.index}: {error}.") from None
    series = typed.as_series(column, keep_order=keep_order, date_as_object=False)
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def is_table(data: Any) -> bool:
    """Whether `data` has named columns."""
    return isinstance(data, Mapping | pd.DataFrame) or hasattr(type(data), "schema")


def is_xarray(value: Any) -> bool:
    """Whether `value` is a DataArray or a Dataset, without importing their library."""
    return type(value).__module__.startswith("xarray.")


def is_names(value: Any) -> bool:
    """Whether `value` is a list of column names."""
    return (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(v, str) for v in value)
    )


def numbers(value: Any, what: str) -> np.ndarray:
    """`value` as a numeric array with NaN for what is missing. An array is not copied."""
    if isinstance(value, list | tuple) and np.ma.MaskedArray in map(type, value):
        value = np.ma.stack(value)
    if isinstance(value, np.ma.MaskedArray):
        return numbers(value.data, what) + np.where(value.mask, np.nan, 0.0)
    if is_table(value) and not isinstance(value, Mapping | pd.DataFrame):
        table = Table(value)
        return np.column_stack([numbers(table.column(name), what) for name in table.names])
    if isinstance(value, list | tuple) and value and hasattr(value[0], "null_count"):
        value = [as_column(each, what) for each in value]
    array = np.asarray(as_column(value, what))
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "O" and array.ndim == 1 and _holds_lists(array):
        import pyarrow as pa

        rows = [row if isinstance(row, np.ndarray | list | tuple) else None for row in array]
        return _from_arrow(pa.array(rows), what)
    if array.dtype.kind == "O":
        filled = np.where(pd.isna(array), np.nan, array)
        if not any(isinstance(item, str | bytes) for item in filled.flat):
            try:
                return filled.astype(np.float64)
            except (TypeError, ValueError):
                pass
    odd = next((v for v in array.ravel().tolist() if not isinstance(v, int | float | None)), array)
    raise TypeError(f"{what} must hold real numbers, but holds {odd!r} (type {array.dtype}).")


def _holds_lists(array: np.ndarray) -> bool:
    """Whether every cell that is not missing is a list, as pandas has Arrow's list columns."""
    cells = array[~pd.isna(array)]
    return bool(len(cells)) and all(isinstance(cell, np.ndarray | list | tuple) for cell in cells)


def group_by(keys: Sequence[tuple[Any, Any]]) -> tuple[Grouping, pd.Index]:
    """The rows' datasets and the sorted labels, from (name, column) pairs.

    Rows with a missing label form a dataset of their own, last, so that none is lost.
    """
    names = [name for name, _ in keys]
    codes, levels = zip(*(_factorise(as_column(c, str(n))) for n, c in keys), strict=True)
    if len(keys) == 1:
        return grouping_of(codes[0], len(levels[0])), levels[0].rename(names[0])
    owners = codes[0]
    for more, level in zip(codes[1:], levels[1:], strict=True):
        owners, seen = _factorise(owners * len(level) + more)
    example = np.empty(len(seen), np.int64)
    example[owners] = np.arange(len(owners))
    arrays = [level[code[example]] for code, level in zip(codes, levels, strict=True)]
    return grouping_of(owners, len(seen)), pd.MultiIndex.from_arrays(arrays, names=names)


def _factorise(column: Any) -> tuple[np.ndarray, pd.Index]:
    has_gaps = isinstance(column, list | tuple) and None in column
    series = pd.Series(column, copy=False, dtype=object if has_gaps else None)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "i":
        values = series.to_numpy(np.int64)
        low, high = int(values.min()), int(values.max())
        if high - low < 4 * len(values):  # a lookup table is several times quicker than hashing
            offsets = values - low if low else values
            present = np.zeros(high - low + 1, bool)
            present[offsets] = True
            codes = offsets if present.all() else (np.cumsum(present) - 1).take(offsets)
            labels = (
                pd.RangeIndex(low, high + 1) if present.all() else np.flatnonzero(present) + low
            )
            return codes, pd.Index(labels)
    if series.dtype == object and pd.api.types.infer_dtype(series) == "boolean":
        series = series.astype("boolean")  # pandas would not sort them beside a gap
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return pd.factorize(series, sort=True, use_na_sentinel=False)
    if not (ordered := series.dtype.ordered):
        series = series.cat.reorder_categories(series.cat.categories.sort_values())
    count = len(series.cat.categories)
    codes, used = _factorise(series.array.codes.astype(np.int64) % (count + 1))  # missing ones last
    labels = pd.Categorical.from_codes(np.where(used == count, -1, used), dtype=series.dtype)
    if not ordered and labels.categories.dtype.kind in "iu" and used[-1] == count:
        # As floats beside the missing one, large labels would merge.
        return codes, pd.Index(
            pd.array(np.asarray(labels.categories)).take(labels.codes, allow_fill=True)
        )
    return codes, pd.Index(labels if ordered else np.asarray(labels))
