"""Adding rows to a problem, for `Posterior.update`."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.model import OUTCOME, Values, bind
from jaxpost.data.datasets import Part
from jaxpost.data.tables import group_by, is_names, is_table
from jaxpost.priors import named
from jaxpost.results.problem import Problem


def extended(problem: Problem, data: Any, y: Any, by: Any, keywords: Values) -> Problem:
    """The problem with more rows. Column names and constants carry over from the first call."""
    given = {
        name: problem.in_first_order(name, value)
        for name, value in {OUTCOME: y, "by": by, **keywords}.items()
        if value is not None
    }
    arguments = {**_reusable(problem, is_table(data)), **given}
    if lacking := [n for n in problem.known if n not in arguments]:
        raise ValueError(f"The new rows need their own `{lacking[0]}`.")
    y, by = arguments.pop(OUTCOME, None), arguments.pop("by", None)
    model, known = bind(problem.model, arguments, None)
    more = Problem.of(model, data, y, by, known, named.DEFAULT)
    if (more.model, more.free) != (problem.model, problem.free):
        raise ValueError("The new rows must have the same columns, and fix the same parameters.")
    if problem.labels is None or more.labels is None:
        if more.data_shape != problem.data_shape or more.labels is not problem.labels:
            raise ValueError(
                f"The new rows must be grouped like the first: these form datasets of shape "
                f"{more.data_shape}, and those {problem.data_shape}, both with `by` or neither."
            )
        reduced = problem.reduced.merge(more.reduced)
        return dataclasses.replace(problem, parts=problem.parts + more.parts, reduced=reduced)
    return _joined_by_label(problem, problem.labels, more.labels, more)


def _joined_by_label(problem: Problem, mine: pd.Index, theirs: pd.Index, more: Problem) -> Problem:
    if mine.nlevels != theirs.nlevels:
        raise ValueError(f"The new rows must be grouped by {list(mine.names)}, like the first.")
    both = mine.append(theirs)
    owners, labels = group_by([(n, both.get_level_values(i)) for i, n in enumerate(mine.names)])
    old, new = np.split(owners.spread(np.arange(len(labels))), [len(mine)])
    reduced = problem.reduced.placed(old, len(labels)).merge(more.reduced.placed(new, len(labels)))
    parts = [Part(part.datasets, old[part.positions]) for part in problem.parts]
    parts.append(Part(more.parts[0].datasets, new))
    by_label = any(part.batch_shape[-1:] > (1,) for part in problem.prior_objects)
    if by_label and not labels.equals(mine):
        raise ValueError("The prior has a value for each label, so an update cannot add labels.")
    constants = {
        name: np.broadcast_to(each[0], (len(labels), *each.shape[1:]))
        for name, each in problem.per_dataset.items()
    }
    return dataclasses.replace(
        problem,
        parts=tuple(parts),
        reduced=reduced,
        data_shape=(len(labels),),
        labels=labels,
        per_dataset=constants,
    )


def _reusable(problem: Problem, has_table: bool) -> dict[str, Any]:
    kept = {}
    for name, value in problem.arguments.items():
        if isinstance(value, str) or is_names(value):
            if has_table:
                kept[name] = value
        elif name == "by":
            kept[name] = value if problem.labels is None else None
        elif name != OUTCOME and (each := problem.per_dataset.get(name)) is not None:
            constant = each.strides[0] == 0
            kept[name] = (
                each[0] if constant else each.reshape(*problem.data_shape, 1, *each.shape[1:])
            )
    return kept
