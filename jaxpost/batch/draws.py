"""Random draws for many datasets, in tiles of datasets by draws."""

import functools
import itertools
import math
import secrets
from collections.abc import Callable, Iterable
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


Samplers = Iterable[tuple[np.ndarray, Sampler]]
"""Positions of datasets, and a sampler whose leaves lead with them, until all are covered."""


def map_draws(
    samplers: Callable[[int], Samplers],
    count: int,
    draws: int,
    seed: int | None,
    dtype: Any,
    chunk_size: int | None = None,
) -> dict[str, np.ndarray]:
    """Draws shaped (count, draws, *own shape), from the samplers for that many draws."""
    draws = whole_number("draws", draws, 1, _MOST_DRAWS)
    key = secrets.randbits(64) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype is "float64" or "float32", not {dtype!r}.')
    height = chunk_size if chunk_size is None else whole_number("chunk_size", chunk_size, 1, 2**32)
    results: dict[str, np.ndarray] = {}
    for positions, sampler in samplers(draws):
        shapes = draw_shapes(sampler)
        results = results or {
            n: allocate((count, draws, *shape), dtype) for n, shape in shapes.items()
        }
        _fill(results, positions, sampler, key, height)
    return results


def _fill(
    results: dict[str, np.ndarray],
    positions: np.ndarray,
    sampler: Sampler,
    key: int,
    height: int | None,
) -> None:
    example, count = next(iter(results.values())), len(positions)
    (shapes, slots), draws = _traced(sampler), example.shape[1]
    # A small result may come from many random numbers, as an outcome does from a covariance.
    per_draw = max(sum(map(math.prod, shapes.values())), slots // 2)
    budget = max(1, _TILE_CHUNKS * chunk_elements() // per_draw)
    long = count == 1 and draws > budget // 4  # then only a wide tile can be a large one
    width = min(draws, max(1, budget // 4) if long else _WIDEST_TILE, budget)
    if height is None:
        held = sum(leaf[0].size for leaf in jax.tree.leaves(sampler))
        height = max(1, min(budget // width, chunk_elements(), 4 * budget // held))
        height = height if 4 * count > height else max(1, height // 32)
    else:
        height = min(height, count)
    in_order = count == len(example) and bool((positions[1:] > positions[:-1]).all())

    def fill(corner: tuple[int, int]) -> None:
        row, column = corner
        span = slice(row, row + height)
        part, numbers = jax.tree.map(lambda leaf: padded(leaf[span], height), (sampler, positions))
        start = np.array([key, column], np.uint64)
        tile = compiled(_tile)(Static((width, example.dtype)), part, start, numbers)
        for name, result in results.items():
            values = np.moveaxis(np.asarray(tile[name]), -1, 1)[: count - row, : draws - column]
            result[span if in_order else positions[span], column : column + width] = values

    corners = itertools.product(range(0, count, height), range(0, draws, width))
    for_each(fill, [next(corners)])  # alone, so that it is compiled once
    for_each(fill, corners)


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


def _tile(layout: Static, samplers: Sampler, start: Array, datasets: Array) -> dict[str, Array]:
    width, dtype = layout.value
    seed, first_draw = start
    draws = first_draw + jnp.arange(width, dtype=jnp.uint64)

    def one(sampler: Sampler, dataset: Array) -> dict[str, Array]:
        drawn = sampler.draw(lambda lane: Stream(seed, dataset, draws, jnp.uint64(lane)))
        return {name: values.astype(dtype) for name, values in drawn.items()}

    return jax.vmap(one)(samplers, datasets.astype(jnp.uint64))


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """The value, or an error that names it."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)
