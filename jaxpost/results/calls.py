"""From the arguments that `fit` and the studies share, to a `Problem`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.messages import nearest
from jaxpost.core.model import OUTCOME, Model, Values, bind, check_model
from jaxpost.data.formulas import Formula
from jaxpost.data.indexes import is_default
from jaxpost.data.reading import each_row
from jaxpost.data.streaming import columns_named
from jaxpost.families.aggregated import with_aggregate_keywords
from jaxpost.families.covariates import Regression
from jaxpost.io.file import as_file
from jaxpost.models.censoring import Observed, with_censoring_keywords
from jaxpost.models.limits import check_not_lower_ends
from jaxpost.priors import grids
from jaxpost.results.problem import Problem, covariates_of, files_of

_ARGUMENTS = ("prior", "priors", "formula", "method", "device", "checkpoint", "inputs", "event")


def problem_of(
    model: Model,
    data: Any,
    y: Any,
    by: Any,
    known: Values,
    inputs: Values | None,
    prior: Any,
    method: str,
    tolerance: float,
    formula: str | None = None,
) -> Problem:
    """Check a call, and read and reduce its data."""
    check_model(model)
    given, parsed, files = {**known, **(inputs or {})}, None, files_of(data)
    rows = _row_index(data, y) if by is each_row else None
    if formula is not None:
        if "x" not in model.inputs:
            raise ValueError(
                f"A formula needs a regression, such as jp.LinearRegression(), or a model with "
                f"an input named x; {model.name} has none."
            )
        if y is not None or given.keys() & {"x", "intercept"}:
            raise ValueError("The formula gives y, x and the intercept, so leave those out.")
        parsed, file = Formula.of(formula), as_file(data)
        columns = parsed.read(file) if file else data
        parsed = parsed.fitted(columns)
        y, x = regression_data(model, parsed, columns)
        data, known = beside_formula(data, by, given), {**known, "x": x}
        if isinstance(getattr(model, "base", model), Regression):
            known["intercept"] = parsed.has_intercept
    model = with_censoring_keywords(with_aggregate_keywords(model, given), given)
    _check_keywords(model, known)
    model, known = bind(model, known, inputs)
    problem = Problem.of(model, data, y, by, known, prior)
    _check_hyperparameters(problem, rows)
    if isinstance(model, Observed) and isinstance(model.edges, str):
        columns = problem.parts[0].datasets.columns
        check_not_lower_ends(columns[OUTCOME], columns[model.edges])
    return dataclasses.replace(
        problem, method=method, tolerance=tolerance, formula=parsed, files=files
    )


def _check_keywords(model: Model, known: Values) -> None:
    """A misspelt argument of the entry point arrives among the model's inputs."""
    own = [*model.inputs, *model.parameters, "intercept"]
    for name in known.keys() - set(own):
        if (meant := nearest(name, [*own, *_ARGUMENTS])) in _ARGUMENTS and meant != name:
            raise ValueError(f"No argument is named {name!r}. Did you mean {meant!r}?")


def _row_index(data: Any, y: Any) -> pd.Index | None:
    """The index that the rows of a call have, if they come from pandas."""
    values = [*(data.values() if isinstance(data, Mapping) else [data]), y]
    return next((v.index for v in values if isinstance(v, pd.Series | pd.DataFrame)), None)


def _check_hyperparameters(problem: Problem, rows: pd.Index | None) -> None:
    """Raise unless it is plain which dataset each value of a hyperparameter belongs to."""
    parameters = problem.model.parameters
    for owner, part in grids.objects(problem.prior).items():
        name = owner or problem.free[0]
        own, batch = parameters[name].shape, part.batch_shape
        is_for_numbers = part.size is None and len(part.supports) == 1
        are_labelled = problem.labels is not None and not all(map(is_default, part.indexes))
        if is_for_numbers and math.prod(own) > 1 and batch[-len(own) :] == own and not are_labelled:
            raise ValueError(
                f"{part} has as many values as {name} has elements, but an array of "
                "hyperparameters runs over the datasets, and each value applies to every element. "
                "For a prior on each element, write jp.priors.MultivariateNormal(mean, "
                "np.diag(sd ** 2)) or a function. For one on each dataset, give that prior a "
                "leading axis, or use a Series indexed by the datasets' labels. To compare priors, "
                "use jp.sweep."
            )
    indexes = [index for part in problem.prior_objects for index in part.indexes]
    wanted = rows if rows is not None else next(iter(indexes), pd.Index([]))
    if problem.labels is None and any(
        len(i) == len(wanted) and not i.equals(wanted) for i in indexes
    ):
        raise ValueError(
            "A hyperparameter is a Series whose index is not that of the rows, or of the other "
            "hyperparameters. Reindex it, or pass .to_numpy() to pair them by position."
        )


def regression_data(model: Model, formula: Formula, table: Any) -> tuple[Any, Any]:
    """y and x. A row without an outcome needs no covariates."""
    y = formula.response(table)
    return y, covariates_of(model, formula, table, ~np.isnan(y))


def beside_formula(data: Any, by: Any, known: Values) -> Any:
    """A table with the columns that the other arguments name."""
    file, wanted = as_file(data), columns_named(by, *known.values())
    if file is None:
        return data
    return file.read(wanted.numbers, wanted.labels) if wanted.names else None
