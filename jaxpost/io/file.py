"""A table in a file, read whole or a piece at a time."""

import codecs
import contextlib
import functools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpost.core.trees import take

if TYPE_CHECKING:
    from jaxpost.io.formats import Cells
    from jaxpost.io.values import NumberReader

STANDARD_INPUT = "-"

_TOTAL = re.compile(r"\s*((grand |overall )?total|sum|somm|gesamt|all\b)", re.IGNORECASE)

Piece = dict[str, Any]
"""Columns by the names that were asked for."""


class Wanted(NamedTuple):
    """The columns to read."""

    numbers: Sequence[str] = ()
    labels: Sequence[str] = ()
    either: Sequence[str] = ()
    """These are labels if no cell of theirs is a number."""

    @property
    def names(self) -> list[str]:
        """All of them."""
        return list(dict.fromkeys((*self.numbers, *self.labels, *self.either)))


@dataclass(frozen=True)
class File:
    """A CSV, TSV, Excel or Parquet file, to pass as `data`. A path alone will do without options.

    Args:
        path: Its ending tells Excel and Parquet from text. "-" is standard input.
        sheet: Needed if several sheets of a workbook have the columns.
        encoding: Of text, such as "cp1252".
        decimal: "." or ",". Needed if no number tells, as in a column of values like 1,234.
        delimiter: Needed if the header's line does not tell.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    sheet: str | None = None
    encoding: str = "UTF-8"
    decimal: str | None = None
    delimiter: str | None = None

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"No encoding is named {self.encoding!r}; try cp1252.") from None
        if self.delimiter is not None and not (
            len(self.delimiter) == 1 and self.delimiter.isascii()
        ):
            raise ValueError(f"The delimiter is one ASCII character, not {self.delimiter!r}.")

    def __str__(self) -> str:
        return "standard input" if str(self.path) == STANDARD_INPUT else str(self.path)

    def read(self, numbers: Sequence[str] = (), labels: Sequence[str] = ()) -> Piece:
        """These columns, whole, as a dict that `pandas.DataFrame` takes."""
        (whole,) = self.pieces(Wanted(numbers, labels))
        return whole

    def has(self, names: Sequence[str]) -> bool:
        """Whether the header has all these columns."""
        with self._named_errors():
            return all(map(self._cells(names).header.matches, names))

    @property
    def stamp(self) -> tuple[int, int]:
        """It changes when the file does."""
        status = self._regular.stat()
        return status.st_size, status.st_mtime_ns

    @property
    def is_regular(self) -> bool:
        """Whether it can be read again under its name, as a pipe cannot."""
        return str(self.path) != STANDARD_INPUT and Path(self.path).expanduser().is_file()

    def pieces(self, wanted: Wanted, rows: float = np.inf) -> Iterator[Piece]:
        """Runs of about so many rows. Only rows without a single value are passed over."""
        from jaxpost.io.values import NumberReader

        with self._named_errors():
            cells = self._cells(wanted.names)
            positions = {name: cells.header.position(name) for name in wanted.names}
            reader, done = NumberReader(self.decimal, cells.header.delimiter), 0
            sums, last = dict[str, Any](), None
            for run in _runs(cells.batches(list(positions.values())), rows):
                columns, kept, count = _without_blank_rows(run, positions)
                if len(kept):
                    piece = _converted(columns, wanted, reader, cells, done + kept)
                    numeric = {n: c for n, c in piece.items() if isinstance(c, np.ndarray)}
                    sums = {n: sums.get(n, 0) + np.nansum(c, axis=0) for n, c in numeric.items()}
                    last = done + kept[-1], _row_of(run, kept[-1]), take(numeric, -1)
                    yield piece
                done += count
            if last is None:
                raise ValueError("It has a header but no rows.")
            if _is_total(*last[1:], sums):
                raise ValueError(
                    f"Row {cells.row_number(int(last[0]))} holds the total of the rows above it, "
                    "and would be counted with them. Delete it."
                )

    def _cells(self, names: Sequence[str]) -> "Cells":
        from jaxpost.io import formats

        path, suffix = self._regular, Path(self.path).suffix.lower()
        if suffix in formats.SPREADSHEETS:
            return formats.SheetCells(path, names, self.sheet)
        if self.sheet is not None:
            raise ValueError("It is not a workbook, so it has no sheets.")
        if suffix in formats.PARQUET:
            return formats.ParquetCells(path)
        return formats.TextCells(path, names, self.encoding, self.delimiter)

    @functools.cached_property
    def _copy_of_pipe(self) -> Any:
        copy = tempfile.NamedTemporaryFile(suffix=Path(self.path).suffix)  # noqa: SIM115
        piped = str(self.path) == STANDARD_INPUT
        with contextlib.nullcontext(sys.stdin.buffer) if piped else open(self.path, "rb") as source:
            shutil.copyfileobj(source, copy)
        copy.flush()
        return copy

    @property
    def _regular(self) -> Path:
        """A path that can be read more than once."""
        path = Path(self.path).expanduser()
        if str(self.path) != STANDARD_INPUT and (path.is_dir() or not path.exists()):
            raise FileNotFoundError(f"There is no file {self.path}.")
        return path if self.is_regular else Path(self._copy_of_pipe.name)

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self}: {error}") from None


def as_file(data: Any) -> File | None:
    """The file that a `data` argument stands for, if it does."""
    if isinstance(data, str | os.PathLike):
        return File(data)
    return data if isinstance(data, File) else None


def _runs(batches: Iterator[dict[int, Any]], rows: float) -> Iterator[list[dict[int, Any]]]:
    run, count = [], 0
    for batch in batches:
        run.append(batch)
        if (count := count + len(next(iter(batch.values())))) >= rows:
            yield run
            run, count = [], 0
    if run:
        yield run


def _without_blank_rows(
    run: list[dict[int, Any]], positions: dict[str, int]
) -> tuple[dict[str, Any], np.ndarray, int]:
    """The wanted columns; the places of their rows in the run; and its length."""
    import pyarrow as pa

    from jaxpost.io.values import is_blank, is_text

    def joined(position: int) -> Any:
        parts = [batch[position] for batch in run]
        return pa.concat_arrays([p.cast(pa.large_string()) if is_text(p) else p for p in parts])

    columns = {name: joined(position) for name, position in positions.items()}
    first = next(iter(columns.values()))
    blank = np.full(len(first), all(map(is_text, columns.values())))  # a typed null is a value
    for position in dict.fromkeys((*positions.values(), *run[0])):
        if blank.any():
            blank &= np.concatenate([is_blank(batch[position]) for batch in run])
    kept = np.flatnonzero(~blank)
    return {n: c.take(kept) if blank.any() else c for n, c in columns.items()}, kept, len(first)


def _row_of(run: list[dict[int, Any]], index: int) -> list[Any]:
    for batch in run:
        if index < (count := len(next(iter(batch.values())))):
            break
        index -= count
    return [column[index].as_py() for column in batch.values()]


def _is_total(cells: list[Any], numbers: dict[str, Any], sums: dict[str, Any]) -> bool:
    """Whether the last row calls itself a total, and is one. The sums include it."""
    named = any(isinstance(cell, str) and _TOTAL.match(cell) for cell in cells)
    return named and any(np.allclose(2 * v, sums[n], 1e-3, 0) for n, v in numbers.items())


def _converted(
    columns: dict[str, Any], wanted: Wanted, reader: "NumberReader", cells: "Cells", rows: Any
) -> Piece:
    from jaxpost.io.values import BadCell, has_no_numbers, read_labels

    textual = [*wanted.labels, *(n for n in wanted.either if has_no_numbers(columns[n]))]
    numeric = [name for name in columns if name in wanted.numbers or name not in textual]
    piece: Piece = {name: read_labels(columns[name]) for name in textual}
    for name in numeric:
        reader.learn(columns[name])
    for name in numeric:
        try:
            piece[name] = reader.read(columns[name])
        except BadCell as error:
            row = cells.row_number(int(rows[error.index]))
            raise ValueError(f"Row {row}, column {name!r}: {error}.") from None
    return piece
