"""Saddle-point pieces of densities, free of the cancellation in differences of log-gammas.

The decomposition is Loader's (2000), "Fast and accurate computation of binomial probabilities".
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxpost_kernels.polynomial import polynomial

LOG_TWO_PI = math.log(2 * math.pi)

STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
STIRLING_FROM = 10
_ATANH_SERIES = tuple(2 / (2 * k + 3) for k in range(9))


def log1pmx(t: Array, log1p_t: Array) -> Array:
    """log(1 + t) - t. The caller supplies log(1 + t), which it often knows better than t."""
    small = jnp.abs(t) < 0.25
    near = jnp.where(small, t, 0.0)
    r = near / (2 + near)
    return jnp.where(small, r * (r * r * polynomial(_ATANH_SERIES, r * r) - near), log1p_t - t)


def stirling_error(a: Array) -> Array:
    """log Γ(a) less Stirling's formula (a - 1/2) log a - a + log(2π)/2, for a > 0.

    Unlike `gammaln`, which is an external call on a CPU, this vectorises.
    """
    small = a < STIRLING_FROM
    low = jnp.where(small, a, 1.0)
    raised = low + STIRLING_FROM
    inverse = 1 / jnp.where(small, raised, a)
    series = inverse * polynomial(STIRLING_SERIES, inverse * inverse)
    # Γ(a + 10) / Γ(a), with each factor scaled by a + 10.
    rising = math.prod((low + k) * inverse for k in range(STIRLING_FROM))
    shift = -(low - 0.5) * jnp.log(low * inverse) - jnp.log(rising) - STIRLING_FROM
    return series + jnp.where(small, shift, 0.0)


def log_poisson(count: Array, mean: Array) -> Array:
    """log(mean**count * exp(-mean) / Γ(count + 1)) for real count >= 0 and mean >= 0."""
    some = count > 0
    k = jnp.where(some, count, 1.0)
    centre = jnp.where(some, mean, 1.0)
    deviance = k * log1pmx((centre - k) / k, jnp.log(centre / k))
    return jnp.where(some, deviance - stirling_error(k) - (LOG_TWO_PI + jnp.log(k)) / 2, -mean)


def log_binomial(successes: Array, failures: Array, p: Array) -> Array:
    """Log-probability of so many successes and failures in their total number of trials."""
    trials = successes + failures
    return (
        log_poisson(successes, trials * p)
        + log_poisson(failures, trials * (1 - p))
        - log_poisson(trials, trials)
    )


def log_gamma_ratio(a: Array, step: Array | float) -> Array:
    """log(Γ(a + step) / (Γ(a) a**step)), to full relative accuracy as it tends to zero."""
    t = step / a
    log1p_t = jnp.log1p(t)
    stirling = stirling_error(a + step) - stirling_error(a)
    return a * log1pmx(t, log1p_t) + (step - 0.5) * log1p_t + stirling


def trigamma_excess(a: Array) -> Array:
    """ψ′(a) - 1/a for a > 0, to full relative accuracy where the difference cancels."""
    # Each step of the recurrence adds 1/x² - 1/x + 1/(x + 1), which is positive.
    steps = sum(1 / ((a + k) ** 2 * (a + k + 1)) for k in range(STIRLING_FROM))
    inverse = 1 / (a + STIRLING_FROM)
    return steps + inverse**2 * (0.5 + inverse * polynomial(_BERNOULLI, inverse * inverse))
