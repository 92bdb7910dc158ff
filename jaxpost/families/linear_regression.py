"""Linear regression."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Input, Model, Shapes, Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Triangle
from jaxpost.distributions.normal import Flat, Location, MultiNormal, NormalInverseGamma
from jaxpost.families import least_squares
from jaxpost.families.gaussian import Gaussian

MOST_COEFFICIENTS = 2000


@dataclass(frozen=True)
class LinearRegression(Gaussian):
    """y is normal around the known `x` times `beta`, with `sigma`.

    `beta[0]` is an intercept unless `intercept=False`, here or in the call. The data set `size`.
    """

    intercept: bool = dataclasses.field(default=True, kw_only=True)
    size: int = dataclasses.field(default=0, kw_only=True)

    conjugate_to = (
        "jp.priors.MultivariateNormalInverseGamma; jp.priors.MultivariateNormal on beta when the "
        "spread is fixed; and, with scale='variance', jp.priors.InverseGamma on the variance "
        "beside a fixed or flat beta"
    )
    location = "beta"
    location_prior = priors.MultivariateNormal
    joint_prior = priors.MultivariateNormalInverseGamma

    @property
    def location_domain(self) -> Domain:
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

    def expected(self, values: Values) -> Array:
        beta = values["beta"]
        return (values["x"] * beta[int(self.intercept) :]).sum(axis=0) + self.intercept * beta[0]

    def residuals(self, rows: Rows) -> np.ndarray:
        x = rows.known["x"]
        terms = np.column_stack([np.ones((len(x), int(self.intercept))), x]) * rows.known["beta"]
        residuals = rows.y - terms.sum(axis=1)
        rounding = least_squares.ROUNDING_MARGIN * np.abs(terms).sum(axis=1)
        return np.where(np.abs(residuals) <= rounding, 0.0, residuals)

    def location_statistics(self, rows: Rows, sigma: np.ndarray | None) -> Triangle:
        parts = rows.known["x"], rows.y[:, None]
        return Triangle.of(rows.grouping, *parts, intercept=self.intercept, sigma=sigma)

    def update_location(
        self, prior: MultiNormal | Flat, statistics: Triangle
    ) -> tuple[Location, Array, Array]:
        return least_squares.solve(prior, statistics, intercept=self.intercept)

    def spread_cause(self, law: NormalInverseGamma, statistics: Triangle) -> Array:
        spread, first = law.spread, int(self.intercept)
        centred = least_squares.term_size(
            statistics.root[first:, first:], law.location.mean[first:]
        )
        rounding = least_squares.EPSILON * centred
        return first_cause(
            ((spread.rate <= 0) & (statistics.rows <= self.size), Cause.TOO_FEW),
            (spread.rate <= 0, Cause.EXACT_FIT),
            (rounding > 1e-5 * jnp.sqrt(spread.rate), Cause.ILL_CONDITIONED),
        )
