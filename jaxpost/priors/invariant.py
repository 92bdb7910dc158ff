"""The relatively invariant priors, which a shift or rescaling changes only by a factor."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array


@dataclass(frozen=True)
class Tilt:
    """exp(k θ), for a location. k = 0 is the flat prior."""

    k: float

    def log_density(self, theta: Array) -> Array:
        """Elementwise."""
        return self.k * theta


@dataclass(frozen=True)
class Power:
    """θ^k, for a scale. k = -1 is the invariant prior."""

    k: float

    def log_density(self, theta: Array) -> Array:
        """Elementwise."""
        return self.k * jnp.log(theta)
