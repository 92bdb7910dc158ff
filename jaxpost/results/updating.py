"""Adding rows to a problem, for `Posterior.update`."""

import dataclasses
from typing import Any

import numpy as np

from jaxpost.core.model import OUTCOME, Values, bind
from jaxpost.data.indexes import is_unlabelled
from jaxpost.data.merging import Labelled
from jaxpost.data.tables import is_names, is_table, is_xarray
from jaxpost.io.file import as_file
from jaxpost.priors import named
from jaxpost.results.axes import Axes
from jaxpost.results.calls import beside_formula, regression_data
from jaxpost.results.problem import Problem, files_of


def extended(problem: Problem, data: Any, y: Any, by: Any, keywords: Values) -> Problem:
    """The problem with more rows. Column names and constants carry over from the first call."""
    given = {
        name: problem.in_first_order(name, value)
        for name, value in {OUTCOME: y, "by": by, **keywords}.items()
        if value is not None
    }
    has_names = is_table(data) or is_xarray(data) or is_xarray(y) or bool(as_file(data))
    arguments, files = {**_reusable(problem, has_names), **given}, problem.files + files_of(data)
    y, by = arguments.pop(OUTCOME, None), arguments.pop("by", None)
    if (formula := problem.formula) and y is None:
        formula.check_new_rows()
        columns = formula.read(file) if (file := as_file(data)) else data
        data = beside_formula(data, by, arguments)
        y, arguments["x"] = regression_data(problem.model, formula, columns)
    if lacking := [n for n in problem.known if n not in arguments]:
        raise ValueError(f"The new rows need their own `{lacking[0]}`.")
    model, known = bind(problem.model, arguments, None)
    more = Problem.of(model, data, y, by, known, named.DEFAULT)
    if (more.model, more.free) != (problem.model, problem.free):
        raise ValueError("The new rows must have the same columns, and fix the same parameters.")
    problem = dataclasses.replace(problem, files=files)
    mine, theirs = problem.axes, more.axes
    if len(mine.indexes) == len(theirs.indexes) == 1:
        return _joined_by_label(problem, more)
    alike = len(mine.indexes) == len(theirs.indexes) and all(
        own.equals(other) for own, other in zip(mine.indexes, theirs.indexes, strict=True)
    )
    if mine.shape != theirs.shape or not alike:
        raise ValueError(
            f"The new rows must be grouped like the first: these form datasets of shape "
            f"{theirs.shape}, and those {mine.shape}, with the same labels or none."
        )
    first, new = problem.row_index, more.row_index
    if not (first is None or new is None or new.equals(first) or is_unlabelled(new, first)):
        raise ValueError(
            "Each row is a dataset, and the index of the new rows is not that of the first. "
            "Reindex them, or pass .to_numpy() to pair them by position."
        )
    reduced = problem.reduced.merge(more.reduced)
    return dataclasses.replace(problem, parts=problem.parts + more.parts, reduced=reduced)


def _joined_by_label(problem: Problem, more: Problem) -> Problem:
    mine, theirs = (Labelled(each.reduced, each.labels) for each in (problem, more))
    (reduced, labels), old, new = mine.merge(theirs)
    assert labels is not None
    parts = [dataclasses.replace(part, positions=old[part.positions]) for part in problem.parts]
    parts.append(dataclasses.replace(more.parts[0], positions=new))
    by_label = any(part.batch_shape[-1:] > (1,) for part in problem.prior_objects)
    if by_label and not labels.equals(problem.labels):
        raise ValueError("The prior has a value for each label, so an update cannot add labels.")
    constants = {
        name: np.broadcast_to(each[0], (len(labels), *each.shape[1:]))
        for name, each in problem.per_dataset.items()
        if _is_constant(each)
    }
    axes = Axes((len(labels),), (labels,))
    return dataclasses.replace(
        problem, parts=tuple(parts), reduced=reduced, axes=axes, per_dataset=constants
    )


def _reusable(problem: Problem, has_names: bool) -> dict[str, Any]:
    kept = {}
    for name, value in problem.arguments.items():
        if isinstance(value, str) or is_names(value):
            if has_names:
                kept[name] = value
        elif name == "by":
            kept[name] = value if problem.labels is None else None
        elif name != OUTCOME and (each := problem.per_dataset.get(name)) is not None:
            if _is_constant(each):
                kept[name] = each[0]
            elif problem.labels is None:
                kept[name] = each.reshape(*problem.data_shape, 1, *each.shape[1:])
    return kept


def _is_constant(each: np.ndarray) -> bool:
    return each.strides[0] == 0
