"""Array code that is written once, and runs in NumPy or under JAX's tracing.

Tracing and compiling an algorithm takes seconds, and NumPy runs it on a small batch in
milliseconds. So an algorithm calls `xp` and the loops here, and the arrays that it is given decide
how it runs. Such code never writes into an array, and never branches on a value.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from jaxpost_kernels.lanes import any_lane

Array: TypeAlias = np.ndarray | jax.Array
"""A NumPy or a JAX array. Docstrings give the shapes."""

State = TypeVar("State")

_ON_HOST = frozenset({np.ndarray, np.float64, np.bool_, float, int, bool})
_MOST_COMPARISONS = 2**10  # in NumPy; beyond this many for each table, a binary search is quicker
_LONGEST_COMPARED_TABLE = 160  # the same limit for compiled code, which fuses the comparisons


def is_jax(*values: Any) -> bool:
    """Whether a JAX array or tracer is among the values, or in a tuple or list among them."""
    for value in values:
        if type(value) in _ON_HOST:
            continue
        if is_jax(*value) if isinstance(value, tuple | list) else isinstance(value, jax.Array):
            return True
    return False


class _Namespace:
    """Each function is that of `jax.numpy` if any argument is JAX's, and otherwise NumPy's."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        of_numpy, of_jax = getattr(np, name), getattr(jnp, name)

        def function(*arguments: Any, **options: Any) -> Array:
            return (of_jax if is_jax(*arguments) else of_numpy)(*arguments, **options)

        setattr(self, name, function)
        return function


xp = _Namespace()


def matmul(left: Array, right: Array) -> Array:
    """The matrix product, in full precision on every device."""
    return jnp.matmul(left, right, precision="highest") if is_jax(left, right) else left @ right


def rsqrt(x: Array) -> Array:
    """1 / sqrt(x)."""
    return lax.rsqrt(x) if is_jax(x) else 1 / np.sqrt(x)


def logsumexp(x: Array, axis: int = -1) -> Array:
    """The log of the sum of exp(x) along an axis."""
    top = held_constant(x.max(axis=axis, keepdims=True))
    top = xp.where(xp.isfinite(top), top, 0.0)
    return xp.log(xp.exp(x - top).sum(axis=axis)) + top.squeeze(axis)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return jax.nn.sigmoid(x) if is_jax(x) else 1 / (1 + np.exp(-x))


def normal_cdf(x: Array) -> Array:
    """The standard normal distribution function."""
    return (jax.scipy if is_jax(x) else scipy).special.ndtr(x)


def gather(tables: Array, index: Array) -> Array:
    """The entries of tables (..., n) at valid positions (..., k). The leading axes broadcast."""
    if is_jax(tables, index):
        index = index.reshape((1,) * (tables.ndim - index.ndim) + index.shape)
        return jnp.take_along_axis(tables, index, axis=-1, mode="promise_in_bounds")
    starts = np.arange(0, tables.size, tables.shape[-1]).reshape(*tables.shape[:-1], 1)
    return tables.ravel().take(starts + index)


def pick(values: Array, index: Array, axis: int = -1) -> Array:
    """One entry along an axis, at a valid index that broadcasts against the other axes."""
    if is_jax(values, index):
        return gather(jnp.moveaxis(values, axis, -1), index[..., None])[..., 0]
    # Flat positions are several times as quick as `take_along_axis`.
    before, length = math.prod(values.shape[:axis]), values.shape[axis]
    after = values.size // max(before * length, 1)
    starts = np.arange(before)[:, None] * (length * after) + np.arange(after)
    return values.ravel().take(starts.reshape(np.delete(values.shape, axis)) + index * after)


def count_below(tables: Array, values: Array) -> Array:
    """How many entries of increasing tables (..., n) lie below each of the values (..., k)."""
    length = tables.shape[-1]
    if is_jax(tables, values):
        is_short = length <= _LONGEST_COMPARED_TABLE
    else:
        is_short = length * values.shape[-1] <= _MOST_COMPARISONS
    if is_short:
        return (tables[..., None, :] < values[..., None]).sum(axis=-1)
    counts = np.zeros(np.broadcast_shapes(tables[..., :1].shape, values.shape), np.int32)
    for bit in reversed(range(length.bit_length())):
        tried = xp.minimum(counts + 2**bit, length)
        counts = xp.where(gather(tables, tried - 1) < values, tried, counts)
    return counts


def largest(values: Array, count: int) -> Array:
    """The positions of so many of the largest values along the last axis, the largest first."""
    if is_jax(values):  # XLA has a quick way for 32 bits only
        return lax.top_k(values.astype(np.float32), count)[1].astype(int)
    return np.argsort(-values.astype(np.float32), axis=-1, kind="stable")[..., :count]


def updated(array: Array, slots: Array, values: Array) -> Array:
    """A copy of an array (lanes, slots, ...) with new values in distinct slots of each lane."""
    place = np.arange(len(array))[:, None], slots
    if is_jax(array, slots, values):
        return jnp.asarray(array).at[place].set(values, unique_indices=True)
    copy = array.copy()
    copy[place] = values
    return copy


def held_constant(tree: State) -> State:
    """The same values, through which no derivative passes."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if is_jax(leaf) else leaf, tree)


def computed_once(tree: State) -> State:
    """The same values. XLA stores them, where it might have recomputed them in each use."""
    return lax.optimization_barrier(tree) if _is_traced(tree) else tree


def if_any(mask: Array, compute: Callable[[], State], otherwise: State) -> State:
    """`compute()` if the mask is set anywhere, and else a value that it would then have given."""
    if is_jax(mask):
        return lax.cond(any_lane(mask), compute, lambda: otherwise)
    return compute() if mask.any() else otherwise


def scan(
    step: Callable[[State, Any], tuple[State, Any]], state: State, inputs: Any
) -> tuple[State, Any]:
    """`lax.scan`, or the same loop in Python."""
    if _is_traced((state, inputs)):
        return lax.scan(step, state, inputs)
    leaves, structure = jax.tree.flatten(inputs)
    outputs = []
    for items in zip(*leaves, strict=True):
        state, output = step(state, jax.tree.unflatten(structure, items))
        outputs.append(output)
    return state, jax.tree.map(lambda *parts: np.stack(parts), *outputs)


def iterate(
    steps: Sequence[Callable[[State, Array], State]],
    state: State,
    is_unfinished: Callable[[State, Array], Array],
    most_rounds: Any,
    axis: int = 0,
) -> State:
    """Take the steps in turn on many independent problems, or lanes, until each has finished.

    Every leaf of the state has the lanes along `axis`, which is 0 or -1. The functions receive a
    state and the positions of its lanes among all. A finished lane never changes again, so its
    result does not depend on its neighbours.
    """
    lanes = np.arange(jax.tree.leaves(state)[0].shape[axis])
    if _is_traced(state):
        return _iterate_masked(steps, state, is_unfinished, most_rounds, axis, lanes)
    results = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), state)

    def store(finished: Array) -> None:
        place = lanes[finished] if axis == 0 else (..., lanes[finished])
        for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(state), strict=True):
            result[place] = leaf.take(finished, axis)

    for step in itertools.islice(itertools.cycle(steps), int(most_rounds) * len(steps)):
        mask = is_unfinished(state, lanes)
        unfinished = np.flatnonzero(mask)
        if len(unfinished) == 0:
            break
        if len(unfinished) < len(lanes):
            store(np.flatnonzero(~mask))
            state = jax.tree.map(lambda leaf: leaf.take(unfinished, axis), state)  # noqa: B023
            lanes = lanes[unfinished]
        state = step(state, lanes)
    store(np.arange(len(lanes)))
    return results


def _iterate_masked(
    steps: Sequence[Callable[[State, Array], State]],
    state: State,
    is_unfinished: Callable[[State, Array], Array],
    most_rounds: Any,
    axis: int,
    lanes: Array,
) -> State:
    """Compiled code has fixed shapes, so it computes every lane and discards the finished ones."""

    def where_unfinished(new: State, old: State) -> State:
        mask = is_unfinished(old, lanes)

        def choose(a: Array, b: Array) -> Array:
            return jnp.where(mask if axis else mask.reshape(-1, *(1,) * (a.ndim - 1)), a, b)

        return jax.tree.map(choose, new, old)

    def one_round(carry: tuple[Array, State]) -> tuple[Array, State]:
        rounds, state = carry
        for step in steps:
            state = where_unfinished(computed_once(step(state, lanes)), state)
        return rounds + 1, state

    def goes_on(carry: tuple[Array, State]) -> Array:
        return (carry[0] < most_rounds) & is_unfinished(carry[1], lanes).any()

    return lax.while_loop(goes_on, one_round, (jnp.asarray(0), state))[1]


def _is_traced(tree: Any) -> bool:
    return is_jax(*jax.tree.leaves(tree))
