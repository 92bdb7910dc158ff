"""The entry point for posteriors."""

from typing import Any

from jaxpost.core.model import Model, Values
from jaxpost.priors.named import DEFAULT
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem


def fit(
    model: Model,
    data: Any = None,
    *,
    y: Any = None,
    by: Any = None,
    prior: Any = DEFAULT,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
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
        prior: "independence", "jeffreys", "reference" or "flat"; an object from `jp.priors`; a
            function of the parameters that returns a log-density; or a dict of these by parameter.
        method: "auto", "exact", "quadrature", "importance", "mcmc" or "laplace".
        tol: The error allowed in a posterior without a closed form, in posterior sds.
        inputs: Known values whose names clash with the arguments above.
        **known: The model's inputs, and parameters to fix: a column name, a number, or an array
            with y's batch and observation axes. `event` (1 for a failure, 0 for a censored unit)
            and `censor_at` censor any model on the right.

    A mistake in the call raises. A bad dataset gets a status and NaN, and the call warns once.

    >>> import jaxpost as jp
    >>> jp.fit(jp.Normal(), y=[1, 2, 3, 4, 5]).interval(0.95)["mu"].round(4)
    array([1.0368, 4.9632])
    """
    return Posterior.of(Problem.of_call(model, data, y, by, known, inputs, prior, method, tol))
