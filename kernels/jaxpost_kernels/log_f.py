"""Density and tail areas of u = log((G_a / a) / (G_b / b)), for independent gamma variables.

This one law carries the beta (logit x = u + log(a/b)), the gamma (b = INFINITE_SHAPE),
Student's t (t² = exp u with a = 1/2, b = df/2) and the normal. It replaces JAX's `betainc` and
`gammainc`, which loop per element and are wrong from shapes of about 1e6.

Notation: p = a/(a + b), q = 1 - p, m = a q, x the beta variable and s = (x - p)/(p q).
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost_kernels.polynomial import polynomial
from jaxpost_kernels.special import LOG_TWO_PI, log1pmx, stirling_error

INFINITE_SHAPE = 1e40
"""A shape so large that G/shape is 1 to rounding."""

_FRACTION_BLOCKS, _LEVELS_PER_BLOCK = 7, 4
# The continued fraction is slow only near the centre of a nearly normal law.
_CENTRE_FROM_SHAPE = 25.0
_CENTRE_HALF_WIDTH = 2.6
_CENTRE_ORDER = 14
_NORMAL_SERIES = tuple(1 / math.prod(range(1, 2 * k + 2, 2)) for k in range(27))


class LogF(NamedTuple):
    """The two shapes, and the log-density at the mode u = 0."""

    a: Array
    b: Array
    log_peak: Array

    @staticmethod
    def of(a: Array, b: Array) -> "LogF":
        """The law with shapes a and b."""
        errors = stirling_error(jnp.stack(jnp.broadcast_arrays(a + b, a, b)))
        log_m = jnp.log(a * (b / (a + b)))
        return LogF(a, b, errors[0] - errors[1] - errors[2] + (log_m - LOG_TWO_PI) / 2)

    def mirrored(self, where: Array) -> "LogF":
        """The law of -u where the mask is set."""
        a, b = jnp.where(where, self.b, self.a), jnp.where(where, self.a, self.b)
        return LogF(a, b, self.log_peak)


class Point(NamedTuple):
    """What the density knows at one u."""

    x: Array
    one_minus_x: Array
    slope: Array
    """d log-density / du, which is -m s."""
    drop: Array
    """How far the log-density lies below its peak."""


class Area(NamedTuple):
    """P(U <= u) = base + ratio * density, with base 0, 1/2 or 1, so that no tail cancels."""

    base: Array
    ratio: Array


def point(law: LogF, u: Array) -> Point:
    """Evaluate the density's ingredients at u."""
    right = u > 0
    a, b, _ = law.mirrored(right)  # so that the exponential cannot overflow
    left_u = jnp.where(right, -u, u)
    share = 1 / (a + b)
    p, q = a * share, b * share
    weight = p * jnp.exp(left_u)
    log_total = jnp.log(q + weight)
    inverse = 1 / (q + weight)
    s = jnp.expm1(left_u) * inverse
    drop = -a * log1pmx(q * s, left_u - log_total) - b * log1pmx(-p * s, -log_total)
    near, far, slope = weight * inverse, q * inverse, -a * q * s
    return Point(
        jnp.where(right, far, near),
        jnp.where(right, near, far),
        jnp.where(right, -slope, slope),
        drop,
    )


def area(law: LogF, at: Point) -> Area:
    """The lower tail area at a point, relative to the density there."""
    a, b, _ = law
    # The fraction converges fastest on its own side of x = (a + 2)/(a + b + 4).
    upper = -at.slope * (a + b + 4) > 2 * (b - a)
    fraction = _continued_fraction(
        law.mirrored(upper),
        jnp.where(upper, at.one_minus_x, at.x),
        jnp.where(upper, at.x, at.one_minus_x),
        jnp.where(upper, -at.slope, at.slope),
    )
    central = (jnp.minimum(a, b) >= _CENTRE_FROM_SHAPE) & (2 * at.drop < _CENTRE_HALF_WIDTH**2)
    return Area(
        jnp.where(central, 0.5, jnp.where(upper, 1.0, 0.0)),
        jnp.where(central, _central_series(law, at), jnp.where(upper, -fraction, fraction)),
    )


def log_density(law: LogF, u: Array) -> Array:
    """Log-density of u."""
    return law.log_peak - point(law, u).drop


def tails(law: LogF, u: Array) -> tuple[Array, Array]:
    """P(U <= u) and P(U > u), each to a small relative error."""
    at = point(law, u)
    base, ratio = area(law, at)
    density = jnp.exp(law.log_peak - at.drop)
    part = jnp.where(density == 0, 0.0, density * ratio)
    return base + part, (1 - base) - part


def log_tails(law: LogF, u: Array) -> tuple[Array, Array]:
    """The logs of `tails`, which stay finite where those underflow."""
    at = point(law, u)
    base, ratio = area(law, at)
    log_part = law.log_peak - at.drop + jnp.log(jnp.abs(ratio))
    part = jnp.sign(ratio) * jnp.exp(log_part)
    return (
        jnp.where(base == 0, log_part, jnp.log(jnp.where(base == 0, 1.0, base + part))),
        jnp.where(base == 1, log_part, jnp.log(jnp.where(base == 1, 1.0, 1 - base - part))),
    )


def _continued_fraction(law: LogF, x: Array, one_minus_x: Array, slope: Array) -> Array:
    """Lower tail over density: the fraction BFRAC of DiDonato and Morris (1992), ACM TOMS 18.

    Level n is multiplied through by (a + 2n - 1)(a + 2n + 1)/(a + 1)², and numerator and
    denominator are carried apart, which leaves a division per block of levels.
    """
    a, b, _ = law
    unit = 1 / (a + 1)
    bx, next_slope, next_y = b * x, slope + 1, one_minus_x + 1

    def climb(block: Array, top: Array) -> Array:
        bottom = jnp.ones_like(top)
        for level in range(_LEVELS_PER_BLOCK):
            n = ((_FRACTION_BLOCKS - block) * _LEVELS_PER_BLOCK - level).astype(x.dtype)
            before, after = 1 + (2 * n - 2) * unit, 1 + 2 * n * unit
            spare = n * (bx - n * x) * unit
            pull = (1 + (n - 1) * unit) * before * (next_slope + n * next_y)
            earlier = jnp.where(n > 1, (1 + (2 * n - 4) * unit) * (1 + (n - 2) * unit), a * unit)
            numerator = earlier * after * spare * ((a + (n - 1)) * x + bx)
            top, bottom = numerator * bottom, (after * (n * before + spare) + pull) * bottom + top
        return top / bottom

    return 1 / (a * unit * next_slope + lax.fori_loop(0, _FRACTION_BLOCKS, climb, 0 * x))


def _central_series(law: LogF, at: Point) -> Array:
    """(Lower tail - 1/2) over density, by Temme's (1992) uniform expansion.

    With η = ±sqrt(2 drop / m), the density of η is normal times du/dη = Σ f_j η^j. Integrating
    by parts gives a normal tail and a series Σ g_j η^j, where g_(j-1) = f_j + (j + 1) g_(j+1) / m.
    """
    a, b, _ = law
    inverse_m = 1 / a + 1 / b
    skew = (b - a) / (a + b)
    square = 2 * at.drop
    eta = jnp.where(at.slope > 0, -1.0, 1.0) * jnp.sqrt(square * inverse_m)
    g: list[Array | float] = [0.0] * (_CENTRE_ORDER + 2)
    for j in range(_CENTRE_ORDER, 0, -1):
        f = polynomial(_jacobian_series()[j][j % 2 :: 2], skew * skew)
        g[j - 1] = (f * skew if j % 2 else f) + (j + 1) * inverse_m * g[j + 1]
    normal = (1 + g[1] * inverse_m) * eta * polynomial(_NORMAL_SERIES, square)
    return normal - inverse_m * polynomial(g[:_CENTRE_ORDER], eta)


@functools.cache
def _jacobian_series() -> list[list[float]]:
    """f_j of du/dη = η/s, each as coefficients of a polynomial in d = q - p.

    They follow from s ds/dη = η (1 + d s - v s²) with v = (1 - d²)/4.
    """
    size = _CENTRE_ORDER + 2
    one, d = np.eye(size)[:2]

    def times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.convolve(first, second)[:size]

    v = (one - times(d, d)) / 4
    s, s_squared = [0 * one, one], [0 * one, 0 * one, one]
    for k in range(2, size):
        s_squared.append(2 / (k + 1) * (times(d, s[k - 1]) - times(v, s_squared[k - 1])))
        s.append((s_squared[k + 1] - sum(times(s[i], s[k + 1 - i]) for i in range(2, k))) / 2)
    f = [one]
    for j in range(1, size - 1):
        f.append(-sum((times(s[i + 1], f[j - i]) for i in range(1, j + 1)), 0 * one))
    return [row[: j + 1].tolist() for j, row in enumerate(f)]
