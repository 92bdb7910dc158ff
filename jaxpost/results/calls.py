"""From the arguments that `fit` and the studies share, to a `Problem`."""

import dataclasses
from typing import Any

from jaxpost.core.model import Model, Values, bind, check_model
from jaxpost.data.formulas import Formula
from jaxpost.data.streaming import FileCall
from jaxpost.families.aggregated import with_aggregate_keywords
from jaxpost.families.covariates import Regression
from jaxpost.io.file import Wanted, as_file
from jaxpost.models.censoring import with_censoring_keywords
from jaxpost.results.problem import Problem, covariates_of, files_of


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
        parsed = Formula.of(formula)
        data = table_for(model, parsed, data, by, given)
        parsed = parsed.fitted(data)
        y, known = parsed.response(data), {**known, "x": covariates_of(model, parsed, data)}
        if isinstance(getattr(model, "base", model), Regression):
            known["intercept"] = parsed.has_intercept
    model = with_censoring_keywords(with_aggregate_keywords(model, given), given)
    model, known = bind(model, known, inputs)
    problem = Problem.of(model, data, y, by, known, prior)
    return dataclasses.replace(
        problem, method=method, tolerance=tolerance, formula=parsed, files=files
    )


def table_for(model: Model, formula: Formula, data: Any, by: Any, known: Values) -> Any:
    """The data as a table. A file is read whole, since its categories shape the design."""
    if (file := as_file(data)) is None:
        return data
    numbers, labels, _ = FileCall(model, file, None, by, known).wanted
    plain = [name for name in formula.columns if name not in formula.categorical]
    (whole,) = file.pieces(Wanted(numbers, [*labels, *formula.categorical], plain))
    return whole
