"""The logistic, Laplace and Cauchy models."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpost.core.model import Values
from jaxpost.families.location_scale import LocationScale
from jaxpost_kernels.streams import Source


@dataclass(frozen=True)
class Logistic(LocationScale):
    """Logistic outcomes, with `loc` and `scale`."""

    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        return 1 / 3, 0, (math.pi**2 + 3) / 9

    def standard_log_density(self, z: Array, values: Values) -> Array:
        return z - 2 * jnp.logaddexp(z, 0.0)

    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        return -jnp.logaddexp(-z, 0.0), -jnp.logaddexp(z, 0.0)

    def standard_draws(self, source: Source, values: Values) -> Array:
        area = source.uniform()
        return jnp.log(area / (1 - area))


@dataclass(frozen=True)
class Laplace(LocationScale):
    """Double exponential outcomes, with `loc` and `scale`."""

    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        return 1, 0, 1

    def standard_log_density(self, z: Array, values: Values) -> Array:
        return -jnp.abs(z) - math.log(2)

    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        outer = self.standard_log_density(z, values)
        inner = jnp.log1p(-jnp.exp(outer))
        return jnp.where(z < 0, outer, inner), jnp.where(z < 0, inner, outer)

    def standard_draws(self, source: Source, values: Values) -> Array:
        area = 2 * source.uniform() - 1
        return -jnp.sign(area) * jnp.log1p(-jnp.abs(area))


@dataclass(frozen=True)
class Cauchy(LocationScale):
    """Cauchy outcomes, with `loc` and `scale`."""

    tail_degrees = 1.0

    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        return 1 / 2, 0, 1 / 2

    def standard_log_density(self, z: Array, values: Values) -> Array:
        return -jnp.log(math.pi * (1 + z * z))

    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        return jnp.log(jnp.arctan2(1.0, -z) / math.pi), jnp.log(jnp.arctan2(1.0, z) / math.pi)

    def standard_draws(self, source: Source, values: Values) -> Array:
        return jnp.tan(math.pi * (source.uniform() - 0.5))
