"""Powers of a gamma variable: rates, means, variances and standard deviations."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.trees import pytree
from jaxpost.distributions.base import Entries, Law, Marginal, Standardised
from jaxpost_kernels import log_f, log_f_quantile
from jaxpost_kernels.gamma_sampler import log_gamma
from jaxpost_kernels.log_f import INFINITE_SHAPE, LogF
from jaxpost_kernels.special import log_gamma_ratio
from jaxpost_kernels.streams import Source


@pytree
class PowerGamma(Marginal, Law):
    """The law of (G / rate)^power, for G ~ Gamma(shape, 1).

    A power of 1 is the gamma, -1 the inverse gamma, and -1/2 the sd of an inverse gamma variance.
    With rate 0, shape 0 is the prior 1/x and shape = power is the flat one.
    """

    shape: Array
    rate: Array
    power: Array

    def moments(self) -> tuple[Array, Array]:
        first = log_gamma_ratio(self.shape, self.power)
        second = log_gamma_ratio(self.shape, 2 * self.power)
        mean = self._from_log_f(first / self.power)
        mean = jnp.where(self.power == 1, self.shape / self.rate, mean)  # with no rounding at all
        sd = mean * jnp.sqrt(jnp.expm1(second - 2 * first))
        return (
            jnp.where(self.shape + self.power <= 0, jnp.inf, mean),
            jnp.where(self.shape + 2 * self.power <= 0, jnp.inf, sd),
        )

    def tails(self, x: Array) -> tuple[Array, Array]:
        return self._oriented(*log_f.tails(self._law(), self._to_log_f(jnp.maximum(x, 0))))

    def quantile(self, below: Array, above: Array) -> Array:
        return self._from_log_f(log_f_quantile.quantile(self._law(), *self._oriented(below, above)))

    def log_pdf(self, x: Array) -> Array:
        inside = log_f.log_density(self._law(), self._to_log_f(x))
        return jnp.where((x <= 0) | jnp.isinf(x), -jnp.inf, inside - jnp.log(abs(self.power) * x))

    def pinned_side(self) -> Array:
        return jnp.where(self.shape <= self.power, -1, 0)

    def standardised(self) -> Standardised:
        # The power is the same throughout, but for the NaN of datasets without a posterior.
        power = np.fmax.reduce(self.power, axis=None)
        scale = (self.shape / self.rate) ** power
        return Standardised(0.0, scale, self.shape, lambda a: PowerGamma(a, a, power + 0 * a))

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        return ((Entries(self),),)

    def mode(self) -> tuple[Array, ...]:
        return ((jnp.maximum(self.shape - self.power, 0) / self.rate) ** self.power,)

    def centre(self) -> tuple[Array, ...]:
        return ((self.shape / self.rate) ** self.power,)

    def draw(self, source: Source) -> tuple[Array, ...]:
        return (self._from_log_f(log_gamma(source, self.shape)),)

    def log_joint(self, *values: Array) -> Array:
        return self.log_pdf(*values)

    def log_kernel(self, *values: Array) -> Array:
        (x,) = values
        return (self.shape / self.power - 1) * jnp.log(x) - self.rate * x ** (1 / self.power)

    def is_proper(self) -> Array:
        return (self.shape > 0) & (self.rate > 0)

    def raised(self, exponent: float) -> "PowerGamma":
        shape = self.power + exponent * (self.shape - self.power)
        return PowerGamma(shape, exponent * self.rate, self.power)

    def after(self, shape: Array | float, rate: Array | float) -> "PowerGamma":
        """The law times a likelihood λ^shape exp(-rate λ), where the variable is λ^power."""
        return PowerGamma(self.shape + shape, self.rate + rate, self.power)

    def _law(self) -> LogF:
        return LogF.of(self.shape, jnp.full_like(self.shape, INFINITE_SHAPE))

    def _oriented(self, below: Array, above: Array) -> tuple[Array, Array]:
        rising = self.power > 0
        return jnp.where(rising, below, above), jnp.where(rising, above, below)

    def _to_log_f(self, x: Array) -> Array:
        return jnp.log(x / self.centre()[0]) / self.power

    def _from_log_f(self, u: Array) -> Array:
        return self.centre()[0] * jnp.exp(self.power * u)
