"""A Parquet file, or a folder of them, as one table whose columns keep their types."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from jaxpost.io import categories, folders, typed
from jaxpost.io.formats import Cells, open_parquet, parquet_batches
from jaxpost.io.header import Header


class _Column(NamedTuple):
    """What the parts together say of one column."""

    kind: pa.DataType
    """Of its values."""
    is_category: bool
    keeps_order: bool
    levels: pd.Index | None
    """Of an ordered category. Every piece gets them all, so that all pieces sort alike."""


class ParquetCells(Cells):
    """The rows of each part in turn. A column that a part lacks is missing there."""

    is_typed = True

    def __init__(self, path: Path) -> None:
        self._path, self._parts = path, [path]
        self._partitions: dict[str, pa.Array] = {}
        self._columns: dict[int, _Column] = {}
        if path.is_dir():
            self._parts = folders.parts_of(path)
            self._partitions = folders.partitions(path, self._parts)
        self._schemas = list[pa.Schema]()
        described = list(map(self._schema_of, self._parts))
        # A part without rows has no values to tell its types by.
        for schema in [schema for schema, rows in described if rows] or [described[0][0]]:
            if not any(schema.equals(other, check_metadata=True) for other in self._schemas[-1:]):
                self._schemas.append(schema)
        first = self._schemas[0]
        stored = dict.fromkeys(name for schema in self._schemas for name in schema.names)
        for name in stored.keys() - first.names:
            if twins := Header(0, first.names).matches(name):
                raise ValueError(
                    f"Its parts spell one column {first.names[twins[0]]!r} and {name!r}."
                )
        for name, text in list(self._partitions.items()):
            noted = categories.pandas_columns(first).get(name, {}).get("pandas_type")
            if name not in stored and noted != "unicode":
                self._partitions[name] = folders.with_type(text)
        more = [name for name in {**stored, **self._partitions} if name not in first.names]
        self.header = Header(0, first.names + more)

    def batches(self, positions: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        names = {position: self.header.names[position] for position in positions}
        self._columns = {position: self._described(name) for position, name in names.items()}
        for part, batch in self._stored(list(names.values())):
            yield {
                position: self._cells(part, batch, name, self._columns[position].kind)
                for position, name in names.items()
            }

    def is_category(self, position: int, column: pa.Array) -> bool:
        kind, is_category, *_ = self._columns[position]
        return is_category or typed.is_string(kind) or pa.types.is_temporal(kind)

    def joined(self, position: int, batches: Sequence[pa.Array]) -> pa.ChunkedArray:
        kind, is_category, *_ = self._columns[position]
        if is_category:
            common = pa.dictionary(pa.int32(), kind)
            return pa.chunked_array([cells.dictionary_encode().cast(common) for cells in batches])
        return pa.chunked_array(batches)

    def labels(self, position: int, column: pa.ChunkedArray) -> pd.Series:
        kind, is_category, keeps_order, levels = self._columns[position]
        if typed.is_string(kind) and not is_category:  # text reads as in any other file
            return super().labels(position, typed.decoded(column))
        if levels is not None:
            return categories.categorical(column, levels=levels)
        return typed.as_series(column, keep_order=keeps_order)

    def _described(self, name: str) -> _Column:
        written = [schema.field(name).type for schema in self._schemas if name in schema.names]
        encoded = [kind for kind in written if pa.types.is_dictionary(kind)]
        kinds = dict.fromkeys(map(_value_type, written or [self._partitions[name].type]))
        try:
            schemas = [pa.schema({name: kind}) for kind in kinds]
            kind = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            listed = " and ".join(map(str, kinds))
            raise ValueError(f"Column {name!r} differs in type between parts: {listed}.") from None
        from_pandas = categories.was_categorical(self._schemas[0], name)
        is_category = bool(encoded) or (from_pandas and not written)
        # Parquet stores the dictionary of a text column as it was, and of others only the values.
        has_order = bool(encoded) and typed.is_string(kind)
        is_ordered = any(each.ordered for each in encoded)
        levels = self._levels(name, kind, has_order) if is_ordered else None
        return _Column(kind, is_category, from_pandas and has_order, levels)

    def _levels(self, name: str, kind: pa.DataType, has_order: bool) -> pd.Index:
        """One pass over an ordered column, since its parts may each list only some levels."""
        seen = [pa.array([], kind)]
        for part, batch in self._stored([name]):
            dictionary = self._cells(part, batch, name, kind).dictionary_encode().dictionary
            dictionary = dictionary.cast(kind)
            if not has_order:
                seen = [pa.concat_arrays([*seen, dictionary]).unique()]
            elif not any(map(dictionary.equals, seen)):
                seen.append(dictionary)
        levels = categories.joined_order([categories.entries(each) for each in seen])
        return levels if has_order else levels.sort_values()

    def _stored(self, names: list[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        for number, part in enumerate(self._parts):
            for batch in parquet_batches(part, names):
                yield number, batch

    def _cells(self, part: int, batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
        """A batch's column as the type of the whole table; a dictionary stays encoded."""
        if name in batch.schema.names:
            cells = batch.column(name)
            return cells if pa.types.is_dictionary(cells.type) else cells.cast(kind)
        if name in self._partitions:
            return pa.repeat(self._partitions[name][part].cast(kind), batch.num_rows)
        return pa.nulls(batch.num_rows, kind)

    def _schema_of(self, part: Path) -> tuple[pa.Schema, int]:
        """The schema of one file of the dataset, and the number of its rows."""
        try:
            with open_parquet(part) as file:
                return _written_schema(file), file.metadata.num_rows
        except pa.ArrowInvalid as error:
            what = "It" if part == self._path else f"Its file {part.relative_to(self._path)}"
            raise ValueError(f"{what} is not a Parquet file that can be read: {error}") from None


def _written_schema(file: parquet.ParquetFile) -> pa.Schema:
    """The schema, with the dictionary types that Arrow's reader restores only for text."""
    schema = file.schema_arrow
    stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
    original = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else []
    orders = {
        name: note["metadata"]["ordered"]
        for name, note in categories.pandas_columns(schema).items()
        if note["pandas_type"] == "categorical" and not stored  # as fastparquet writes
    }
    orders |= {f.name: f.type.ordered for f in original if pa.types.is_dictionary(f.type)}
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type, orders[field.name]))
        if field.name in orders and not pa.types.is_dictionary(field.type)
        else field
        for field in schema
    ]
    return pa.schema(fields, schema.metadata)


def _value_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.large_string() if typed.is_string(kind) else kind
