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
_COSINE_SERIES = tuple((2 * k + 1) * term for k, term in enumerate(_SINE_SERIES))
_STIRLING_SLOPES = tuple(-(2 * k + 1) * term for k, term in enumerate(STIRLING_SERIES))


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


def _reduced(a: Array) -> _Reduced:
    x, shift, sign = _raised(a)
    return _Reduced(x, shift, sign, _remainder(a))


@jax.jit  # so that it is traced once, however many terms a density has
def _raised(a: Array) -> tuple[Array, Array, Array]:
    """A negative number is reflected, and a small one is then raised by Γ(a + 1) = a Γ(a)."""
    positive = jnp.where(a < 0, 1 - a, a)
    shift = jnp.where(positive < STIRLING_FROM, float(STIRLING_FROM), 0.0)
    return positive + shift, shift, jnp.where(a < 0, -1.0, 1.0)


@jax.jit
def _remainder_itself(a: Array) -> Array:
    (x, shift, sign), is_negative = _raised(a), a < 0
    low = jnp.where(shift > 0, jnp.where(is_negative, 1 - a, a), 1.0)
    # The factors a + k and a + 9 - k multiply to a (a + 9) + k (9 - k).
    outer = low * (low + (STIRLING_FROM - 1))
    pairs = (outer + k * (STIRLING_FROM - 1 - k) for k in range(1, STIRLING_FROM // 2))
    rising = jnp.where(shift > 0, math.prod(pairs, start=outer), 1.0)
    offset = jnp.where(is_negative, jnp.abs(a - jnp.floor(a + 0.5)), 0.5)
    sine = offset * polynomial(_SINE_SERIES, offset * offset)  # |sin(πa)| / π
    divisor = jnp.where(is_negative, sine / jnp.where(is_negative, rising, 1.0), rising)
    inverse = 1 / x
    return sign * inverse * polynomial(STIRLING_SERIES, inverse * inverse) - jnp.log(divisor)


@jax.jit
def _remainder_slope(a: Array) -> Array:
    """Written out, it compiles in a fraction of the time that autodiff's version takes."""
    (x, shift, _), is_negative = _raised(a), a < 0
    low = jnp.where(shift > 0, jnp.where(is_negative, 1 - a, a), 1.0)
    outer, product, slope = low * (low + (STIRLING_FROM - 1)), jnp.ones_like(a), jnp.zeros_like(a)
    for k in range(STIRLING_FROM // 2):
        factor = outer + k * (STIRLING_FROM - 1 - k)
        product, slope = product * factor, slope * factor + product
    of_rising = jnp.where(shift > 0, (2 * low + (STIRLING_FROM - 1)) * slope / product, 0.0)
    offset = jnp.where(is_negative, a - jnp.floor(a + 0.5), 0.5)
    square = offset * offset
    of_sine = polynomial(_COSINE_SERIES, square) / (offset * polynomial(_SINE_SERIES, square))
    inverse_square = 1 / (x * x)
    of_series = inverse_square * polynomial(_STIRLING_SLOPES, inverse_square)
    return of_series - of_rising - jnp.where(is_negative, of_sine, 0.0)


_remainder = jax.custom_jvp(_remainder_itself)
_remainder.defjvps(lambda change, _, a: change * _remainder_slope(a))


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
