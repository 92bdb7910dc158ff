"""Results as labelled tables."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxpost.core.status import Cause, Status

_STATUS_NAMES = [status.name for status in Status]
_STATUS_CODES = np.array([_STATUS_NAMES.index(cause.status) for cause in Cause], np.int8)


def status_column(causes: np.ndarray) -> pd.Categorical:
    """The statuses' names."""
    return pd.Categorical.from_codes(_STATUS_CODES[causes], pd.Index(_STATUS_NAMES))


def labelled(
    columns: Mapping[str, object], rows: np.ndarray, shape: tuple[int, ...], labels: pd.Index | None
) -> pd.DataFrame:
    """A table of the columns, after those that name the dataset at each flat position in `rows`."""
    axes = list(np.unravel_index(rows, shape)) if len(shape) > 1 else [rows][: len(shape)]
    named: dict[str, object] = {}
    if labels is not None:
        chosen = labels.take(axes.pop() % len(labels))
        named = {str(name): chosen.get_level_values(i) for i, name in enumerate(labels.names)}
    stem = "dataset" if labels is None else "prior"
    positions = {f"{stem}_{i}" if len(axes) > 1 else stem: axis for i, axis in enumerate(axes)}
    taken = {*columns, *positions}
    named = {f"{name}_label" if name in taken else name: v for name, v in named.items()}
    return pd.DataFrame({**positions, **named, **columns}, copy=False)


def by_element(values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Arrays (datasets, ...) by parameter, as one column that runs through each dataset in turn."""
    flat = [value.reshape(len(value), math.prod(value.shape[1:])) for value in values.values()]
    return (flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)).ravel()
