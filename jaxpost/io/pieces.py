"""From the cells of a file to runs of rows, with columns of numbers and of labels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxpost.batch.workers import in_threads
from jaxpost.io import subtotals, total_names, totals, typed, values
from jaxpost.io.formats import Cells
from jaxpost.io.header import Wanted


class _Rows(NamedTuple):
    columns: dict[str, Any]
    places: np.ndarray
    """Among all the rows of the file, blank ones included."""
    named: total_names.Names
    """The rows that are named like totals, in columns that are wanted or not."""
    groups: list[subtotals.Subtotals]


def pieces_of(
    cells: Cells, wanted: Wanted, rows: float, decimal: str | None
) -> Iterator[dict[str, Any]]:
    """Columns by the names that were asked for, about so many rows at a time."""
    reader, watch = values.NumberReader(decimal, cells.header.delimiter), totals.Totals()
    positions = {name: cells.header.position(name) for name in wanted.names}

    def with_labels(run: _Rows) -> _Rows:
        labels = {
            name: cells.labels(positions[name], column)
            for name, column in run.columns.items()
            if not isinstance(column, np.ndarray)
        }
        return run._replace(columns=run.columns | labels)

    # Numbers go in order, since the first settle the decimal mark. Hashing labels takes longer.
    joined = _runs(_filled(cells, positions), rows, cells)
    runs = (_with_numbers(run, wanted, reader, cells) for run in joined)
    run = subtotal = None
    for run in in_threads(with_labels, runs, at_once=2):
        numeric = {name: c for name, c in run.columns.items() if isinstance(c, np.ndarray)}
        watch.add(numeric, run.named, run.places)
        for each in run.groups:
            subtotal = subtotal or each.first(numeric, run.places)
        yield run.columns
    if run is None:
        raise ValueError("It has a header but no rows.")
    if total := watch.first() or subtotal:
        raise ValueError(
            f"Row {cells.row_number(total.place)} holds the total of the rows {total.terms} it, "
            "and would be counted with them. Delete it, and any other totals."
        )


def _filled(cells: Cells, positions: dict[str, int]) -> Iterator[_Rows]:
    """Each batch without the rows that are blank throughout. A typed null is a value."""
    done = 0
    for batch in cells.batches(list(positions.values())):
        columns = {name: batch[position] for name, position in positions.items()}
        blank = np.full(len(next(iter(columns.values()))), not cells.is_typed)
        for column in (*columns.values(), *batch.values()):
            if blank.any():
                blank &= values.is_blank(column)
        if len(kept := np.flatnonzero(~blank)):
            columns = {name: c.take(kept) if blank.any() else c for name, c in columns.items()}
            named = total_names.named_rows(batch)
            groups = list(subtotals.candidates(batch, named))
            if blank.any():
                places = np.cumsum(~blank) - 1
                groups = [each.moved(places) for each in groups]
                named = {name: np.searchsorted(kept, rows) for name, rows in named.items()}
            yield _Rows(columns, done + kept, named, groups)
        done += len(blank)


def _runs(batches: Iterator[_Rows], rows: float, cells: Cells) -> Iterator[_Rows]:
    run, count = [], 0
    for batch in batches:
        run.append(batch)
        if (count := count + len(batch.places)) >= rows:
            joined, run, count = _joined(run, cells), [], 0
            yield joined
    if run:
        yield _joined(run, cells)


def _joined(run: list[_Rows], cells: Cells) -> _Rows:
    columns = {
        name: cells.joined(cells.header.position(name), [batch.columns[name] for batch in run])
        for name in run[0].columns
    }
    named, start = dict[tuple[int, int], list[np.ndarray]](), 0
    groups = []
    for batch in run:
        groups += [each.moved(start + np.arange(len(batch.places))) for each in batch.groups]
        for name, rows in batch.named.items():
            named.setdefault(name, []).append(start + rows)
        start += len(batch.places)
    places = np.concatenate([batch.places for batch in run])
    return _Rows(
        columns, places, {name: np.concatenate(rows) for name, rows in named.items()}, groups
    )


def _with_numbers(run: _Rows, wanted: Wanted, reader: values.NumberReader, cells: Cells) -> _Rows:
    columns, position = dict(run.columns), cells.header.position
    more = [name for name in wanted.either if not cells.is_category(position(name), columns[name])]
    numeric = dict.fromkeys([*wanted.numbers, *more])
    for name in numeric:
        if isinstance(columns[name], pa.ChunkedArray):
            columns[name] = typed.decoded(columns[name])
        reader.learn(columns[name])
    for name in numeric:
        try:
            columns[name] = reader.read(columns[name], name)
        except typed.BadCell as error:
            row = cells.row_number(int(run.places[error.index]))
            raise ValueError(f"Row {row}, column {name!r}: {error}.") from None
    return run._replace(columns=columns)
