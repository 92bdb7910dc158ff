"""Serving requests of any size from a kernel that is compiled for one shape."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxpost.batch.chunks import padded
from jaxpost.batch.compiling import compiled
from jaxpost.batch.workers import in_threads
from jaxpost.core.trees import Tree

_TILES_PER_TASK = 32


class Tile(NamedTuple):
    """The shape of one call of a kernel."""

    lanes: int
    nodes: int


def in_tiles(
    kernel: Callable[[Tree, Tree, Tree], Tree],
    shared: Tree,
    per_lane: Tree,
    nodes: np.ndarray,
    tile: Tile,
) -> Tree:
    """`kernel(shared, per_lane, nodes)` on NumPy arrays, for any number of lanes and nodes.

    The leaves of `per_lane` lead with the lanes. The nodes, and each array in the result, are
    shaped (lanes, ..., nodes). A lane with more nodes than a tile holds is cut into several.
    """
    lanes, count = len(nodes), nodes.shape[-1]
    pieces = -(-count // tile.nodes)
    total = lanes * pieces
    cut = np.empty((total + -total % tile.lanes, *nodes.shape[1:-1], tile.nodes))
    _fill(np.moveaxis(cut[:total].reshape(lanes, pieces, *cut.shape[1:]), 1, -2), nodes)
    cut[total:] = cut[total - 1]
    owners, run = padded(np.arange(total) // pieces, len(cut)), compiled(kernel)
    leaves, structure = jax.tree.flatten(per_lane)

    def evaluate(starts: range) -> list[Tree]:
        results = []
        for start in starts:
            span = slice(start, start + tile.lanes)
            own = jax.tree.unflatten(structure, [leaf[owners[span]] for leaf in leaves])
            results.append(run(shared, own, cut[span]))
        return jax.tree.map(np.asarray, results)  # only now, so that the calls overlap

    def joined(*parts: np.ndarray) -> np.ndarray:
        whole = (np.concatenate(parts) if parts[1:] else parts[0])[:total]
        by_lane = np.moveaxis(whole.reshape(lanes, pieces, *whole.shape[1:]), 1, -2)
        return by_lane.reshape(*by_lane.shape[:-2], -1)[..., :count]

    starts = range(0, total, tile.lanes)
    tasks = [starts[k : k + _TILES_PER_TASK] for k in range(0, len(starts), _TILES_PER_TASK)]
    results = in_threads(evaluate, tasks) if tasks[1:] else map(evaluate, tasks)
    return jax.tree.map(joined, *(result for task in results for result in task))


def _fill(pieces: np.ndarray, nodes: np.ndarray) -> None:
    """Copy nodes (..., count) into (..., pieces, width), and the last one into the spare places."""
    width = pieces.shape[-1]
    whole, rest = divmod(nodes.shape[-1], width)
    pieces[..., :whole, :] = nodes[..., : whole * width].reshape(*nodes.shape[:-1], whole, width)
    if rest:
        pieces[..., whole, :rest], pieces[..., whole, rest:] = nodes[..., -rest:], nodes[..., -1:]
