"""Counter-based random numbers: each is a pure function of (seed, dataset, draw, slot).

Each slot of each dataset starts at its own pseudo-random place in the SplitMix64 sequence.
`jax.random` ties its numbers to array shapes, and its generators do not fuse into their consumers.
"""

import math
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost_kernels.polynomial import polynomial

_SINE_OF_PI_T = tuple(
    (-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10)
)

Shape = tuple[int, ...]


class Source(Protocol):
    """The randomness behind a run of draws. Every call gives fresh numbers, shaped (*shape, draws).

    The draws come last because XLA vectorises the last axis.
    """

    far: bool
    """Whether the normals may lie beyond ±8.6, where quick approximations no longer hold."""

    used: dict[str, int]
    """How many numbers of each kind it has handed out. Setting this back repeats them."""

    def normal(self, shape: Shape = ()) -> Array:
        """Standard normals."""

    def uniform(self, shape: Shape = ()) -> Array:
        """Uniforms on the open unit interval."""


class Stream:
    """A pseudo-random `Source`, which hands out slots in the order that they are traced.

    All arguments are uint64, and `draws` and `lane` stay below 2**32. `draws` holds the draws'
    positions. `lane` separates the uses of a draw: its parameters, and each predicted outcome.
    """

    far = False

    def __init__(self, seed: Array, dataset: Array, draws: Array, lane: Array) -> None:
        rotated = (dataset << 32) | (dataset >> 32)
        self._key = splitmix(splitmix(seed, jnp.zeros_like(seed)), rotated ^ lane)
        self._draws = draws
        self.used = {"uniform": 0}

    def normal(self, shape: Shape = ()) -> Array:
        """Standard normals by Box and Muller's transform; they reach ±8.57."""
        radius, t = self.uniform(shape), self.uniform(shape) - 0.5
        return jnp.sqrt(-2 * jnp.log(radius)) * t * polynomial(_SINE_OF_PI_T, t * t)

    def uniform(self, shape: Shape = ()) -> Array:
        """Uniforms with 52 random bits, never 0 or 1."""
        slots = self.used["uniform"] + jnp.arange(math.prod(shape), dtype=jnp.uint64)
        self.used["uniform"] += len(slots)
        starts = splitmix(self._key, slots.reshape(*shape, 1))
        return _open_unit(splitmix(*jnp.broadcast_arrays(starts, self._draws)))


def splitmix(state: Array, position: Array) -> Array:
    """The output at a position, from 0, of SplitMix64 (Steele, Lea and Flood 2014) from a state.

    Philox4x32-10 in its place would take nearly half of the time of a draw on a CPU.
    """
    z = state + (position + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _open_unit(bits: Array) -> Array:
    one_to_two = lax.bitcast_convert_type((bits >> 12) | np.uint64(0x3FF << 52), jnp.float64)
    return one_to_two - (1 - 2.0**-53)
