"""Quantiles of the law in `log_f`: a closed-form start, then fifth-order steps.

The density of u is log-concave, so its log CDF is concave and the steps need no bracket.
Two steps settle shapes from 1/2 up at the usual levels.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxpost_kernels.log_f import LogF, area, point
from jaxpost_kernels.polynomial import polynomial

_MAX_STEPS = 100
_LAST_STEP = 4e-3  # in units of the local scale; what it leaves is its fifth power


def quantile(law: LogF, below: Array, above: Array) -> Array:
    """The u with P(U <= u) = below and P(U > u) = above; NaN if the steps do not settle.

    Both areas are given because the smaller one carries the precision.
    """
    mirror = above < below
    law = law.mirrored(mirror)
    log_area = jnp.log(jnp.minimum(below, above))

    def unfinished(state: tuple[Array, Array, int]) -> Array:
        _, moving, count = state
        return jnp.any(moving > 0) & (count < _MAX_STEPS)

    def advance(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        u, moving, count = state
        # A settled lane is frozen, so that it does not depend on its neighbours.
        step = jnp.where(moving > 0, _step(law, u, log_area), 0.0)
        sharpness = (1 + jnp.minimum(law.a, law.b)) * (1 - log_area / 8)
        return u + step, step * step * sharpness - _LAST_STEP**2, count + 1

    start = _start(law, log_area)
    moving = jnp.where(jnp.isfinite(start), 1.0, 0.0)
    u, moving, _ = lax.while_loop(unfinished, advance, (start, moving, 0))
    u = jnp.where(moving > 0, jnp.nan, u)
    return jnp.where(mirror, -u, u)


def _normal_score(log_area: Array) -> Array:
    """The normal quantile of an area up to 1/2, within 5e-4 (Abramowitz and Stegun 26.2.23)."""
    t = jnp.sqrt(-2 * log_area)
    top = polynomial((2.515517, 0.802853, 0.010328), t)
    return top / polynomial((1.0, 1.432788, 0.189269, 0.001308), t) - t


def _start(law: LogF, log_area: Array) -> Array:
    """Paulson's (1942) cube-root approximation, between the bounds that the two tails give."""
    a, b, log_peak = law
    # Each tail of the density lies under its asymptote, a straight line in u.
    lowest = (log_area + jnp.log(a) - log_peak - (a + b) * jnp.log1p(a / b)) / a
    log_rest = jnp.log1p(-jnp.exp(log_area))
    highest = -(log_rest + jnp.log(b) - log_peak - (a + b) * jnp.log1p(b / a)) / b
    z = _normal_score(log_area)
    va, vb = 1 / (9 * a), 1 / (9 * b)
    spread = jnp.sqrt(va * (1 - vb) ** 2 + vb * (1 - va) ** 2 - z * z * va * vb)
    # The cube root less 1, arranged to stay exact when both shapes are huge.
    excess = ((1 - va) * (vb - va) - z * z * va + z * spread) / ((1 - va) * (1 - vb) - z * spread)
    usable = (excess > -1) & (va < 1) & (vb < 1)
    fallback = jnp.where((b < a) & (vb >= 1), highest, lowest)
    guess = jnp.where(usable, 3 * jnp.log1p(excess), fallback)
    return jnp.where(log_area == -jnp.inf, -jnp.inf, jnp.clip(guess, lowest, highest))


def _step(law: LogF, u: Array, log_area: Array) -> Array:
    """A step on g = log CDF: exact if k = g''/g' is constant, and corrected for k' and k''."""
    at = point(law, u)
    base, ratio = area(law, at)
    log_pdf = law.log_peak - at.drop
    pdf = jnp.exp(log_pdf)
    in_tail = base == 0
    cdf = jnp.where(in_tail, ratio, base + pdf * ratio)  # in the tail, over the density
    hazard = jnp.where(in_tail, 1.0, pdf) / cdf
    newton = (log_area - jnp.log(cdf) - jnp.where(in_tail, log_pdf, 0.0)) / hazard

    curvature = -(law.a + law.b) * at.x * at.one_minus_x
    k = jnp.minimum(at.slope - hazard, -1e-100)
    dk = curvature - hazard * k
    ddk = curvature * (at.one_minus_x - at.x) - hazard * (k * k + dk)
    bend = jnp.maximum(k * newton, -0.9)
    step = jnp.log1p(bend) / k
    correction = step**3 * (dk / 6 + step * (3 * k * dk + ddk) / 24) / (1 + bend)
    corrected = jnp.where(jnp.abs(correction) < 0.2 * jnp.abs(step), step - correction, step)
    return jnp.where(k * newton < -0.9, jnp.maximum(step, newton), corrected)
