"""Writing tables and pictures so that labels stay text and no earlier file is harmed."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

# What a spreadsheet would run as a formula, unless it is a plain signed number.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+\Z)\s*[=+\-@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MOST_SHOWN = 200


def emit(table: pd.DataFrame, path: Path | None) -> None:
    """Write CSV to the path or to a pipe, or show the table on a terminal."""
    if path is not None:
        _save(table, path)
    elif sys.stdout.isatty():
        _show(table)
    else:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        _write_csv(table, sys.stdout)


def save_picture(figure: Any, path: Path) -> None:
    """In the format that the name's ending says."""
    with _replacing(path) as draft:
        figure.savefig(draft, dpi=130)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def _save(table: pd.DataFrame, path: Path) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe, which must not be replaced
        with path.open("w", encoding="utf-8", newline="") as stream:
            _write_csv(table, stream)
        return
    with _replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        _write_csv(table, stream)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the path's place only once it is whole."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxpost-") as folder:
        draft = Path(folder, path.name)
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)


def _write_csv(table: pd.DataFrame, stream: TextIO) -> None:
    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = {name: c.map(as_text) for name, c in table.items() if c.dtype.kind not in "fiub"}
    table.assign(**text).rename(columns=as_text).to_csv(stream, index=False, lineterminator="\n")


def _show(table: pd.DataFrame) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    view = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, column in table.items():
        side = "right" if column.dtype.kind in "fiu" else "left"
        view.add_column(Text(printable(str(name))), justify=side, overflow="fold")  # type: ignore[arg-type]
    for row in table.head(_MOST_SHOWN).itertuples(index=False):
        cells = [f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell)) for cell in row]
        view.add_row(*map(Text, cells))
    if len(table) > _MOST_SHOWN:
        view.caption = f"The first {_MOST_SHOWN} of {len(table):,} rows; -o FILE saves them all."
    Console().print(view)
