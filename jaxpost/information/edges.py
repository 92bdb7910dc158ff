"""The ends of a continuous support: finding them, and integrating beyond the reach of a float64.

A beta density of shape 0.2 has 2e-4 of its mass where y rounds to 1. Near such an end the density
and the score follow power laws, so the rest of the integral has a closed form.
"""

from typing import NamedTuple

import numpy as np

from jaxpost.core import thresholds
from jaxpost.information.search import Chart, Peak, row_max, row_min
from jaxpost.information.sites import Sites
from jaxpost.information.sums import outer
from jaxpost_kernels.arrays import Array, iterate, xp

_SIDES = np.array([[-1.0], [1.0]])
_NEAREST_TO_ZERO, _FARTHEST = 2.0**-460, 2.0**330  # their squares still fit a float64
_SECTIONS, _ROUNDS = (np.arange(16) + 1) / 17, 15  # which narrow a gap to its last bit
_LOG_TWO = float(np.log(2))


def tightened(sites: Sites, chart: Chart) -> Chart:
    """The chart with its bounds moved in to where the density really ends, if it does."""
    count, margins = len(sites), 1e-6 * (xp.abs(sites.hints) + 1e-6)
    y = xp.hstack(
        [chart.outcomes(chart.scan(400, count))[0], sites.hints - margins, sites.hints + margins]
    )
    is_searched = (y > chart.low) & (y < chart.high)
    logs = xp.where(is_searched, sites.log_densities(y), -np.inf)[:, None]
    # From here on, arrays are (lanes, sides, nodes), and outcomes increase outwards.
    outward = _SIDES * y[:, None]
    inside = row_max(xp.where(logs > -np.inf, outward, -np.inf))
    outside = row_min(xp.where(is_searched[:, None] & (outward > inside), outward, np.inf))
    State = tuple[Array, Array, Array]

    def narrow(state: State, lanes: Array) -> State:
        inside, outside, log_inside = state
        tried = inside + (outside - inside) * _SECTIONS
        values = sites.take(lanes).log_densities((_SIDES * tried).reshape(len(tried), -1))
        values = values.reshape(tried.shape)
        moved = row_max(xp.where(values > -np.inf, tried, inside))
        at_moved = row_max(xp.where(tried == moved, values, -np.inf))
        beyond = row_min(xp.where(tried > moved, tried, outside))
        return moved, beyond, xp.where(moved > inside, at_moved, log_inside)

    def has_gap(state: State, _lanes: Array) -> Array:
        return xp.isfinite(state[1] - state[0]).any(axis=(1, 2))

    start = inside, outside, row_max(xp.where(outward == inside, logs, -np.inf))
    last, beyond, log_last = iterate([narrow], start, has_gap, _ROUNDS)
    # Where the density has merely underflowed, there is no edge worth having.
    is_real = xp.isfinite(outside - inside) & (log_last > row_max(logs) - thresholds.UNDERFLOW_DROP)
    edges = xp.where(last == 0, 0.0, _SIDES * beyond)
    low, high = (
        xp.where(is_real[:, k], edges[:, k], end) for k, end in enumerate((chart.low, chart.high))
    )
    return Chart(low, high, discrete=False)


class Limits(NamedTuple):
    """(lanes, 2 sides, 4): the last outcome that quadrature reaches, then three nearer the peak."""

    outcomes: Array
    distances: Array
    """From a finite end, or from 0 towards an infinite one. They double or halve exactly."""


def limits(chart: Chart, peak: Peak) -> Limits:
    """Where to hand over to the power laws: their error and that of rounding are equal there."""
    ends = xp.stack([chart.low, chart.high], axis=1)
    around = chart.outcomes(peak.centre - peak.width * _SIDES.T)[0][..., None]
    scale = xp.abs(around - ends)
    balance = xp.sqrt(2.0**-52 * xp.maximum(xp.abs(ends), 1e-3 * scale) * scale) / 8
    nearest = xp.ldexp(1.0, xp.frexp(xp.maximum(balance, xp.abs(ends) * 2.0**-50))[1])
    nearest = xp.where(ends == 0, _NEAREST_TO_ZERO, nearest)
    doubling, is_finite = 2.0 ** np.arange(4), xp.isfinite(ends)
    distances = xp.where(is_finite, nearest * doubling, _FARTHEST / doubling)
    return Limits(xp.where(is_finite, ends - _SIDES * distances, _SIDES * distances), distances)


def remainder(logs: Array, scores: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The sums beyond a limit, their error, and whether they diverge.

    `logs` (..., 4) holds log(density * distance), and `scores` is (..., coordinates, 4), outermost
    first. `spread` is the scores' typical size, below which a change in them is taken for rounding.
    """
    sums, diverges = _power_law_sums(logs[..., :3], scores[..., :3], spread, skip=0.0)
    from_further_in, _ = _power_law_sums(logs[..., 1:], scores[..., 1:], spread, skip=_LOG_TWO)
    largest_square = xp.where(spread > 0, (scores[..., 0] / spread) ** 2, 0).max(axis=-1)
    matters = xp.isfinite(logs).all(axis=-1) & (xp.exp(logs[..., 0]) * (1 + largest_square) > 1e-24)
    is_usable = (matters & ~diverges)[..., None, None]
    error = xp.where(is_usable, 4 * xp.abs(sums - from_further_in), 0.0)
    return xp.where(is_usable, sums, 0.0), error, matters & diverges


def _power_law_sums(logs: Array, scores: Array, spread: Array, skip: float) -> tuple[Array, Array]:
    """∫ exp(logs[0] - α τ) v vᵀ from τ = skip on, with v = v₀ + slope (exp(κ τ) - 1)/κ.

    τ is the change in log distance. κ = 0 is a score that is linear in τ, as at a fixed end.
    """
    alpha = (logs[..., 1:2] - logs[..., :1]) / _LOG_TWO
    last, before = scores[..., 0] - scores[..., 1], scores[..., 1] - scores[..., 2]
    is_steady = (xp.abs(last) <= 1e-7 * (xp.abs(scores[..., 0]) + spread)) | (last * before <= 0)
    kappa = xp.where(is_steady, 0.0, xp.log(last / before) / _LOG_TWO)

    def growth(tau: float) -> Array:
        return xp.where(kappa == 0, tau, xp.expm1(kappa * tau) / kappa)

    def after(first: float, rest: Array) -> Array:
        return xp.concatenate([xp.full_like(alpha, first), rest], axis=-1)

    slope, root = -last / growth(-_LOG_TWO), xp.exp((logs[..., :1] - alpha * skip) / 2)
    level = root * after(1.0, scores[..., 0] + slope * growth(skip))
    slope, kappa = root * after(0.0, slope * xp.exp(kappa * skip)), after(0.0, kappa)
    mean, rate = slope / (alpha - kappa), alpha[..., None]
    pair = kappa[..., None] + kappa[..., None, :]
    sums = outer(level + mean, level + mean) + outer(mean, mean) * rate / (rate - pair)
    return sums / rate, alpha[..., 0] - 2 * kappa.max(axis=-1) < thresholds.LEAST_DECAY
