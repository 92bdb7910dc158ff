"""From cells to numbers and labels, with nothing retyped or guessed silently."""

import contextlib
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxpost.io.typed import as_floats, refuse

_MISSING = ["", "na", "n/a", "nan", "null", "none", "#n/a", "<na>"]
_TRUE, _FALSE = ["true", "yes"], ["false", "no"]
_SPACERS = " '’\u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # a fraction, or a thousand times as much


class NumberReader:
    """Reads the numeric columns of one file, which has one decimal mark."""

    def __init__(self, decimal: str | None, delimiter: str) -> None:
        if decimal not in (None, *_OTHER_MARK):
            raise ValueError(f"The decimal mark is '.' or ',', not {decimal!r}.")
        self._mark = decimal
        self._usual_mark = "," if delimiter == ";" else "."
        self._shapes: dict[str, tuple[int, ...]] = {}

    def learn(self, column: pa.Array) -> None:
        """Take the mark from the first cell with one, unless it has the other and is unclear."""
        if self._mark or not is_text(column):
            return
        for cells in (column[:100], column[100:]):
            text = _tidied(cells.filter(pc.or_(*(pc.match_substring(cells, m) for m in ".,"))))
            point, comma = (pc.match_substring_regex(text, _pattern(mark)) for mark in ".,")
            usual = pc.and_(pc.and_(point, comma), pc.match_substring(text, self._usual_mark))
            if (first := pc.index(pc.or_(pc.xor(point, comma), usual), True).as_py()) >= 0:
                only = "." if point[first].as_py() else ","
                self._mark = self._usual_mark if usual[first].as_py() else only
                return

    def read(self, column: pa.Array, name: str) -> np.ndarray:
        """float64, with NaN for what is missing. A column's lists have one length throughout."""
        if not is_text(column):
            numbers = as_floats(column, self._shapes.get(name, ()))
            self._shapes[name] = numbers.shape[1:]
            return numbers
        mark = self._mark or self._usual_mark
        if mark == ".":
            try:
                return _floats(column)
            except pa.ArrowInvalid:
                pass
        text = _tidied(column)
        if not self._mark and pc.any(pc.match_substring(text, _OTHER_MARK[mark])).as_py():
            unclear = pc.match_substring_regex(text, _EITHER_WAY.replace(".,", _OTHER_MARK[mark]))
            refuse(
                column,
                unclear,
                "could be a fraction or a thousand times as much; name the decimal mark",
            )
        valid = pc.match_substring_regex(text, _pattern(mark))
        refuse(column, pc.invert(valid), f"is not a number with the decimal mark {mark!r}")
        text = pc.replace_substring_regex(text, f"[{_OTHER_MARK[mark]}{_SPACERS}]", "")
        return _floats(pc.replace_substring(text, mark, "."))


def is_text(column: pa.Array) -> bool:
    """Whether the file leaves open what the cells are."""
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_blank(column: pa.Array) -> np.ndarray:
    """By cell of text."""
    text = column.fill_null("")
    return np.asarray(pc.or_(pc.equal(pc.binary_length(text), 0), pc.utf8_is_space(text)))


def has_no_numbers(column: pa.Array) -> bool:
    """Whether no cell holds a number, so that the column can only be one of categories."""
    digits = column.filter(pc.match_substring_regex(column, r"\d"))  # so not yes or no
    numbers = pc.match_substring_regex(_tidied(digits), f"{_pattern('.')}|{_pattern(',')}")
    return not pc.any(numbers).as_py()


def read_labels(column: pa.Array) -> pd.Series:
    """Text is trimmed and stays text, so that NA and 007 survive. A blank label is missing."""
    encoded = column.fill_null("").dictionary_encode()
    names = _trimmed(encoded.dictionary)
    if not pc.all(pc.string_is_ascii(names)).as_py():  # macOS writes é as e and an accent
        names = pa.array(unicodedata.normalize("NFC", name) for name in names.to_pylist())
    distinct = in_natural_order(pc.if_else(pc.equal(names, ""), None, names)).array
    return pd.Series(distinct.take(np.asarray(encoded.indices)))


def in_natural_order(labels: Any) -> pd.Series:
    """Text labels as ordered categories, which sort as numbers if they all are numbers."""
    text = pa.array(labels, pa.large_string())
    encoded = (
        text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    ).dictionary_encode()
    order = np.asarray(pc.sort_indices(encoded.dictionary), np.int64)
    with contextlib.suppress(pa.ArrowInvalid):
        _floats(encoded.dictionary[:1])  # fails at once, where the whole would take its time
        order = order[np.argsort(_floats(encoded.dictionary)[order], kind="stable")]
    ranks = np.full(len(order) + 1, -1)
    ranks[order] = np.arange(len(order))
    kind = pd.CategoricalDtype(encoded.dictionary.take(order).to_pandas(), ordered=True)
    return pd.Series(pd.Categorical.from_codes(ranks[encoded.indices.fill_null(-1)], dtype=kind))


def _pattern(mark: str) -> str:
    point, groups = re.escape(mark), rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+"
    return rf"^[+-]?((({groups}|\d+)({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)$"


def _trimmed(column: pa.Array) -> pa.Array:
    """Arrow takes a quotation mark after a space for part of the value."""
    if pc.any(pc.match_substring(column, ' "')).as_py():
        column = pc.replace_substring_regex(column, r'^ +"(.*)"\s*$', r"\1")
    return pc.utf8_trim_whitespace(column)


def _tidied(column: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.utf8_lower(_trimmed(column)), "\u2212", "-")
    for words, value in ((_MISSING, None), (_TRUE, "1"), (_FALSE, "0")):
        among = pc.is_in(text, pa.array(words, text.type))
        text = pc.if_else(among, pa.scalar(value, text.type), text)
    return text


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
