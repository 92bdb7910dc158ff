"""log |Γ| for any real number, in a form whose differences keep their digits.

XLA's `lgamma` calls a scalar sine on a CPU, and so does not vectorise; its derivative is slower
still. A difference of two of its values is all rounding once the arguments reach 1e15.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost_kernels.polynomial import polynomial
from jaxpost_kernels.special import LOG_TWO_PI, STIRLING_FROM, STIRLING_SERIES

_SINE_SERIES = tuple((-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(11))


class _Reduced(NamedTuple):
    """log |Γ(a)| = sign * Stirling's formula at x + remainder, where x is at least 10."""

    x: Array
    shift: Array
    """x - a, for a positive a."""
    sign: Array
    remainder: Array


def log_gamma(a: Array) -> Array:
    """log |Γ(a)|, which is inf at the poles."""
    reduced = _reduced(a)
    return reduced.sign * _stirling(reduced.x, jnp.log(reduced.x)) + reduced.remainder


def log_gamma_difference(upper: Array, lower: Array, step: Array) -> Array:
    """log |Γ(upper)| - log |Γ(lower)|, given step = upper - lower, which rounding may have lost."""
    below = _reduced(lower)
    return _difference(_reduced(upper), below, jnp.log(below.x), step)


def log_beta(a: Array, b: Array) -> Array:
    """log |B(a, b)|."""
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return log_gamma(small) - log_gamma_difference(a + b, large, small)


@jax.jit  # so that it is traced once, however many terms a density has
def _reduced(a: Array) -> _Reduced:
    """By the reflection formula for a negative number, and then by Γ(a + 1) = a Γ(a)."""
    is_negative = a < 0
    positive = jnp.where(is_negative, 1 - a, a)
    is_small = positive < STIRLING_FROM
    low = jnp.where(is_small, positive, 1.0)
    # The factors a + k and a + 9 - k multiply to a (a + 9) + k (9 - k).
    outer = low * (low + (STIRLING_FROM - 1))
    pairs = (outer + k * (STIRLING_FROM - 1 - k) for k in range(1, STIRLING_FROM // 2))
    rising = jnp.where(is_small, math.prod(pairs, start=outer), 1.0)
    offset = jnp.where(is_negative, jnp.abs(a - jnp.floor(a + 0.5)), 0.5)
    sine = offset * polynomial(_SINE_SERIES, offset * offset)  # |sin(πa)| / π
    divisor = jnp.where(is_negative, sine / jnp.where(is_negative, rising, 1.0), rising)
    shift, sign = STIRLING_FROM * is_small.astype(a.dtype), 1 - 2 * is_negative.astype(a.dtype)
    inverse = 1 / (positive + shift)
    series = inverse * polynomial(STIRLING_SERIES, inverse * inverse)
    return _Reduced(positive + shift, shift, sign, sign * series - jnp.log(divisor))


def _stirling(x: Array, log_x: Array) -> Array:
    return (x - 0.5) * (log_x - 1) + (LOG_TWO_PI - 1) / 2


@jax.jit
def _difference(upper: _Reduced, lower: _Reduced, log_lower: Array, step: Array) -> Array:
    step, ratio = step + (upper.shift - lower.shift), upper.x / lower.x
    # What the ratio has lost to rounding is put back, which makes its log as good as a log1p.
    are_positive = (upper.sign > 0) & (lower.sign > 0)
    lost = jnp.where(are_positive & (ratio > 0.5), step / lower.x - (ratio - 1), 0.0)
    log_ratio = jnp.log(ratio) + lost / ratio
    log_upper = log_lower + log_ratio
    together = (lower.x - 0.5) * log_ratio + step * (log_upper - 1)
    apart = upper.sign * _stirling(upper.x, log_upper) - lower.sign * _stirling(lower.x, log_lower)
    return jnp.where(are_positive, together, apart) + (upper.remainder - lower.remainder)
