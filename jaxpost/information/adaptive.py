"""The thorough pass over one-dimensional outcomes: find every peak, then bisect the worst panels.

It handles what the quick pass cannot: kinks, jumps, several modes, hidden edges and long tails.
It is not differentiable.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.trees import take
from jaxpost.information import edges
from jaxpost.information.panels import FIRST_PANELS, refined
from jaxpost.information.quick import mark_jumps
from jaxpost.information.search import Chart, Peak, row_max, row_min, zoom
from jaxpost.information.sites import Sites
from jaxpost.information.sums import Sums, diagonal_of, outer_sum, relative, root_terms
from jaxpost_kernels.arrays import Array, gather, largest, matmul, xp
from jaxpost_kernels.rules import PANEL_NODES, clenshaw_curtis, romberg_sums

_SCANNED_PEAKS = 6
_FIRST_CUTS = np.array([-np.inf, -12, -4, -1.5, 0, 1.5, 4, 12, np.inf])
_NEGLIGIBLE_PEAK, _NEGLIGIBLE_INTEGER = 60.0, 50.0  # drops in log mass
_NARROWEST_PANELS = 16


class _Integrand(NamedTuple):
    """What the sums over panels need of each lane. Values of which it has one are (lanes, 1)."""

    peak: Peak
    """The heaviest, around which continuous panels are laid out."""
    log_scale: Array
    origin: Array
    first_cut: Array
    anchors: Array
    sizes: Array
    """The place of each peak among the panels, and the longest panel that can see it."""


def adaptive_sums(sites: Sites, window: Array | None) -> Sums:
    """The sums over each support, or over a window of it."""
    chart = Chart.of(sites, window)
    chart = chart if chart.discrete else edges.tightened(sites, chart)
    scan = chart.scan(512, len(sites))
    scanned = chart.log_densities(sites, scan)
    peaks = _find_peaks(sites, chart, scan, scanned)
    log_masses = peaks.log_density + xp.log(peaks.width)
    main = Peak(*(gather(each, log_masses.argmax(axis=1)[:, None]) for each in peaks))
    has_mass = xp.isfinite(main.log_density)
    log_scale = xp.where(has_mass, row_max(log_masses), 0.0)
    widths = xp.where(log_masses > log_scale - _NEGLIGIBLE_PEAK, peaks.width, np.inf)

    if chart.discrete:
        cuts = _integer_cuts(chart, scan, scanned - log_scale, main, peaks._replace(width=widths))
        ends, anchors, sizes = cuts[:, ::FIRST_PANELS], peaks.centre, 16 * xp.maximum(widths, 1)
    else:
        limits = edges.limits(chart, main)
        span = _steps(main, chart.position(limits.outcomes[..., 0]))
        cuts, ends = xp.clip(_FIRST_CUTS, span[:, :1], span[:, 1:]), limits.outcomes.reshape(-1, 8)
        anchors = _steps(main, peaks.centre)
        sizes = 12 * widths / (main.width * xp.cosh(anchors))
    logs, scores, _ = sites.scores(xp.hstack([ends, chart.outcomes(main.centre)[0]]))
    origin = xp.zeros_like(scores[..., -1]) if window is None else scores[..., -1]
    logs, scores = logs[:, :-1] - log_scale, scores[..., :-1] - origin[..., None]
    integrand = _Integrand(main, log_scale, origin, cuts[:, :1], anchors, sizes)

    def over_panels(left: Array, right: Array, lanes: Array) -> tuple[Array, Array]:
        return _panel_sums(
            sites.take(lanes), chart.take(lanes), take(integrand, lanes), left, right
        )

    moments, error, bounds = refined(over_panels, cuts, 1 + sites.space.size, has_mass[:, 0])
    sums = Sums.smooth(log_scale[:, 0], moments, error)._replace(origin=origin)
    if chart.discrete:
        is_open = xp.hstack([chart.low < ends[:, :1], chart.high > ends[:, 1:]])
        log_spans = xp.where(is_open, xp.log(xp.abs(ends - main.centre)), -np.inf)
        leak = relative(outer_sum(root_terms(logs + log_spans, scores)), moments)
        return sums._replace(error=error + thresholds.TAIL_LEAK * leak)

    logs, scores = logs.reshape(-1, 2, 4), scores.reshape(len(scores), -1, 2, 4).swapaxes(1, 2)
    spread = xp.sqrt(diagonal_of(moments)[:, None, 1:] / moments[:, :1, :1])
    beyond, doubt, diverges = edges.remainder(logs + xp.log(limits.distances), scores, spread)
    moments = moments + beyond.sum(axis=1)
    return sums._replace(
        moments=moments,
        error=error + relative(doubt.sum(axis=1), moments),
        diverges=diverges.any(axis=1),
        jumps_at=mark_jumps(chart, main, limits.outcomes[..., 0], logs[..., 0] + log_scale),
        inner_jump_moves=_jump_moves(sites, chart, main, bounds),
    )


def _jump_moves(sites: Sites, chart: Chart, peak: Peak, bounds: Array) -> Array:
    """Whether the narrowest panels hold a jump in the density that a change of parameter moves.

    Two such jumps can cancel in the mean score.
    """
    lengths = bounds[..., 1] - bounds[..., 0]
    narrowest = largest(-xp.where(lengths > 0, lengths, np.inf), _NARROWEST_PANELS)
    lefts, lengths = gather(bounds[..., 0], narrowest), gather(lengths, narrowest)
    t = (lefts[..., None] + lengths[..., None] * np.linspace(0, 1, 5)).reshape(len(sites), -1)
    y = chart.outcomes(peak.centre + peak.width * xp.sinh(t))[0]
    logs = xp.concatenate([sites.log_densities(y)[:, None], sites.nudged_log_densities(y)], axis=1)
    steps = xp.abs(xp.diff(xp.maximum(logs, -1e4).reshape(*logs.shape[:2], -1, 5)))
    steepest = steps.max(axis=-1)
    is_jump = (steepest[:, 0] > thresholds.LEAST_JUMP) & (lengths < thresholds.JUMP_PANEL)
    is_jump = is_jump & (steps[:, 0].sum(axis=-1) < 1.01 * steepest[:, 0])  # it is all in one step
    return (is_jump & (steepest < steepest[:, :1] / 2).any(axis=1)).any(axis=1)


def _find_peaks(sites: Sites, chart: Chart, scan: Array, logs: Array) -> Peak:
    """(lanes, peaks): zoom in on the scan's highest local maxima, and on the hints."""
    padded = xp.pad(logs, ((0, 0), (1, 1)), constant_values=-np.inf)
    summits = xp.where((logs > padded[:, :-2]) & (logs >= padded[:, 2:]), logs, -np.inf)
    highest, hints = largest(summits, _SCANNED_PEAKS), chart.hints(sites)
    seeds = xp.hstack([gather(scan, highest), hints])
    tops = xp.hstack([gather(summits, highest), chart.log_densities(sites, hints)])
    x, at, slack = scan[:, None], seeds[..., None], xp.abs(seeds[..., None]) + 1
    low = row_max(xp.where(x < at, x, at - slack))[..., 0]
    high = row_min(xp.where(x > at, x, at + slack))[..., 0]
    owners = np.arange(len(sites)).repeat(seeds.shape[1])
    starts = (each.reshape(-1, 1) for each in (seeds, tops, low, high))
    peaks = zoom(sites.take(owners), chart.take(owners), *starts)
    peaks = jax.tree.map(lambda leaf: leaf.reshape(seeds.shape), peaks)
    # From a hint on a slope, the zoom only runs into the end of its bracket.
    is_at_end = xp.minimum(peaks.centre - low, high - peaks.centre) < (high - low) / 20
    is_slope = (
        is_at_end & (np.arange(seeds.shape[1]) >= _SCANNED_PEAKS) & (peaks.log_density > tops)
    )
    return peaks._replace(log_density=xp.where(is_slope, -np.inf, peaks.log_density))


def _steps(peak: Peak, x: Array) -> Array:
    """The variable t that is bisected, where x = centre + width sinh(t)."""
    return xp.arcsinh((x - peak.centre) / peak.width)


def _integer_cuts(chart: Chart, scan: Array, logs: Array, main: Peak, peaks: Peak) -> Array:
    """Equal panels whose length is a power of 2, over every integer that the scan says matters."""
    distances = xp.abs(scan - main.centre)
    near = row_max(xp.where(logs + xp.log1p(distances) > -_NEGLIGIBLE_INTEGER, distances, 0.0))
    around = xp.abs(peaks.centre - main.centre) + 40 * peaks.width
    reach = xp.maximum(1.2 * near + 40 * main.width, row_max(xp.where(around < np.inf, around, 0)))
    first = xp.maximum(xp.floor(main.centre - reach), chart.low)
    span = xp.clip(xp.minimum(main.centre + reach, chart.high) - first, 127, 2.0**52 - 1)
    return first + xp.ldexp(1.0, xp.frexp(span)[1]) * np.linspace(0, 1, FIRST_PANELS + 1)


def _panel_sums(
    sites: Sites, chart: Chart, integrand: _Integrand, left: Array, right: Array
) -> tuple[Array, Array]:
    """The sums of panels (lanes, panels), and the errors of their first row and their diagonal."""
    lengths, peak = (right - left)[..., None], take(integrand.peak, (..., None))
    if chart.discrete:
        (table, null_rules), strides = romberg_sums(), lengths / (PANEL_NODES - 1)
        x, log_steps = left[..., None] + strides * np.arange(PANEL_NODES), np.zeros(())
        weights = xp.take(table, xp.frexp(strides[..., 0])[1] - 1, axis=0, mode="clip")
        weights = weights + 0.5 * (x == integrand.first_cut[..., None])
        null_scale = xp.where(strides > 1, lengths, 0.0)
    else:
        nodes, weights, null_rules = clenshaw_curtis()
        t, weights, null_scale = left[..., None] + lengths * nodes, lengths * weights, lengths
        x, log_steps = peak.centre + peak.width * xp.sinh(t), xp.log(peak.width * xp.cosh(t))
    y, log_slope = chart.outcomes(x.reshape(len(x), -1))
    logs, scores, _ = sites.scores(y)
    log_weights = (logs + log_slope - integrand.log_scale).reshape(x.shape) + log_steps
    scores = (scores - integrand.origin[..., None]).reshape(len(x), -1, *x.shape[1:])
    terms = root_terms(log_weights, scores.swapaxes(1, 2))
    products = xp.concatenate([terms * terms[..., :1, :], terms * terms], axis=-2)
    errors = xp.abs(matmul(products, null_rules.T)).sum(axis=-1) * null_scale
    # No rule can see a peak that is much narrower than its panel.
    anchors, sizes = integrand.anchors[:, None], integrand.sizes[:, None]
    holds = (left[..., None] <= anchors + sizes / 4) & (right[..., None] >= anchors - sizes / 4)
    is_too_wide = (holds & (lengths > sizes)).any(axis=-1, keepdims=True)
    return outer_sum(terms, weights), xp.where(is_too_wide, np.inf, errors)
