"""Where a command's table goes: a file, a pipe or a terminal."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from jaxpost.io.writing import save_tables, write_text

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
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
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    view, count = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True), 0
    for piece in pieces:
        for name, column in () if view.columns else piece.items():
            side = "right" if column.dtype.kind in "fiu" else "left"
            view.add_column(Text(printable(str(name))), justify=side, overflow="fold")  # type: ignore[arg-type]
        for row in piece.head(max(_MOST_SHOWN - count, 0)).itertuples(index=False):
            cells = (f"{c:.6g}" if isinstance(c, float) else printable(str(c)) for c in row)
            view.add_row(*map(Text, cells))
        count += len(piece)
    if count > _MOST_SHOWN:
        view.caption = f"The first {_MOST_SHOWN} of {count:,} rows; -o FILE saves them all."
    Console().print(view)
