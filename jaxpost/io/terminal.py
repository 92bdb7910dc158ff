"""Where a command's table goes: a file, a pipe or a terminal."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from jaxpost.io.writing import save_tables, write_text

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MOST_SHOWN = 200


def emit(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path | None) -> None:
    """Write a table, or the pieces of one, to the path or to a pipe; or show it on a terminal."""
    pieces = [table] if isinstance(table, pd.DataFrame) else table
    if path is not None:
        save_tables(pieces, path)
    elif sys.stdout.isatty():
        _show(pieces)
    else:
        sys.stdout.flush()
        write_text(pieces, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def _show(pieces: Iterable[pd.DataFrame]) -> None:
    from jaxpost.io.layout import Column, print_table

    columns: list[Column] = []
    count = 0
    for piece in pieces:
        columns = columns or [
            Column(printable(str(name)), [], is_numeric=values.dtype.kind in "fiu")
            for name, values in piece.items()
        ]
        shown = piece.head(max(_MOST_SHOWN - count, 0))
        for column, (_, values) in zip(columns, shown.items(), strict=True):
            column.cells.extend(map(_cell, values))
        count += len(piece)
    caption = f"The first {_MOST_SHOWN} of {count:,} rows; -o FILE saves them all."
    print_table(columns, _width(), caption if count > _MOST_SHOWN else "")


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else printable(str(value))


def _width() -> int:
    """The terminal's columns. COLUMNS may narrow them, but a stale one cannot widen them."""
    stated = shutil.get_terminal_size().columns
    with contextlib.suppress(OSError, ValueError):
        return min(stated, os.get_terminal_size(sys.stdout.fileno()).columns or stated)
    return stated
