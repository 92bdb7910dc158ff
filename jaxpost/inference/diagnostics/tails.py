"""Whether a posterior is proper and has its moments, from how it falls along paths into its tails.

A finite probe proves nothing: it sees as far as float64 lets it, along the paths that it follows.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.domains import Interval, is_infinite
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, first_cause
from jaxpost.inference.diagnostics.profiles import Paths, Profiles, follow
from jaxpost.inference.log_posterior.batch import LogDensity
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, pick, xp


class Tail(IntEnum):
    """The verdict on one path; a worse one is larger."""

    FALLS = 0
    UNCLEAR = 1
    ENDLESS = 2


class TailReport(NamedTuple):
    """What the profiles say of each posterior. The leaves lead with the posteriors."""

    profiles: Profiles
    cause: Array
    divergent: Array
    """(..., coordinates, sides, 2): whether the first and the second moment diverge there."""
    rises_again: Array
    """Whether a profile rises while it still has mass, as it would towards another mode."""


def check_tails(log_density: LogDensity, mode: Mode, commonest: Array) -> TailReport:
    """Follow the profiles of each posterior, and judge them."""
    return report(log_density.space, follow(log_density, mode, commonest))


def report(space: Space, profiles: Profiles) -> TailReport:
    """Judge the mass and the first two moments along profiles."""
    paths, growth = profiles.paths, unbounded(space)[..., None] * profiles.paths.reach
    mass, mean, square = (judge(paths, order * growth) for order in range(3))
    worst = mass.max(axis=(-2, -1))
    cause = first_cause(
        (worst == Tail.ENDLESS, Cause.ENDLESS_TAIL), (worst == Tail.UNCLEAR, Cause.UNCLEAR_TAIL)
    )
    logs, index = profiles.log_marginals, np.arange(1, paths.reach.shape[-1])
    has_mass = logs[..., 1:] > logs[..., :1] - thresholds.NEGLIGIBLE_DROP
    rises = (
        (xp.diff(logs) > thresholds.VALLEY_DEPTH) & has_mass & (index < paths.trusted[..., None])
    )
    divergent = xp.stack([mean, square], axis=-1) > Tail.FALLS
    return TailReport(profiles, cause, divergent, rises.any(axis=(-3, -2, -1)))


def judge(paths: Paths, log_function: Array) -> Array:
    """A `Tail` for each path: whether a function has a finite integral along it.

    The verdict rests on the last four trusted points. `log_function` is shaped as the reach.
    """
    last_four = [xp.maximum(paths.trusted - back, 0) for back in (4, 3, 2, 1)]
    logs, reach, converged = (
        xp.stack([pick(values, index) for index in last_four])
        for values in (paths.log_densities + log_function, paths.reach, paths.converged)
    )
    rises, steps, log_steps = (xp.diff(each, axis=0) for each in (logs, reach, xp.log(reach)))
    # The longer stretch averages out the noise of Laplace's approximation.
    longer = xp.where(reach[1] > 0, -rises[1:].sum(axis=0) / log_steps[1:].sum(axis=0), np.inf)
    power = xp.minimum(-rises[-1] / log_steps[-1], longer)
    will_rise = _hides_a_rise(rises, steps, log_steps)
    verdict = xp.where(power > thresholds.CONVERGENT_POWER, Tail.FALLS, Tail.UNCLEAR)
    verdict = xp.where(will_rise | (power < thresholds.DIVERGENT_POWER), Tail.ENDLESS, verdict)

    # Near the mode a tail has yet to reach its final power, so only a rise condemns it there.
    is_early = (reach[-1] < thresholds.AMPLE_REACH) & (rises[-1] < -thresholds.LEAST_RATE)
    verdict = xp.where(is_early & ~will_rise, xp.minimum(verdict, Tail.UNCLEAR), verdict)
    drop = paths.log_densities[..., 0] - pick(paths.log_densities, last_four[-1])
    is_doubtful = ~(converged[-1] & converged[-2]) & (verdict > Tail.FALLS)
    is_short = ~(reach[-1] > thresholds.LEAST_REACH) | (reach[-2] == 0)
    by_drop = xp.where(drop > thresholds.PLUNGE, Tail.FALLS, Tail.UNCLEAR)
    return xp.where(paths.closed, Tail.FALLS, xp.where(is_doubtful | is_short, by_drop, verdict))


def cut_where_unknown(paths: Paths) -> Paths:
    """The paths, trusted only as far as their log-densities are finite."""
    return paths._replace(trusted=xp.minimum(paths.trusted, finite_length(paths.log_densities)))


def finite_length(values: Array) -> Array:
    """How many values along the last axis, from the first, are finite."""
    count = values.shape[-1]
    return xp.where(xp.isfinite(values), count, np.arange(count)).min(axis=-1)


def unbounded(space: Space) -> np.ndarray:
    """(coordinates, sides): whether the value grows without bound in that direction."""
    domains = [dict(space.items)[name].scalar for name in space.owners]
    ends = [
        (is_infinite(d.low), is_infinite(d.high)) if isinstance(d, Interval) else (False, False)
        for d in domains
    ]
    return np.array(ends, bool).reshape(-1, 2)


def stand_ins(divergent: np.ndarray) -> np.ndarray:
    """(..., 2) from (..., sides, orders): 0 for a mean or an sd that exists, else inf or NaN."""
    low, high = divergent[..., 0, 0], divergent[..., 1, 0]
    mean = np.select([low & high, high, low], [np.nan, np.inf, -np.inf])
    sd = np.select([low & high, divergent.any(axis=(-1, -2))], [np.nan, np.inf])
    return np.stack([mean, sd], axis=-1)


def _hides_a_rise(rises: Array, steps: Array, log_steps: Array) -> Array:
    """Whether a steep power of the reach hides an exponential rise.

    With many observations it can do so for longer than a float lasts. So this fits
    rate * reach - power * log(reach) to two sets of three points, and asks whether they agree.
    """
    determinants = steps[:-1] * log_steps[1:] - steps[1:] * log_steps[:-1]
    rates = (rises[:-1] * log_steps[1:] - rises[1:] * log_steps[:-1]) / determinants
    powers = (rises[:-1] * steps[1:] - rises[1:] * steps[:-1]) / determinants
    is_steady = (powers[1] > 0) & (
        xp.abs(powers[1] - powers[0]) < thresholds.STEADY_POWER * powers[1]
    )
    return is_steady & (rates[1] - xp.abs(rates[1] - rates[0]) / 3 > thresholds.LEAST_RATE)
