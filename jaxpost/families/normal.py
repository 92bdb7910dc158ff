"""The normal model, of outcomes or of their logs."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows, Statistics
from jaxpost.data.statistics import Moments
from jaxpost.distributions import normal
from jaxpost.families.base import Facts, Free, Theorem
from jaxpost.families.gaussian import Gaussian
from jaxpost.families.location_scale import SCALE_POWERS, scale_theorem
from jaxpost_kernels.streams import Source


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

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        if free != ("mu", "sigma"):
            return None
        return scale_theorem(SCALE_POWERS[name], facts, np.inf, free)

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


@dataclass(frozen=True)
class LogNormal(Normal):
    """Positive outcomes whose log is normal, with `mu` and `sigma`."""

    def support(self, values: Values) -> Domain:
        return domains.positive

    def log_density(self, y: Array, values: Values) -> Array:
        return super().log_density(jnp.log(y), values) - jnp.log(y)

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array]:
        return super().log_tails(jnp.log(y), values)

    def simulate(self, source: Source, values: Values) -> Array:
        return jnp.exp(super().simulate(source, values))

    def statistics(self, rows: Rows) -> Statistics:
        return super().statistics(rows._replace(y=np.log(rows.y)))
