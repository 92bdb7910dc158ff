"""The cheap pass over one-dimensional outcomes: one fixed rule around one peak.

It converges fast for a smooth density, and it knows when it has not: every other node gives a
second estimate, and the end nodes must contribute nothing.
"""

from typing import NamedTuple

import numpy as np

from jaxpost.core import thresholds
from jaxpost.information.search import Chart, Peak, find_peak, row_max, row_min
from jaxpost.information.sites import Sites
from jaxpost.information.sums import Sums, diagonal_of, finite_max, outer_sum, relative, root_terms
from jaxpost_kernels.arrays import Array, gather, held_constant, pick, xp
from jaxpost_kernels.rules import PANEL_NODES, romberg_weights

NODES, INTEGER_NODES = 128, 256
_RUNGS = np.array([1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 11, 12, 13.5])
_HEAVY_FROM_RUNG, _HEAVY_WIDTH, _LIGHT_WIDTH = 4.5, 0.6, 1.5
_PANEL = PANEL_NODES - 1


class Cover(NamedTuple):
    """The positions centre + width * stretch(t) that cover a density's mass, as t spans `reach`."""

    chart: Chart
    peak: Peak
    reach: Array
    """(lanes, 2)."""

    @staticmethod
    def of(sites: Sites, window: Array | None) -> "Cover":
        """The cover of each support or window. Derivatives hold it still, which is exact."""
        sites = held_constant(sites)
        chart = Chart.of(sites, held_constant(window))
        peak = find_peak(sites, chart)
        return Cover(chart, *_suited_to_tails(peak, _reach(sites, chart, peak)))

    def position(self, fractions: Array) -> tuple[Array, Array]:
        """The x that lies each fraction of the way along, and its slope in the fraction."""
        first, length = self.reach[:, :1], xp.diff(self.reach)
        offsets, slopes = _stretch(first + length * fractions)
        return self.peak.centre + self.peak.width * offsets, self.peak.width * length * slopes

    def evenly(self, count: int) -> tuple[Array, Array]:
        """The nodes of the trapezoid rule, and the logs of their weights.

        Integers are consecutive if those cover the mass. Otherwise they have a stride, which suits
        a wide bell.
        """
        if not self.chart.discrete:
            x, slopes = self.position(np.linspace(0, 1, count))
            return x, xp.log(slopes / (count - 1))
        first, last = self.integer_ends()
        stride = xp.maximum(xp.round((last - first) / (count - 1) + 0.2), 1)
        spare = xp.maximum(stride * (count - 1) - (last - first), 0)
        start = xp.maximum(xp.floor(first - spare / 2), self.chart.low)
        return start + stride * np.arange(count), xp.log(stride)

    def integer_ends(self) -> tuple[Array, Array]:
        """The first and the last position, within the bounds."""
        ends = xp.clip(self.position(np.array([0.0, 1.0]))[0], self.chart.low, self.chart.high)
        return ends[:, :1], ends[:, 1:]


class _Rule(NamedTuple):
    """Nodes (lanes, nodes), and what tells the error of a sum over them."""

    x: Array
    log_steps: Array
    contrast: Array
    """The factors that give the sum less that of a rule with every other node."""
    is_end: Array
    """The nodes that are known to be ends of the support."""

    @staticmethod
    def of(cover: Cover) -> "_Rule":
        chart = cover.chart
        count = INTEGER_NODES if chart.discrete else NODES
        (x, log_steps), signs = cover.evenly(count), (-1.0) ** np.arange(count)
        if not chart.discrete:
            return _Rule(x, log_steps, signs, np.False_)
        is_complete = log_steps == 0
        even = x, log_steps, xp.where(is_complete, 0.0, signs)
        # A stride would miss how a long-tailed count begins, so there the spacing starts from 1.
        first, last = cover.integer_ends()
        is_graded = ~is_complete & (first <= chart.low) & (last < chart.high)
        x, log_steps, contrast = (
            xp.where(is_graded, *pair) for pair in zip(_graded(first, last), even, strict=True)
        )
        is_end = (x == chart.low) & (is_complete | is_graded) | (x == chart.high) & is_complete
        return _Rule(x, log_steps, contrast, is_end)

    def sums(self, log_weights: Array, terms: Array) -> tuple[Array, Array]:
        """Σ v vᵀ over `root_terms`, and its relative error."""
        moments, is_alive = outer_sum(terms), log_weights > -np.inf
        beside = xp.pad(is_alive, ((0, 0), (1, 1)))
        is_rim = is_alive & ~(beside[:, :-2] & beside[:, 2:]) & ~self.is_end
        leak = thresholds.TAIL_LEAK * xp.einsum("lkn,lkn,ln->lk", terms, terms, 1.0 * is_rim)
        leak = xp.where(leak == 0, 0.0, leak / diagonal_of(moments)).max(axis=1)
        return moments, relative(outer_sum(terms, self.contrast), moments) + leak


def quick_log_mass(sites: Sites, window: Array) -> tuple[Array, Array]:
    """The log-probability of a window in each lane, and its error."""
    cover = Cover.of(sites, window)
    rule = _Rule.of(cover)
    log_weights = cover.chart.log_densities(sites, rule.x) + rule.log_steps
    log_scale = finite_max(log_weights)
    mass, error = rule.sums(log_weights, xp.exp((log_weights - log_scale[:, None]) / 2)[:, None])
    return log_scale + xp.log(mass[:, 0, 0]), error


def quick_sums(sites: Sites, window: Array | None) -> Sums:
    """The sums over each support, or over a window of it."""
    cover = Cover.of(sites, window)
    rule = _Rule.of(cover)
    y, log_slope = cover.chart.outcomes(rule.x)
    logs, scores, _ = sites.scores(y)
    log_weights = logs + log_slope + rule.log_steps
    log_scale = finite_max(log_weights)
    origin = np.zeros(scores.shape[:2])
    if window is not None:  # there the score can be far from 0 and nearly constant
        origin = held_constant(pick(scores, log_weights.argmax(axis=1)[:, None]))
        scores = scores - origin[..., None]
    terms = root_terms(log_weights - log_scale[:, None], scores)
    sums = Sums.smooth(log_scale, *rule.sums(log_weights, terms))._replace(origin=origin)
    if cover.chart.discrete:
        return sums
    is_alive, index = log_weights > -np.inf, np.arange(NODES, dtype=float)
    ends = xp.hstack([row_min(xp.where(is_alive, index, NODES - 1)), row_max(is_alive * index)])
    outermost = (gather(values, ends.astype(int)) for values in (y, logs))
    return sums._replace(jumps_at=mark_jumps(cover.chart, cover.peak, *outermost))


def mark_jumps(chart: Chart, peak: Peak, ends: Array, log_densities: Array) -> Array:
    """The outermost outcomes if the density there is a visible part of the peak's; else NaN."""
    log_peak = peak.log_density - chart.outcomes(peak.centre)[1]
    return xp.where(log_densities > log_peak - thresholds.VISIBLE_JUMP, ends, np.nan)


def _stretch(t: Array) -> tuple[Array, Array]:
    """sinh(3 sinh(t/3)) and its slope: gentle enough for a normal, and wide enough for a Cauchy."""
    rising = xp.exp(t / 3)
    falling = 1 / rising
    outer = xp.exp(1.5 * (rising - falling))
    inverse = 1 / outer
    return (outer - inverse) / 2, (outer + inverse) * (rising + falling) / 4


def _reach(sites: Sites, chart: Chart, peak: Peak) -> Array:
    """The range of t, on each side one rung beyond the last that still has weight."""
    offsets, slopes = _stretch(np.append(-_RUNGS, _RUNGS))
    logs = chart.log_densities(sites, peak.centre + peak.width * offsets) + np.log(slopes)
    matters = (logs > peak.log_density - thresholds.NEGLIGIBLE_OUTCOMES).reshape(len(logs), 2, -1)
    following = np.append(_RUNGS[1:], _RUNGS[-1])
    return xp.where(matters, following, _RUNGS[0]).max(axis=-1) * np.array([-1, 1])


def _suited_to_tails(peak: Peak, reach: Array) -> tuple[Peak, Array]:
    """The same range, with nodes crowded at a sharp core or spread out towards a steep flank."""
    factor = xp.where(row_min(xp.abs(reach)) > _HEAVY_FROM_RUNG, _HEAVY_WIDTH, _LIGHT_WIDTH)
    offsets = _stretch(reach)[0] / factor
    return peak._replace(width=peak.width * factor), 3 * xp.arcsinh(xp.arcsinh(offsets) / 3)


def _graded(first: Array, last: Array) -> tuple[Array, Array, Array]:
    """A Romberg rule on panels of integers whose strides grow from 1: a `_Rule`'s first fields."""
    panels = INTEGER_NODES // _PANEL
    # The strides are rounded down, and the last two panels alone then reach past the end.
    widest = xp.clip(xp.ceil(xp.log2((last - first) / (2 * _PANEL - 1))), 0, 48)
    powers = xp.floor(
        xp.nan_to_num(widest) * (np.arange(panels) - 1).clip(0, panels - 3) / (panels - 3)
    )
    strides = xp.exp2(powers).round()
    starts = first + _PANEL * (xp.cumsum(strides, axis=1) - strides)
    x = starts[..., None] + strides[..., None] * np.arange(_PANEL)

    def joined(table: np.ndarray) -> Array:
        """Each panel takes over the last node of the one before it. The first counts in full."""
        own = xp.take(table, powers.astype(int), axis=0)
        inherited = xp.concatenate([xp.full_like(first, 0.5), own[:, :-1, -1]], axis=1)
        return (own[..., :-1] + inherited[..., None] * (np.arange(_PANEL) == 0)).reshape(len(x), -1)

    fine, coarse = map(joined, romberg_weights())
    return x.reshape(len(x), -1), xp.log(fine), 1 - coarse / fine
