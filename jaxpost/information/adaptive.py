"""The thorough pass over one-dimensional outcomes: find every peak, then bisect the worst panels.

It handles what the quick pass cannot: kinks, jumps, several modes, hidden edges and long tails.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.information import edges
from jaxpost.information.quick import mark_jumps
from jaxpost.information.search import Chart, Peak, zoom
from jaxpost.information.site import Site, Sums, outer_sum, relative, root_terms
from jaxpost_kernels.rules import PANEL_NODES, clenshaw_curtis, romberg_sums

_TARGET = 2e-9
_SPLITS = 4  # panels bisected in each round
_MOST_ROUNDS = 72
_SCANNED_PEAKS = 6
_FIRST_CUTS = np.array([-np.inf, -12, -4, -1.5, 0, 1.5, 4, 12, np.inf])


class _Nodes(NamedTuple):
    """A rule on some panels. Arrays are (panels, nodes)."""

    x: Array
    log_slope: Array | float
    weights: Array
    null_rules: np.ndarray
    null_scale: Array


Rule = Callable[[Array, Array], _Nodes]


def adaptive_sums(site: Site, window: Array | None) -> Sums:
    """Sums over the support or a cell of it. Not differentiable, and not meant for `vmap`."""
    chart = Chart.of(site, window)
    chart = chart if chart.discrete else edges.tightened(site, chart)
    scan = chart.scan(512)
    heights = chart.heights(site, scan)
    peaks = _find_peaks(site, chart, scan, heights)
    masses = peaks.height + jnp.log(peaks.width)
    main = jax.tree.map(lambda leaf: leaf[jnp.argmax(masses)], peaks)
    found = jnp.isfinite(main.height)
    log_scale = jnp.where(found, masses.max(), 0.0)
    # A peak that is negligible needs no panel of its own.
    peaks = peaks._replace(width=jnp.where(masses > log_scale - 60, peaks.width, jnp.inf))

    if chart.discrete:
        cuts = _integer_cuts(chart, scan, heights - log_scale, main, peaks)
        outer = jnp.stack([cuts[0], cuts[-1]])
        rule, anchors, sizes = _integer_rule(cuts), peaks.centre, 16 * jnp.maximum(peaks.width, 1)
    else:
        limits = edges.limits(chart, main)
        outer = limits.outcomes.ravel()
        cuts = jnp.clip(_FIRST_CUTS, *_steps(main, chart.position(limits.outcomes[:, 0])))
        rule, anchors = _continuous_rule(main), _steps(main, peaks.centre)
        sizes = 12 * peaks.width / (main.width * jnp.cosh(anchors))
    logs, scores = site.scores(jnp.append(outer, chart.outcomes(main.centre)[0]))
    origin = jnp.zeros(len(scores)) if window is None else scores[:, -1]
    logs, scores = logs[:-1], scores[:, :-1] - origin[:, None]

    def evaluate(left: Array, right: Array) -> tuple[Array, Array]:
        moments, errors = _panel_sums(site, chart, rule(left, right), origin, log_scale)
        holds = (left[:, None] <= anchors[None] + sizes / 4) & (
            right[:, None] >= anchors[None] - sizes / 4
        )
        too_wide = (holds & ((right - left)[:, None] > sizes[None])).any(axis=1)
        # No rule can see a peak that is much narrower than its panel.
        return moments, jnp.where(too_wide[:, None, None], jnp.inf, errors)

    moments, error, bounds = _refine(evaluate, cuts, len(scores) + 1, found)
    if chart.discrete:
        open_ended = jnp.stack([chart.low < outer[0], chart.high > outer[1]])
        spans = jnp.where(open_ended, jnp.log(jnp.abs(outer - main.centre)), -jnp.inf)
        error += 30 * relative(outer_sum(root_terms(logs + spans - log_scale, scores)), moments)
        return Sums(log_scale, moments, origin, error, jnp.asarray(False), jnp.full(2, jnp.nan))
    tail_logs = logs.reshape(2, 4) + jnp.log(limits.distances) - log_scale
    spread = jnp.sqrt(jnp.diagonal(moments)[1:] / moments[0, 0])
    beyond, doubt, diverges = jax.vmap(edges.remainder, (0, 1, None))(
        tail_logs, scores.reshape(-1, 2, 4), spread
    )
    moments += beyond.sum(axis=0)
    error += relative(doubt.sum(axis=0), moments)
    jumps_at = mark_jumps(chart, main, limits.outcomes[:, 0], logs.reshape(2, 4)[:, 0])
    moves = _jump_moves(site, chart, main, bounds)
    return Sums(log_scale, moments, origin, error, diverges.any(), jumps_at, moves)


def _jump_moves(site: Site, chart: Chart, peak: Peak, bounds: Array) -> Array:
    """Whether the narrowest panels hold a jump in the density that a change of parameter moves.

    Two such jumps can cancel in the mean score.
    """
    lengths = bounds[:, 1] - bounds[:, 0]
    narrowest = lax.top_k(-jnp.where(lengths > 0, lengths, jnp.inf).astype(jnp.float32), 16)[1]
    t = bounds[narrowest, :1] + lengths[narrowest, None] * np.linspace(0, 1, 5)[None]
    y = chart.outcomes(peak.centre + peak.width * jnp.sinh(t).ravel())[0]
    logs = jnp.maximum(site.nudged_log_densities(y), -1e4).reshape(-1, *t.shape)
    steps = jnp.abs(jnp.diff(logs))
    largest = steps.max(axis=-1)
    is_jump = (largest[0] > 1e-3) & (steps[0].sum(axis=-1) < 1.01 * largest[0])
    return (is_jump & (lengths[narrowest] < 1e-5) & (largest < largest[:1] / 2).any(axis=0)).any()


def _find_peaks(site: Site, chart: Chart, scan: Array, heights: Array) -> Peak:
    """Zoom in on the scan's highest local maxima, and on the hints."""
    padded = jnp.pad(heights, 1, constant_values=-jnp.inf)
    summits = jnp.where((heights > padded[:-2]) & (heights >= padded[2:]), heights, -jnp.inf)
    tops, at = lax.top_k(summits, _SCANNED_PEAKS)
    hints = jnp.nan_to_num(chart.position(site.hints), posinf=0, neginf=0)
    seeds, tops = jnp.append(scan[at], hints), jnp.append(tops, chart.heights(site, hints))
    slack = jnp.abs(seeds) + 1
    low = jnp.where(scan[None] < seeds[:, None], scan[None], (seeds - slack)[:, None]).max(axis=1)
    high = jnp.where(scan[None] > seeds[:, None], scan[None], (seeds + slack)[:, None]).min(axis=1)
    peaks = jax.vmap(lambda *start: zoom(site, chart, *start))(seeds, tops, low, high)
    # From a hint on a slope, the zoom only runs into the end of its bracket.
    on_slope = jnp.minimum(peaks.centre - low, high - peaks.centre) < (high - low) / 20
    on_slope &= np.arange(len(seeds)) >= _SCANNED_PEAKS
    return peaks._replace(
        height=jnp.where(on_slope & (peaks.height > tops), -jnp.inf, peaks.height)
    )


def _steps(peak: Peak, x: Array) -> Array:
    """The variable t that is bisected, where x = centre + width sinh(t)."""
    return jnp.arcsinh((x - peak.centre) / peak.width)


def _continuous_rule(peak: Peak) -> Rule:
    nodes, weights, null_rules = clenshaw_curtis()

    def rule(left: Array, right: Array) -> _Nodes:
        length = (right - left)[:, None]
        t = left[:, None] + length * nodes[None]
        x, slope = peak.centre + peak.width * jnp.sinh(t), peak.width * jnp.cosh(t)
        return _Nodes(x, jnp.log(slope), length * weights[None], null_rules, length[:, 0])

    return rule


def _integer_cuts(chart: Chart, scan: Array, heights: Array, peak: Peak, peaks: Peak) -> Array:
    """Eight panels whose length is a power of 2, over every integer that the scan says matters."""
    matters = heights + jnp.log1p(jnp.abs(scan - peak.centre)) > -50
    near = jnp.abs(jnp.where(matters, scan, peak.centre) - peak.centre).max()
    around = jnp.abs(peaks.centre - peak.centre) + 40 * peaks.width
    reach = jnp.maximum(1.2 * near + 40 * peak.width, jnp.where(around < jnp.inf, around, 0).max())
    first = jnp.maximum(jnp.floor(peak.centre - reach), chart.low)
    span = jnp.clip(jnp.minimum(peak.centre + reach, chart.high) - first, 127, 2.0**52 - 1)
    return first + jnp.ldexp(1.0, jnp.frexp(span)[1]) * np.linspace(0, 1, 2 * _SPLITS + 1)


def _integer_rule(cuts: Array) -> Rule:
    table, null_rules = romberg_sums()

    def rule(left: Array, right: Array) -> _Nodes:
        stride = (right - left) / (PANEL_NODES - 1)
        x = left[:, None] + stride[:, None] * np.arange(PANEL_NODES)[None]
        weights = jnp.asarray(table)[jnp.frexp(stride)[1] - 1] + 0.5 * (x == cuts[0])
        return _Nodes(x, 0.0, weights, null_rules, jnp.where(stride > 1, 16 * stride, 0.0))

    return rule


def _panel_sums(
    site: Site, chart: Chart, nodes: _Nodes, origin: Array, log_scale: Array
) -> tuple[Array, Array]:
    """By panel: the sums, and (2, terms) errors of their first row and of their diagonal."""
    y, log_slope = chart.outcomes(nodes.x.ravel())
    logs, scores = site.scores(y)
    log_weights = logs + log_slope + jnp.ravel(nodes.log_slope) - log_scale
    terms = root_terms(log_weights, scores - origin[:, None])
    terms = terms.reshape(-1, *nodes.x.shape).swapaxes(0, 1)
    integrands = jnp.stack([terms * terms[:, :1], terms * terms], axis=1)
    errors = jnp.abs(jnp.matmul(integrands, nodes.null_rules.T, precision="highest")).sum(axis=-1)
    return outer_sum(terms, nodes.weights), errors * nodes.null_scale[:, None, None]


class _Panels(NamedTuple):
    bounds: Array
    moments: Array
    diagonals: Array
    errors: Array
    fresh: Array
    """The slots whose bounds are set, but whose sums are not yet."""
    error: Array
    rounds: Array


def _refine(
    evaluate: Callable[[Array, Array], tuple[Array, Array]], cuts: Array, terms: int, found: Array
) -> tuple[Array, Array, Array]:
    """The total over all panels, its relative error, and the panels' bounds."""
    first = 2 * _SPLITS
    capacity = first + _SPLITS * _MOST_ROUNDS

    def advance(panels: _Panels) -> _Panels:
        fresh = panels.fresh
        empty = jnp.isnan(panels.bounds[fresh, :1, None])
        new_moments, new_errors = (
            jnp.where(empty, 0.0, part) for part in evaluate(*panels.bounds[fresh].T)
        )
        diagonals = panels.diagonals.at[fresh].set(jnp.diagonal(new_moments, axis1=1, axis2=2))
        errors = panels.errors.at[fresh].set(new_errors)
        root = jnp.sqrt(diagonals.sum(axis=0))
        scale = jnp.stack([root * root[0], root * root])[None]
        shares = jnp.where(errors == 0, 0.0, errors / scale).max(axis=(1, 2))

        worst = lax.top_k(shares.astype(jnp.float32), _SPLITS)[1]
        left, right = panels.bounds[worst].T
        # A panel with no error may be too short to halve. It is redone beside an empty one.
        middle = jnp.where(shares[worst] > 0, (left + right) / 2, right)
        added = first + _SPLITS * panels.rounds + np.arange(_SPLITS)
        second = jnp.where((middle < right)[:, None], jnp.column_stack([middle, right]), jnp.nan)
        bounds = panels.bounds.at[worst, 1].set(middle).at[added].set(second)
        moments = panels.moments.at[fresh].set(new_moments)
        slots = jnp.concatenate([worst, added]).astype(fresh.dtype)
        return _Panels(bounds, moments, diagonals, errors, slots, shares.sum(), panels.rounds + 1)

    start = _Panels(
        jnp.full((capacity, 2), jnp.nan).at[:first].set(jnp.column_stack([cuts[:-1], cuts[1:]])),
        jnp.zeros((capacity, terms, terms)),
        jnp.zeros((capacity, terms)),
        jnp.zeros((capacity, 2, terms)),
        jnp.arange(first),
        jnp.where(found, jnp.inf, 0.0),
        jnp.asarray(0),
    )
    done = lax.while_loop(lambda p: (p.error > _TARGET) & (p.rounds < _MOST_ROUNDS), advance, start)
    return done.moments.sum(axis=0), done.error, done.bounds
