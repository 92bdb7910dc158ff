"""The rows of many datasets: ragged on the host, and in padded blocks for compiled code."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.batch.devices import current
from jaxpost.core.trees import Tree, take
from jaxpost_kernels.arrays import Array

SIZE_CLASSES = 64 * 16 ** np.arange(6)
"""Datasets up to each of these sizes are batched together."""
_NARROW = 3
_BLOCK_LENGTHS = (8, 64, 512)
_POOL_VALUES, _POOL_GROWTH = 2**15, 16  # the size of the smallest pool, and the factor to the next
_VECTOR_LENGTH = 32  # an axis that is at least this long vectorises well


class Blocks(NamedTuple):
    """Rows in blocks of one length. Copies of a valid row, with no weight, fill the last blocks."""

    rows: dict[str, Array]
    """Each is (..., blocks, rows, *its own shape), where any first axis is that of the datasets."""
    weights: Array

    def flat(self) -> tuple[dict[str, Array], Array]:
        """One dataset's rows and weights along one axis."""
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), tuple(self))

    @property
    def used(self) -> Array:
        """The number of blocks, from the first, in which any of many datasets has a row."""
        return (self.weights[..., 0] != 0).any(axis=0).sum()

    def joined(self) -> "Blocks":
        """The rows of each of many datasets as one block."""
        return jax.tree.map(lambda a: a.reshape(len(a), 1, -1, *a.shape[3:]), self)

    def for_cpu(self) -> "Blocks":
        """Short datasets of plain numbers go a row at a time, so that no terms are stored."""
        count, _, length = self.weights.shape
        if length != _BLOCK_LENGTHS[0] or any(column.ndim > 3 for column in self.rows.values()):
            return self
        return jax.tree.map(lambda a: a.reshape(count, -1, 1), self)

    def end_to_end(self) -> "Blocks":
        """The blocks of many datasets along one axis."""
        return Blocks(*self.flat())


class RowPool(NamedTuple):
    """The blocks of many datasets in one array, from which a kernel fetches those of each lane.

    The counts are data and the pool comes in few sizes, so a new length compiles nothing.
    """

    blocks: Blocks
    stride: Array
    """The number of blocks from one dataset to the next."""
    used: Array
    """The number of blocks, from the first, in which any dataset has a row."""

    @staticmethod
    def of(blocks: Blocks) -> "RowPool":
        """The pool for a kernel on a CPU."""
        blocks = blocks.for_cpu()
        used = blocks.used
        pool = Blocks(*take(tuple(blocks), (slice(None), slice(max(used, 1))))).end_to_end()
        size = max(1, _POOL_VALUES // sum(column[0].size for column in pool.rows.values()))
        size *= _POOL_GROWTH ** max(0, math.ceil(math.log(len(pool.weights) / size, _POOL_GROWTH)))

        def with_room(array: np.ndarray) -> np.ndarray:
            whole = _aligned_zeros((max(size, len(array)), *array.shape[1:]))
            whole[: len(array)] = array
            return whole

        return RowPool(jax.tree.map(with_room, pool), np.int32(max(used, 1)), np.int32(used))

    @staticmethod
    def traced(blocks: Blocks) -> "RowPool":
        """The pool within compiled code. On an accelerator its loop has a fixed length."""
        if current().accelerated or blocks.weights.shape[1] == 1:
            return RowPool(blocks.end_to_end(), blocks.weights.shape[1], blocks.weights.shape[1])
        blocks = blocks.for_cpu()
        return RowPool(blocks.end_to_end(), blocks.weights.shape[1], blocks.used)

    @property
    def blank_row(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shape and type of each value of a row."""
        return {n: jax.ShapeDtypeStruct(a.shape[2:], a.dtype) for n, a in self.blocks.rows.items()}

    def total(
        self, term: Callable[[Tree, Tree], Array], nodes: Tree, owners: Array, count: int
    ) -> Array:
        """(lanes, count): the weighted sum of `term(node, row)` over the rows of each lane. Traced.

        The leaves of `nodes` lead with the lanes and so many nodes.
        """
        over_nodes = jax.vmap(term, (0, None), axis_size=count)

        def of_lane(nodes: Tree, block: Blocks) -> Array:
            if len(block.weights) == 1:
                return block.weights[0] * over_nodes(nodes, take(block.rows, 0))
            terms = jax.vmap(over_nodes, (None, 0), int(count < _VECTOR_LENGTH))(nodes, block.rows)
            terms = terms.T if count < _VECTOR_LENGTH else terms
            if current().accelerated:  # there a sum fuses with its terms
                return (block.weights[:, None] * terms).sum(axis=0)
            # A product with the weights is vectorised on a CPU, and a sum over this axis is not.
            return jnp.matmul(block.weights, terms, precision="highest")

        def add_block(i: Array, total: Array) -> Array:
            index = owners * self.stride + i
            block = jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self.blocks)
            return total + jax.vmap(of_lane)(nodes, block)

        zero = jnp.zeros((len(owners), count))
        is_single = isinstance(self.used, int) and self.used == 1
        return add_block(0, zero) if is_single else lax.fori_loop(0, self.used, add_block, zero)


class Ragged(NamedTuple):
    """The weighted rows of many datasets, one dataset after another."""

    columns: Mapping[str, np.ndarray]
    weights: np.ndarray
    sizes: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The dataset of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def is_narrow(self) -> bool:
        """Whether so few values vary in a row that repeats are likely to repay `distinct`."""
        return sum(c[:1].size for c in self.columns.values() if c.strides[0]) <= _NARROW

    def only(self, names: Iterable[str]) -> "Ragged":
        """The same rows with these columns alone."""
        return self._replace(columns={name: self.columns[name] for name in names})

    def keep(self, mask: np.ndarray) -> "Ragged":
        """The rows under the mask."""
        sizes = np.bincount(self.owners[mask], minlength=len(self.sizes))
        index = np.flatnonzero(mask)
        columns = {name: _gathered(column, index) for name, column in self.columns.items()}
        return Ragged(columns, self.weights[index], sizes)

    def beside(self, other: "Ragged") -> "Ragged":
        """Each dataset's rows from both."""
        order = np.argsort(np.concatenate([self.owners, other.owners]), kind="stable")
        columns, weights = jax.tree.map(
            lambda *parts: np.concatenate(parts)[order], self[:2], other[:2]
        )
        return Ragged(columns, weights, self.sizes + other.sizes)

    def distinct(self) -> "Ragged":
        """Equal rows of a dataset as one, with the sum of their weights."""
        if not len(self.weights):
            return self
        if not any(column.strides[0] for column in self.columns.values()):
            filled = self.sizes > 0
            totals = np.bincount(self.owners, self.weights)[np.flatnonzero(filled)]
            return Ragged(take(dict(self.columns), slice(len(totals))), totals, 1 * filled)
        keys = [key for c in self.columns.values() for key in c.reshape(len(c), -1).T]
        keys = [key for key in keys if (key != key[0]).any()] + [self.owners]
        order = np.lexsort(keys)
        changes = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
        starts = np.flatnonzero(np.append(True, changes))
        sizes = np.bincount(keys[-1][starts], minlength=len(self.sizes))
        weights = np.add.reduceat(self.weights[order], starts)
        return Ragged(take(dict(self.columns), order[starts]), weights, sizes).keep(weights != 0)

    def padded(self, capacity: int) -> tuple[np.ndarray, np.ndarray]:
        """(datasets, capacity): the position of a row for each place, and whether it is real."""
        steps, ends = np.arange(capacity), np.cumsum(self.sizes)[:, None]
        index = np.minimum(ends - self.sizes[:, None] + steps, ends - 1)
        return index.clip(0), steps < self.sizes[:, None]

    def blocks(self, filler: Mapping[str, np.ndarray], least: int, longest: int = 512) -> Blocks:
        """`Blocks` of at most `longest` rows, with room for `least`, and an axis of datasets first.

        `filler` stands in if there is no row at all.
        """
        capacity = 1 << (max(int(self.sizes.max()), least) - 1).bit_length()
        # On an accelerator each turn of a loop is a launch, so blocks are longer.
        size_class = int(np.searchsorted(SIZE_CLASSES, capacity)) + current().accelerated
        usual = _BLOCK_LENGTHS[min(size_class, 2)]
        shape = len(self.sizes), -1, min(longest, usual, capacity)
        index, real = (a.reshape(shape) for a in self.padded(capacity))
        columns, weights = (filler, np.zeros(1)) if not real.any() else self[:2]
        rows = {name: _gathered(columns[name], index) for name in self.columns}
        return Blocks(rows, _gathered(weights, index) * real)


def _gathered(column: np.ndarray, index: np.ndarray) -> np.ndarray:
    if column.strides[0] or not len(column):
        return column.take(index, axis=0)
    return np.broadcast_to(column[0], index.shape + column.shape[1:])


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """An array that JAX uses in place on a CPU, so that its untouched pages cost nothing."""
    spare = np.zeros(math.prod(shape) + 8)
    start = -spare.ctypes.data % 64 // 8
    return spare[start : start + math.prod(shape)].reshape(shape)
