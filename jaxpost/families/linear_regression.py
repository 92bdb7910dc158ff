"""Linear regression."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import priors
from jaxpost.core.domains import Domain
from jaxpost.core.model import Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Triangle
from jaxpost.distributions.normal import Flat, Location, MultiNormal, NormalInverseGamma
from jaxpost.families import least_squares
from jaxpost.families.covariates import Regression
from jaxpost.families.gaussian import Gaussian


@dataclass(frozen=True)
class LinearRegression(Regression, Gaussian):
    """y is normal around the known `x` times `beta`, with `sigma`.

    `beta[0]` is an intercept unless `intercept=False`, here or in the call.
    """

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
        return self.coefficients

    def expected(self, values: Values) -> Array:
        return self.predictor(values)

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
