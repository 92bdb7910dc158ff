"""Frozen dataclasses as pytrees: numbers are leaves, names and functions are static."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

Tree = Any
"""A pytree of arrays."""


def static(**options: Any) -> Any:
    """A field that selects the compiled code, and is not traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that `jit` and `vmap` can pass."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Shared:
    """Marks a pytree that is the same for every dataset, so that its leaves have no such axis."""


@pytree
class Static:
    """Carries a hashable value, such as a space of parameters, through `jit`."""

    value: Any = static()


@pytree
class _Gap:
    """The place of a shared part that was taken out."""


def split_shared(tree: Tree) -> tuple[list[Tree], Tree]:
    """The `Shared` parts of a tree, and the tree with gaps in their place."""
    nodes, structure = jax.tree.flatten(tree, lambda node: isinstance(node, Shared))
    rest = jax.tree.unflatten(structure, [_Gap() if isinstance(n, Shared) else n for n in nodes])
    return [node for node in nodes if isinstance(node, Shared)], rest


def with_shared(shared: list[Tree], rest: Tree) -> Tree:
    """The inverse of `split_shared`."""
    nodes, structure = jax.tree.flatten(rest, lambda node: isinstance(node, _Gap))
    parts = iter(shared)
    return jax.tree.unflatten(structure, [next(parts) if isinstance(n, _Gap) else n for n in nodes])


def compact(array: Any) -> Any:
    """A NumPy array with a length of 1 along the axes that are broadcast."""
    return array[(..., *(slice(None if step else 1) for step in array.strides))]


def take(tree: Tree, index: Any) -> Tree:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Tree, index: Any, values: Tree) -> None:
    """Write along the leading axis of every NumPy leaf, in place."""
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = value
