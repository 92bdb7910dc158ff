"""Drawing a one-dimensional outcome from its density alone, on the nodes of the quick rule."""

import numpy as np

from jaxpost.core import thresholds
from jaxpost.information.quick import Cover
from jaxpost.information.sites import Sites
from jaxpost_kernels.arrays import Array, computed_once, count_below, gather, logsumexp, matmul, xp
from jaxpost_kernels.curves import Cumulative, roots_of

NODES, PROPOSALS = 384, 4
_RUN = 16


def inverted(sites: Sites, areas: Array, spare: Array | None = None) -> Array:
    """Outcomes at uniform areas (lanes, draws), or NaN where the density's mass is not found.

    With `spare` uniforms (lanes, `PROPOSALS`, 4), each lane has one draw to make, which does not
    repay a fine table. Censoring is left out.
    """
    kept, (sites, cuts), window = sites.traits.kept, sites.underlying(), None
    if kept is not None:
        ends = xp.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        window = ends[:, np.flatnonzero(kept)[[0, -1]] + [0, 1]]
    if sites.traits.listed is not None:
        listed = np.array([sites.traits.listed])
        logs = sites.log_densities(listed)
        if window is not None:
            logs = xp.where((listed > window[:, :1]) & (listed <= window[:, 1:]), logs, -np.inf)
        outcomes = xp.take(listed[0], _chosen(logs, areas)[0])
    else:
        cover = Cover.of(sites, window)
        chart, (nodes, log_steps) = cover.chart, cover.evenly(NODES)
        logs = computed_once(chart.log_densities(sites, nodes) + log_steps)
        if chart.discrete:
            # A node that stands for a stride of integers is spread evenly over them.
            (index, within), stride = _chosen(logs, areas), nodes[:, 1:2] - nodes[:, :1]
            x = xp.clip(gather(nodes, index) + (within - 0.5) * stride, chart.low, chart.high)
        elif spare is None:
            x = cover.position(Cumulative.of(roots_of(logs)).quantile(areas))[0]
        else:
            x = _by_metropolis(sites, cover, logs, spare)
        outcomes = chart.outcomes(x)[0]
    log_mass = logsumexp(logs)[:, None]
    is_whole = xp.abs(log_mass) < thresholds.INVERTED_MASS if window is None else log_mass > -np.inf
    return xp.where(is_whole, outcomes, np.nan)


def _by_metropolis(sites: Sites, cover: Cover, logs: Array, uniforms: Array) -> Array:
    """Proposals from the polygon through the nodes, each of which may replace the one before.

    The polygon is off by about 1e-3, and every such step multiplies the error by as much again.
    """
    areas, left, right, acceptance = xp.moveaxis(uniforms, -1, 0)
    place = xp.clip(_chosen(logs, areas)[0] + left - right, 0, NODES - 1)
    cell = xp.clip(place.astype(int), 0, NODES - 2)
    low, high = (xp.exp(gather(logs, cell + k) - logs.max(axis=1, keepdims=True)) for k in (0, 1))
    x, slopes = cover.position(place / (NODES - 1))
    proposed = low + (place - cell) * (high - low)
    log_weights = cover.chart.log_densities(sites, x) + xp.log(slopes / proposed)
    current, log_weight = x[:, 0], log_weights[:, 0]
    for k in range(1, PROPOSALS):
        moves = log_weights[:, k] > log_weight + xp.log(acceptance[:, k])
        current = xp.where(moves, x[:, k], current)
        log_weight = xp.where(moves, log_weights[:, k], log_weight)
    return current[:, None]


def _chosen(logs: Array, areas: Array) -> tuple[Array, Array]:
    """The node that each area (lanes, k) falls in, and how far through its mass."""
    # First a run of nodes, then a node within it: a running sum over all of them is far slower.
    lanes, count = logs.shape
    masses = xp.pad(xp.exp(logs - logs.max(axis=1, keepdims=True)), ((0, 0), (0, -count % _RUN)))
    masses = masses.reshape(lanes, -1, _RUN)
    run, within = _among(matmul(masses, np.ones(_RUN)), areas)
    index, within = _among(masses[np.arange(lanes)[:, None], run], within[..., None])
    return xp.minimum(run * _RUN + index[..., 0], count - 1), within[..., 0]


def _among(masses: Array, areas: Array) -> tuple[Array, Array]:
    ends = matmul(masses[..., None, :], np.triu(np.ones((masses.shape[-1],) * 2)))[..., 0, :]
    areas = areas * ends[..., -1:]
    index = count_below(ends[..., :-1], areas) if ends.shape[-1] > 1 else xp.zeros_like(areas, int)
    within = 1 - (gather(ends, index) - areas) / gather(masses, index)
    return index, xp.clip(within, 1e-12, 1 - 1e-12)
