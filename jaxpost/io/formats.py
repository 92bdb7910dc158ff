"""Text, Excel and Parquet files, each as a header and batches of cells.

Arrow parses the text, and Python's `csv.Sniffer` reads the delimiter off the header's line. DuckDB
sniffs the whole file, and so splits a tab-separated one at its decimal commas, takes a header that
is shorter than its rows for a title, and refuses mixed line endings.
"""

import contextlib
import csv
import datetime
import io
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from jaxpost.core.messages import unknown
from jaxpost.io import values
from jaxpost.io.header import TITLE_ROWS, Header, Wanted, header_among

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_DELIMITERS = "\t;,|"  # in order of preference, since a name may well hold a comma
_BLOCK_BYTES, _BATCH_ROWS, _SNIFFED_CHARACTERS = 2**22, 2**18, 2000


class Cells(ABC):
    """The rows below a header."""

    header: Header
    is_typed = False
    """Whether the file says what its columns hold. If not, every cell is text."""

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        """At least these columns, by position, for a run of rows at a time."""

    def row_number(self, index: int) -> int:
        """Where the user finds the row that has this place among those of `batches`."""
        return self.header.row + 1 + index

    def joined(self, position: int, batches: Sequence[pa.Array]) -> pa.Array | pa.ChunkedArray:
        """One column of several batches, end to end."""
        return pa.concat_arrays([cells.cast(pa.large_string()) for cells in batches])

    def is_category(self, position: int, column: pa.Array) -> bool:
        """Whether a joined column that may hold numbers or labels holds labels."""
        return values.has_no_numbers(column)

    def labels(self, position: int, column: pa.Array) -> pd.Series:
        """The labels in a joined column."""
        return values.read_labels(column)


class TextCells(Cells):
    """Delimited text, compressed if its name says so. Every cell stays text."""

    def __init__(
        self, path: Path, wanted: Sequence[str], encoding: str, delimiter: str | None
    ) -> None:
        self._path, self._encoding = path, encoding
        with self._lines() as lines:
            self.header = header_among(self._candidates(lines, delimiter), wanted)
        _, first = next((row for row in self._rows() if "".join(row[1]).strip()), (0, []))
        # Some programs end each row with a delimiter, and some only the header.
        named = len(self.header.names) - (not self.header.names[-1].strip())
        spare = first[len(self.header.names) :]
        self._width = max(named, len(first) if not "".join(spare).strip() else 0)

    def batches(self, positions: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        names, blank = list(map(str, range(self._width))), ' \t"' + self.header.delimiter
        reading = arrow_csv.ReadOptions(
            block_size=_BLOCK_BYTES,
            skip_rows=self.header.row,
            column_names=names,
            encoding=self._encoding,
            use_threads=False,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.header.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
        )
        converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        last = ""
        try:
            with pa.input_stream(self._path) as stream:
                for batch in arrow_csv.open_csv(stream, reading, parsing, converting):
                    if any(map(_has_text, batch.columns[len(self.header.names) :])):
                        self._check_rows()
                    last = batch.columns[-1][-1].as_py() if len(batch) else last
                    yield dict(enumerate(batch.columns))
        except (pa.ArrowInvalid, UnicodeError) as error:
            if self._check_rows():
                raise ValueError(str(error)) from None
        if "\n" in last or "\r" in last:  # Arrow lets an open quote swallow the rest of the file
            self._check_rows()

    def row_number(self, index: int) -> int:
        rows = (number for number, cells in self._rows() if len(cells) == self._width)
        return next(itertools.islice(rows, index, None))

    def _check_rows(self) -> int:
        """Count the rows the slow way, which can tell where one is malformed."""
        count, named = 0, len(self.header.names)
        for number, cells in self._rows(strict=True):
            filled = bool("".join(cells).strip())
            if filled and (len(cells) != self._width or "".join(cells[named:]).strip()):
                raise ValueError(
                    f"Row {number} has {len(cells)} field{'s' * (len(cells) > 1)}, but the header "
                    f"has {named}: {self.header.delimiter.join(cells)[:80]!r}. "
                    "Quote any value that holds the delimiter, name every column, and delete "
                    "notes below the table."
                )
            count += filled
        return count

    def _rows(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        with self._lines() as lines:
            below = itertools.islice(lines, self.header.row, None)
            reader, done = csv.reader(below, delimiter=self.header.delimiter, strict=strict), 0
            try:
                for cells in reader:
                    yield self.header.row + done + 1, cells
                    done = reader.line_num
            except csv.Error as error:
                raise ValueError(
                    f"Row {self.header.row + done + 1} has a quotation mark that is not closed "
                    f"where its field ends ({error})."
                ) from None

    @contextlib.contextmanager
    def _lines(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(pa.input_stream(self._path), self._encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise self._not_text() from None

    def _candidates(self, lines: TextIO, delimiter: str | None) -> Iterator[Header]:
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        rows = list(itertools.islice(lines, TITLE_ROWS))
        if any("\0" in line for line in rows):
            raise self._not_text()
        rows[:1] = [line.removeprefix("\ufeff") for line in rows[:1]]
        for start, line in enumerate(rows):
            try:
                found = (
                    delimiter or sniffer.sniff(line[:_SNIFFED_CHARACTERS], _DELIMITERS).delimiter
                )
            except csv.Error:  # one column
                found = "\t"
            reader = csv.reader(rows[start:], delimiter=found, skipinitialspace=True)
            with contextlib.suppress(csv.Error):
                names = next(reader)  # a quoted name may run over several lines
                yield Header(start + reader.line_num, names, found)

    def _not_text(self) -> ValueError:
        return ValueError(
            f"It is not {self._encoding} text. Save it as 'CSV UTF-8', or name its encoding: "
            "cp1252 for a plain CSV from Western Windows, utf-16 for Excel's 'Unicode Text'."
        )


class SheetCells(Cells):
    """The one sheet of a workbook that has the wanted columns, or the one that is named."""

    def __init__(self, path: Path, wanted: Wanted, sheet: str | None) -> None:
        sheets = _sheets(path, sheet)
        headers = {
            name: header_among(self._candidates(rows), wanted.names)
            for name, (rows, _) in sheets.items()
            if any(any(each.names) for each in self._candidates(rows))
        }
        self.header = header_among(headers.values(), wanted.names)
        fitting = [name for name, own in headers.items() if all(map(own.matches, wanted.names))]
        if len(fitting) > 1:
            raise ValueError(f"The sheets {fitting} all have these columns; name one sheet.")
        rows, merges = sheets[fitting[0]] if fitting else ([], [])
        # A cell that is merged over several rows, as a group's label often is, holds for each.
        for (top, column), (bottom, _) in merges:
            if top >= self.header.row and column < len(self.header.names):
                for row in rows[top + 1 : bottom + 1]:
                    row[column] = rows[top][column]
        self._rows = rows[self.header.row :]
        labels = set(wanted.labels) - set(wanted.numbers)
        self._labels = {position for name in labels for position in self.header.matches(name)}

    def batches(self, positions: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        if self._rows:
            yield {
                i: pa.array(map(_as_text if i in self._labels else _without_mark, c), pa.string())
                for i, c in enumerate(zip(*self._rows, strict=True))
            }

    @staticmethod
    def _candidates(rows: list[list[Any]]) -> Iterator[Header]:
        return (Header(n, list(map(_as_text, row))) for n, row in enumerate(rows[:TITLE_ROWS], 1))


def open_parquet(path: Path) -> Any:
    """A `ParquetFile` that holds little of a row group at a time."""
    from pyarrow import parquet

    return parquet.ParquetFile(path, buffer_size=_BLOCK_BYTES, pre_buffer=False)


def parquet_batches(path: Path, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Those of the columns that the file has. Arrow's dataset scanner would read far ahead."""
    with open_parquet(path) as file:
        stored = set(file.schema_arrow.names)
        yield from file.iter_batches(_BATCH_ROWS, columns=[n for n in names if n in stored])


def _sheets(path: Path, only: str | None) -> dict[str, tuple[list[list[Any]], list[Any]]]:
    """The rows and the merged ranges of each."""
    from python_calamine import CalamineError, CalamineWorkbook

    found, merges = {}, path.suffix.lower() != ".ods"  # calamine cannot tell there
    try:
        with CalamineWorkbook.from_path(path) as book:
            if only is not None and only not in book.sheet_names:
                raise unknown("sheet", only, book.sheet_names)
            for name in book.sheet_names if only is None else [only]:
                sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
                ranges = sheet.merged_cell_ranges if merges else []
                found[name] = sheet.to_python(skip_empty_area=False), ranges
    except CalamineError as error:
        raise ValueError(f"It is not a workbook that can be read: {error}") from None
    return found


def _without_mark(cell: Any) -> str:
    """1.25 as 125e-2, which reads the same whatever decimal mark the cells of text have."""
    if not isinstance(cell, float):
        return _as_text(cell)
    mantissa, _, power = repr(cell).partition("e")
    return f"{mantissa.replace('.', '')}e{int(power or 0) - len(mantissa.partition('.')[2])}"


def _has_text(column: pa.Array) -> bool:
    return any(cell.strip() for cell in column.unique().to_pylist())


def _as_text(cell: Any) -> str:
    """A cell as it would be typed; a float keeps every digit."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
