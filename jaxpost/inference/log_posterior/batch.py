"""The log-posteriors of a batch of datasets: a function from points to values.

The optimiser, the tail check and the integrators know nothing else of a model. They run in NumPy,
and only the kernel in `density.py` is compiled, for a few fixed shapes. On an accelerator, and for
thousands of datasets, the same code is traced together with that kernel.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.batch.chunks import map_batches
from jaxpost.batch.devices import current
from jaxpost.batch.tiles import Tile, in_tiles
from jaxpost.core.space import Space
from jaxpost.core.trees import Static, Tree, take
from jaxpost.inference.log_posterior.density import Common, Individual, Lanes
from jaxpost.inference.log_posterior.integrals import integrated_terms
from jaxpost.inference.log_posterior.own_design import ByFormula, ByIntegration
from jaxpost.inference.log_posterior.rows import Blocks, RowPool
from jaxpost.priors.densities import Density
from jaxpost_kernels.arrays import Array, is_jax, xp
from jaxpost_kernels.newton import Objective

# The values that a tile holds at once: for a few lanes, for many, and for lanes of many nodes.
_SMALL_TILE, _LARGE_TILE, _WIDE_TILE = 2**12, 2**16, 2**17
_FEW_NODES, _MANY_NODES = 4, 16  # in one lane of a tile
COMPILES_FROM = 2**12
"""From so many datasets on, a CPU too traces a costly stage together with the kernel. That takes
seconds, and then saves a third of the time and lets every core work without Python's lock."""

_CHUNKS_AT_ONCE = 8  # in compiled code, more nodes than fill so many chunks go through in turns
_WINDOW_MEMORY = 64
_NODES_AT_ONCE = 2**22  # over all threads; each takes about a hundred bytes


class LogDensity(Protocol):
    """All that the algorithms ask of a batch of posteriors."""

    @property
    def space(self) -> Space:
        """The continuous parameters."""

    @property
    def observations(self) -> Array:
        """The number of observations of each dataset."""

    def __call__(self, points: Array, owners: Array | None = None) -> Array:
        """The values (lanes, nodes) at unconstrained points (lanes, coordinates, nodes).

        `owners` holds the dataset of each lane; by default there is one lane for each.
        """


def objective_of(log_density: LogDensity, owners: Array) -> Objective:
    """The function in the layout of the optimiser, for lanes that belong to these datasets."""
    return lambda points, lanes: log_density(xp.moveaxis(points, -1, 0), owners[lanes]).T


class Rows(NamedTuple):
    """The rows of each dataset."""

    seen: Blocks | None
    """The outcomes that were seen, unless sufficient statistics stand for them."""
    windows: Blocks | None
    observations: Array


@dataclass(frozen=True)
class LogPosterior:
    """A batch of log-posteriors, as densities of the unconstrained coordinates."""

    common: Common
    memory: int
    """The values that one node holds at once in the kernel."""
    rows: Rows
    each: Individual

    def __len__(self) -> int:
        return len(self.each.exponents)

    def __call__(self, points: Array, owners: Array | None = None) -> Array:
        """Evaluate as `LogDensity` describes. The value is NaN where it cannot be computed."""
        lanes, size, nodes = points.shape
        each = lanes // len(self)
        if owners is None or is_jax(owners) or nodes >= _MANY_NODES or not each:
            return self.evaluate(Lanes.log_density, points, owners)
        if not np.array_equal(owners, np.arange(len(self)).repeat(each)):
            return self.evaluate(Lanes.log_density, points, owners)
        # The lanes of one dataset become one, so that its rows are fetched once for all of them.
        points = points.reshape(len(self), each, size, nodes).swapaxes(1, 2)
        values = self.evaluate(Lanes.log_density, points.reshape(len(self), size, each * nodes))
        return values.reshape(lanes, nodes)

    @property
    def space(self) -> Space:
        """The continuous parameters."""
        return self.common.likelihood.space.continuous

    @property
    def observations(self) -> Array:
        """The number of observations of each dataset."""
        return self.rows.observations

    @property
    def traced_memory(self) -> int:
        """The values that one node holds at once if its integrals are traced with the kernel."""
        rows = self.each.design.weights[0].size if self.each.design else 1
        costs = (
            f.row_cost * rows if isinstance(f, ByIntegration) else f.cost
            for f in self.common.prior
            if f.integrates
        )
        return self.memory + 16 * sum(costs) + _WINDOW_MEMORY * self.common.integrates_windows

    @property
    def work(self) -> int:
        """About how many terms one node of one dataset has."""
        return 16 * self.traced_memory + (self.rows.seen.weights[0].size if self.rows.seen else 0)

    def take(self, index: Any) -> "LogPosterior":
        """Some of the posteriors, or repeats of them."""
        return LogPosterior(self.common, self.memory, *take((self.rows, self.each), index))

    def replace(self, **changes: Any) -> "LogPosterior":
        """The same batch with other values of some fields of `Individual`."""
        return dataclasses.replace(self, each=self.each._replace(**changes))

    def in_one_block(self) -> "LogPosterior":
        """The same posteriors without a loop over the rows, which would slow a gradient."""
        seen, windows = (blocks and blocks.joined() for blocks in self.rows[:2])
        return dataclasses.replace(self, rows=Rows(seen, windows, self.rows.observations))

    def evaluate(
        self, method: Callable[[Lanes, Array], Array], points: Array, owners: Array | None = None
    ) -> Array:
        """A function of `Lanes` and points, such as the log-prior, at any number of them."""
        owners = np.arange(len(self)) if owners is None else owners
        each = take(self.each, owners)
        if not is_jax(points, self.each.exponents):
            points, tile = (
                self._with_integrals(each, owners, points),
                self._tile(*points.shape[::2]),
            )
            per_lane = (
                owners,
                each._replace(design=each.design if self._kernel_needs_design else None),
            )
            return in_tiles(_kernel(method), self._on_device, per_lane, points, tile)
        seen, windows = (blocks and RowPool.traced(blocks) for blocks in self.rows[:2])
        lanes = Lanes(self.common, seen, windows, owners, each)
        most = max(8, _CHUNKS_AT_ONCE * current().chunk_elements // self.traced_memory)
        return _in_turns(
            lambda some: method(lanes, self._with_integrals(each, owners, some)), points, most
        )

    def under_priors(self, priors: tuple[Density, ...], points: Array) -> Array:
        """(posteriors, priors, nodes): the log-prior with each of several sets of hyperparameters.

        The leaves of `priors` lead with (posteriors, priors).
        """
        count = jax.tree.leaves(priors)[0].shape[1]
        if is_jax(points):

            def under(prior: tuple[Density, ...]) -> Array:
                return self.replace(prior=prior).evaluate(Lanes.log_prior, points)

            return jax.vmap(under, 1, 1)(priors)
        flat = jax.tree.map(lambda leaf: leaf.reshape(len(self) * count, *leaf.shape[2:]), priors)
        repeated = dataclasses.replace(self, rows=Rows(None, None, None))
        repeated = repeated.take(np.arange(len(self)).repeat(count)).replace(prior=flat)
        logs = repeated.evaluate(Lanes.log_prior, points.repeat(count, axis=0))
        return logs.reshape(len(self), count, -1)

    def map(
        self,
        stage: Callable[..., Tree],
        *each: Tree,
        nodes: int,
        shared: tuple[Tree, ...] = (),
        compiles_from: float = 4 * COMPILES_FROM,
        iterates: bool = False,
    ) -> Tree:
        """`stage(log_posterior, *each, *shared)`, a chunk of the datasets at a time.

        The stage holds about so many `nodes` of each dataset at once. For so many datasets as
        `compiles_from` it is traced with the kernel, which one that takes gradients always must be.
        If it `iterates`, its compiled chunks are smaller, as each waits for its slowest dataset.
        """
        is_large = len(self) >= compiles_from and not self.common.integrates
        is_compiled = is_large or not compiles_from or current().accelerated
        cost = nodes * self.traced_memory / (8 if iterates else 64) if is_compiled else nodes
        blocks = [each for each in self.rows[:2] if each is not None]
        return map_batches(
            _on_chunk(stage),
            (self.rows, self.each),
            *each,
            shared=(self.common, Static(self.memory), shared),
            cost=max(cost, sum(each.weights[0].size for each in blocks) / 4),
            compiles_from=0 if is_compiled else math.inf,
            at_once=max(1, _NODES_AT_ONCE // nodes),
        )

    def one_by_one(self, function: Callable[..., Tree], *each: Tree) -> Tree:
        """`function(posterior, *one_of_each)` under `vmap`, on batches of one posterior."""

        def of_dataset(own: Tree, *each: Tree) -> Tree:
            return function(LogPosterior(self.common, self.memory, *take(own, None)), *each)

        return jax.vmap(of_dataset)((self.rows, self.each), *each)

    def _with_integrals(self, each: Individual, owners: Array, points: Array) -> Array:
        if not self.common.integrates:
            return points
        windows = take(self.rows.windows, owners) if self.common.integrates_windows else None
        terms = integrated_terms(self.common, self.common.nodes(each, points), windows)
        return xp.concatenate([points, terms], axis=1)

    @property
    def _kernel_needs_design(self) -> bool:
        return any(isinstance(factor, ByFormula) for factor in self.common.prior)

    @functools.cached_property
    def _on_device(self) -> Tree:
        pools = (blocks and RowPool.of(blocks) for blocks in self.rows[:2])
        return jax.device_put((self.common, *pools))

    def _tile(self, lanes: int, nodes: int) -> Tile:
        """Each shape must be compiled, so a larger one is taken only if it is well filled."""
        small, large, wide = (
            max(_FEW_NODES, 1 << (values // self.memory).bit_length() >> 1)
            for values in (_SMALL_TILE, _LARGE_TILE, _WIDE_TILE)
        )
        is_busy = len(self) >= small // 8  # then the larger tiles will be used again and again
        if min(nodes, wide) >= _MANY_NODES and lanes * nodes >= (
            wide // 2 if is_busy else 4 * wide
        ):
            return Tile(wide // _MANY_NODES, _MANY_NODES)
        is_large = is_busy and lanes * nodes >= large // 4
        return Tile((large if is_large else small) // _FEW_NODES, _FEW_NODES)


@functools.cache
def _kernel(method: Callable[[Lanes, Array], Array]) -> Callable[[Tree, Tree, Array], Array]:
    def log_posterior(shared: Tree, per_lane: Tree, points: Array) -> Array:
        return method(Lanes(*shared, *per_lane), points)

    return log_posterior


@functools.cache
def _on_chunk(stage: Callable[..., Tree]) -> Callable[..., Tree]:
    def apply(common: tuple[Common, Static, Tree], own: Tree, *each: Tree) -> Tree:
        return stage(LogPosterior(common[0], common[1].value, *own), *each, *common[2])

    apply.__name__ = stage.__name__  # for profiles
    return apply


def _in_turns(function: Callable[[Array], Array], points: Array, most: int) -> Array:
    """The function of at most so many nodes at a time."""
    nodes = points.shape[-1]
    if nodes <= most:
        return function(jnp.asarray(points))
    turns = -(-nodes // most)
    whole = jnp.pad(points, ((0, 0), (0, 0), (0, -nodes % turns)), mode="edge")
    values = lax.map(function, jnp.moveaxis(whole.reshape(*points.shape[:2], turns, -1), 2, 0))
    values = jnp.moveaxis(values, 0, -2)
    return values.reshape(*values.shape[:-2], -1)[..., :nodes]
