"""From the cells of a file to runs of rows, with columns of numbers and of labels."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxpost.batch.workers import in_threads
from jaxpost.io import values
from jaxpost.io.formats import Cells
from jaxpost.io.header import Wanted

_TOTAL = re.compile(
    r"\s*((grand |overall )?totals?\b|(sum|summe|somme|gesamt|all)\W*$)", re.IGNORECASE
)


class _Rows(NamedTuple):
    columns: dict[str, Any]
    places: np.ndarray
    """Among all the rows of the file, blank ones included."""
    last: list[Any]
    """Every cell of the last row, in columns that are wanted or not."""


def pieces_of(
    cells: Cells, wanted: Wanted, rows: float, decimal: str | None
) -> Iterator[dict[str, Any]]:
    """Columns by the names that were asked for, about so many rows at a time."""
    reader, sums = values.NumberReader(decimal, cells.header.delimiter), dict[str, Any]()
    positions = {name: cells.header.position(name) for name in wanted.names}
    # Numbers go in order, since the first settle the decimal mark. Hashing labels takes longer.
    runs = (
        _with_numbers(run, wanted, reader, cells) for run in _runs(_filled(cells, positions), rows)
    )
    run = None
    for run in in_threads(_with_labels, runs, at_once=2):
        numeric = {name: c for name, c in run.columns.items() if isinstance(c, np.ndarray)}
        with np.errstate(all="ignore"):
            sums = {name: sums.get(name, 0) + np.nansum(c, axis=0) for name, c in numeric.items()}
        yield run.columns
    if run is None:
        raise ValueError("It has a header but no rows.")
    is_sum = any(
        c[-1].any() and np.allclose(2 * c[-1], sums[name], 1e-3, 0) for name, c in numeric.items()
    )
    if is_sum and any(isinstance(cell, str) and _TOTAL.match(cell) for cell in run.last):
        raise ValueError(
            f"Row {cells.row_number(int(run.places[-1]))} holds the total of the rows above it, "
            "and would be counted with them. Delete it."
        )


def _filled(cells: Cells, positions: dict[str, int]) -> Iterator[_Rows]:
    """Each batch without the rows that are blank throughout. A typed null is a value."""
    done = 0
    for batch in cells.batches(list(positions.values())):
        columns = {name: batch[position] for name, position in positions.items()}
        blank = np.full(len(next(iter(columns.values()))), all(map(values.is_text, batch.values())))
        for column in (*columns.values(), *batch.values()):
            if blank.any():
                blank &= values.is_blank(column)
        if len(kept := np.flatnonzero(~blank)):
            columns = {name: c.take(kept) if blank.any() else c for name, c in columns.items()}
            yield _Rows(columns, done + kept, [c[kept[-1]].as_py() for c in batch.values()])
        done += len(blank)


def _runs(batches: Iterator[_Rows], rows: float) -> Iterator[_Rows]:
    run, count = [], 0
    for batch in batches:
        run.append(batch)
        if (count := count + len(batch.places)) >= rows:
            joined, run, count = _joined(run), [], 0
            yield joined
    if run:
        yield _joined(run)


def _joined(run: list[_Rows]) -> _Rows:
    def column(name: str) -> pa.Array:
        parts = (batch.columns[name] for batch in run)
        return pa.concat_arrays(
            [p.cast(pa.large_string()) if values.is_text(p) else p for p in parts]
        )

    places = np.concatenate([batch.places for batch in run])
    return _Rows({name: column(name) for name in run[0].columns}, places, run[-1].last)


def _with_numbers(run: _Rows, wanted: Wanted, reader: values.NumberReader, cells: Cells) -> _Rows:
    columns = dict(run.columns)
    more = [name for name in wanted.either if not values.has_no_numbers(columns[name])]
    numeric = dict.fromkeys([*wanted.numbers, *more])
    for name in numeric:
        if pa.types.is_dictionary(columns[name].type):
            columns[name] = columns[name].dictionary_decode()
        reader.learn(columns[name])
    for name in numeric:
        try:
            columns[name] = reader.read(columns[name])
        except values.BadCell as error:
            row = cells.row_number(int(run.places[error.index]))
            raise ValueError(f"Row {row}, column {name!r}: {error}.") from None
    return run._replace(columns=columns)


def _with_labels(run: _Rows) -> _Rows:
    cells = {name: c for name, c in run.columns.items() if not isinstance(c, np.ndarray)}
    return run._replace(columns=run.columns | {n: values.read_labels(c) for n, c in cells.items()})
