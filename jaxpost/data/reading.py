"""From the data arguments of a call to `Datasets`, refusing every shape that is ambiguous."""

import itertools
import math
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.data.datasets import Datasets
from jaxpost.data.grouping import Grouping, Runs
from jaxpost.data.indexes import across_datasets, on_one_index
from jaxpost.data.tables import Table, as_column, group_by, is_names, is_table, is_xarray, numbers


class _EachRow(Enum):
    each_row = "each_row"


each_row = _EachRow.each_row
"""`by=each_row` makes every row a dataset of its own."""


def read(model: Model, data: Any, y: Any, by: Any, known: Values) -> Datasets:
    """The datasets that a call describes."""
    table = Table(data) if is_table(data) else None
    if table is None and data is not None:
        if y is not None:
            raise TypeError("With `y=` given, `data` must be a table or left out.")
        y = data
    known = lined_up(model, {OUTCOME: y, "by": by, **known}, table and table.source)
    y, by = known.pop(OUTCOME), known.pop("by")
    if y is None:
        raise ValueError("Say what the outcome is with `y=`: a column name, or an array.")
    y = _looked_up(table, y, OUTCOME, bool(model.outcome_ndim))
    known = {n: _looked_up(table, v, n, bool(value_ndim(model, n))) for n, v in known.items()}

    if _is_ragged(y):
        if by is not None:
            raise ValueError("A list of arrays is already split into datasets; leave `by` out.")
        return _read_ragged(model, y, known)
    y = numbers(y, "y")
    if y.ndim < model.outcome_ndim:
        raise ValueError(f"{model.name} has vector outcomes: y is (..., observations, k).")
    y = y[None] if y.ndim == model.outcome_ndim else y
    axes = y.shape[: y.ndim - model.outcome_ndim]
    columns = {name: aligned(model, name, value, axes) for name, value in known.items()}
    batch_shape, count = axes[:-1], math.prod(axes[:-1])
    if count == 0 or (by is not None and axes[-1] == 0):
        raise ValueError("There are no datasets: the data have no rows.")
    columns = {
        name: column.reshape(count, axes[-1], *column.shape[len(axes) :])
        for name, column in {OUTCOME: y, **columns}.items()
    }
    if by is None:
        return Datasets(columns, Runs(np.full(count, axes[-1])), batch_shape)
    if batch_shape:
        raise ValueError(f"With `by`, y holds one row per observation, but its shape is {y.shape}.")
    grouping, labels = _grouped(table, by, axes[-1])
    return Datasets(columns, grouping, (grouping.count,), labels)


def lined_up(model: Model, arguments: Values, table: Any = None) -> dict[str, Any]:
    """A call's `y`, `by` and known values, with those from pandas paired by their indexes."""
    y, known = arguments[OUTCOME], [name for name in arguments if name not in (OUTCOME, "by")]
    vectors = {name for name in known if value_ndim(model, name)}
    # The index of a fixed vector parameter names its elements, and not rows.
    by_row = {n: v for n, v in arguments.items() if n not in vectors or n in model.inputs}
    is_wide = isinstance(y, pd.DataFrame) and not model.outcome_ndim
    if is_wide or (isinstance(y, list | tuple) and y and isinstance(y[0], pd.Series)):
        return {**arguments, **across_datasets(by_row, OUTCOME, vectors)}
    return {**arguments, **on_one_index(by_row, table)}


def value_ndim(model: Model, name: str) -> int | None:
    """How many axes one row's value has; None where only the data tell."""
    domain = model.domain_of(name)
    return None if domain is None else len(domain.shape)


def shape_of(value: Any) -> tuple[int, ...] | None:
    """The shape of an array-like value; None for a ragged list."""
    return None if _is_ragged(value) else np.shape(value)


def aligned(model: Model, name: str, value: Any, axes: tuple[int, ...]) -> np.ndarray:
    """A known value as a view shaped (*axes, *value shape), for y's batch and observation axes."""
    array = numbers(value, name)
    own_ndim = value_ndim(model, name)
    own_ndim = max(array.ndim - len(axes), 0) if own_ndim is None else own_ndim
    leading, own = array.shape[: array.ndim - own_ndim], array.shape[array.ndim - own_ndim :]
    covariates = name in model.inputs and own_ndim > 0
    # Covariates always have rows, so one (observations, columns) design may serve every dataset.
    allowed = (1, len(axes)) if covariates else (0, len(axes))
    fits = all(got in (1, want) for got, want in zip(leading[::-1], axes[::-1], strict=False))
    if array.ndim < own_ndim or len(leading) not in allowed or not fits:
        raise ValueError(f"{name} has shape {array.shape}. {_shape_advice(name, axes, covariates)}")
    domain = model.domain_of(name)
    if not leading and domain and not np.all(domain.contains(array) & np.isfinite(array).all()):
        raise ValueError(f"{name} = {array.tolist()} is outside its domain, {domain}.")
    # A copy of a constant costs nothing, and cannot be changed behind the result's back.
    return np.broadcast_to(array if leading else array.astype(np.float64), axes + own)


def _shape_advice(name: str, axes: tuple[int, ...], covariates: bool) -> str:
    if covariates:
        return (
            f"It must be (..., observations, columns), where y's axes are {axes}. "
            f"For one covariate, write {name}[..., None]."
        )
    per_dataset = f", so per-dataset values are {(*axes[:-1], 1)}" if len(axes) > 1 else ""
    return f"It must be one value, or have y's axes {axes}. A length of 1 broadcasts{per_dataset}."


def _looked_up(table: Table | None, value: Any, role: str, is_vector: bool) -> Any:
    """`value` with column names replaced by their numbers."""
    if not isinstance(value, str) and not is_names(value):
        if is_xarray(value):
            raise ValueError(
                f"{role} is a DataArray, so y must be one too, to line them up by name."
            )
        if table is not None:
            table.check_not_a_name(role, value)
        return value
    if table is None:
        raise ValueError(f"{role}={value!r} names a column, but no table was given.")
    names = [value] if isinstance(value, str) else value
    columns = [numbers(table.column(name), f"Column {name!r}") for name in names]
    if isinstance(value, str) and (not is_vector or columns[0].ndim > 1):
        return columns[0]
    if len({column.shape for column in columns}) > 1:
        raise ValueError(f"The columns {names} differ in length.")
    return np.stack(columns, axis=-1)


def _is_ragged(value: Any) -> bool:
    nested = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    try:
        return nested and len(set(map(len, value))) > 1
    except TypeError:  # it holds numbers
        return False


def _read_ragged(model: Model, y: Any, known: Values) -> Datasets:
    sizes = np.array(list(map(len, y)))
    filled = list(itertools.compress(y, sizes))
    if set(map(type, filled)) != {np.ndarray}:
        filled = [numbers(part, "y") for part in filled]
    try:
        columns = {OUTCOME: numbers(np.concatenate(filled), "y")}
    except ValueError:
        columns = {}
    if not columns or columns[OUTCOME].ndim != 1 + model.outcome_ndim:
        wanted = "(observations, k), with the same k" if model.outcome_ndim else "one-dimensional"
        raise ValueError(f"Each array in the list y must be {wanted}.")
    for name, value in known.items():
        if _is_ragged(value):
            if len(value) != len(sizes):
                raise ValueError(f"{name} lists {len(value)} datasets, but y lists {len(sizes)}.")
            rows = [
                aligned(model, name, v, (int(n),)) for v, n in zip(value, sizes, strict=True) if n
            ]
            columns[name] = np.concatenate(rows)
            continue
        each = aligned(model, name, value, (len(sizes), 1))[:, 0]
        if each.strides[0] == 0:
            columns[name] = np.broadcast_to(each[0], (sizes.sum(), *each.shape[1:]))
        else:
            columns[name] = np.repeat(each, sizes, axis=0)
    return Datasets({name: c[None] for name, c in columns.items()}, Runs(sizes), (len(sizes),))


def _grouped(table: Table | None, by: Any, rows: int) -> tuple[Grouping, pd.Index | None]:
    if by is each_row:
        return Runs(np.ones(rows, np.int64)), None
    # A list of strings as long as the data holds labels, unless each of them names a column.
    labels_as_text = is_names(by) and len(by) == rows and not (table and set(by) <= {*table.names})
    if isinstance(by, pd.DataFrame):
        keys = list(by.items())
    elif isinstance(by, str) or (is_names(by) and not labels_as_text):
        if table is None:
            raise ValueError(f"by={by!r} names a column, but no table was given.")
        keys = [(name, table.column(name)) for name in ([by] if isinstance(by, str) else by)]
    else:
        name = getattr(by, "name", None)
        keys = [(name if isinstance(name, str) and name else "dataset", as_column(by, "by"))]
    for _, column in keys:
        if np.shape(column) != (rows,):
            raise ValueError(
                f"`by` needs one label for each of {rows} rows, not {np.shape(column)}."
            )
    return group_by(keys)
