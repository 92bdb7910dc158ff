"""Writing tables a piece at a time, so that labels stay text and no earlier file is harmed."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from jaxpost.io.replacing import replacing

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", "")

# What a spreadsheet would run as a formula, unless it is a plain signed number.
_FORMULA, _SIGNED_NUMBER = r"^(\s*[=+\-@]|[\t\r])", r"^[+-]\d*\.?\d+$"
_PIECE_ROWS = 2**18


def check_table_path(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse a name that promises another format, or that is an input's."""
    if path.suffix.lower() not in TABLE_ENDINGS:
        raise ValueError(f"A table is written as .csv, .tsv or .parquet, not as {path.suffix}.")
    check_not_an_input(path, sources)


def check_not_an_input(path: Path, sources: Iterable[Path]) -> None:
    """Refuse an output that cannot be written, or that would replace or join an input."""
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise ValueError(f"The output {path} must be a file in a folder that exists.")
    for source in sources:
        is_folder = source.is_dir() and source != Path()  # which is a built-in model's source
        around = [path.parent.resolve(), *path.parent.resolve().parents, *path.resolve().parents]
        if is_folder and any(map(source.samefile, around)):
            raise ValueError(f"The output {path} is inside an input; choose another folder.")
        files = source.rglob("*") if is_folder else [source]
        if path.is_file() and any(file.exists() and path.samefile(file) for file in files):
            raise ValueError(f"The output {path} is an input; choose another name.")


def save_tables(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    """The pieces of one table, in the format that the name's ending says."""
    check_table_path(path)
    with replacing(path) as draft, draft.open("wb") as stream:
        if path.suffix.lower() == ".parquet":
            _write_parquet(pieces, stream)
        else:
            write_text(pieces, stream, "\t" if path.suffix.lower() == ".tsv" else ",")


def save_picture(figure: Any, path: Path) -> None:
    """In the format that the name's ending says."""
    with replacing(path) as draft:
        figure.savefig(draft, dpi=130)


def write_text(pieces: Iterable[pd.DataFrame], stream: BinaryIO, delimiter: str = ",") -> None:
    """UTF-8. pandas formats floats ten times slower, and Arrow's writer quotes every label."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def write(columns: Iterable[Any]) -> None:
        rows = pc.binary_join_element_wise(*(_cells(c, delimiter) for c in columns), delimiter)
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")
        stream.write(whole[0].as_buffer())
        stream.write(b"\n")

    for number, piece in enumerate(pieces):
        if not number:
            write(pd.Series([str(name)]) for name in piece.columns)
        for start in range(0, len(piece), _PIECE_ROWS):
            write(column for _, column in piece.iloc[start : start + _PIECE_ROWS].items())


def _cells(column: pd.Series, delimiter: str) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.dtype.kind in "fiu":
        return pc.cast(pa.array(column), pa.string()).fill_null("")
    codes, values = pd.factorize(column)
    text = pa.array([*map(str, pd.Series(np.asarray(values)).astype(str)), ""], pa.string())
    risky = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _SIGNED_NUMBER)))
    text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # A spreadsheet may split at a semicolon or a tab too, and then run what follows it.
    text = pc.if_else(pc.match_substring_regex(text, f'[{delimiter};\t"\r\n]'), quoted, text)
    return text.take(codes % len(text))


def _write_parquet(pieces: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def as_arrow(piece: pd.DataFrame) -> Any:
        # Else each piece would carry the labels of all the others.
        plain = {
            name: column.cat.categories.array.take(column.array.codes, allow_fill=True)
            for name, column in piece.select_dtypes("category").items()
        }
        return pa.table({str(name): pa.array(plain.get(name, c)) for name, c in piece.items()})

    tables = map(as_arrow, pieces)
    first = next(tables)
    with parquet.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))
