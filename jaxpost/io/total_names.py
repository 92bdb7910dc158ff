"""Which cells are named like a total, at a few nanoseconds a cell."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxpost.io.typed import is_string

_TOTAL = r"((grand|overall|sub|sous)[ _-]?)?tota(l[est]?|al)"
_SUM = (
    r"(grand )?sum|overall|somme|total g[eé]n[eé]ral"
    r"|(gesamt|zwischen)?summe|(ins)?gesamt(ergebnis)?"
)
_STEMS = "tota|^[^a-z]*(grand|sum|somme|gesamt|insgesamt|zwischen|overall|all([^a-z]|$))"
_KINDS = (  # Unicode's classes would take milliseconds to compile, for every batch
    rf"^[^a-z]*({_TOTAL}|{_SUM})[^a-z0-9]*$",
    rf"^[^a-z]*({_TOTAL}|sum of)([^a-z]|$)",  # Total East
    rf"[^a-z]{_TOTAL}[^a-z]*$",  # East Total
    r"^[^a-z]*all[^a-z0-9]*$",
    r"^[^a-z]*all([^a-z]|$)",  # All regions
)
BARE = 0
"""The kind of name that is nothing but the word, and so is seldom a real label."""
LIKE_LABELS = (1, 4)
"""The kinds that only start with the word, as Total Wine and All Saints do."""

# How those names start and end, and what may stand around them, with a no-break space's two bytes.
_STARTS, _ENDS = ("to", "gr", "ov", "su", "so", "ge", "zw", "in", "al"), ("al", "ls")
_MARKS = " \t\"'*:=-_.()[]#\xc2\xa0"

Names = dict[tuple[int, int], np.ndarray]
"""The rows that are named like totals, by the position of the column and the kind of name."""


def named_rows(batch: Mapping[int, pa.Array]) -> Names:
    """Of a batch of cells."""
    names = {}
    for position, column in batch.items():
        if pa.types.is_dictionary(column.type):
            entries, kinds = _named(column.dictionary)
            for kind in np.unique(kinds).tolist():
                among = pa.array(entries[kinds == kind], column.indices.type)
                names[position, kind] = np.flatnonzero(pc.is_in(column.indices, among))
        else:
            rows, kinds = _named(column)
            for kind in np.flatnonzero(np.bincount(kinds)).tolist():
                names[position, kind] = rows.compress(kinds == kind)
    return {name: rows for name, rows in names.items() if len(rows)}


def _named(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The cells with such a name, and the kind of each."""
    rows = _candidates(column)
    if not len(rows):
        return rows, rows
    encoded = column.take(rows).dictionary_encode(null_encoding="encode")
    kinds = np.full(len(encoded.dictionary), -1)
    named = np.flatnonzero(_matches(encoded.dictionary, _STEMS))
    if not len(named):
        return named, named
    names = encoded.dictionary.take(named)
    kinds[named] = np.select([_matches(names, kind) for kind in _KINDS], range(len(_KINDS)), -1)
    kinds = kinds.take(encoded.indices)
    return rows.compress(kinds >= 0), kinds.compress(kinds >= 0)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False))


def _candidates(column: pa.Array) -> np.ndarray:
    """The cells whose first or last two bytes are a name's. A regex on all would be slow."""
    if not is_string(column.type) or (data := column.buffers()[2]) is None or data.size < 3:
        return np.empty(0, np.int64)
    if np.frombuffer(data, np.uint8).max() < ord("A"):  # numbers
        return np.empty(0, np.int64)
    width = np.int64 if pa.types.is_large_string(column.type) else np.int32
    offsets = np.frombuffer(column.buffers()[1], width, column.offset + len(column) + 1)
    offsets = offsets[column.offset :].astype(np.intp)
    pairs = np.ndarray(data.size - 1, "<u2", data, strides=1)  # one at every byte
    starts, ends = _edges()
    first, last = np.minimum(offsets[:-1], len(pairs) - 1), offsets[1:] - 2
    return np.flatnonzero(starts.take(pairs[first]) | ends.take(pairs[last]))


@functools.cache
def _edges() -> tuple[np.ndarray, np.ndarray]:
    """For every two bytes, whether a name may start with them, and whether one may end so."""
    starts = [*_STARTS, *itertools.product(_MARKS, [*_MARKS, *(start[0] for start in _STARTS)])]
    ends = [*_ENDS, *itertools.product([*_MARKS, *(end[1] for end in _ENDS)], _MARKS)]
    tables = np.zeros((2, 256, 256), bool)
    for table, pairs in zip(tables, (starts, ends), strict=True):
        for pair in pairs:
            for first, second in itertools.product(*({c, c.upper()} for c in pair)):
                table[ord(second), ord(first)] = True
    return tables[0].ravel(), tables[1].ravel()
