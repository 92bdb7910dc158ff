"""Finding rows of totals, which would be counted on top of the rows that they sum.

Such a row is named as a total and holds a sum. Neither is enough alone: Total Wine is a shop, and
among its many rows some will equal the sum of their neighbours by chance. So the rows with one
kind of name in one column are judged together, when the file ends, from a few running sums.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxpost.io.total_names import BARE, LIKE_LABELS, Names

_ROUNDING = 2e-3  # how far a printed total may be from the sum of its printed terms
_FEW = 4  # terms; a sum of fewer, in an odd place, is as likely a coincidence
_BEYOND_CHANCE = 10  # terms, whose sum no single row of data is likely to equal


class Total(NamedTuple):
    """A row that holds a sum."""

    place: int
    terms: str
    """Where the rows that it sums are."""


class Totals:
    """Watches the runs of rows of one file."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, int], np.ndarray] = {}
        self._tallies: dict[tuple[str, int], dict[tuple[int, int], _Tally]] = {}

    @np.errstate(all="ignore")
    def add(self, numbers: Mapping[str, np.ndarray], names: Names, places: np.ndarray) -> None:
        """Take in the next run: its numeric columns, its named rows and each row's place."""
        for key, column in scalar_columns(numbers):
            before, tallies = self._sums.get(key, np.zeros(3)), self._tallies.setdefault(key, {})
            given = ~np.isnan(column)
            values = column if given.all() else np.where(given, column, 0.0)
            sums = np.array([values.sum(), np.count_nonzero(values), np.count_nonzero(given)])
            self._sums[key] = before + sums
            for name in names.keys() - tallies.keys():
                tallies[name] = _Tally(name[1], before)
            for name, tally in tallies.items():
                if name in names:
                    tally.add(values, given, names[name], places)
                else:
                    tally.pass_over(sums)

    @np.errstate(all="ignore")
    def first(self) -> Total | None:
        """The first row of totals, once all the rows are in."""
        tallies = (tally for own in self._tallies.values() for tally in own.values())
        totals = [total for tally in tallies for total in tally.verdicts()]
        return min(totals, key=lambda total: total.place, default=None)


class _Vote:
    """How many of the named rows equal the sum of the rows next to them on one side."""

    def __init__(self) -> None:
        self.sums, self.others, self.terms = 0, 0, 0.0
        self.first: int | None = None

    def add(self, values: np.ndarray, blocks: np.ndarray, places: np.ndarray, bare: bool) -> None:
        """`blocks` has the sum and the number of nonzero terms beside each value."""
        equal = are_equal(values, blocks[0], bare)
        # A value that repeats one neighbour is no evidence either way.
        self.sums += np.count_nonzero(equal & (blocks[1] > 1))
        self.terms += blocks[1, equal].sum()
        self.others += np.count_nonzero(~equal & ~np.isnan(values))
        if self.first is None and (hits := equal & (blocks[1] > 0)).any():
            self.first = int(places[hits.argmax()])

    @property
    def is_carried(self) -> bool:
        """Whether at least half are sums."""
        return self.sums >= max(self.others, 1)


class _Tally:
    """One numeric column's values in the rows with one kind of name.

    Sums of rows are triples: of the values, and the numbers of nonzero and of given values.
    """

    def __init__(self, kind: int, before: np.ndarray) -> None:
        self._bare, self._like_label = kind == BARE, kind in LIKE_LABELS
        self._named, self._rest = np.zeros(3), before
        self._open = before  # since the last named row
        self._above, self._below = _Vote(), _Vote()
        self._first: Total | None = None
        self._grand: Total | None = None
        self._last_value, self._last_place, self._last_sums_all = np.nan, -1, False

    def pass_over(self, sums: np.ndarray) -> None:
        """Take in rows of which none is named."""
        self._open, self._rest = self._open + sums, self._rest + sums

    def add(
        self, values: np.ndarray, given: np.ndarray, rows: np.ndarray, places: np.ndarray
    ) -> None:
        """Take in a run of values, with 0 where none is given, of which `rows` are named."""
        named, places = values[rows], places[rows]
        own = np.array([named, named != 0, given[rows]])
        blocks, terms = np.empty((3, len(rows) + 1)), np.append(values, 0.0)
        terms[rows] = 0.0
        # Differences of a running sum would lose small blocks after large ones. Counts are exact.
        blocks[0] = np.add.reduceat(terms, np.append(0, rows + 1))
        blocks[1] = _counts_between(terms != 0, rows)
        is_term = np.append(given, False)
        is_term[rows] = False
        blocks[2] = _counts_between(is_term, rows)
        named[own[2] == 0] = np.nan

        terms_above = self._rest[1] + blocks[1, :-1].cumsum()
        all_above = self._rest[0] + self._named[0] + (blocks[0, :-1] + own[0]).cumsum() - own[0]
        sums_all = are_equal(named, all_above, self._bare) & (named != 0) & (terms_above > 1)
        if self._grand is None and (sure := sums_all & (terms_above >= _BEYOND_CHANCE)).any():
            self._grand = Total(int(places[sure.argmax()]), "above")
        if self._first is None and own[1].any():
            at = own[1].argmax()
            is_below_rows = self._rest[2] + blocks[2, : at + 1].sum()
            self._first = Total(int(places[at]), "above" if is_below_rows else "below")
        self._named, self._rest = self._named + own.sum(axis=1), self._rest + blocks.sum(axis=1)

        blocks[:, 0] += self._open
        self._above.add(named, blocks[:, :-1], places, self._bare)
        heads = np.append(self._last_value, named[:-1])
        self._below.add(heads, blocks[:, :-1], np.append(self._last_place, places), self._bare)
        self._open = blocks[:, -1].copy()
        self._last_value, self._last_place = named[-1], int(places[-1])
        self._last_sums_all = bool(sums_all[-1])

    def verdicts(self) -> Iterator[Total]:
        """A row of totals for each way in which the named rows are sums."""
        last = np.array([self._last_value])
        self._below.add(last, self._open[:, None], np.array([self._last_place]), self._bare)
        for vote, side in ((self._above, "above"), (self._below, "below")):
            # A name such as Total Wine needs all of its rows to be sums, and of more than a few.
            is_sure = not vote.others and vote.terms >= min(_FEW, self._rest[1])
            if vote.is_carried and (is_sure or not self._like_label) and vote.first is not None:
                yield Total(vote.first, side)
        if self._grand and (not self._like_label or self._grand.place == self._last_place):
            yield self._grand
        if self._last_sums_all and not self._open[2]:
            yield Total(self._last_place, "above")
        if self._first and self._sum_the_rest():
            if self._first.terms == "below" or not self._open[2]:
                yield self._first
            elif self._bare or self._rest[1] >= _FEW:  # sorted in among its terms
                yield self._first._replace(terms="around")

    def _sum_the_rest(self) -> bool:
        """Whether the named rows add up to all the others, wherever they stand."""
        (named, named_terms, named_rows), (rest, terms, rows) = self._named, self._rest
        if named_rows > 1:
            return terms >= 2 * named_terms and np.isclose(named, rest, 1e-9, 0)
        # Subtotals that have no name double the sum; the mean of two rows is half of it too.
        is_last = not self._open[2]
        halves = self._bare and is_last and terms >= _FEW and np.isclose(2 * named, rest, 1e-9, 0)
        return halves or ((self._bare or rows > 1) and bool(are_equal(named, rest, self._bare)))


def _counts_between(mask: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How many are set before the first of the rows, between each two, and after the last."""
    running = mask.cumsum()
    return np.diff(running[rows], prepend=0, append=running[-1])


def are_equal(values: np.ndarray, sums: np.ndarray, bare: bool) -> np.ndarray:
    """Within rounding; but whole numbers under a name that may be a real one must be exact."""
    errors = abs(values - sums)
    equal = (errors <= _ROUNDING * abs(sums)) & (errors < np.inf)
    if bare or not (near := equal & (errors > 0)).any():
        return equal
    return equal & ~(near & (values == np.rint(values)) & (sums == np.rint(sums)))


def scalar_columns(
    numbers: Mapping[str, np.ndarray],
) -> Iterator[tuple[tuple[str, int], np.ndarray]]:
    """Each column of single numbers, with its name and its place within a column of vectors."""
    for name, column in numbers.items():
        for element, values in enumerate(column.reshape(len(column), -1).T):
            yield (name, element), values
