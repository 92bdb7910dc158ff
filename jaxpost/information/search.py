"""Finding where a one-dimensional density has its mass, from the log-density alone.

Arrays are (lanes, nodes), and a value of which each lane has one is (lanes, 1).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxpost.core.trees import pytree, static
from jaxpost.information.sites import Sites
from jaxpost_kernels.arrays import Array, is_jax, iterate, xp

_PEAK_DROP = 2.0  # a normal's log-density falls so far within 2 sds
_ZOOM_STEPS = (np.arange(16) + 0.5) / 16
_MOST_ZOOMS = 24


@pytree
class Chart:
    """A change of variable from the real line to the outcomes between two bounds.

    Each finite bound is approached exponentially, which turns a power law there into a light tail.
    For integers, the bounds are included and the map is plain rounding.
    """

    low: Array
    high: Array
    """The bounds, which may be infinite, and have one row if every lane shares them."""
    discrete: bool = static()

    @staticmethod
    def of(sites: Sites, window: Array | None) -> "Chart":
        """The chart of each support, within any window (lanes, 2) that excludes its lower end."""
        (low, high), discrete = sites.bounds(), sites.traits.discrete
        if window is not None:
            first = xp.floor(window[:, :1]) + 1 if discrete else window[:, :1]
            low, high = xp.maximum(low, first), xp.minimum(high, window[:, 1:])
        return Chart(xp.ceil(low), xp.floor(high), True) if discrete else Chart(low, high, False)

    def take(self, lanes: Any) -> "Chart":
        """The charts of some lanes."""
        low, high = (end if len(end) == 1 else end[lanes] for end in (self.low, self.high))
        return Chart(low, high, self.discrete)

    def outcomes(self, x: Array) -> tuple[Array, Array]:
        """y, and log dy/dx, which is -inf where y is not between the bounds."""
        low, high = self.low, self.high
        if self.discrete:
            y = xp.round(x)
            return y, xp.where((y >= low) & (y <= high), 0.0, -np.inf)
        has_low, has_high = xp.isfinite(low), xp.isfinite(high)

        def between_two() -> tuple[Array, Array]:
            gap = xp.exp(-xp.abs(x))
            log_slope = xp.log(high - low) - xp.abs(x) - 2 * xp.log1p(gap)
            gap = (high - low) * gap / (1 + gap)
            return xp.where(x < 0, low + gap, high - gap), log_slope

        def beyond_one() -> tuple[Array, Array]:
            sign = xp.where(has_low, 1.0, -1.0)
            return xp.where(has_low, low, high) + sign * xp.exp(sign * x), sign * x

        def bounded() -> tuple[Array, Array]:
            return _either(has_low & has_high, between_two, beyond_one)

        y, log_slope = _either(has_low | has_high, bounded, lambda: (x, 0.0))
        return y, xp.where((y > low) & (y < high), log_slope, -np.inf)

    def position(self, y: Array) -> Array:
        """The x of outcomes."""
        if self.discrete:
            return xp.round(y)
        has_low, has_high = xp.isfinite(self.low), xp.isfinite(self.high)
        up = xp.where(has_low, xp.log(y - self.low), 0.0)
        down = xp.where(has_high, xp.log(self.high - y), 0.0)
        return xp.where(has_low | has_high, up - down, y)

    def scan(self, half: int, lanes: int) -> Array:
        """2 half + 1 increasing positions, which reach over every scale that float64 resolves."""
        steps = np.arange(-half, half + 1) / half
        wide, logarithmic, has_low = (
            np.sinh(40 * steps),
            np.sinh(6.5 * steps),
            xp.isfinite(self.low),
        )
        if self.discrete:
            start = xp.where(has_low, self.low, xp.minimum(self.high, 0))
            offsets = xp.where(has_low, np.round(np.sinh(18 * (steps + 1))), wide.round())
            x = xp.minimum(start + offsets, self.high)
        else:
            x = xp.where(has_low | xp.isfinite(self.high), logarithmic, wide)
        return xp.broadcast_to(x, (lanes, len(steps)))

    def hints(self, sites: Sites) -> Array:
        """The positions of the sites' hints."""
        return xp.nan_to_num(self.position(sites.hints), posinf=0, neginf=0)

    def log_densities(self, sites: Sites, x: Array) -> Array:
        """The log-density of x."""
        y, log_slope = self.outcomes(x)
        return sites.log_densities(y) + log_slope


class Peak(NamedTuple):
    """A local maximum of the density of x, and about one sd of the mass around it."""

    centre: Array
    log_density: Array
    width: Array


class _Bracket(NamedTuple):
    best: Array
    top: Array
    low: Array
    high: Array
    has_shrunk: Array


def find_peak(sites: Sites, chart: Chart) -> Peak:
    """The peak under the highest point of a coarse scan."""
    x = xp.concatenate([chart.scan(20, len(sites)), chart.hints(sites)], axis=1)
    logs = chart.log_densities(sites, x)
    top = row_max(logs)
    best = row_max(xp.where(logs == top, x, -np.inf))
    return zoom(
        sites, chart, best, top, *_around(x, logs, best, top, row_min(x) - 1, row_max(x) + 1)
    )


def zoom(sites: Sites, chart: Chart, best: Array, top: Array, low: Array, high: Array) -> Peak:
    """Narrow [low, high] around its highest point, until the peak fills a fair part of it."""

    def narrow(old: _Bracket, lanes: Array) -> _Bracket:
        x = old.low + (old.high - old.low) * _ZOOM_STEPS
        x = xp.round(x) if chart.discrete else x
        logs = chart.take(lanes).log_densities(sites.take(lanes), x)
        highest = row_max(logs)
        best = xp.where(highest > old.top, row_max(xp.where(logs == highest, x, -np.inf)), old.best)
        top = xp.maximum(old.top, highest)
        low, high = _around(x, logs, best, top, old.low, old.high)
        return _Bracket(best, top, low, high, high - low < 0.4 * (old.high - old.low))

    start = _Bracket(best, top, low, high, xp.isfinite(top))
    end = iterate([narrow], start, lambda bracket, _: bracket.has_shrunk[:, 0], _MOST_ZOOMS)
    return Peak(end.best, end.top, xp.maximum((end.high - end.low) / 5, 0.4 * chart.discrete))


def row_max(values: Array) -> Array:
    """The maximum along the last axis, which is kept."""
    return values.max(axis=-1, keepdims=True)


def row_min(values: Array) -> Array:
    """The minimum along the last axis, which is kept."""
    return values.min(axis=-1, keepdims=True)


def _around(
    x: Array, logs: Array, best: Array, top: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """The nearest points on each side of the best one that lie clearly below it."""
    has_fallen = logs < top - _PEAK_DROP
    below, above = (
        xp.where(has_fallen & (x < best), x, low),
        xp.where(has_fallen & (x > best), x, high),
    )
    return row_max(below), row_min(above)


_Pair = tuple[Array, Array]


def _either(mask: Array, if_set: Callable[[], _Pair], otherwise: Callable[[], _Pair]) -> _Pair:
    """Choose between two pairs of arrays. If one is known to serve every lane, compute only it."""
    if not is_jax(mask) and (mask.all() or not mask.any()):
        return if_set() if mask.all() else otherwise()
    first, second = (xp.where(mask, *pair) for pair in zip(if_set(), otherwise(), strict=True))
    return first, second
