"""The gamma and beta models, and the Poisson whose rate is a gamma."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Values
from jaxpost.core.status import Cause
from jaxpost.families.base import Facts, Family, Free, Theorem, relative_change
from jaxpost_kernels import count_samplers, log_f
from jaxpost_kernels.gamma_sampler import log_gamma_each
from jaxpost_kernels.special import log1pmx, log_gamma_ratio, trigamma_excess
from jaxpost_kernels.streams import Source

# A double exponential rule for ∫ exp(-t) g(t) dt over t > 0.
_X, _STEP = np.linspace(-3.2, 3.8, 64, retstep=True)
_TIMES = np.exp(_X - np.exp(-_X))
_WEIGHTS = _STEP * _TIMES * (1 + np.exp(-_X)) * np.exp(-_TIMES)


@dataclass(frozen=True)
class Gamma(Family):
    """Positive outcomes with density proportional to y^(`shape` - 1) exp(-`rate` y)."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"shape": domains.positive, "rate": domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.positive

    def log_density(self, y: Array, values: Values) -> Array:
        shape, rate = values["shape"], values["rate"]
        return shape * jnp.log(rate) - lax.lgamma(shape) + (shape - 1) * jnp.log(y) - rate * y

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array]:
        law = log_f.LogF.of(values["shape"], jnp.asarray(log_f.INFINITE_SHAPE))
        return log_f.log_tails(law, jnp.log(y) + jnp.log(values["rate"] / values["shape"]))

    def divergence(self, truth: Values, values: Values) -> Array:
        of_shape, of_rate = (relative_change(truth, values, name) for name in ("shape", "rate"))
        shape = truth["shape"]
        return (
            trigamma_excess(shape) * (shape * of_shape) ** 2 + shape * (of_shape - of_rate) ** 2
        ) / 2

    def simulate(self, source: Source, values: Values) -> Array:
        return jnp.exp(log_gamma_each(source, values["shape"])) * values["shape"] / values["rate"]

    def log_prior(self, name: str, free: Free, values: Values) -> Array:
        if "shape" not in free:
            return -jnp.log(values["rate"])
        shape = values["shape"]
        if "rate" not in free:
            return jnp.log(trigamma_excess(shape) + 1 / shape) / 2
        extra = jnp.log(shape) if name == "jeffreys" else 0.0
        return (jnp.log(trigamma_excess(shape)) + extra) / 2 - jnp.log(values["rate"])

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        return _needing_spread(free, facts)


@dataclass(frozen=True)
class Beta(Family):
    """Proportions with density proportional to y^(`a` - 1) (1 - y)^(`b` - 1)."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"a": domains.positive, "b": domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.unit

    def log_density(self, y: Array, values: Values) -> Array:
        a, b = values["a"], values["b"]
        # A difference of log-gammas would cancel when one shape is far larger than the other.
        small, large = jnp.minimum(a, b), jnp.maximum(a, b)
        log_beta = lax.lgamma(small) - small * jnp.log(large) - log_gamma_ratio(large, small)
        return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - log_beta

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array]:
        a, b = values["a"], values["b"]
        return log_f.log_tails(log_f.LogF.of(a, b), jnp.log(y * b / ((1 - y) * a)))

    def divergence(self, truth: Values, values: Values) -> Array:
        # The terms in 1/a, 1/b and 1/(a + b) of the trigammas, gathered so that they cannot cancel.
        (a, b), (da, db) = ([truth[n] for n in "ab"], [values[n] - truth[n] for n in "ab"])
        of_a, of_b, of_sum = trigamma_excess(jnp.stack([a, b, a + b]))
        excess = of_a * da**2 + of_b * db**2 - of_sum * (da + db) ** 2
        return (a * b / (a + b) * (da / a - db / b) ** 2 + excess) / 2

    def simulate(self, source: Source, values: Values) -> Array:
        first, second = (log_gamma_each(source, values[n]) + jnp.log(values[n]) for n in "ab")
        return 1 / (1 + jnp.exp(second - first))

    def log_prior(self, name: str, free: Free, values: Values) -> Array | None:
        if len(free) < 2 or name == "reference":
            return None
        # ψ′(a) ψ′(b) - ψ′(a + b) (ψ′(a) + ψ′(b)), with its leading terms cancelled by hand.
        a, b = values["a"], values["b"]
        of_a, of_b, of_sum = trigamma_excess(jnp.stack([a, b, a + b]))
        kept = (of_a * a / b + of_b * b / a) / (a + b) + of_a * of_b
        return jnp.log(kept - of_sum * (1 / a + 1 / b + of_a + of_b)) / 2

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        return _needing_spread(free, facts)


@dataclass(frozen=True)
class GammaPoisson(Family):
    """The negative binomial of unknown `size`: counts of variance `mean` + `mean`² / `size`."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"size": domains.positive, "mean": domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.counts

    def log_density(self, y: Array, values: Values) -> Array:
        size, mean = values["size"], values["mean"]
        poisson = y * jnp.log(mean) - lax.lgamma(y + 1)
        return poisson + log_gamma_ratio(size, y) - (size + y) * jnp.log1p(mean / size)

    def simulate(self, source: Source, values: Values) -> Array:
        rate = values["mean"] * jnp.exp(log_gamma_each(source, values["size"]))
        return count_samplers.poisson(source.normal(), source.uniform(), rate)

    def log_prior(self, name: str, free: Free, values: Values) -> Array | None:
        """The information on size is Fisher's (1941) series, summed under a beta integral."""
        if len(free) < 2 or name == "reference":
            return None
        size, mean = values["size"], values["mean"]
        p, q = size / (size + mean), mean / (size + mean)
        v = -jnp.expm1(-_TIMES / size)
        integrand = -log1pmx(-q * v, jnp.log(p + q * jnp.exp(-_TIMES / size))) / v
        return (jnp.log(jnp.dot(integrand, _WEIGHTS) / (size + mean)) - jnp.log(mean)) / 2

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        if len(free) < 2 or facts.censored.any():
            return None
        if name == "flat":  # as size grows, the likelihood tends to the Poisson's
            return Theorem.never_proper(facts)
        some = facts.seen.quartiles[:, -1] > 0
        # The prior falls as size⁻², and with size near 0 the mean has a logarithmic tail.
        return Theorem(
            np.where(some, 0, Cause.EMPTY_COUNT), {"size": (np.inf, 1), "mean": (np.inf, 0)}
        )


def _needing_spread(free: Free, facts: Facts) -> Theorem | None:
    """Two distinct values make the likelihood fall exponentially as the shapes grow."""
    if len(free) < 2 or facts.censored.any():
        return None
    count, ties = facts.seen.count, facts.seen.ties
    return Theorem(np.select([count < 2, ties == count], [Cause.TOO_FEW, Cause.NO_SPREAD]), {})
