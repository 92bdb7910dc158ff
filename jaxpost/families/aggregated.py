"""Normal data that arrive as the count, mean and standard deviation of each group of values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core import domains
from jaxpost.core.model import OUTCOME, Input, Model, Values
from jaxpost.core.status import Cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Moments
from jaxpost.families.base import Facts, Free
from jaxpost.families.normal import Normal
from jaxpost_kernels.special import LOG_TWO_PI

COUNT, SPREAD = "n", "sd"


@dataclass(frozen=True)
class AggregatedNormal(Normal):
    """A row's y is the mean of `n` values whose sample sd, with divisor n - 1, is `sd`.

    Its log-density is that of those values together, so everything equals a fit to them.
    """

    @property
    def name(self) -> str:
        return "Normal"

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {COUNT: Input(domains.counts), SPREAD: Input(domains.real)}

    def of_one_outcome(self) -> Model:
        return Normal(self.scale)

    def completed(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One value has no sd, and no value has no mean."""
        n, y, sd = columns[COUNT], columns[OUTCOME], columns[SPREAD]
        return columns | {OUTCOME: np.where(n == 0, 0.0, y), SPREAD: np.where(n <= 1, 0.0, sd)}

    def outcome_faults(self, y: np.ndarray, known: Values) -> Any:
        yield known[SPREAD] < 0, Cause.INVALID_INPUT

    def log_density(self, y: Array, values: Values) -> Array:
        n, sigma = values[COUNT], self._sigma(values)
        squares = (n - 1) * values[SPREAD] ** 2 + n * (y - values["mu"]) ** 2
        return -n * (jnp.log(sigma) + LOG_TWO_PI / 2) - squares / (2 * sigma**2)

    def divergence(self, truth: Values, values: Values) -> None:
        return None

    def theorem(self, name: str, free: Free, facts: Facts) -> None:
        return None

    def statistics(self, rows: Rows) -> Moments:
        known, total = rows.known, rows.grouping.total
        precision = self._sigma(known) ** -2.0 if self.scale in known else 1.0
        between = Moments.of(rows.grouping, rows.y - known.get("mu", 0), known[COUNT] * precision)
        within = total((known[COUNT] - 1) * known[SPREAD] ** 2 * precision)
        return between._replace(rows=total(known[COUNT]), squares=between.squares + within)


def with_aggregate_keywords(model: Model, known: Values) -> Model:
    """The model for aggregated rows, if a call to the normal model gives `n=` or `sd=`."""
    if type(model) is not Normal or all(known.get(name) is None for name in (COUNT, SPREAD)):
        return model
    if any(known.get(name) is None for name in (COUNT, SPREAD)):
        raise ValueError(
            "Aggregated rows need both `n` and `sd`, with their means as y. "
            "To fix the standard deviation of single values, give `sigma`."
        )
    if known.get("event") is not None or known.get("censor_at") is not None:
        raise ValueError("Aggregated rows cannot be censored.")
    return AggregatedNormal(model.scale)
