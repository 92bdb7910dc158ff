"""Finding a subtotal by the labels that it shares with the rows that it sums."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxpost.io.total_names import BARE, Names
from jaxpost.io.totals import Total, are_equal, scalar_columns
from jaxpost.io.typed import is_string

_TRIED = 8  # named rows of a kind in each batch
_WORD = re.compile(r"\W*\b(sub[ -]?)?totals?\b\W*", re.IGNORECASE)

Group = tuple[int, np.ndarray]
"""A named row, and the rows that it would sum."""


class Subtotals(NamedTuple):
    """The groups that some rows may be the subtotals of."""

    groups: list[Group]
    needed: int
    """How many of them must add up before that is no coincidence."""

    def moved(self, places: np.ndarray) -> "Subtotals":
        """With each row's number replaced by its entry in `places`."""
        return self._replace(groups=[(places[row], places[terms]) for row, terms in self.groups])

    @np.errstate(all="ignore")
    def first(self, numbers: Mapping[str, np.ndarray], places: np.ndarray) -> Total | None:
        """The first that is a subtotal in some numeric column, if enough of them are."""
        for _, column in scalar_columns(numbers):
            sums = [
                Total(int(places[row]), "with the same label as")
                for row, terms in self.groups
                if np.count_nonzero(np.nan_to_num(column[terms])) > 1
                and are_equal(column[row], np.nansum(column[terms]), True)
            ]
            if len(sums) >= self.needed:
                return sums[0]
        return None


def candidates(batch: Mapping[int, pa.Array], named: Names) -> Iterator[Subtotals]:
    """In one batch: "West Total" beside rows of West, or "Total" in a row that also says West."""
    is_named = np.zeros(len(next(iter(batch.values()))), bool)
    for (position, kind), rows in named.items():
        is_named[:] = False
        is_named[rows] = True
        tried = rows[:_TRIED].tolist()
        if kind != BARE:
            names = {_WORD.sub("", batch[position][row].as_py(), 1): row for row in tried}
            groups = [(row, _rows(batch[position], name, is_named)) for name, row in names.items()]
            yield Subtotals(groups, 1)
            continue
        for other in (column for place, column in batch.items() if place != position):
            groups = [(row, _rows(other, other[row].as_py(), is_named)) for row in tried]
            yield Subtotals(groups, (len(groups) + 1) // 2)


def _rows(column: pa.Array, label: object, excluded: np.ndarray) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not (label and isinstance(label, str) and is_string(column.type)):
        return np.empty(0, int)
    return np.flatnonzero(np.asarray(pc.equal(column, label).fill_null(False)) & ~excluded)
