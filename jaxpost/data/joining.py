"""One column of labels out of the first table's and a later one's, in the first one's spelling."""

from typing import Any

import numpy as np
import pandas as pd

from jaxpost.data import spellings
from jaxpost.data.matching import is_from_file, positions
from jaxpost.data.spellings import DATES, NUMBERS, TEXT


def as_one_column(first: pd.Index, second: pd.Index) -> pd.Index:
    """Both end to end, with one value for each label however it is spelled."""
    if first.dtype == second.dtype and first.dtype != object:
        return first.append(second)
    (old_codes, known), (new_codes, given) = _distinct(first), _distinct(second)
    at = positions(known, given, first.name)
    is_new = at < 0
    at[is_new] = len(known) + np.arange(is_new.sum())
    labels = _extended(known, given, is_new) if is_new.any() else known
    if is_new.any() and getattr(known, "ordered", False) | is_from_file(given):
        labels = _ordered(labels, known, given, at)
    return labels.take(np.concatenate([old_codes, at[new_codes]]))


def _distinct(labels: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Each label's place among the distinct ones, which include an order's unused levels."""
    if not getattr(labels, "ordered", False):
        return pd.factorize(labels, use_na_sentinel=False)
    count = len(labels.categories)
    every = np.append(np.arange(count), [-1] * labels.hasnans).astype(np.int64)
    levels = pd.CategoricalIndex(pd.Categorical.from_codes(every, dtype=labels.dtype))
    return labels.codes.astype(np.int64) % (count + 1), levels


def _extended(known: pd.Index, given: pd.Index, is_new: np.ndarray) -> pd.Index:
    """The known labels and then the new ones: of the known type if they fit it, or else text."""
    old, every = spellings.listed(known), spellings.listed(given)
    kind, given_kind = spellings.kind_of(old), spellings.kind_of(every)
    new = [every[i] for i in np.flatnonzero(is_new)]
    options = [old + new] if kind == given_kind or None in (kind, given_kind) else []
    if kind not in (TEXT, None):
        example = next(label for label in old if label is not None)
        if given_kind == TEXT:
            every = [reading.value for reading in spellings.readings(every, kind, example)]
        more = [_like(example, every[i]) for i in np.flatnonzero(is_new)]
        options = [old + more, [*map(spellings.value_of, old + more)]]
        options = [each for each in options if spellings.kind_of(each) == kind and _sorts(each)]
    elif is_from_file(known):
        options.insert(0, [*old, *map(spellings.tidied, new)])
    options.append([*map(spellings.as_text, old + new)])
    return _index(next((each for each in options if len(set(each)) == len(each)), old + new))


def _like(example: Any, label: Any) -> Any:
    """The label in the example's type, where that loses nothing."""
    value = spellings.value_of(label)
    if isinstance(value, pd.Timestamp) and spellings.kind_of([example]) == DATES:
        if not hasattr(example, "tzinfo"):  # a date without a time
            return value.date() if value == value.normalize() else value
        return value.tz_convert(example.tzinfo) if example.tzinfo else value
    if isinstance(example, bool):
        return bool(value) if value in (0, 1) else value
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole and isinstance(example, int) else value


def _sorts(labels: list[Any]) -> bool:
    """Dates do not sort among timestamps."""
    types = set(map(type, labels)) - {type(None)}
    return len(types) == 1 or spellings.kind_of(labels) == NUMBERS


def _index(labels: list[Any]) -> pd.Index:
    """pandas alone would make floats of integers beside a gap or a fraction, and merge some."""
    types = set(map(type, labels))
    if types == {int, type(None)}:
        return pd.Index(pd.array(labels))
    is_large = any(isinstance(label, int) and abs(label) > 2**53 for label in labels)
    return pd.Index(labels, object if is_large and float in types else None, tupleize_cols=False)


def _ordered(labels: pd.Index, known: pd.Index, given: pd.Index, at: np.ndarray) -> pd.Index:
    """A file's text sorts naturally. Ordered categories keep their order, with new ones last."""
    from jaxpost.io.categories import joined_order
    from jaxpost.io.values import in_natural_order

    has_order = [getattr(own, "ordered", False) and not is_from_file(own) for own in (known, given)]
    if not getattr(known, "ordered", False) or not any(has_order):
        is_text = labels.dropna().inferred_type == "string"
        return pd.Index(in_natural_order(pd.Series(labels))) if is_text else labels
    new = labels[len(known) :].dropna()
    orders = [labels[: len(known)], labels.take(at) if has_order[1] else new.sort_values()]
    levels = joined_order(orders)
    return pd.CategoricalIndex(pd.Categorical.from_codes(levels.get_indexer(labels), levels, True))
