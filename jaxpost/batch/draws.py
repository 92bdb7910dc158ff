"""Random draws for many datasets, in tiles of datasets by draws."""

import functools
import itertools
import math
import secrets
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.chunks import padded
from jaxpost.batch.compiling import compiled
from jaxpost.batch.devices import current, using
from jaxpost.batch.launching import devices_for, run_chunks
from jaxpost.batch.memory import check_room
from jaxpost.batch.processes import agreed_seed
from jaxpost.batch.workers import in_float64
from jaxpost.core.model import Shapes
from jaxpost.core.trees import Static, Tree, split_shared, take, with_shared
from jaxpost_kernels.streams import Source, Stream

# Drawing is so quick that a tile must be larger than a chunk to outweigh the cost of a call.
_TILE_CHUNKS = 32
_WIDEST_TILE = 4096
_MOST_DRAWS = 2**32 - 1

Sources = Callable[[Array | int], Source]
"""A dataset's independent sources of randomness, by lane."""


class Sampler(Protocol):
    """A pytree that describes one dataset's distribution.

    In a sampler for many datasets, the leaves lead with those, except within its `Shared` parts.
    """

    def draw(self, sources: Sources) -> dict[str, Array]:
        """Draws by name, each shaped (*its own shape, draws)."""


Samplers = Iterable[tuple[np.ndarray, Sampler]]
"""Positions of datasets, and a sampler whose leaves lead with them, until all are covered."""


class Tiling(NamedTuple):
    """How one sampler's draws are cut up. The last column of tiles overlaps the one before it."""

    height: int
    width: int
    corners: list[tuple[int, int]]
    draw: Callable[[tuple[int, int]], dict[str, Array]]


def map_draws(
    samplers: Callable[[int], Samplers],
    count: int,
    draws: int,
    seed: int | None,
    dtype: Any,
    chunk_size: int | None = None,
    *,
    streams: np.ndarray | None = None,
    on_device: bool = False,
) -> dict[str, Any]:
    """Draws shaped (count, draws, *own shape), from the samplers for that many draws.

    `streams` has the number of each dataset's random stream, a uint64; by default, its position.
    """
    draws, key, dtype = checked_count(draws), checked_seed(seed), checked_dtype(dtype)
    height = chunk_size if chunk_size is None else whole_number("chunk_size", chunk_size, 1, 2**32)
    device = current().local[0] if on_device else None
    check_room((count, draws), dtype, device)  # before any sampler is prepared
    results: dict[str, Any] = {}
    for positions, sampler in samplers(draws):
        results = results or _allocated(draw_shapes(sampler), (count, draws), dtype, device)
        numbers = positions if streams is None else streams[positions]
        with using(current().first if on_device else None):
            tiling = _tiling(sampler, numbers, draws, key, dtype, height)
            if on_device:
                in_float64(functools.partial(_fill_on_device, results, positions, tiling))
            else:
                _fill(results, positions, tiling, (sampler, numbers, key, draws))
    return results


def taken(sampler: Sampler, index: Any) -> Sampler:
    """The sampler for some of its datasets."""
    shared, each = split_shared(sampler)
    return with_shared(shared, take(each, index))


def values_held(sampler: Sampler) -> int:
    """How many numbers a sampler holds for each dataset."""
    return sum(leaf[0].size for leaf in jax.tree.leaves(split_shared(sampler)[1]))


def checked_count(draws: int) -> int:
    """The number of draws, or an error that says what it may be."""
    return whole_number("draws", draws, 1, _MOST_DRAWS)


def checked_dtype(dtype: Any) -> np.dtype:
    """The type of the draws, or an error that says what it may be."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype is "float64" or "float32", not {dtype!r}.')
    return np.dtype(dtype)


def checked_seed(seed: int | None) -> int:
    """The seed, or a random one."""
    if seed is None:
        return agreed_seed(secrets.randbits(64))
    return whole_number("seed", seed, 0, 2**64 - 1)


def _allocated(shapes: Shapes, leading: tuple[int, int], dtype: Any, device: Any) -> dict[str, Any]:
    check_room((*leading, sum(map(math.prod, shapes.values()))), dtype, device)
    empty = np.empty if device is None else jnp.empty
    return in_float64(lambda: {name: empty(leading + own, dtype) for name, own in shapes.items()})


def _tiling(
    sampler: Sampler, numbers: np.ndarray, draws: int, key: int, dtype: Any, height: int | None
) -> Tiling:
    (shapes, slots), count, elements = _traced(sampler), len(numbers), current().chunk_elements
    # A small result may come from many random numbers, as an outcome does from a covariance.
    per_draw = max(sum(map(math.prod, shapes.values())), slots // 2)
    budget = max(1, _TILE_CHUNKS * elements // per_draw)
    long = count == 1 and draws > budget // 4  # then only a wide tile can be a large one
    width = min(draws, max(1, budget // 4) if long else _WIDEST_TILE, budget)
    if height is None:
        held = values_held(sampler)
        height = max(1, min(budget // width, elements, 4 * budget // held))
        height = height if 4 * count > height else max(1, height // 32)
    else:
        height = min(height, count)
    devices = devices_for(count, height)
    run, height = compiled(_tile, devices), height * len(devices)
    shared, each = split_shared(sampler)

    def draw(corner: tuple[int, int]) -> dict[str, Array]:
        row, column = corner
        part = jax.tree.map(lambda a: padded(a[row : row + height], height), (each, numbers))
        return run((Static((width, dtype)), np.array([key, column], np.uint64), shared), part)

    columns = [min(column, draws - width) for column in range(0, draws, width)]
    return Tiling(height, width, list(itertools.product(range(0, count, height), columns)), draw)


def _fill(results: dict[str, Any], positions: np.ndarray, tiling: Tiling, work: Tree) -> None:
    consecutive = bool((np.diff(positions) == 1).all())

    def store(corner: tuple[int, int], tile: dict[str, np.ndarray]) -> None:
        rows = positions[corner[0] : corner[0] + tiling.height]
        at = slice(rows[0], rows[-1] + 1) if consecutive else rows
        for name, result in results.items():
            values = np.moveaxis(tile[name], -1, 1)[: len(rows)]
            result[at, corner[1] : corner[1] + tiling.width] = values

    run_chunks(tiling.draw, store, tiling.corners, work)


def _fill_on_device(results: dict[str, Any], positions: np.ndarray, tiling: Tiling) -> None:
    for row, column in tiling.corners:
        rows = padded(positions[row : row + tiling.height], tiling.height)
        corners = np.column_stack([rows, np.full_like(rows, column)])
        for name, values in tiling.draw((row, column)).items():
            # Waiting for the tile before this one bounds the memory, and leaves the device busy.
            results[name] = _placed(results[name].block_until_ready(), values, corners)


@functools.partial(jax.jit, donate_argnums=0)
def _placed(result: Array, tile: Array, corners: Array) -> Array:
    axes = lax.ScatterDimensionNumbers(tuple(range(1, tile.ndim)), (0,), (0, 1))
    return lax.scatter(result, corners, jnp.moveaxis(tile, -1, 1), axes, mode="promise_in_bounds")


def draw_shapes(sampler: Sampler) -> dict[str, tuple[int, ...]]:
    """The shape of one draw of each quantity, in the sampler's order."""
    return _traced(sampler)[0]


def _traced(sampler: Sampler) -> tuple[dict[str, tuple[int, ...]], int]:
    """The shapes of one draw, and how many uniforms it takes."""
    leaves, structure = jax.tree.flatten(taken(sampler, 0))
    return _trace_one(structure, tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves))


@functools.lru_cache(maxsize=256)
def _trace_one(structure: Any, leaves: Tree) -> tuple[dict[str, tuple[int, ...]], int]:
    traced = []

    def record(sampler: Sampler) -> None:
        zero = jnp.zeros((), jnp.uint64)
        stream = Stream(zero, zero, zero[None], zero)
        drawn = sampler.draw(lambda _: stream)
        traced.append(
            ({name: values.shape[:-1] for name, values in drawn.items()}, stream.used["uniform"])
        )

    in_float64(lambda: jax.eval_shape(record, jax.tree.unflatten(structure, leaves)))
    return traced[0]


def _tile(common: tuple[Static, Array, Tree], each: tuple[Sampler, Array]) -> dict[str, Array]:
    (layout, (seed, first_draw), shared), (samplers, datasets) = common, each
    width, dtype = layout.value
    draws = first_draw + jnp.arange(width, dtype=jnp.uint64)

    def one(sampler: Sampler, dataset: Array) -> dict[str, Array]:
        sampler = with_shared(shared, sampler)
        drawn = sampler.draw(lambda lane: Stream(seed, dataset, draws, jnp.uint64(lane)))
        return {name: values.astype(dtype) for name, values in drawn.items()}

    return jax.vmap(one)(samplers, datasets.astype(jnp.uint64))


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """The value, or an error that names it."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)
