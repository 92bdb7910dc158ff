"""The cheap pass over one-dimensional outcomes: one trapezoid rule around one peak.

It converges exponentially for a smooth density, and it knows when it has not: every other node
gives a second estimate, and the end nodes must contribute nothing.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.information.search import Chart, Peak, find_peak
from jaxpost.information.site import Site, Sums, finite_max, outer_sum, relative, root_terms

NODES = 128
_RUNGS = np.array([1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 11, 12, 13.5])
_NEGLIGIBLE_DROP = 34.0
_HEAVY_FROM_RUNG, _HEAVY_WIDTH, _LIGHT_WIDTH = 4.5, 0.6, 1.5


class Rule(NamedTuple):
    """Outcomes that cover a density's mass, and the logs of their weights."""

    chart: Chart
    peak: Peak
    reach: Array
    x: Array
    log_steps: Array

    @staticmethod
    def of(site: Site, window: Array | None, count: int = NODES) -> "Rule":
        """For the support or a cell of it. Derivatives hold the nodes still, which is exact."""
        still = lax.stop_gradient(site)
        chart = Chart.of(still, lax.stop_gradient(window))
        peak = find_peak(still, chart)
        peak, reach = _suited_to_tails(peak, _reach(still, chart, peak))
        if chart.discrete:
            return Rule(chart, peak, reach, *_integer_nodes(chart, peak, reach, count))
        offsets, slopes = _stretch(reach[0] + (reach[1] - reach[0]) * np.linspace(0, 1, count))
        log_steps = jnp.log(slopes * (peak.width * (reach[1] - reach[0]) / (count - 1)))
        return Rule(chart, peak, reach, peak.centre + peak.width * offsets, log_steps)

    def position(self, fraction: Array) -> Array:
        """The x that lies this fraction of the way from the first continuous node to the last."""
        t = self.reach[0] + (self.reach[1] - self.reach[0]) * fraction
        return self.peak.centre + self.peak.width * _stretch(t)[0]

    def sums(self, log_weights: Array, terms: Array) -> tuple[Array, Array]:
        """Σ v vᵀ over `root_terms`, and its relative error."""
        moments, alive = outer_sum(terms), log_weights > -jnp.inf
        beside = jnp.pad(alive, 1)
        rim = alive & ~(beside[:-2] & beside[2:])
        signs = jnp.asarray((-1.0) ** np.arange(len(self.x)))
        roughness = relative(outer_sum(terms, signs), moments)
        if self.chart.discrete:
            complete = self.log_steps == 0
            rim &= ~(complete & ((self.x == self.chart.low) | (self.x == self.chart.high)))
            roughness = jnp.where(complete, 0.0, roughness)
        # A tail may fall slowly beyond its last node, hence the generous factor.
        leak = 30 * (terms**2 * rim[None]).sum(axis=1)
        return moments, roughness + jnp.where(leak == 0, 0.0, leak / jnp.diagonal(moments)).max()


def quick_log_mass(site: Site, window: Array) -> tuple[Array, Array]:
    """The log-probability of a cell, and its error."""
    rule = Rule.of(site, window)
    log_weights = rule.chart.heights(site, rule.x) + rule.log_steps
    log_scale = finite_max(log_weights)
    mass, error = rule.sums(log_weights, jnp.exp((log_weights - log_scale) / 2)[None])
    return log_scale + jnp.log(mass[0, 0]), error


def quick_sums(site: Site, window: Array | None) -> Sums:
    """Sums over the support or a cell of it."""
    chart, peak, _, x, log_steps = rule = Rule.of(site, window)
    y, log_slope = chart.outcomes(x)
    logs, scores = site.scores(y)
    log_weights = logs + log_slope + log_steps
    log_scale = finite_max(log_weights)
    # Within a cell the score can be far from 0 and nearly constant, so measure it from the peak.
    origin = jnp.zeros(len(scores))
    if window is not None:
        origin = lax.stop_gradient(scores[:, jnp.argmax(log_weights)])
    terms = root_terms(log_weights - log_scale, scores - origin[:, None])
    moments, error = rule.sums(log_weights, terms)
    jumps_at = jnp.full(2, jnp.nan)
    if not chart.discrete:
        alive, index = log_weights > -jnp.inf, np.arange(NODES, dtype=float)
        ends = jnp.stack([jnp.where(alive, index, NODES - 1).min(), (alive * index).max()])
        jumps_at = mark_jumps(chart, peak, y[ends.astype(int)], logs[ends.astype(int)])
    return Sums(log_scale, moments, origin, error, jnp.asarray(False), jumps_at)


def mark_jumps(chart: Chart, peak: Peak, ends: Array, log_densities: Array) -> Array:
    """The outermost outcomes if the density there is a visible share of the peak's; else NaN."""
    log_peak = peak.height - chart.outcomes(peak.centre)[1]
    return jnp.where(log_densities > log_peak - 12, ends, jnp.nan)


def _stretch(t: Array) -> tuple[Array, Array]:
    """sinh(3 sinh(t/3)) and its slope: gentle enough for a normal, and wide enough for a Cauchy."""
    rising = jnp.exp(t / 3)
    outer = jnp.exp(1.5 * (rising - 1 / rising))
    return (outer - 1 / outer) / 2, (outer + 1 / outer) * (rising + 1 / rising) / 4


def _reach(site: Site, chart: Chart, peak: Peak) -> Array:
    """The range of t, on each side one rung beyond the last that still has weight."""
    offsets, slopes = _stretch(jnp.asarray(np.stack([-_RUNGS, _RUNGS])))
    heights = chart.heights(site, (peak.centre + peak.width * offsets).ravel()).reshape(2, -1)
    matters = heights + jnp.log(slopes) > peak.height - _NEGLIGIBLE_DROP
    following = np.append(_RUNGS[1:], _RUNGS[-1])[None]
    return jnp.where(matters, following, _RUNGS[0]).max(axis=1) * np.array([-1, 1])


def _suited_to_tails(peak: Peak, reach: Array) -> tuple[Peak, Array]:
    """The same range, with nodes crowded at a sharp core or spread out towards a steep flank."""
    factor = jnp.where(jnp.abs(reach).min() > _HEAVY_FROM_RUNG, _HEAVY_WIDTH, _LIGHT_WIDTH)
    offsets = _stretch(reach)[0] / factor
    return peak._replace(width=peak.width * factor), 3 * jnp.arcsinh(jnp.arcsinh(offsets) / 3)


def _integer_nodes(chart: Chart, peak: Peak, reach: Array, count: int) -> tuple[Array, Array]:
    """Consecutive integers if they cover the mass; else a stride, which suits a wide bell."""
    first, last = jnp.clip(peak.centre + peak.width * _stretch(reach)[0], chart.low, chart.high)
    stride = jnp.maximum(jnp.round((last - first) / (count - 1) + 0.2), 1)
    spare = jnp.maximum(stride * (count - 1) - (last - first), 0)
    start = jnp.maximum(jnp.floor(first - spare / 2), chart.low)
    return start + stride * np.arange(count), jnp.log(stride)
