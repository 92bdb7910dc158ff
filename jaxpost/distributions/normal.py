"""Normal locations, alone and compounded with an unknown scale."""

import math
from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxpost.core.trees import pytree, static
from jaxpost.distributions.base import Entries, Law, Marginal, Standardised
from jaxpost.distributions.gamma import PowerGamma
from jaxpost_kernels import log_f, log_f_quantile
from jaxpost_kernels.linalg import invert_upper, log_abs_det, product
from jaxpost_kernels.log_f import INFINITE_SHAPE, LogF
from jaxpost_kernels.special import LOG_TWO_PI, log_gamma_ratio
from jaxpost_kernels.streams import Source

NORMAL_DF = 2 * INFINITE_SHAPE
"""The degrees of freedom at which Student's t is the normal."""


@pytree
class StudentT(Marginal):
    """centre + scale * t."""

    centre: Array
    scale: Array
    df: Array

    def moments(self) -> tuple[Array, Array]:
        sd = jnp.where(self.df <= 2, jnp.inf, self.scale * jnp.sqrt(self.df / (self.df - 2)))
        return jnp.where(self.df <= 1, jnp.nan, self.centre), jnp.where(self.df <= 1, jnp.nan, sd)

    def tails(self, x: Array) -> tuple[Array, Array]:
        t = (x - self.centre) / self.scale
        inside, outside = log_f.tails(self._law_of_square(), 2 * jnp.log(jnp.abs(t)))
        near, far = outside / 2, (1 + inside) / 2
        return jnp.where(t < 0, near, far), jnp.where(t < 0, far, near)

    def quantile(self, below: Array, above: Array) -> Array:
        inside, outside = jnp.abs(below - above), 2 * jnp.minimum(below, above)
        u = log_f_quantile.quantile(self._law_of_square(), inside, outside)
        return self.centre + jnp.sign(below - above) * self.scale * jnp.exp(u / 2)

    def log_pdf(self, x: Array) -> Array:
        t = (x - self.centre) / self.scale
        constant = log_gamma_ratio(self.df / 2, 0.5) - LOG_TWO_PI / 2 - jnp.log(self.scale)
        return constant - (self.df + 1) / 2 * jnp.log1p(t * t / self.df)

    def shortest_interval(self, level: Array) -> tuple[Array, Array]:
        low = self.quantile((1 - level) / 2, (1 + level) / 2)
        return low, 2 * self.centre - low

    def standardised(self) -> Standardised:
        return Standardised(
            self.centre, self.scale, self.df, lambda df: StudentT(0 * df, df**0, df)
        )

    def _law_of_square(self) -> LogF:
        return LogF.of(jnp.full_like(self.df, 0.5), self.df / 2)


class Location(Law):
    """A normal law for a number or a vector, whose spread a common factor can stretch."""

    mean: Array

    @abstractmethod
    def sds(self) -> Array:
        """The marginal standard deviations."""

    @abstractmethod
    def noise(self, source: Source) -> Array:
        """Draws less the mean."""

    @abstractmethod
    def whiten(self, value: Array) -> tuple[Array, Array]:
        """Standard scores of a value, and the log-determinant of that map."""

    def student(self, stretch: Array | float, df: Array | float) -> tuple[Entries, ...]:
        """The marginals when the stretch is itself uncertain, with `df` degrees of freedom."""
        return (Entries(StudentT(self.mean, stretch * self.sds(), jnp.full_like(self.mean, df))),)

    def log_stretched(self, value: Array, stretch: Array | float) -> Array:
        """The log-density with the spread stretched."""
        scores, log_det = self.whiten(value)
        return log_det - (jnp.log(stretch) + (LOG_TWO_PI + (scores / stretch) ** 2) / 2).sum()

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        return (self.student(1.0, NORMAL_DF),)

    def mode(self) -> tuple[Array, ...]:
        return (self.mean,)

    def centre(self) -> tuple[Array, ...]:
        return (self.mean,)

    def draw(self, source: Source) -> tuple[Array, ...]:
        return (self.mean[..., None] + self.noise(source),)

    def log_joint(self, *values: Array) -> Array:
        return self.log_stretched(values[0], 1.0)

    def is_proper(self) -> Array:
        return jnp.isfinite(self.whiten(self.mean)[1])


@pytree
class Normal(Location):
    """One number. A precision of 0 is the flat prior."""

    mean: Array
    precision: Array

    def sds(self) -> Array:
        return lax.rsqrt(self.precision)

    def noise(self, source: Source) -> Array:
        return self.sds() * source.normal()

    def whiten(self, value: Array) -> tuple[Array, Array]:
        return (value - self.mean) / self.sds(), jnp.log(self.precision) / 2

    def log_kernel(self, *values: Array) -> Array:
        return -self.precision * (values[0] - self.mean) ** 2 / 2

    def raised(self, exponent: float) -> "Normal":
        return Normal(self.mean, exponent * self.precision)


@pytree
class MultiNormal(Location):
    """A vector with precision RᵀR, for an upper triangular root R."""

    mean: Array
    root: Array

    def sds(self) -> Array:
        return jnp.linalg.norm(invert_upper(self.root), axis=1)

    def noise(self, source: Source) -> Array:
        factor = lax.optimization_barrier(invert_upper(self.root))  # once, not for every draw
        return product(factor, lax.optimization_barrier(source.normal(self.mean.shape)))

    def whiten(self, value: Array) -> tuple[Array, Array]:
        return product(self.root, value - self.mean), log_abs_det(self.root)

    def raised(self, exponent: float) -> "MultiNormal":
        return MultiNormal(self.mean, exponent**0.5 * self.root)


@pytree
class Flat:
    """Stands for a `Location` in the limit of no precision, whose update needs no arithmetic."""

    shape: tuple[int, ...] = static()

    def is_proper(self) -> Array:
        """Never."""
        return jnp.asarray(False)

    def raised(self, _exponent: float) -> "Flat":
        """Flat still."""
        return self


@pytree
class NormalInverseGamma(Law):
    """An inverse gamma variance, and a location whose spread is stretched by its square root."""

    location: Location
    spread: PowerGamma

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        shape, rate = self.spread.shape, self.spread.rate
        return self.location.student(jnp.sqrt(rate / shape), 2 * shape), *self.spread.marginals()

    def mode(self) -> tuple[Array, ...]:
        size = math.prod(self.location.mean.shape)
        return self.location.mean, *self.spread.after(size / 2, 0).mode()

    def centre(self) -> tuple[Array, ...]:
        return self.location.mean, *self.spread.centre()

    def draw(self, source: Source) -> tuple[Array, ...]:
        """Composition: the variance from its marginal, then the location given the variance."""
        (spread,) = self.spread.draw(source)
        noise = self.location.noise(source)
        sigma = jnp.broadcast_to(self._sigma(spread), noise.shape)
        return self.location.mean[..., None] + sigma * noise, spread

    def log_joint(self, *values: Array) -> Array:
        location, spread = values
        given = self.location.log_stretched(location, self._sigma(spread))
        return given + self.spread.log_pdf(spread)

    def is_proper(self) -> Array:
        return self.location.is_proper() & self.spread.is_proper()

    def raised(self, exponent: float) -> "NormalInverseGamma":
        location: Any = self.location
        vector = location.mean.shape[-1] if isinstance(location, MultiNormal) else 1
        # The normal's own factor, 1/sigma for each element, is raised with the rest.
        half = (math.prod(location.shape) if isinstance(location, Flat) else vector) / 2
        spread = self.spread.after(half, 0).raised(exponent).after(-half, 0)
        return NormalInverseGamma(location.raised(exponent), spread)

    def _sigma(self, spread: Array) -> Array:
        return jnp.where(self.spread.power == -1, jnp.sqrt(spread), spread)
