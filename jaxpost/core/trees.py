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


@pytree
class Static:
    """Carries a hashable value, such as a model, through `jit`."""

    value: Any = static()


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
