"""The cheap pass over one-dimensional outcomes: one trapezoid rule around one peak.

It converges exponentially for a smooth density, and it knows when it has not: every other node
gives a second estimate, and the end nodes must contribute nothing.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.information.search import Chart, Peak, find_peak
from jaxpost.information.site import Site, Sums, finite_max, outer_sum, relative, root_terms

NODES = 128
_RUNGS = np.array([1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 11, 12, 13.5])
_NEGLIGIBLE_DROP = 34.0
_HEAVY_FROM_RUNG, _HEAVY_WIDTH, _LIGHT_WIDTH = 4.5, 0.6, 1.5


def quick_sums(site: Site, window: Array | None) -> Sums:
    """Sums over the support or a cell of it. Derivatives hold the nodes still, which is exact."""
    still = lax.stop_gradient(site)
    chart = Chart.of(still, lax.stop_gradient(window))
    peak = find_peak(still, chart)
    peak, reach = _suited_to_tails(peak, _reach(still, chart, peak))
    if chart.discrete:
        x, log_steps = _integer_nodes(chart, peak, reach)
    else:
        t = reach[0] + (reach[1] - reach[0]) * np.linspace(0, 1, NODES)
        offsets, slopes = _stretch(t)
        x = peak.centre + peak.width * offsets
        log_steps = jnp.log(slopes * (peak.width * (reach[1] - reach[0]) / (NODES - 1)))
    y, log_slope = chart.outcomes(x)
    logs, scores = site.scores(y)
    log_weights = logs + log_slope + log_steps
    log_scale = finite_max(log_weights)
    # Within a cell the score can be far from 0 and nearly constant, so measure it from the peak.
    origin = jnp.zeros(len(scores))
    if window is not None:
        origin = lax.stop_gradient(scores[:, jnp.argmax(log_weights)])
    terms = root_terms(log_weights - log_scale, scores - origin[:, None])
    moments = outer_sum(terms)

    alive = log_weights > -jnp.inf
    beside = jnp.pad(alive, 1)
    rim = alive & ~(beside[:-2] & beside[2:])
    roughness = relative(outer_sum(terms, jnp.asarray((-1.0) ** np.arange(NODES))), moments)
    jumps_at = jnp.full(2, jnp.nan)
    if chart.discrete:
        complete = log_steps == 0
        rim &= ~(complete & ((y == chart.low) | (y == chart.high)))
        roughness = jnp.where(complete, 0.0, roughness)
    else:
        index = np.arange(NODES, dtype=float)
        ends = jnp.stack([jnp.where(alive, index, NODES - 1).min(), (alive * index).max()]).astype(
            int
        )
        jumps_at = mark_jumps(chart, peak, y[ends], logs[ends])
    # A tail may fall slowly beyond its last node, hence the generous factor.
    leak = 30 * (terms**2 * rim[None]).sum(axis=1)
    error = roughness + jnp.where(leak == 0, 0.0, leak / jnp.diagonal(moments)).max()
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


def _integer_nodes(chart: Chart, peak: Peak, reach: Array) -> tuple[Array, Array]:
    """Consecutive integers if they cover the mass; else a stride, which suits a wide bell."""
    first, last = jnp.clip(peak.centre + peak.width * _stretch(reach)[0], chart.low, chart.high)
    stride = jnp.maximum(jnp.round((last - first) / (NODES - 1) + 0.2), 1)
    spare = jnp.maximum(stride * (NODES - 1) - (last - first), 0)
    start = jnp.maximum(jnp.floor(first - spare / 2), chart.low)
    return start + stride * np.arange(NODES), jnp.log(stride)
