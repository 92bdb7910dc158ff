"""Fitting a table to a terminal's width, with every number whole and on one line.

Columns are never squeezed. Those that do not fit go on in a further block, beside the columns
that say which row is which and whether it can be trusted.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_VERDICTS = ("status", "answers")
_NUMBER_OR_CHARACTER = re.compile(r"[-+]?\.?\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?%?|.")
_NARROWEST_TEXT = 12  # to which labels are wrapped, to keep them beside the numbers


@dataclass
class Column:
    """A title and the text of each cell."""

    title: str
    cells: list[str]
    is_numeric: bool

    @functools.cached_property
    def width(self) -> int:
        """The length of the longest line, in the terminal's cells."""
        texts = self.title, *self.cells
        return max(cell_len(line) for text in texts for line in text.split("\n"))

    def within(self, width: int) -> "Column":
        """The column wrapped to that width, or as near to it as its numbers allow."""
        cells = [_wrapped(cell, width) for cell in self.cells]
        return Column(_wrapped(self.title, width), cells, self.is_numeric)


def print_table(columns: Sequence[Column], width: int, caption: str = "") -> None:
    """Print the table in lines of at most `width`, or say that a number is wider than that."""
    # Rich squeezes a table that is wider than its console, so this one has no edge.
    console = Console(width=2**20, height=2**20)
    blocks = _blocks(columns, width) if columns else []
    if blocks is None:
        blocks, caption = [], "This terminal is too narrow for the numbers; -o FILE saves them."
    gap = 2 if all(_width(block, gap=2) <= width for block in blocks) else 1
    for block in blocks:
        console.print()
        console.print(_table(block, gap))
    console.print()
    if caption:
        console.print(Text(_wrapped(caption, width)))


def _blocks(columns: Sequence[Column], width: int) -> list[list[Column]] | None:
    """The columns in blocks that each fit, or None if there is no such way."""
    if _width(columns) <= width:
        return [list(columns)]
    verdicts = [column for column in columns if column.title in _VERDICTS]
    others = [column for column in columns if column.title not in _VERDICTS]
    count = _identifying(others)
    keys = [key.within(max(width // 3, _NARROWEST_TEXT)) for key in others[:count]]
    numbering = [Column("#", [str(k + 1) for k in range(len(columns[0].cells))], True)]
    # Each way repeats less than the one before it.
    for left, middle, right in (
        (keys, others[count:], verdicts),
        (numbering, others, verdicts),
        (numbering, columns, []),
        ([], columns, []),
    ):
        repeated = sum(column.width + 1 for column in (*left, *right))
        room = width - repeated
        if not middle or (repeated and room < _NARROWEST_TEXT):
            continue
        fitted = [column.within(room) for column in middle]
        if all(column.width <= room for column in fitted):
            return [[*left, *run, *right] for run in _runs(fitted, room)]
    return None


def _identifying(columns: Sequence[Column]) -> int:
    """How many of the first columns it takes to tell the rows apart."""
    for count in range(1, len(columns)):
        rows = list(zip(*(column.cells for column in columns[:count]), strict=True))
        if len(set(rows)) == len(rows):
            return count
    return len(columns)


def _runs(columns: Sequence[Column], room: int) -> list[list[Column]]:
    """As few runs of columns as fit the room, and as even as can be, so that none is a stub."""

    def filled(most: int) -> list[list[Column]]:
        runs = [[columns[0]]]
        for column in columns[1:]:
            if _width([*runs[-1], column]) > most:
                runs.append([])
            runs[-1].append(column)
        return runs

    fewest = len(filled(room))
    return next(runs for runs in map(filled, range(room + 1)) if len(runs) == fewest)


def _width(columns: Sequence[Column], gap: int = 1) -> int:
    return sum(column.width + gap for column in columns) - gap


def _wrapped(text: str, width: int) -> str:
    """The text broken at spaces, and within a word that is too long, but never in a number."""
    if cell_len(text) <= width:
        return text
    lines = [""]
    for word in re.findall(r" *[^ ]+", text):
        fits = cell_len(word.lstrip(" ")) <= width
        for part in [word] if fits else _NUMBER_OR_CHARACTER.findall(word):
            if lines[-1] and cell_len(lines[-1] + part) > width:
                lines.append("")
            lines[-1] += part if lines[-1] else part.lstrip(" ")
    return "\n".join(lines)


def _table(columns: Sequence[Column], gap: int) -> Table:
    # The box puts one space between columns.
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0))
    for column in columns:
        table.add_column(Text(column.title), justify="right" if column.is_numeric else "left")
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*map(Text, row))
    return table
