"""What the normal model and linear regression share: normal errors around a location."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.messages import unknown
from jaxpost.core.model import Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows, Statistics
from jaxpost.data.statistics import Moments
from jaxpost.distributions.base import Law
from jaxpost.distributions.gamma import PowerGamma
from jaxpost.distributions.normal import Flat, Location, NormalInverseGamma
from jaxpost.families.base import Conjugate, Free, constant
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost_kernels.special import LOG_TWO_PI
from jaxpost_kernels.streams import Source

_VARIANCE_PRIORS = (priors.InverseGamma, priors.ScaledInverseChi2)


@dataclass(frozen=True)
class Gaussian(Conjugate):
    """The location, the spread or both may be free; a fixed one may differ from row to row."""

    scale: Literal["sigma", "variance"] = "sigma"

    location: ClassVar[str]
    location_prior: ClassVar[type[ConjugatePrior]]
    joint_prior: ClassVar[type[ConjugatePrior]]

    def __post_init__(self) -> None:
        if self.scale not in ("sigma", "variance"):
            raise unknown("scale", self.scale, ("sigma", "variance"))

    @property
    @abstractmethod
    def location_domain(self) -> Domain:
        """Where the location lives."""

    @abstractmethod
    def expected(self, values: Values) -> Array:
        """The mean of an outcome. The values may have a last axis of draws."""

    @abstractmethod
    def residuals(self, rows: Rows) -> np.ndarray:
        """y less its mean, when the location is fixed."""

    @abstractmethod
    def location_statistics(self, rows: Rows, sigma: np.ndarray | None) -> Statistics:
        """The statistics for a free location, weighted when sigma is known."""

    @abstractmethod
    def update_location(self, prior: Any, statistics: Any) -> tuple[Location, Array, Array]:
        """The location's law at sigma = 1, the residual sum of squares, and a `Cause`."""

    @abstractmethod
    def spread_cause(self, law: NormalInverseGamma, statistics: Any) -> Array:
        """Why the spread's law is improper or inaccurate, when the location is free too."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {self.location: self.location_domain, self.scale: domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.real

    def log_density(self, y: Array, values: Values) -> Array:
        sigma = self._sigma(values)
        return -jnp.log(sigma) - (LOG_TWO_PI + ((y - self.expected(values)) / sigma) ** 2) / 2

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array]:
        z = (y - self.expected(values)) / self._sigma(values)
        return log_ndtr(z), log_ndtr(-z)

    def divergence(self, truth: Values, values: Values) -> Array | None:
        sigma, shift = self._sigma(truth), self.expected(values) - self.expected(truth)
        return (shift / sigma) ** 2 / 2 + ((self._sigma(values) - sigma) / sigma) ** 2

    def log_prior(self, name: str, free: Free, values: Values) -> Array:
        if self.scale not in free:
            return jnp.zeros(())
        # Jeffreys' rule has a further factor 1/sigma for each free coefficient.
        count = (name == "jeffreys" and self.location in free) * math.prod(
            self.location_domain.shape
        )
        return -jnp.log(values[self.scale]) - count * jnp.log(self._sigma(values))

    def simulate(self, source: Source, values: Values) -> Array:
        return self.expected(values) + self._sigma(values) * source.normal()

    def statistics(self, rows: Rows) -> Statistics:
        if self.location in rows.known:
            return Moments.of(rows.grouping, self.residuals(rows))
        sigma = self._sigma(rows.known) if self.scale in rows.known else None
        return self.location_statistics(rows, sigma)

    def named_prior(self, name: str, free: Free) -> Any:
        if self.scale not in free:
            return Flat(self.location_domain.shape)
        spread = PowerGamma(*map(constant, (self._power if name == "flat" else 0, 0, self._power)))
        if self.location not in free:
            return spread
        # A normal given sigma keeps a factor 1/sigma per coefficient as it flattens out.
        # Jeffreys' rule has that factor too.
        if name == "jeffreys":
            return NormalInverseGamma(self.named_prior(name, (self.location,)), spread)
        return self._with_flat_location(spread)

    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        if free == ("variance",):
            return isinstance(prior, _VARIANCE_PRIORS)
        if free == (self.location,):
            return isinstance(prior, self.location_prior)
        return len(free) == 2 and isinstance(prior, self.joint_prior)

    def prior_law(self, prior: Any, free: Free) -> tuple[Law, tuple[int, ...]] | None:
        if isinstance(prior, Mapping):
            if not isinstance(prior[self.location], str):
                return None
            found = self.prior_law(prior[self.scale], (self.scale,))
            return found and (self._with_flat_location(found[0]), found[1])
        if isinstance(prior, priors.Power) and free == (self.scale,):
            return PowerGamma(*map(constant, ((prior.k + 1) * self._power, 0, self._power))), ()
        if isinstance(prior, _VARIANCE_PRIORS) and self.accepts(prior, free):
            return prior.law(), prior.batch_shape
        found = super().prior_law(prior, free)
        if found is None or not isinstance(found[0], NormalInverseGamma):
            return found
        spread = dataclasses.replace(
            found[0].spread, power=constant(np.full(found[1], self._power))
        )
        return NormalInverseGamma(found[0].location, spread), found[1]

    def update(self, prior: Any, statistics: Any) -> tuple[Law, Array]:
        if isinstance(prior, PowerGamma):
            squares = statistics.squares + statistics.weight * statistics.mean**2
            spread = prior.after(statistics.rows / 2, squares / 2)
            return spread, first_cause(
                (spread.shape <= 0, Cause.TOO_FEW), (spread.rate <= 0, Cause.NO_SPREAD)
            )
        if not isinstance(prior, NormalInverseGamma):
            location, _, cause = self.update_location(prior, statistics)
            return location, cause
        location, squares, cause = self.update_location(prior.location, statistics)
        spread = prior.spread.after(statistics.rows / 2, squares / 2)
        law = NormalInverseGamma(location, spread)
        spread_cause = self.spread_cause(law, statistics)
        return law, first_cause(
            (spread.shape <= 0, Cause.TOO_FEW),
            ((cause > 0) & (cause != Cause.ILL_CONDITIONED), cause),
            (spread_cause > 0, spread_cause),
            (True, cause),
        )

    def _with_flat_location(self, spread: Any) -> NormalInverseGamma:
        shape = self.location_domain.shape
        lowered = jax.tree.map(constant, spread.after(-math.prod(shape) / 2, 0))
        return NormalInverseGamma(self.named_prior("flat", (self.location,)), lowered)

    def _sigma(self, values: Values) -> Any:
        return values["sigma"] if self.scale == "sigma" else values["variance"] ** 0.5

    @property
    def _power(self) -> float:
        return -0.5 if self.scale == "sigma" else -1.0
