"""The beta and Dirichlet laws."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.core.trees import pytree
from jaxpost.distributions.base import Entries, Law, Marginal
from jaxpost_kernels import log_f, log_f_quantile
from jaxpost_kernels.gamma_sampler import log_gamma
from jaxpost_kernels.log_f import LogF
from jaxpost_kernels.special import log_poisson
from jaxpost_kernels.streams import Source


@pytree
class Beta(Marginal, Law):
    """Density proportional to x^(a-1) (1-x)^(b-1)."""

    a: Array
    b: Array

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, jnp.sqrt(self.a / total * self.b / total / (total + 1))

    def tails(self, x: Array) -> tuple[Array, Array]:
        return log_f.tails(LogF.of(self.a, self.b), self._to_log_f(jnp.clip(x, 0, 1)))

    def quantile(self, below: Array, above: Array) -> Array:
        return self._from_log_f(log_f_quantile.quantile(LogF.of(self.a, self.b), below, above))

    def log_pdf(self, x: Array) -> Array:
        inside = log_f.log_density(LogF.of(self.a, self.b), self._to_log_f(x))
        return jnp.where((x <= 0) | (x >= 1), -jnp.inf, inside - jnp.log(x * (1 - x)))

    def pinned_side(self) -> Array:
        return jnp.where(jnp.minimum(self.a, self.b) > 1, 0, jnp.where(self.a <= self.b, -1, 1))

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        return ((Entries(self),),)

    def mode(self) -> tuple[Array, ...]:
        return (self._as_dirichlet().mode()[0][0],)

    def centre(self) -> tuple[Array, ...]:
        return (jnp.minimum(self.a / (self.a + self.b), 1 - 2.0**-53),)

    def draw(self, source: Source) -> tuple[Array, ...]:
        return (self._from_log_f(log_gamma(source, self.a) - log_gamma(source, self.b)),)

    def log_joint(self, *values: Array) -> Array:
        return self.log_pdf(*values)

    def log_kernel(self, *values: Array) -> Array:
        return self._as_dirichlet().log_kernel(jnp.stack([values[0], 1 - values[0]]))

    def is_proper(self) -> Array:
        return self._as_dirichlet().is_proper()

    def raised(self, exponent: float) -> "Beta":
        return Beta(1 + exponent * (self.a - 1), 1 + exponent * (self.b - 1))

    def _as_dirichlet(self) -> "Dirichlet":
        return Dirichlet(jnp.stack([self.a, self.b]))

    def _to_log_f(self, x: Array) -> Array:
        return jnp.log(x * self.b / ((1 - x) * self.a))

    def _from_log_f(self, u: Array) -> Array:
        return self.a / (self.a + self.b * jnp.exp(-u))


@pytree
class Dirichlet(Law):
    """Density proportional to the product of p_i^(concentration_i - 1)."""

    concentration: Array

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        # Partial sums from both ends, since total - own would lose a small remainder.
        padded = jnp.pad(self.concentration, 1)
        others = jnp.cumsum(padded)[:-2] + jnp.cumsum(padded[::-1])[::-1][2:]
        return ((Entries(Beta(self.concentration, others)),),)

    def mode(self) -> tuple[Array, ...]:
        excess, level = jnp.maximum(self.concentration - 1, 0), self.concentration == 1
        corner = jnp.where(level.sum() == 1, level, jnp.nan)
        return (jnp.where(excess.sum() == 0, corner, excess / excess.sum()),)

    def centre(self) -> tuple[Array, ...]:
        return (self.concentration / self.concentration.sum(),)

    def draw(self, source: Source) -> tuple[Array, ...]:
        logs = log_gamma(source, self.concentration) + jnp.log(self.concentration)[:, None]
        return (jax.nn.softmax(logs, axis=0),)

    def log_joint(self, *values: Array) -> Array:
        (p,), alpha, total = values, self.concentration, self.concentration.sum()
        each = jnp.log(alpha / p) + log_poisson(alpha, total * p)
        return each.sum() - jnp.log(total) - log_poisson(total, total)

    def log_kernel(self, *values: Array) -> Array:
        return ((self.concentration - 1) * jnp.log(values[0])).sum()

    def is_proper(self) -> Array:
        return (self.concentration > 0).all()

    def raised(self, exponent: float) -> "Dirichlet":
        return Dirichlet(1 + exponent * (self.concentration - 1))
