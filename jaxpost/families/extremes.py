"""The Gumbel model of maxima, and the Weibull model, whose log is a Gumbel of minima."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Values
from jaxpost.families.base import Facts, Free, Theorem, relative_change
from jaxpost.families.location_scale import SCALE_POWERS, LocationScale, scale_theorem
from jaxpost_kernels.streams import Source

_ON_SCALE = (1 - np.euler_gamma) ** 2 + np.pi**2 / 6


@dataclass(frozen=True)
class Gumbel(LocationScale):
    """Maxima, with P(Y <= y) = exp(-exp(-(y - `loc`) / `scale`))."""

    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        return 1, np.euler_gamma - 1, _ON_SCALE

    def standard_log_density(self, z: Array, values: Values) -> Array:
        return -z - jnp.exp(-z)

    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        return _log_tails_of_minimum(-z)[::-1]

    def standard_draws(self, source: Source, values: Values) -> Array:
        return -jnp.log(-jnp.log(source.uniform()))


@dataclass(frozen=True)
class Weibull(LocationScale):
    """Lifetimes, with P(Y > y) = exp(-(y / `scale`) ** `shape`)."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"shape": domains.positive, "scale": domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.positive

    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        return 1, 1 - np.euler_gamma, _ON_SCALE

    def standard_log_density(self, z: Array, values: Values) -> Array:
        return z - jnp.exp(z)

    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        return _log_tails_of_minimum(z)

    def standard_draws(self, source: Source, values: Values) -> Array:
        return jnp.log(-jnp.log(source.uniform()))

    def standardised(self, y: Array, values: Values) -> tuple[Array, Array]:
        shape, log_y = values["shape"], jnp.log(y)
        return shape * (log_y - jnp.log(values["scale"])), jnp.log(shape) - log_y

    def standard_changes(self, truth: Values, values: Values) -> tuple[Array, Array]:
        of_shape, of_scale = (relative_change(truth, values, name) for name in self.parameters)
        return truth["shape"] * of_scale, -of_shape

    def standardised_at(self, y: Array, free: Array) -> tuple[Array, Array]:
        return jnp.exp(free[:1]) * (jnp.log(y) - free[1:]), -free[1]

    def simulate(self, source: Source, values: Values) -> Array:
        return values["scale"] * jnp.exp(self.standard_draws(source, values) / values["shape"])

    def log_prior(self, name: str, free: Free, values: Values) -> Array:
        inverted = ["scale"] if name == "jeffreys" and len(free) == 2 else free
        return -jnp.asarray(sum(jnp.log(values[each]) for each in inverted))

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        if len(free) < 2:
            return None
        # The tail of log(scale) is a power law, so scale has no moments and a flat prior no mass.
        if name == "flat":
            return Theorem.never_proper(facts)
        causes = scale_theorem(SCALE_POWERS[name], facts, np.inf, free).causes
        return Theorem(causes, {"scale": (np.inf, 0)})


def _log_tails_of_minimum(z: Array) -> tuple[Array, Array]:
    far = z < -40
    return jnp.where(far, z, jnp.log(-jnp.expm1(-jnp.exp(jnp.where(far, 0.0, z))))), -jnp.exp(z)
