"""The entry point for posteriors."""

from typing import Any

from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Values, bind
from jaxpost.core.status import warn_of
from jaxpost.priors.named import DEFAULT
from jaxpost.results.posterior import SEE_PROBLEMS, Posterior
from jaxpost.results.problem import Problem
from jaxpost.results.solving import METHODS, solve


def fit(
    model: Model,
    data: Any = None,
    *,
    y: Any = None,
    by: Any = None,
    prior: Any = DEFAULT,
    method: str = "auto",
    inputs: Values | None = None,
    **known: Any,
) -> Posterior:
    """The posterior of every dataset.

    Args:
        model: A model, such as `jp.Normal()`.
        data: A table (pandas, polars, pyarrow or a dict of arrays), if columns are named.
        y: The outcome: a column name; an array (*batch, observations), or
            (*batch, observations, k) for vector outcomes; or a list of arrays of unequal length.
        by: Column names, an array of labels, or `jp.each_row`.
        prior: "independence", "jeffreys", "reference" or "flat"; an object from `jp.priors`; or
            a dict of these by parameter.
        method: "auto" or "exact".
        inputs: Known values whose names clash with the arguments above.
        **known: The model's inputs, and parameters to fix: a column name, a number, or an array
            with y's batch and observation axes.

    A mistake in the call raises. A bad dataset gets a status and NaN, and the call warns once.

    >>> import jaxpost as jp
    >>> jp.fit(jp.Normal(), y=[1, 2, 3, 4, 5]).interval(0.95)["mu"].round(4)
    array([1.0368, 4.9632])
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    model, known = bind(model, known, inputs)
    problem = Problem.of(model, data, y, by, known, prior)
    solution, batch_shape = solve(problem)
    warn_of(solution.causes, "datasets", SEE_PROBLEMS)
    return Posterior(problem, solution, batch_shape)
