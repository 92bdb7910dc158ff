"""Random draws for many datasets, in tiles of datasets by draws."""

import functools
import itertools
import math
import secrets
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import allocate, chunk_elements, compiled, padded
from jaxpost.batch.workers import for_each, in_float64
from jaxpost.core.trees import Static, Tree
from jaxpost_kernels.streams import Source, Stream

# Drawing is so quick that a tile must be larger than a chunk to outweigh the cost of a call.
_TILE_CHUNKS = 32
_WIDEST_TILE = 4096
_MOST_DRAWS = 2**32 - 1

Sources = Callable[[Array | int], Source]
"""A dataset's independent sources of randomness, by lane."""


class Sampler(Protocol):
    """A pytree that describes one dataset's distribution."""

    def draw(self, sources: Sources) -> dict[str, Array]:
        """Draws by name, each shaped (*its own shape, draws)."""


def map_draws(
    sampler: Sampler, draws: int, seed: int | None, dtype: Any, chunk_size: int | None = None
) -> dict[str, np.ndarray]:
    """Draws shaped (datasets, draws, *own shape) from a sampler whose leaves lead with datasets."""
    draws = _whole("draws", draws, 1, _MOST_DRAWS)
    key = np.uint64(secrets.randbits(64) if seed is None else _whole("seed", seed, 0, 2**64 - 1))
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype is "float64" or "float32", not {dtype!r}.')
    count = len(jax.tree.leaves(sampler)[0])
    shapes, slots = _traced(sampler)
    results = {name: allocate((count, draws, *shape), dtype) for name, shape in shapes.items()}

    # A small result may come from many random numbers, as an outcome does from a covariance.
    per_draw = max(sum(map(math.prod, shapes.values())), slots // 2)
    budget = max(1, _TILE_CHUNKS * chunk_elements() // per_draw)
    width = min(draws, _WIDEST_TILE, budget)
    if chunk_size is None:
        height = min(budget // width, chunk_elements())
        height = height if 4 * count > height else max(1, height // 32)
    else:
        height = min(_whole("chunk_size", chunk_size, 1, 2**32), count)

    def fill(corner: tuple[int, int]) -> None:
        row, column = corner
        part = jax.tree.map(lambda leaf: padded(leaf[row : row + height], height), sampler)
        positions = np.array([key, row, column], np.uint64)
        tile = compiled(_tile)(Static((width, np.dtype(dtype))), part, positions)
        for name, result in results.items():
            values = np.moveaxis(np.asarray(tile[name]), -1, 1)
            result[row : row + height, column : column + width] = values[
                : count - row, : draws - column
            ]

    corners = itertools.product(range(0, count, height), range(0, draws, width))
    for_each(fill, [next(corners)])  # alone, so that it is compiled once
    for_each(fill, corners)
    return results


def draw_shapes(sampler: Sampler) -> dict[str, tuple[int, ...]]:
    """The shape of one draw of each quantity, in the sampler's order."""
    return _traced(sampler)[0]


def _traced(sampler: Sampler) -> tuple[dict[str, tuple[int, ...]], int]:
    """The shapes of one draw, and how many uniforms it takes."""
    leaves, structure = jax.tree.flatten(sampler)
    return _trace_one(structure, tuple(jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for a in leaves))


@functools.lru_cache(maxsize=256)
def _trace_one(structure: Any, leaves: Tree) -> tuple[dict[str, tuple[int, ...]], int]:
    found = []

    def record(sampler: Sampler) -> None:
        zero = jnp.zeros((), jnp.uint64)
        stream = Stream(zero, zero, zero[None], zero)
        drawn = sampler.draw(lambda _: stream)
        found.append(
            ({name: values.shape[:-1] for name, values in drawn.items()}, stream.slots_used)
        )

    in_float64(lambda: jax.eval_shape(record, jax.tree.unflatten(structure, leaves)))
    return found[0]


def _tile(layout: Static, samplers: Sampler, positions: Array) -> dict[str, Array]:
    width, dtype = layout.value
    seed, first_dataset, first_draw = positions
    draws = first_draw + jnp.arange(width, dtype=jnp.uint64)

    def one(sampler: Sampler, dataset: Array) -> dict[str, Array]:
        drawn = sampler.draw(lambda lane: Stream(seed, dataset, draws, jnp.uint64(lane)))
        return {name: values.astype(dtype) for name, values in drawn.items()}

    height = len(jax.tree.leaves(samplers)[0])
    return jax.vmap(one)(samplers, first_dataset + jnp.arange(height, dtype=jnp.uint64))


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)
