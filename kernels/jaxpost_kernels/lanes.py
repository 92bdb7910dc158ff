"""Skipping work that no lane of a batch needs."""

import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


@custom_vmap
def any_lane(mask: Array) -> Array:
    """Whether the mask is set anywhere, in this lane or in another lane of an enclosing `vmap`.

    On a per-lane predicate `lax.cond` runs both branches; on this one it stays a real branch.
    The branch must leave the lanes that did not ask for it unchanged.
    """
    return jnp.any(mask)


@any_lane.def_vmap
def _across_lanes(_size: int, _batched: list[bool], mask: Array) -> tuple[Array, bool]:
    return any_lane(mask), False
