"""A table in a file, read whole or a piece at a time."""

import codecs
import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpost.io.header import Wanted

if TYPE_CHECKING:
    from jaxpost.io.formats import Cells

STANDARD_INPUT = "-"
_PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class File:
    """A CSV, TSV, Excel or Parquet file, to pass as `data`. A path alone will do without options.

    Args:
        path: Its ending tells Excel and Parquet from text. "-" is standard input, and a folder
            holds the parts of one Parquet table.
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
    location: Path = field(init=False, repr=False)
    """The path in full, which a later change of folder does not move."""

    def __post_init__(self) -> None:
        location = "/dev/stdin" if self._is_piped else os.path.expanduser(self.path)
        object.__setattr__(self, "location", Path(location).absolute())
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"No encoding is named {self.encoding!r}; try cp1252.") from None
        if self.delimiter is not None and not (
            len(self.delimiter) == 1 and self.delimiter.isascii()
        ):
            raise ValueError(f"The delimiter is one ASCII character, not {self.delimiter!r}.")

    def __str__(self) -> str:
        return "standard input" if self._is_piped else str(self.path)

    def read(self, numbers: Sequence[str] = (), labels: Sequence[str] = ()) -> dict[str, Any]:
        """These columns, whole, as a dict that `pandas.DataFrame` takes."""
        (whole,) = self.pieces(Wanted(numbers, labels))
        return whole

    def has(self, names: Sequence[str]) -> bool:
        """Whether the header has all these columns."""
        with self._named_errors():
            return all(map(self._cells(Wanted(names)).header.matches, names))

    @property
    def stamp(self) -> tuple[int, int]:
        """It changes when the file does, or when a folder's parts do."""
        path = self._regular
        if not path.is_dir():
            status = path.stat()
            return status.st_size, status.st_mtime_ns
        from jaxpost.io.folders import parts_of

        with self._named_errors():
            parts = {part: part.stat() for part in parts_of(path)}
        marks = [(str(part), own.st_size, own.st_mtime_ns) for part, own in parts.items()]
        digest = hashlib.sha256(repr(marks).encode()).digest()
        return sum(own.st_size for own in parts.values()), int.from_bytes(digest[:7])

    @property
    def is_parquet(self) -> bool:
        """Whether it is a Parquet file or folder, whose columns have types of their own."""
        return Path(self.path).suffix.lower() in _PARQUET or self.location.is_dir()

    def pieces(self, wanted: Wanted, rows: float = np.inf) -> Iterator[dict[str, Any]]:
        """Runs of about so many rows. Only rows without a single value are passed over."""
        from jaxpost.io.pieces import pieces_of  # with Arrow, which is slow to import

        with self._named_errors():
            yield from pieces_of(self._cells(wanted), wanted, rows, self.decimal)

    def _cells(self, wanted: Wanted) -> "Cells":
        from jaxpost.io import formats

        path, suffix = self._regular, Path(self.path).suffix.lower()
        if suffix in formats.SPREADSHEETS and not self.is_parquet:
            return formats.SheetCells(path, wanted, self.sheet)
        if self.sheet is not None:
            raise ValueError("It is not a workbook, so it has no sheets.")
        if self.is_parquet:
            from jaxpost.io.parquet import ParquetCells

            return ParquetCells(path)
        return formats.TextCells(path, wanted.names, self.encoding, self.delimiter)

    @property
    def _is_piped(self) -> bool:
        return str(self.path) == STANDARD_INPUT

    @functools.cached_property
    def _copy_of_pipe(self) -> Any:
        copy = tempfile.NamedTemporaryFile(suffix=self.location.suffix)  # noqa: SIM115
        source = (
            contextlib.nullcontext(sys.stdin.buffer) if self._is_piped else self.location.open("rb")
        )
        with source as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        return copy

    @property
    def _regular(self) -> Path:
        """A path that can be read more than once, as a pipe cannot."""
        if not self._is_piped and (self.location.is_file() or self.location.is_dir()):
            return self.location
        if not self._is_piped and not self.location.exists():
            raise FileNotFoundError(f"There is no file {self.path}.")
        return Path(self._copy_of_pipe.name)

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
