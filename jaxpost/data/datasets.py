"""Many datasets as rows and a grouping, and their reduction to statistics in bounded memory."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.workers import in_threads
from jaxpost.core.domains import real
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.status import Cause
from jaxpost.core.trees import Tree, compact, put, take
from jaxpost.data.grouping import Grouping, Piece
from jaxpost.data.statistics import Totals

if TYPE_CHECKING:
    import pandas as pd

CHANGED_IN_PLACE = "The data were changed in place after the fit; fit them again."

_MOST_COPIED = 2**24  # values


class Statistics(Protocol):
    """A pytree with one entry per dataset. All zeros stands for no rows."""

    def merge(self, other: Self) -> Self:
        """The statistics of both sets of rows together."""


class Rows(NamedTuple):
    """Valid float64 rows: the outcome, the known values by name, and whose they are."""

    y: np.ndarray
    known: Mapping[str, np.ndarray]
    grouping: Grouping


class Reduced(NamedTuple):
    """What is kept of each dataset's rows."""

    statistics: Any
    causes: np.ndarray
    observations: np.ndarray
    dropped: np.ndarray

    @np.errstate(all="ignore")  # an overflow gets a status later
    def merge(self, other: "Reduced") -> "Reduced":
        """The reduction of both sets of rows together."""
        return Reduced(
            self.statistics.merge(other.statistics),
            np.where(self.causes > 0, self.causes, other.causes),
            self.observations + other.observations,
            self.dropped + other.dropped,
        )

    def placed(self, positions: Any, count: int) -> "Reduced":
        """These datasets at the given positions among `count` otherwise empty ones."""
        whole = jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape[1:]), leaf.dtype), self)
        put(whole, positions, self)
        return whole


@dataclass(frozen=True)
class Datasets:
    """The user's data, not copied.

    Each column is shaped (outer, inner, *value shape), and its rows are the first two axes
    flattened. That keeps a broadcast input as small as it was given.
    """

    columns: Mapping[str, np.ndarray]
    grouping: Grouping
    batch_shape: tuple[int, ...]
    labels: "pd.Index | None" = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one row's value, by column."""
        return {name: column.shape[2:] for name, column in self.columns.items()}

    def reduce(self, model: Model, statistics: Callable[[Rows, slice], Statistics]) -> Reduced:
        """Check the rows, and merge `statistics(valid rows, their datasets)` over all pieces."""

        def reduce_piece(piece: Piece) -> tuple[slice, Reduced]:
            span, datasets, grouping = piece
            columns = {name: _rows(column, span) for name, column in self.columns.items()}
            rows, causes, dropped = screen(model, columns, grouping)
            return datasets, Reduced(
                statistics(rows, datasets), causes, grouping.sizes - dropped, dropped
            )

        width = sum(map(math.prod, self.shapes.values()))
        parts = in_threads(reduce_piece, self.grouping.pieces(width))
        done, first = next(parts)
        whole = first.placed(done, self.grouping.count)
        for datasets, part in parts:
            put(whole, datasets, take(whole, done).merge(part) if datasets == done else part)
            done = datasets
        return whole

    def copied(self) -> "Datasets":
        """The same data in arrays of their own, in which broadcast axes stay broadcast."""
        columns = {
            name: np.broadcast_to(compact(column).astype(np.float64), column.shape)
            for name, column in self.columns.items()
        }
        return dataclasses.replace(self, columns=columns)

    def rows_of(self, members: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The unchecked rows of some datasets, one after another, and how many each has."""
        sizes = self.grouping.sizes[members]
        index = self.grouping.rows_of(members)
        return {name: _rows(column, index) for name, column in self.columns.items()}, sizes

    def total(
        self, model: Model, function: Callable[..., Any], shared: Tree, point: Values, cost: int = 1
    ) -> Reduced:
        """Sum `function(shared, y, values)` over rows; `point` has each dataset's parameters."""

        def of_rows(rows: Rows, datasets: slice) -> Totals:
            values = {**rows.known, **jax.tree.map(rows.grouping.spread, take(point, datasets))}
            size = cost * sum(math.prod(value.shape[1:]) for value in values.values())
            each = map_datasets(function, rows.y, values, shared=shared, cost=size)
            return Totals.of(rows.grouping, each)

        return self.reduce(model, of_rows)


@dataclass(frozen=True)
class Part:
    """The data of one call to `fit` or `update`, and the positions of its datasets."""

    datasets: Datasets
    positions: np.ndarray | slice
    checksums: np.ndarray | None = None
    """Of each dataset, if the rows are the caller's and must be checked when read again."""

    def secured(self, model: Model) -> "Part":
        """Safe from changes to the caller's arrays: by a copy, or for large ones by a check."""
        if sum(compact(column).size for column in self.datasets.columns.values()) <= _MOST_COPIED:
            return Part(self.datasets.copied(), self.positions)
        found = self.datasets.reduce(model, lambda rows, _: Totals((checksums(rows),)))
        return Part(self.datasets, self.positions, found.statistics.sums[0])


def checksums(rows: Rows) -> np.ndarray:
    """By dataset: a sum of small whole numbers, so that the order of the terms cannot matter."""
    total = np.zeros(len(rows.y))
    for column in (rows.y, *rows.known.values()):
        hashes = column.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(44)
        total += hashes.sum(axis=tuple(range(1, column.ndim)))
    return rows.grouping.total(total)


def _rows(column: np.ndarray, which: slice | np.ndarray) -> np.ndarray:
    inner, shape = max(column.shape[1], 1), column.shape[2:]
    if isinstance(which, slice):
        block = column[which.start // inner : -(-which.stop // inner)]
        flat = block.reshape(math.prod(block.shape[:2]), *shape)
        found = flat[which.start % inner :][: which.stop - which.start]
    elif column.flags.c_contiguous:
        found = column.reshape(math.prod(column.shape[:2]), *shape).take(which, axis=0)
    elif not any(column.strides[:2]) and column.size:
        found = np.broadcast_to(column[0, 0].astype(np.float64), (len(which), *shape))
    else:
        found = column[np.divmod(which, inner)]
    return found.astype(np.float64, copy=False)


def screen(
    model: Model, columns: dict[str, np.ndarray], grouping: Grouping
) -> tuple[Rows, np.ndarray, np.ndarray]:
    """Leave out missing and invalid rows. Also gives each dataset's cause and missing count."""
    columns = dict(model.completed(columns))
    causes, dropped = np.zeros(grouping.count, np.int8), np.zeros(grouping.count, np.int64)
    for mask, cause in _faults(model, columns):
        if mask.any():
            hits = grouping.total(mask).astype(np.int64)
            if cause is Cause.NONE:
                dropped += hits
            else:
                causes[(hits > 0) & (causes == 0)] = cause
            grouping = grouping.keep(~mask)
            columns.update({name: column[~mask] for name, column in columns.items()})
    return Rows(columns[OUTCOME], _known(columns), grouping), causes, dropped


def _faults(model: Model, columns: Mapping[str, np.ndarray]) -> Iterator[tuple[np.ndarray, Cause]]:
    """Masks of bad rows. The caller removes each from `columns` before it asks for the next."""

    def anywhere(test: Callable[[np.ndarray], np.ndarray], names: Iterable[str]) -> np.ndarray:
        masks = [test(columns[n]).any(axis=tuple(range(1, columns[n].ndim))) for n in names]
        return np.any(masks, axis=0)

    if not all(np.isfinite(_distinct(column)).all() for column in columns.values()):
        optional = [name for name, each in model.inputs.items() if each.may_be_missing]
        yield anywhere(np.isnan, columns.keys() - optional), Cause.NONE
        finite = [name for name in columns if name == OUTCOME or not model.may_be_infinite(name)]
        yield anywhere(np.isinf, finite), Cause.INFINITE_VALUE
    for name in _known(columns):
        domain = model.domain_of(name)
        if domain is None or domain.scalar == real:
            continue
        if not domain.contains(_distinct(columns[name])).all():
            yield ~domain.contains(columns[name]), Cause.INVALID_INPUT
    faults = [f for f in model.outcome_faults(columns[OUTCOME], _known(columns)) if f[0].any()]
    left = np.ones(len(columns[OUTCOME]) if faults else 0, bool)
    for mask, cause in faults:
        yield mask[left], cause
        left &= ~mask


def _known(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: column for name, column in columns.items() if name != OUTCOME}


def _distinct(column: np.ndarray) -> np.ndarray:
    """One row of a broadcast constant, or else the column."""
    return column[:1] if column.strides[0] == 0 else column
