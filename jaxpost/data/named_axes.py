"""xarray's arrays as plain ones, lined up by the names of their dimensions."""

import math
from typing import Any, NamedTuple

import pandas as pd

from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Values
from jaxpost.data.tables import is_names, is_xarray


class Plain(NamedTuple):
    """The arguments of a call, and the coordinates of each batch axis."""

    y: Any
    by: Any
    known: Values
    indexes: tuple[pd.Index, ...]


def without_names(model: Model, data: Any, y: Any, by: Any, known: Values) -> Plain:
    """`by` names the batch dimensions; without it they are all but the observations', the last."""
    dataset = data if hasattr(data, "data_vars") else None
    y = data if y is None and dataset is None else y

    def looked_up(value: Any) -> Any:
        if is_names(value) and dataset is not None:
            return dataset[[looked_up(name).name for name in value]].to_dataarray("columns")
        source = y if dataset is None else dataset
        if not isinstance(value, str):
            return value
        names = [*getattr(source, "data_vars", ()), *getattr(source, "coords", ())]
        if value not in names:
            raise unknown("variable", value, names)
        return source[value]

    outcome = looked_up(y)
    if not is_xarray(outcome):
        raise ValueError("With xarray, y is a DataArray, or the name of a variable of a Dataset.")
    outcome = outcome.transpose(..., "columns") if is_names(y) else outcome
    rows = outcome.dims[: outcome.ndim - model.outcome_ndim]
    names = [by] if isinstance(by, str) else by
    if by is None or (is_names(names) and set(names) <= set(rows)):
        batch, by = rows[:-1] if by is None else tuple(names), None
    elif len(rows) > 1:
        raise ValueError(f"`by` must name dimensions of y, which has {list(rows)}, not {by!r}.")
    else:
        batch = ()
        if is_names(names):
            by = pd.DataFrame({name: looked_up(name).values for name in names})
    observed = tuple(name for name in rows if name not in batch)
    plain = {
        name: _lined_up(array, name, outcome, batch, observed) if is_xarray(array) else array
        for name, array in ((name, looked_up(value)) for name, value in known.items())
    }
    indexes = tuple(outcome.get_index(name).rename(name) for name in batch)
    return Plain(_lined_up(outcome, "y", outcome, batch, observed), by, plain, indexes)


def _lined_up(array: Any, name: str, y: Any, batch: tuple, observed: tuple) -> Any:
    """(*batch, observations, *own), with a length of 1 along what the array does not have."""
    for shared in set(array.dims) & {*batch, *observed}:
        theirs, own = y.get_index(shared), array.get_index(shared)
        if own.equals(theirs):
            continue
        if shared not in array.indexes or not (own.is_unique and theirs.isin(own).all()):
            raise ValueError(f"{name} does not have y's coordinates along {shared!r}.")
        array = array.sel({shared: theirs})
    by_row = bool(set(observed) & set(array.dims))
    sizes = dict.fromkeys(batch, 1) | {d: y.sizes[d] if by_row else 1 for d in observed}
    array = array.expand_dims({d: size for d, size in sizes.items() if d not in array.dims})
    values = array.transpose(*batch, *observed, ...).values
    cut = len(batch) + len(observed)
    count = math.prod(values.shape[len(batch) : cut])
    return values.reshape(*values.shape[: len(batch)], count, *values.shape[cut:])
