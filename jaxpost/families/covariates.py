"""What every regression shares: covariates, coefficients and their linear predictor."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Input, Model, Shapes, Values
from jaxpost.families.base import Family

MOST_COEFFICIENTS = 2000


@dataclass(frozen=True)
class Regression(Family):
    """`beta[0]` is an intercept unless `intercept=False`, here or in the call.

    The data set `size`, the number of coefficients.
    """

    intercept: bool = dataclasses.field(default=True, kw_only=True)
    size: int = dataclasses.field(default=0, kw_only=True)

    @property
    def coefficients(self) -> Domain:
        """Where `beta` lives."""
        return domains.Vector(domains.real, self.size)

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {"x": Input(domains.Vector(domains.real, max(self.size - self.intercept, 0)))}

    def configured(self, keywords: dict[str, Any]) -> Model:
        return dataclasses.replace(self, intercept=bool(keywords.pop("intercept", self.intercept)))

    def sized(self, shapes: Shapes) -> Model:
        size = shapes["x"][0] + self.intercept
        if not 0 < size <= MOST_COEFFICIENTS:
            raise ValueError(
                f"x gives {size} coefficients, and from 1 to {MOST_COEFFICIENTS} are allowed. "
                "Its axes are (..., observations, columns)."
            )
        return dataclasses.replace(self, size=size)

    def predictor(self, values: Values) -> Array:
        """x times beta. The values may have a last axis of draws."""
        x, beta = values["x"], values["beta"]
        slopes = beta[int(self.intercept) :]
        product = jnp.dot(x, slopes, precision="highest") if beta.ndim == 1 else (x * slopes).sum(0)
        return product + self.intercept * beta[0]
