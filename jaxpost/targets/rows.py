"""Ragged rows as padded blocks, and what the search and the theorems need to know of outcomes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.devices import current
from jaxpost.core.trees import take
from jaxpost_kernels.lanes import any_lane

SIZE_CLASSES = 64 * 16 ** np.arange(6)
"""Datasets up to each of these sizes share their compiled code."""
_NARROW, _MANY_NODES = 3, 32
_BLOCK_LENGTHS = (8, 64, 512)


class Blocks(NamedTuple):
    """One dataset's rows. Rows of no weight, copies of a valid one, fill the last blocks."""

    rows: dict[str, Any]
    """Each is (blocks, rows, *its own shape)."""
    weights: Any

    def flat(self) -> tuple[dict[str, Array], Array]:
        """The rows and weights along one axis."""
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), tuple(self))

    def joined(self) -> "Blocks":
        """One block, which needs no loop, so that a gradient can pass back through `total`."""
        return Blocks(*take(self.flat(), None))

    def for_nodes(self, count: int) -> "Blocks":
        """With many nodes, short blocks go a row at a time, so that no terms are stored."""
        plain = all(column.ndim == 2 for column in self.rows.values())
        short = self.weights.shape[1] <= _BLOCK_LENGTHS[0] and not current().accelerated
        if count < _MANY_NODES or not (plain and short):
            return self
        return Blocks(*take(self.flat(), (slice(None), None)))

    def total(self, function: Callable[[dict[str, Array]], Array]) -> Array:
        """The weighted sum of a vector-valued function of a row. Empty blocks cost nothing."""

        def block(i: Any) -> Array:
            rows, weights = take(self, i)
            terms = jax.vmap(function)(rows)
            if len(weights) == 1 or current().accelerated:  # then a sum fuses
                return (weights[:, None] * terms).sum(axis=0)
            # A product with the weights is vectorised on a CPU; a sum over this axis is not.
            return jnp.matmul(weights, terms, precision="highest")

        if len(self.weights) == 1:
            return block(0)
        used, traced = (self.weights[:, 0] != 0).sum(), jax.jit(block)
        zero = jnp.zeros(traced.eval_shape(jnp.int32(0)).shape)
        if current().accelerated:  # a loop of known length never waits for the host to read a flag
            steps = jnp.arange(len(self.weights), dtype=jnp.int32)
            return lax.scan(lambda total, i: (total + traced(i), None), zero, steps)[0]
        return lax.while_loop(
            lambda state: any_lane(state[0] < used),
            lambda state: (state[0] + 1, state[1] + traced(state[0])),
            (jnp.int32(0), zero),
        )[1]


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
        """With these columns alone."""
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
