"""The normal model."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Moments
from jaxpost.distributions import normal
from jaxpost.families.gaussian import Gaussian


@dataclass(frozen=True)
class Normal(Gaussian):
    """Normal outcomes with `mu` and `sigma`, or `mu` and `variance` under `scale="variance"`."""

    conjugate_to = (
        "jp.priors.NormalInverseGamma; jp.priors.Normal on mu when the spread is fixed; and, with "
        "Normal(scale='variance'), jp.priors.InverseGamma on the variance beside a fixed or flat mu"
    )
    location = "mu"
    location_prior = priors.Normal
    joint_prior = priors.NormalInverseGamma

    @property
    def location_domain(self) -> Domain:
        return domains.real

    def expected(self, values: Values) -> Array:
        return values["mu"]

    def residuals(self, rows: Rows) -> np.ndarray:
        return rows.y - rows.known["mu"]

    def location_statistics(self, rows: Rows, sigma: np.ndarray | None) -> Moments:
        return Moments.of(rows.grouping, rows.y, None if sigma is None else 1 / (sigma * sigma))

    def update_location(
        self, prior: normal.Normal | normal.Flat, statistics: Moments
    ) -> tuple[normal.Location, Array, Array]:
        if isinstance(prior, normal.Normal):
            statistics = statistics.merge(Moments(0, prior.precision, prior.mean, 0, 0))
        law = normal.Normal(statistics.mean, statistics.weight)
        return law, statistics.squares, first_cause((statistics.weight <= 0, Cause.TOO_FEW))

    def spread_cause(self, law: normal.NormalInverseGamma, statistics: Moments) -> Array:
        spread = law.spread
        underflowed = (spread.rate < 1e-290) & (jnp.abs(statistics.mean) < 1e-130)
        return first_cause(
            (underflowed & (statistics.mean != 0), Cause.OUT_OF_RANGE),
            ((spread.rate <= 0) & (statistics.rows < 2), Cause.TOO_FEW),
            (spread.rate <= 0, Cause.NO_SPREAD),
        )
