"""Which labels of two tables are the same, though one has text where the other has a type.

Two labels of one table are never the same. Where the match is not plain, that is an error.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.data import spellings
from jaxpost.data.spellings import BOOLEANS, DATES, NUMBERS, TEXT, Reading

_LAST_DIGITS = 1e-14  # Excel keeps 15 digits, and the parser of pandas may be off in the 17th


def is_from_file(labels: pd.Index) -> bool:
    """Whether the labels are as a text file or a workbook gives them: text, in natural order."""
    if not getattr(labels, "ordered", False) or labels.categories.inferred_type != "string":
        return False
    from jaxpost.io.values import in_natural_order

    return in_natural_order(labels.categories).cat.categories.equals(labels.categories)


def positions(known: pd.Index, given: pd.Index, name: Any, *, loose: bool = False) -> np.ndarray:
    """Where each given label is among the known ones, or -1. Each side's labels are distinct.

    The text of two tables is compared exactly, as in one table, unless one was read from a file
    or `loose` is set.
    """
    sides = spellings.listed(known), spellings.listed(given)
    kinds = [spellings.kind_of(side) for side in sides]
    try:
        if set(kinds) <= {TEXT, None}:
            from_file = is_from_file(known), is_from_file(given)
            pairs = _text_pairs(sides, from_file) if loose or any(from_file) else _pairs(*sides)
        elif TEXT in kinds:
            pairs = _read_pairs(sides, kinds.index(TEXT), kinds[1 - kinds.index(TEXT)])
        else:
            pairs = _typed_pairs(sides, kinds)
    except _Unclear as error:
        raise ValueError(
            f"The labels in {name!r} cannot be matched with the first ones: {error}. "
            "Give the column the same type and spelling in both tables."
        ) from None
    at = np.full(len(given), -1)
    at[list(pairs.values())] = list(pairs)
    return at


class _Unclear(Exception):
    """Why two sets of labels cannot be matched."""


_Sides = tuple[list[Any], list[Any]]


def _pairs(known: Sequence[Any], given: Sequence[Any]) -> dict[int, int]:
    """From the place of each known value to that of the equal given one."""
    places = {value: place for place, value in enumerate(known)}
    return {places[value]: place for place, value in enumerate(given) if value in places}


def _only_pairs(sides: _Sides, values: Sequence[Sequence[Any]]) -> dict[int, int]:
    """The pairs of equal values, provided that no two labels of one side claim a partner."""
    for labels, own, other in zip(sides, values, values[::-1], strict=True):
        if len(set(own)) < len(own):
            partners = set(other)
            for value, places in _grouped(own).items():
                if len(places) > 1 and value in partners:
                    raise _twins(labels[places[0]], labels[places[1]])
    return _pairs(*values)


def _typed_pairs(sides: _Sides, kinds: list[str | None]) -> dict[int, int]:
    if None not in kinds and kinds[0] != kinds[1] and set(kinds) != {NUMBERS, BOOLEANS}:
        raise _Unclear(f"those were {kinds[0]}, and these are {kinds[1]}")
    values = [list(map(spellings.value_of, side)) for side in sides]
    _check_zones(values)
    pairs = _only_pairs(sides, values)
    # Two floats that differ are two labels, but a float may have rounded a large integer.
    left = _unpaired(values, pairs)
    for floats, others in (left, left[::-1]):
        rounded = {float(v): v for v in others if isinstance(v, int) and abs(v) > 2**53}
        for value in floats:
            if isinstance(value, float) and value in rounded:
                raise _Unclear(f"{value!r} may be {rounded[value]!r}, rounded")
    return pairs


def _read_pairs(sides: _Sides, text_side: int, kind: str | None) -> dict[int, int]:
    """The text is read as the other side's kind of value."""
    texts, typed = sides[text_side], list(map(spellings.value_of, sides[1 - text_side]))
    example = next(value for value in typed if value is not None)
    readings, present = spellings.readings(texts, kind, example), set(typed)
    for text, reading in zip(texts, readings, strict=True):
        _check_plain(text, reading, kind, present)
    if kind not in spellings.READ_KINDS:
        typed = list(map(spellings.tidied, typed))
    values = [typed, typed]
    values[text_side] = [reading.value for reading in readings]
    _check_zones(values)
    pairs = _only_pairs(sides, values)
    if kind == NUMBERS:
        _check_last_digits(*_unpaired(values, pairs))
    return pairs


def _text_pairs(sides: _Sides, from_file: tuple[bool, bool]) -> dict[int, int]:
    """A file's reader trims and composes its labels, so the other table's match in that form."""
    tidy = [list(map(spellings.tidied, side)) for side in sides]
    if {spellings.is_day_first([text or "" for text in own]) for own in tidy} == {True, False}:
        raise _Unclear("one table writes the day of a date first, and the other the month")
    if all(len(set(own)) == len(own) for own in tidy):
        pairs = _pairs(*tidy)
    else:
        pairs, groups = _pairs(*sides), [_grouped(own) for own in tidy]
        for text in groups[0].keys() & groups[1].keys():
            places = [own[text] for own in groups]
            if len(places[0]) == len(places[1]) == 1:
                pairs[places[0][0]] = places[1][0]
            for side in (0, 1):
                if len(places[side]) > 1 and len(places[1 - side]) == 1 and from_file[1 - side]:
                    raise _twins(*(sides[side][place] for place in places[side][:2]))
    return pairs | _respelled_pairs(tidy, pairs)


def _respelled_pairs(texts: list[list[Any]], pairs: dict[int, int]) -> dict[int, int]:
    """Among the texts without a partner: one date, or one boolean, written in two ways."""
    paired = pairs.keys(), set(pairs.values())
    places = [[i for i in range(len(texts[side])) if i not in paired[side]] for side in (0, 1)]
    if not all(places):
        return {}
    left = [texts[0][i] for i in places[0]], [texts[1][i] for i in places[1]]
    for own, other in (left, left[::-1]):
        word = next((text for text in own if text and spellings.is_missing_word(text)), None)
        if word and None in other:
            raise _Unclear(f"{word!r} may be a label, or the other table's missing one")
    values = [_text_values(own, column) for own, column in zip(left, texts, strict=True)]
    _check_zones(values)
    more = _only_pairs(left, values)
    numbers = [list(map(spellings.number_in, own)) for own in left]
    for i, j in _pairs(*numbers).items():
        if numbers[0][i] is not None:
            raise _Unclear(f"{left[0][i]!r} and {left[1][j]!r} may be one number or two codes")
    for own, other in (values, values[::-1]):
        # Two files that both write 01/02/2020 need not tell what it means.
        unclear = next((v for v in own if isinstance(v, str) and spellings.is_year_last(v)), None)
        if unclear and not all(any(map(spellings.is_year_last, each)) for each in texts):
            has_dates = any(isinstance(value, pd.Timestamp) for value in other)
            _check_plain(unclear, Reading(unclear, is_unclear=has_dates), DATES, set())
    return {places[0][i]: places[1][j] for i, j in more.items()}


def _text_values(texts: list[Any], column: list[Any]) -> list[Any]:
    """Dates and booleans in one spelling. The column may tell whether days or months go first."""
    dated = [text for text in texts if spellings.is_date(text)]
    context = [*dated, *filter(spellings.is_year_last, column)] if dated else []
    readings = zip(dated, spellings.readings(context, DATES), strict=False)
    dates = {text: reading.value for text, reading in readings}
    return [
        text.lower() if text and text.lower() in ("true", "false") else dates.get(text, text)
        for text in texts
    ]


def _check_plain(text: str, reading: Reading, kind: str | None, present: set[Any]) -> None:
    if reading.is_unclear:
        hint = ", as 2020-01-31 would" if kind == DATES else ""
        raise _Unclear(f"the other table has {kind}, and {text!r} does not plainly name one{hint}")
    for other in reading.others:
        if other in present and other != reading.value:
            raise _Unclear(f"{text!r} may or may not mean {other!r}")


def _check_zones(values: Sequence[Sequence[Any]]) -> None:
    zones = [{v.tzinfo is None for v in own if isinstance(v, pd.Timestamp)} for own in values]
    if all(zones) and len(zones[0] | zones[1]) > 1:
        raise _Unclear("some times have a time zone and others have none")


def _check_last_digits(first: list[Any], second: list[Any]) -> None:
    """Raise if a number that went through text may have been rounded on the way."""
    sides = enumerate((first, second))
    numbers = sorted((v, side) for side, own in sides for v in own if isinstance(v, int | float))
    for (low, one), (high, other) in itertools.pairwise(numbers):
        are_whole = isinstance(low, int) and isinstance(high, int)
        if one != other and not are_whole and math.isclose(low, high, rel_tol=_LAST_DIGITS):
            raise _Unclear(f"{low!r} and {high!r} differ only in their last digits")


def _unpaired(values: Sequence[Sequence[Any]], pairs: dict[int, int]) -> _Sides:
    partners = set(pairs.values())
    return (
        [value for place, value in enumerate(values[0]) if place not in pairs],
        [value for place, value in enumerate(values[1]) if place not in partners],
    )


def _grouped(values: Iterable[Any]) -> dict[Any, list[int]]:
    places = defaultdict(list)
    for place, value in enumerate(values):
        places[value].append(place)
    return places


def _twins(one: Any, other: Any) -> _Unclear:
    return _Unclear(f"{one!r} and {other!r} are two labels in one table, but one in the other")
