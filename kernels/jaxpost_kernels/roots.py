"""Elementwise root finding in a bracket."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 120


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    previous: Array
    previous_value: Array
    moving: Array
    steps: Array


def increasing_root(
    function: Callable[[Array], Array], start: Array, low: Array, high: Array, tolerance: float
) -> Array:
    """Where an increasing function crosses zero, or the end of [low, high] nearest to that.

    Secant steps from `start`, with bisection whenever one leaves the bracket. The function is
    traced once, and the ends are not evaluated, which matters when it is a large kernel.
    """

    def advance(search: _Search) -> _Search:
        x, value = search.x, function(search.x)
        low, high = jnp.where(value < 0, x, search.low), jnp.where(value > 0, x, search.high)
        slope = (value - search.previous_value) / (x - search.previous)
        secant = x - value / jnp.where(search.steps == 0, 1.0, slope)
        # Past a dozen steps the secant is creeping, and every other step bisects.
        patient = (search.steps < 12) | (search.steps % 2 == 0)
        usable = (secant >= low) & (secant <= high) & patient & ~jnp.isinf(slope)
        moved = jnp.where(value == 0, x, jnp.where(usable, secant, (low + high) / 2))
        moved = jnp.where(search.moving, jnp.where(jnp.isnan(value), jnp.nan, moved), x)
        return _Search(moved, low, high, x, value, jnp.abs(moved - x) > tolerance, search.steps + 1)

    start, low, high = jnp.broadcast_arrays(start, low, high)
    unknown = jnp.full_like(start, jnp.nan)
    first = _Search(start, low, high, unknown, unknown, jnp.isfinite(start), jnp.asarray(0))
    return lax.while_loop(lambda s: jnp.any(s.moving) & (s.steps < _MAX_STEPS), advance, first).x
