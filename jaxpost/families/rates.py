"""Events in time: the models whose conjugate prior is the gamma, or its inverse."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.messages import unknown
from jaxpost.core.model import Input, Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Totals
from jaxpost.distributions.base import Law
from jaxpost.distributions.gamma import PowerGamma
from jaxpost.families.base import Conjugate, Free, constant, relative_change
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost_kernels import count_samplers
from jaxpost_kernels.special import log_poisson
from jaxpost_kernels.streams import Source


class _Events(Conjugate):
    """A likelihood rate^events exp(-rate time), whose statistics are those two totals."""

    def update(self, prior: PowerGamma, statistics: Totals) -> tuple[Law, Array]:
        law = prior.after(*statistics.sums)
        return law, first_cause(
            (law.rate <= 0, Cause.NO_EXPOSURE),
            ((law.shape <= 0) & (prior.shape < 0), Cause.TOO_FEW),
            (law.shape <= 0, Cause.EMPTY_COUNT),
        )


@dataclass(frozen=True)
class Poisson(_Events):
    """y events at `rate` per unit of the known `exposure`, which is 1 by default."""

    conjugate_to = "jp.priors.Gamma"

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"rate": domains.positive}

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {"exposure": Input(domains.nonnegative, default=1.0)}

    def support(self, values: Values) -> Domain:
        exposure = values["exposure"]
        where: Any = np.where if isinstance(exposure, np.ndarray) else jnp.where
        return domains.Integers(0, where(exposure > 0, np.inf, 0.0))

    def log_density(self, y: Array, values: Values) -> Array:
        return log_poisson(y, values["rate"] * values["exposure"])

    def divergence(self, truth: Values, values: Values) -> Array:
        return truth["exposure"] * (values["rate"] - truth["rate"]) ** 2 / (2 * truth["rate"])

    def statistics(self, rows: Rows) -> Totals:
        return Totals.of(rows.grouping, rows.y, rows.known["exposure"])

    def named_prior(self, name: str, free: Free) -> Law:
        return PowerGamma(*map(constant, (1 if name == "flat" else 0.5, 0, 1)))

    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        return isinstance(prior, priors.Gamma)

    def simulate(self, source: Source, values: Values) -> Array:
        return count_samplers.poisson(
            source.normal(), source.uniform(), values["rate"] * values["exposure"]
        )


@dataclass(frozen=True)
class Exponential(_Events):
    """Waiting times with a `rate`, or with a `mean` under `parameter="mean"`."""

    parameter: Literal["rate", "mean"] = "rate"
    conjugate_to = "jp.priors.Gamma on the rate, or jp.priors.InverseGamma on the mean"

    def __post_init__(self) -> None:
        if self.parameter not in ("rate", "mean"):
            raise unknown("parameter of Exponential", self.parameter, ("rate", "mean"))

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {self.parameter: domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.nonnegative

    def log_density(self, y: Array, values: Values) -> Array:
        rate = values[self.parameter] ** self._power
        return jnp.log(rate) - rate * y

    def divergence(self, truth: Values, values: Values) -> Array:
        return relative_change(truth, values, self.parameter) ** 2 / 2

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array]:
        hazard = values[self.parameter] ** self._power * y
        return jnp.log(-jnp.expm1(-hazard)), -hazard

    def statistics(self, rows: Rows) -> Totals:
        return Totals((rows.grouping.sizes.astype(np.float64), rows.grouping.total(rows.y)))

    def named_prior(self, name: str, free: Free) -> Law:
        return PowerGamma(*map(constant, (self._power if name == "flat" else 0, 0, self._power)))

    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        return isinstance(prior, priors.Gamma if self.parameter == "rate" else priors.InverseGamma)

    def simulate(self, source: Source, values: Values) -> Array:
        return -jnp.log(source.uniform()) / values[self.parameter] ** self._power

    @property
    def _power(self) -> int:
        return 1 if self.parameter == "rate" else -1
