"""Columns of the tables that results give."""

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


def by_element(values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Arrays (datasets, ...) by parameter, as one column that runs through each dataset in turn."""
    flat = [value.reshape(len(value), math.prod(value.shape[1:])) for value in values.values()]
    return (flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)).ravel()
