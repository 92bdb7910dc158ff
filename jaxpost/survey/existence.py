"""Whether a posterior is proper and has its moments, from how it falls along paths into its tails.

A finite probe proves nothing: it sees as far as float64 lets it, along the ridges that it follows.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.domains import Interval, is_infinite
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, first_cause
from jaxpost.survey.peaks import NEGLIGIBLE_DROP
from jaxpost.survey.ridges import Paths, Ridges, trace
from jaxpost.targets.target import Peak, Target

# A tail reach^-power has finite mass if the power is above 1.
_TOO_SLOW, _FAST_ENOUGH = 1.05, 1.3
_LEAST_REACH, _PLUNGE = 2.5, 12.0
_LEAST_RATE, _AMPLE_REACH = 0.3, 15.0
_BUMP = 1.0


class Tail(IntEnum):
    """The verdict on one path; a worse one is larger."""

    FALLS = 0
    UNCLEAR = 1
    ENDLESS = 2


class Probe(NamedTuple):
    """What the ridges say of one target."""

    ridges: Ridges
    cause: Any
    lacking: Any
    """(coordinates, sides, 2): whether the first and second moments diverge there."""
    bumpy: Any
    """Whether a ridge rises again while it still has mass, as it would towards another peak."""


def probe(target: Target, peak: Peak, commonest: Array) -> Probe:
    """Trace the ridges of one target, and judge them."""
    return judged(target.space, trace(target, peak, commonest))


def cut_where_unknown(ridges: Ridges) -> Ridges:
    """The ridges, trusted only as far as their heights are finite."""
    paths, index = ridges.paths, np.arange(ridges.distances.shape[-1])[None, None]
    finite = jnp.where(jnp.isfinite(paths.heights), index.size, index).min(axis=-1)
    return ridges._replace(paths=paths._replace(trusted=jnp.minimum(paths.trusted, finite)))


def judged(space: Space, ridges: Ridges) -> Probe:
    """What ridges say of propriety and moments."""
    paths = ridges.paths
    orders = np.arange(3)[:, None, None, None]
    growth = unbounded(space)[..., None] * paths.reach
    verdicts = jax.vmap(judge, (None, 0))(paths, orders * growth[None])
    worst = verdicts[0].max()
    cause = first_cause(
        (worst == Tail.ENDLESS, Cause.ENDLESS_TAIL), (worst == Tail.UNCLEAR, Cause.UNCLEAR_TAIL)
    )
    logs, index = ridges.log_marginals, np.arange(1, paths.reach.shape[-1])
    rises = (jnp.diff(logs) > _BUMP) & (logs[..., 1:] > logs[..., :1] - NEGLIGIBLE_DROP)
    bumpy = (rises & (index[None, None] < paths.trusted[..., None])).any()
    return Probe(ridges, cause, jnp.moveaxis(verdicts[1:] > Tail.FALLS, 0, -1), bumpy)


def judge(paths: Paths, lift: Any) -> Array:
    """A `Tail` for each path, from its last four trusted stations.

    `lift` is the log of the function whose integral is in question.
    """
    back = jnp.maximum(
        paths.trusted[..., None] - np.arange(4, 0, -1).reshape((1,) * paths.trusted.ndim + (4,)), 0
    )
    heights, reach, settled = (
        jnp.moveaxis(jnp.take_along_axis(a, back, -1), -1, 0)
        for a in (paths.heights + lift, paths.reach, paths.settled)
    )
    steps, log_steps = jnp.diff(reach, axis=0), jnp.diff(jnp.log(reach), axis=0)
    rises = jnp.diff(heights, axis=0)
    # The longer stretch averages out the noise of Laplace's approximation.
    longer = jnp.where(reach[1] > 0, -rises[1:].sum(axis=0) / log_steps[1:].sum(axis=0), jnp.inf)
    power = jnp.minimum(-rises[-1] / log_steps[-1], longer)
    # With many observations, a steep power of the reach can hide an exponential rise for longer
    # than a float lasts. So fit rate * reach - power * log(reach) to two sets of three stations.
    det = steps[:-1] * log_steps[1:] - steps[1:] * log_steps[:-1]
    rates = (rises[:-1] * log_steps[1:] - rises[1:] * log_steps[:-1]) / det
    powers = (rises[:-1] * steps[1:] - rises[1:] * steps[:-1]) / det
    steady = (powers[1] > 0) & (jnp.abs(powers[1] - powers[0]) < 0.15 * powers[1])
    will_rise = steady & (rates[1] - jnp.abs(rates[1] - rates[0]) / 3 > _LEAST_RATE)

    found = jnp.where(
        will_rise | (power < _TOO_SLOW),
        Tail.ENDLESS,
        jnp.where(power > _FAST_ENOUGH, Tail.FALLS, Tail.UNCLEAR),
    )
    # Near the peak a tail has yet to reach its final power, so only a rise condemns it there.
    early = (reach[-1] < _AMPLE_REACH) & (rises[-1] < -_LEAST_RATE) & ~will_rise
    found = jnp.where(early, jnp.minimum(found, Tail.UNCLEAR), found)
    plunged = (
        jnp.take_along_axis(paths.heights, back[..., -1:], -1)[..., 0]
        < paths.heights[..., 0] - _PLUNGE
    )
    doubtful = ~(settled[-1] & settled[-2]) & (found > Tail.FALLS)
    found = jnp.where(
        doubtful | ~(reach[-1] > _LEAST_REACH) | (reach[-2] == 0),
        jnp.where(plunged, Tail.FALLS, Tail.UNCLEAR),
        found,
    )
    return jnp.where(paths.closed, Tail.FALLS, found)


def unbounded(space: Space) -> np.ndarray:
    """(coordinates, sides): whether the value grows without bound in that direction."""
    domains = [dict(space.items)[name].scalar for name in space.owners]
    ends = [
        (is_infinite(d.low), is_infinite(d.high)) if isinstance(d, Interval) else (False, False)
        for d in domains
    ]
    return np.array(ends, bool).reshape(-1, 2)


def stand_ins(lacking: Any, xp: Any = jnp) -> Any:
    """(..., 2) from (..., sides, orders): 0 for a mean or an sd that exists, else inf or NaN."""
    low, high = lacking[..., 0, 0], lacking[..., 1, 0]
    mean = xp.where(low & high, np.nan, xp.where(high, np.inf, xp.where(low, -np.inf, 0.0)))
    sd = xp.where(low & high, np.nan, xp.where(lacking.any(axis=(-1, -2)), np.inf, 0.0))
    return xp.stack([mean, sd], axis=-1)
