"""From the arguments that `fit` and the studies share, to a `Problem`."""

import dataclasses
from typing import Any

import numpy as np

from jaxpost.core.messages import nearest
from jaxpost.core.model import OUTCOME, Model, Values, bind, check_model
from jaxpost.data.formulas import Formula
from jaxpost.data.streaming import columns_named
from jaxpost.families.aggregated import with_aggregate_keywords
from jaxpost.families.covariates import Regression
from jaxpost.io.file import as_file
from jaxpost.models.censoring import Observed, with_censoring_keywords
from jaxpost.models.limits import check_not_lower_ends
from jaxpost.results import hyperparameters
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
    problem = dataclasses.replace(
        problem, method=method, tolerance=tolerance, formula=parsed, files=files
    )
    hyperparameters.check_not_by_element(problem)
    hyperparameters.check_order_of_elements(problem)
    hyperparameters.check_against_rows(problem)
    if isinstance(model, Observed) and isinstance(model.edges, str):
        columns = problem.parts[0].datasets.columns
        check_not_lower_ends(columns[OUTCOME], columns[model.edges])
    return problem


def _check_keywords(model: Model, known: Values) -> None:
    """A misspelt argument of the entry point arrives among the model's inputs."""
    own = [*model.inputs, *model.parameters, "intercept"]
    for name in known.keys() - set(own):
        if (meant := nearest(name, [*own, *_ARGUMENTS])) in _ARGUMENTS and meant != name:
            raise ValueError(f"No argument is named {name!r}. Did you mean {meant!r}?")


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
