"""What a label means, whether it is text or has a type, and how a file would write it."""

import contextlib
import datetime
import decimal
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

TEXT, NUMBERS, BOOLEANS, DATES = "text", "numbers", "booleans", "dates"
DURATIONS, TIMES, PERIODS = "durations", "times of day", "periods"
READ_KINDS = (NUMBERS, BOOLEANS, DATES, DURATIONS, TIMES, PERIODS)
"""Text is read as these. Labels of any other kind match text by how they print."""

_KINDS: dict[str, Any] = {
    TEXT: str,
    BOOLEANS: bool | np.bool_,
    DURATIONS: datetime.timedelta | np.timedelta64,
    NUMBERS: int | float | np.number | decimal.Decimal,
    DATES: datetime.date | np.datetime64,
    TIMES: datetime.time,
    PERIODS: pd.Period,
}
_MISSING = {"", "na", "n/a", "nan", "nat", "null", "none", "#n/a", "<na>"}
_BOOLEANS = {"true": 1, "false": 0}
_ANSWERS = {"yes": 1, "no": 0, "y": 1, "n": 0, "t": 1, "f": 0}
_WHOLE = re.compile(r"[+-]?\d+(\.0*)?")
_REAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)")
_DIGITS = re.compile(r"[+-]?[\d.,]+")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s]\d{3})+")
_CLOCK = r"([ T]+\d.*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d{{8}}){_CLOCK}")
_YEAR_LAST = re.compile(rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}){_CLOCK}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_NAMED = re.compile(rf"(\d\d?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -]\d{{4}}{_CLOCK}", re.I)
_DATE = re.compile("|".join(form.pattern for form in (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED)), re.I)


class Reading(NamedTuple):
    """What a label stands for among labels of some kind."""

    value: Any
    """None if it is missing; text if it is no value of that kind."""
    others: tuple[Any, ...] = ()
    """What else it could stand for."""
    is_unclear: bool = False
    """Whether it seems to be of that kind, but does not tell which value it is."""


def listed(labels: pd.Index) -> list[Any]:
    """The labels, with None for a missing one, and 0.1 for a float32 that is written so."""
    if isinstance(labels, pd.CategoricalIndex):
        values = [*listed(labels.categories), None]
        return [values[code] for code in labels.codes]
    is_short = labels.dtype.kind == "f" and labels.dtype.itemsize < 8
    cells = labels.to_numpy(f"f{labels.dtype.itemsize}", na_value=np.nan) if is_short else None
    values = labels.tolist() if cells is None else [float(str(cell)) for cell in cells]
    return [None if gap else value for value, gap in zip(values, labels.isna(), strict=True)]


def kind_of(labels: Sequence[Any]) -> str | None:
    """What the labels are, in words for a message. A mixture is text; None has no kind."""
    kinds = {
        next((kind for kind, types in _KINDS.items() if issubclass(own, types)), own.__name__)
        for own in set(map(type, labels)) - {type(None)}
    }
    return TEXT if len(kinds) > 1 else next(iter(kinds), None)


def value_of(label: Any) -> Any:
    """A typed label in a form that compares, and hashes, equal to every other of its meaning."""
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label)
    if isinstance(label, decimal.Decimal):
        return int(label) if label == label.to_integral_value() else float(label)
    return label


def as_text(label: Any) -> str | None:
    """The label as a file would have it, with 7 for 7.0 and a date without its midnight."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    if isinstance(label, datetime.datetime):
        return str(label).removesuffix(" 00:00:00")
    return None if label is None else str(label)


def tidied(label: Any) -> str | None:
    """The label as the reader of files gives it: trimmed, composed, and missing if it is blank."""
    text = label if isinstance(label, str) else as_text(label) or ""
    return unicodedata.normalize("NFC", text.strip()) or None


def is_missing_word(text: str | None) -> bool:
    """Whether `pandas.read_csv` would take it for a missing value."""
    return (text or "").lower() in _MISSING


def number_in(text: str | None) -> float | None:
    """The number that is written there in digits, if one is."""
    value = _number(text).value if text and _DIGITS.fullmatch(text) else None
    return None if isinstance(value, str) else value


def is_date(text: str | None) -> bool:
    """Whether it is written as a date with its year, month and day. Digits alone may be a code."""
    return bool(text and not text.isdecimal() and _DATE.fullmatch(text))


def is_year_last(text: str | None) -> bool:
    """Whether it is written as 01/02/2020 is, which may be in January or in February."""
    return bool(_YEAR_LAST.fullmatch(text or ""))


def readings(labels: Sequence[Any], kind: str | None, example: Any = None) -> list[Reading]:
    """What each of a column's text labels stands for among labels of a kind, such as `example`."""
    texts = [tidied(label) or "" for label in labels]
    day_first = is_day_first(texts) if kind == DATES else None

    def read(text: str) -> Reading:
        if is_missing_word(text):
            return Reading(None)
        if kind == NUMBERS:
            return Reading(text, is_unclear=True) if is_date(text) else _number(text)
        if kind == BOOLEANS:
            value = _ANSWERS.get(text.lower(), _number(text).value)
            return Reading(bool(value)) if value in (0, 1) else Reading(text, is_unclear=True)
        if kind not in READ_KINDS or not re.search(r"\d", text):
            return Reading(text)
        with contextlib.suppress(ValueError, OverflowError):
            if (value := _time(text, kind, day_first, example)) is not None:
                return Reading(value)
        return Reading(text, is_unclear=True)

    return [read(text) for text in texts]


def _number(text: str) -> Reading:
    word = text.lower().replace("\u2212", "-")
    if word.isdecimal():
        return Reading(int(word))
    if word in _BOOLEANS:
        return Reading(_BOOLEANS[word])
    if word in _ANSWERS:  # or a grade, or Norway
        return Reading(text, (_ANSWERS[word],))
    thousands = (int(re.sub(r"[^\d-]", "", word)),) if _GROUPED.fullmatch(word) else ()
    if _WHOLE.fullmatch(word):
        return Reading(int(word.partition(".")[0]), thousands)
    if _REAL.fullmatch(word):
        return Reading(float(word), thousands)
    if _REAL.fullmatch(pointed := word.replace(",", ".")):
        return Reading(text, (*thousands, float(pointed))) if thousands else Reading(float(pointed))
    if thousands:
        return Reading(thousands[0])
    # A number among signs, as $5, 5% or 1,234.5, may have lost them on its way into a table.
    bare = "" if re.search(r"[^\W\d]", word) else re.sub(r"[^\d.,-]", "", word)
    forms = bare.replace(",", ""), bare.replace(".", "").replace(",", ".")
    values = [float(form) for form in forms if _REAL.fullmatch(form)]
    return Reading(text, (*values, *(value / 100 for value in values if "%" in word)))


def _time(text: str, kind: str, day_first: bool | None, example: Any) -> Any:
    """None unless the text settles the value. pandas alone would fill in what it lacks."""
    if kind == TIMES:
        return datetime.time.fromisoformat(re.sub(r"^(\d:)", r"0\1", text)) if ":" in text else None
    if kind == DURATIONS:
        return None if _REAL.fullmatch(text) else pd.Timedelta(text)
    if kind == PERIODS:
        return period if str(period := pd.Period(text, example.freq)) == text else None
    if match := _YEAR_LAST.fullmatch(text):
        month, day = (match[2], match[1]) if day_first else (match[1], match[2])
        is_settled = day_first is not None or int(day) == int(month)
        return pd.Timestamp(f"{match[3]}-{month}-{day}{match[4] or ''}") if is_settled else None
    return (
        pd.Timestamp(text) if _YEAR_FIRST.fullmatch(text) or _MONTH_NAMED.fullmatch(text) else None
    )


def is_day_first(texts: Sequence[str]) -> bool | None:
    """A date such as 31/01/2020 settles it for its column."""
    matches = [match for match in map(_YEAR_LAST.fullmatch, texts) if match]
    first, second = (any(int(match[place]) > 12 for match in matches) for place in (1, 2))
    return None if first == second else first
