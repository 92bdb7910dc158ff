"""The entry point for posteriors."""

from typing import Any

from jaxpost.batch.devices import using
from jaxpost.core.model import Model, Values
from jaxpost.priors.named import DEFAULT
from jaxpost.results.calls import problem_of
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE


def fit(
    model: Model,
    data: Any = None,
    *,
    y: Any = None,
    by: Any = None,
    formula: str | None = None,
    prior: Any = DEFAULT,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    device: Any = None,
    inputs: Values | None = None,
    **known: Any,
) -> Posterior:
    """The posterior of every dataset.

    Args:
        model: A model, such as `jp.Normal()`.
        data: If columns are named: a pandas, polars or pyarrow table, a dict of arrays, an xarray
            Dataset, or the path of a CSV, TSV, Excel or Parquet file (see `jp.File`).
        y: The outcome: a column name; an array (*batch, observations), or
            (*batch, observations, k) for vector outcomes; or a list of arrays of unequal length.
        by: Column names, an array of labels, or `jp.each_row`; with xarray, the batch dimensions.
        formula: For a regression, in place of `y` and `x`, as in "radon ~ floor + C(region)".
        prior: "independence", "jeffreys", "reference" or "flat"; an object from `jp.priors`; a
            function of the parameters that returns a log-density; or a dict of these by parameter.
        method: "auto", "exact", "quadrature", "importance", "mcmc" or "laplace".
        tol: The error allowed in a posterior without a closed form, in posterior sds.
        device: "cpu", "gpu", "gpu:1", JAX devices, or "all" for those of every process. The
            result computes there too. By default, JAX's default device.
        inputs: Known values whose names clash with the arguments above.
        **known: The model's inputs, and parameters to fix: a column name, a number, or an array
            with y's batch and observation axes. `event` (1 for a failure, 0 for a censored unit)
            and `censor_at` censor any model on the right. With `n` and `sd`, the normal model
            takes each y as the mean of a group of values.

    A mistake in the call raises. A bad dataset gets a status and NaN, and the call warns once.

    >>> import jaxpost as jp
    >>> jp.fit(jp.Normal(), y=[1, 2, 3, 4, 5]).interval(0.95)["mu"].round(4)
    array([1.0368, 4.9632])
    """
    with using(device):
        return Posterior.of(
            problem_of(model, data, y, by, known, inputs, prior, method, tol, formula)
        )
