"""Finding the columns that a call names, below any title and whatever their case."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxpost.core.messages import unknown

TITLE_ROWS = 100
"""How far down the header may lie."""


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


class Header(NamedTuple):
    """A row that may hold the names of the columns."""

    row: int
    """Counted from 1, as an editor or a spreadsheet shows it."""
    names: list[str]
    delimiter: str = ""

    def matches(self, name: str) -> list[int]:
        """The columns of this name, or else those that differ only by case, spaces or _."""
        exact = [i for i, own in enumerate(self.names) if own.strip() == name]
        return exact or [i for i, own in enumerate(self.names) if _folded(own) == _folded(name)]

    def position(self, name: str) -> int:
        """Of the one column that the name stands for."""
        found = self.matches(name)
        if not found:
            raise unknown("column", name, (own.strip() for own in self.names if own.strip()))
        if len(found) > 1:
            raise ValueError(f"Row {self.row} has more than one column named {name!r}; rename one.")
        return found[0]


def header_among(rows: Iterable[Header], wanted: Sequence[str]) -> Header:
    """The first row with all the wanted names, or else the likeliest, for an error to list."""
    best, most = None, (-1, 0)
    for row in rows:
        score = sum(bool(row.matches(name)) for name in wanted), sum(map(bool, row.names))
        if score[0] == len(wanted):
            return row
        if score > most and score[1]:
            best, most = row, score
    if best is None:
        raise ValueError("It is empty.")
    return best


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
