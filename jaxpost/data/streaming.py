"""A file of any length, reduced a piece at a time and read again only if its rows are needed."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpost.batch.workers import in_threads
from jaxpost.core.model import Model, Values
from jaxpost.data.datasets import Datasets, Reduced
from jaxpost.data.merging import Labelled, merged, one_after_another
from jaxpost.data.reading import each_row, read
from jaxpost.data.tables import is_names
from jaxpost.io.file import File
from jaxpost.io.header import Wanted

PIECE_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class FileCall:
    """The data arguments of a call whose table is a file."""

    model: Model
    file: File
    y: Any
    by: Any
    known: Values

    @property
    def wanted(self) -> Wanted:
        """The columns that the arguments name."""
        return columns_named(self.by, self.y, *self.known.values())

    @property
    def names_every_column(self) -> bool:
        """Whether no argument is an array, whose rows would have to be cut with the file's."""
        by = [] if self.by is None or self.by is each_row else [self.by]
        return all(_names(v) or not np.ndim(v) for v in (self.y, *by, *self.known.values()))

    def pieces(self, *, whole: bool) -> Iterator[Datasets]:
        """The datasets within each run of rows."""
        if not self.wanted.names:
            raise ValueError(f"Say which column of {self.file} is the outcome, with `y=`.")
        rows = np.inf if whole else PIECE_VALUES / len(self.wanted.names)
        for piece in self.file.pieces(self.wanted, rows):
            yield read(self.model, piece, self.y, self.by, self.known)

    def reduced(
        self, pieces: Iterator[Datasets], reduce: Callable[[Datasets], Reduced]
    ) -> Labelled:
        """The statistics of all the pieces."""
        runs = in_threads(lambda piece: Labelled(reduce(piece), piece.labels), pieces, at_once=2)
        return one_after_another(runs) if self.by is each_row else merged(runs)


@dataclass(frozen=True, eq=False)
class StreamedPart:
    """A `Part` whose rows were not kept."""

    call: FileCall
    stamp: tuple[int, int]
    positions: np.ndarray | slice

    @functools.cached_property
    def datasets(self) -> Datasets:
        """The whole file."""
        if self.call.file.stamp != self.stamp:
            raise ValueError(f"{self.call.file} has changed since the fit; fit it again.")
        (whole,) = self.call.pieces(whole=True)
        return whole


def columns_named(by: Any, *numbers: Any) -> Wanted:
    """Among these arguments of a call."""
    return Wanted([name for value in numbers for name in _names(value)], _names(by))


def peeked(pieces: Iterator[Datasets]) -> tuple[Datasets, Iterator[Datasets] | None]:
    """The first piece; and all of them, unless it is the only one."""
    start = list(itertools.islice(pieces, 2))
    return start[0], itertools.chain(start, pieces) if len(start) > 1 else None


def _names(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value) if is_names(value) else []
