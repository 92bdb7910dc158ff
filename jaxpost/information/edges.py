"""The ends of a continuous support: finding them, and integrating beyond the reach of a float64.

A beta density of shape 0.2 has 2e-4 of its mass where y rounds to 1. Near such an end the density
and the score follow power laws, so the rest of the integral has a closed form.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.information.search import Chart, Peak
from jaxpost.information.site import Site

_SIDES = np.array([-1.0, 1.0])
_NEAREST_TO_ZERO, _FARTHEST = 2.0**-460, 2.0**330  # their squares still fit a float64
_BISECTIONS = (np.arange(15) + 1) / 16
_LOG_TWO = float(np.log(2))


def tightened(site: Site, chart: Chart) -> Chart:
    """The chart with its bounds moved in to where the density really ends, if it does."""
    hints = site.hints[:, None] + (jnp.abs(site.hints[:, None]) + 1e-6) * np.array([[-1e-6, 1e-6]])
    y = jnp.concatenate([chart.outcomes(chart.scan(400))[0], hints.ravel()])
    searched = (y > chart.low) & (y < chart.high)
    logs = jnp.where(searched, site.log_densities(y), -jnp.inf)

    def edge(side: Array, bound: Array) -> Array:
        inside = jnp.where(logs > -jnp.inf, side * y, -jnp.inf).max()
        outside = jnp.where(searched & (side * y > inside), side * y, jnp.inf).min()

        def bisect(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            inside, outside, log_inside = state
            tried = inside + (outside - inside) * _BISECTIONS
            found = site.log_densities(side * tried)
            moved = jnp.where(found > -jnp.inf, tried, inside).max()
            log_inside = jnp.where(moved > inside, found[jnp.argmax(tried == moved)], log_inside)
            return moved, jnp.where(tried > moved, tried, outside).min(), log_inside

        start = inside, outside, logs[jnp.argmax(side * y == inside)]
        last, beyond, log_last = lax.fori_loop(0, 15, bisect, start)
        # Where the density has merely underflowed, there is no edge worth having.
        real = jnp.isfinite(outside) & jnp.isfinite(inside) & (log_last > logs.max() - 300)
        return jnp.where(real, jnp.where(last == 0, 0.0, side * beyond), bound)

    low, high = jax.vmap(edge)(jnp.asarray(_SIDES), jnp.stack([chart.low, chart.high]))
    return Chart(low, high, discrete=False)


class Limits(NamedTuple):
    """(2 sides, 4): the last outcome that quadrature reaches, then three more towards the peak."""

    outcomes: Array
    distances: Array
    """From a finite end, or from 0 towards an infinite one. They double or halve exactly."""


def limits(chart: Chart, peak: Peak) -> Limits:
    """Where to hand over to the power laws: their error and that of rounding are equal there."""
    ends = jnp.stack([chart.low, chart.high])
    around = chart.outcomes(peak.centre + peak.width * np.array([1.0, -1.0]))[0]
    scale = jnp.abs(around - ends)
    balance = jnp.sqrt(2.0**-52 * jnp.maximum(jnp.abs(ends), 1e-3 * scale) * scale) / 8
    nearest = jnp.ldexp(1.0, jnp.frexp(jnp.maximum(balance, jnp.abs(ends) * 2.0**-50))[1])
    nearest = jnp.where(ends == 0, _NEAREST_TO_ZERO, nearest)
    doubling, finite = 2.0 ** np.arange(4)[None], jnp.isfinite(ends)[:, None]
    distances = jnp.where(finite, nearest[:, None] * doubling, _FARTHEST / doubling)
    outward = _SIDES[:, None] * distances
    return Limits(jnp.where(finite, ends[:, None] - outward, outward), distances)


def remainder(logs: Array, scores: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The sums beyond one limit, their error, and whether they diverge.

    `logs` (4,) holds log(density * distance) and `scores` is (coordinates, 4), outermost first.
    `spread` is the scores' typical size, below which a change in them is taken for rounding.
    """
    outer, diverges = _power_law_sums(logs[:3], scores[:, :3], spread, skip=0.0)
    inner, _ = _power_law_sums(logs[1:], scores[:, 1:], spread, skip=_LOG_TWO)
    size = jnp.exp(logs[0]) * (1 + jnp.where(spread > 0, (scores[:, 0] / spread) ** 2, 0).max())
    matters = jnp.isfinite(logs).all() & (size > 1e-24)
    usable = matters & ~diverges
    error = jnp.where(usable, 4 * jnp.abs(outer - inner), 0.0)
    return jnp.where(usable, outer, 0.0), error, matters & diverges


def _power_law_sums(logs: Array, scores: Array, spread: Array, skip: float) -> tuple[Array, Array]:
    """∫ exp(logs[0] - α τ) v vᵀ from τ = skip on, with v = v₀ + slope (exp(κ τ) - 1)/κ.

    τ is the change in log distance. κ = 0 is a score that is linear in τ, as at a fixed end.
    """
    alpha = (logs[1] - logs[0]) / _LOG_TWO
    last, before = scores[:, 0] - scores[:, 1], scores[:, 1] - scores[:, 2]
    steady = (jnp.abs(last) <= 1e-7 * (jnp.abs(scores[:, 0]) + spread)) | (last * before <= 0)
    kappa = jnp.where(steady, 0.0, jnp.log(last / before) / _LOG_TWO)

    def growth(tau: float) -> Array:
        return jnp.where(kappa == 0, tau, jnp.expm1(kappa * tau) / kappa)

    slope = -last / growth(-_LOG_TWO)
    root = jnp.exp((logs[0] - alpha * skip) / 2)
    level = root * jnp.append(1.0, scores[:, 0] + slope * growth(skip))
    slope, kappa = root * jnp.append(0.0, slope * jnp.exp(kappa * skip)), jnp.append(0.0, kappa)
    mean = slope / (alpha - kappa)
    pair = kappa[:, None] + kappa[None]
    sums = jnp.outer(level + mean, level + mean) + jnp.outer(mean, mean) * alpha / (alpha - pair)
    return sums / alpha, alpha - 2 * kappa.max() < 1e-4
