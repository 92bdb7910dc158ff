"""Finding where a one-dimensional density has its mass, from the log-density alone."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.domains import Integers, Interval
from jaxpost.core.trees import pytree, static
from jaxpost.information.site import Site

_PEAK_DROP = 2.0
_ZOOM_STEPS = (np.arange(16) + 0.5) / 16
_MOST_ZOOMS = 24


@pytree
class Chart:
    """A map from the real line onto the outcomes between two bounds, either possibly infinite.

    Each finite bound is approached exponentially, which turns a power law there into a light tail.
    For integers, the bounds are included and the map is plain rounding.
    """

    low: Array
    high: Array
    discrete: bool = static()

    @staticmethod
    def of(site: Site, window: Array | None) -> "Chart":
        """The chart of the site's support, within the cell (window[0], window[1]] if given."""
        support = site.support
        assert isinstance(support, Interval | Integers)
        low, high = jnp.asarray(support.low, float), jnp.asarray(support.high, float)
        if window is not None:
            first = jnp.floor(window[0]) + 1 if support.discrete else window[0]
            low, high = jnp.maximum(low, first), jnp.minimum(high, window[1])
        if support.discrete:
            low, high = jnp.ceil(low), jnp.floor(high)
        return Chart(low, high, support.discrete)

    def outcomes(self, x: Array) -> tuple[Array, Array]:
        """y, and log dy/dx, which is -inf where y is not between the bounds."""
        low, high = self.low, self.high
        if self.discrete:
            y = jnp.round(x)
            return y, jnp.where((y >= low) & (y <= high), 0.0, -jnp.inf)
        has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
        both, either = has_low & has_high, has_low | has_high
        exponent = jnp.where(both, -jnp.abs(x), jnp.where(has_low, x, -x))
        gap = jnp.exp(exponent)
        log_slope = exponent + jnp.where(both, jnp.log(high - low) - 2 * jnp.log1p(gap), 0.0)
        gap = jnp.where(both, (high - low) * gap / (1 + gap), gap)
        y = jnp.where(jnp.where(both, x < 0, has_low), low + gap, high - gap)
        y = jnp.where(either, y, x)
        return y, jnp.where((y > low) & (y < high), jnp.where(either, log_slope, 0.0), -jnp.inf)

    def position(self, y: Array) -> Array:
        """The x of an outcome."""
        if self.discrete:
            return jnp.round(y)
        has_low, has_high = jnp.isfinite(self.low), jnp.isfinite(self.high)
        up = jnp.where(has_low, jnp.log(y - self.low), 0.0)
        down = jnp.where(has_high, jnp.log(self.high - y), 0.0)
        return jnp.where(has_low | has_high, up - down, y)

    def scan(self, half: int) -> Array:
        """2 half + 1 increasing positions, which reach over every scale that float64 resolves."""
        steps = np.arange(-half, half + 1) / half
        wide, logarithmic = np.sinh(40 * steps), np.sinh(6.5 * steps)
        if not self.discrete:
            return jnp.where(jnp.isfinite(self.low) | jnp.isfinite(self.high), logarithmic, wide)
        start = jnp.where(jnp.isfinite(self.low), self.low, jnp.minimum(self.high, 0))
        from_low = start + np.round(np.sinh(18 * (steps + 1)))
        return jnp.minimum(
            jnp.where(jnp.isfinite(self.low), from_low, start + wide.round()), self.high
        )

    def heights(self, site: Site, x: Array) -> Array:
        """The log-density of x."""
        y, log_slope = self.outcomes(x)
        return site.log_densities(y) + log_slope


class Peak(NamedTuple):
    """A local maximum of the density of x, and about one sd of the mass around it."""

    centre: Array
    height: Array
    width: Array


def find_peak(site: Site, chart: Chart) -> Peak:
    """The peak under the highest point of a coarse scan."""
    hints = jnp.nan_to_num(chart.position(site.hints), posinf=0, neginf=0)
    x = jnp.concatenate([chart.scan(20), hints])
    heights = chart.heights(site, x)
    top = heights.max()
    best = jnp.where(heights == top, x, -jnp.inf).max()
    return zoom(site, chart, best, top, *_bracket(x, heights, best, top, x.min() - 1, x.max() + 1))


def zoom(site: Site, chart: Chart, best: Array, top: Array, low: Array, high: Array) -> Peak:
    """Narrow [low, high] around its highest point until the peak fills a fair part of it."""
    State = tuple[Array, Array, Array, Array, Array, Array]

    def narrow(state: State) -> State:
        best, top, low, high, _, count = state
        x = low + (high - low) * _ZOOM_STEPS
        x = jnp.round(x) if chart.discrete else x
        heights = chart.heights(site, x)
        highest = heights.max()
        best = jnp.where(highest > top, jnp.where(heights == highest, x, -jnp.inf).max(), best)
        top = jnp.maximum(top, highest)
        new_low, new_high = _bracket(x, heights, best, top, low, high)
        return best, top, new_low, new_high, new_high - new_low < 0.4 * (high - low), count + 1

    start = (best, top, low, high, jnp.isfinite(top), jnp.asarray(0))
    best, top, low, high, _, _ = lax.while_loop(
        lambda s: s[4] & (s[5] < _MOST_ZOOMS), narrow, start
    )
    return Peak(best, top, jnp.maximum((high - low) / 5, 0.4 * chart.discrete))


def _bracket(
    x: Array, heights: Array, best: Array, top: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """The nearest points on each side of the best one that lie clearly below it."""
    fallen = heights < top - _PEAK_DROP
    return jnp.where(fallen & (x < best), x, low).max(), jnp.where(
        fallen & (x > best), x, high
    ).min()
