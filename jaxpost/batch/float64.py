"""Running a function in float64 inside a caller's `jit`, `vmap` or `grad` of any precision.

`jax.enable_x64` alone cannot: a caller's transformations batch and lower the traced operations
after the context has closed. So the function is one opaque operation, which reopens it each time.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxpost.batch.chunks import chunk_length
from jaxpost.batch.compiling import compiled
from jaxpost.batch.workers import own_settings

_FEW_POINTS = 64

_call = Primitive("jaxpost_float64")


class Float64Function:
    """A function of one vector, applied to (points, size) in the caller's dtype.

    Derivatives of any order are taken in forward mode, inside the opaque operation.
    """

    def __init__(self, function: Callable[[Array], Array], cost: int, order: int = 0) -> None:
        self._function, self._cost, self.order = function, cost, order
        self.apply = jax.custom_jvp(functools.partial(_call.bind, function=self))
        self.apply.defjvp(self._linearise)

    def run(self, points: Array) -> Array:
        """The computation itself, to be traced with float64 open."""
        count, size = points.shape
        length = min(count, chunk_length(count, self._cost * size**self.order)) or 1
        # Equal blocks, so that the function is compiled once.
        index = jnp.minimum(jnp.arange(-(-count // length) * length), count - 1).reshape(-1, length)
        values = lax.map(jax.vmap(self._function), points.astype(jnp.float64)[index])
        return values.reshape(-1, *values.shape[2:])[:count].astype(points.dtype)

    @functools.cached_property
    def _with_slopes(self) -> "Float64Function":
        """The value and the derivatives along a last axis, so that one compilation serves both."""

        def both(point: Array) -> Array:
            slopes, value = jax.jacfwd(lambda x: (self._function(x),) * 2, has_aux=True)(point)
            return jnp.concatenate([value[..., None], slopes], axis=-1)

        return Float64Function(both, self._cost, self.order + 1)

    def _linearise(self, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        with_slopes = self._with_slopes.apply(*primals)
        change = jnp.einsum("p...k,pk->p...", with_slopes[..., 1:], *tangents, precision="highest")
        return with_slopes[..., 0], change


def _shape(points: Any, *, function: Float64Function) -> Any:
    count, size = points.shape
    return jax.core.ShapedArray((count, *(size + 1,) * function.order), points.dtype)


def _execute(points: Array, *, function: Float64Function) -> Array:
    with own_settings():
        return compiled(function.run, unoptimised=len(points) <= _FEW_POINTS)(points)


def _lower(context: Any, points: Any, *, function: Float64Function) -> Any:
    with own_settings():
        return mlir.lower_fun(function.run, multiple_results=False)(context, points)


def _batch(operands: Any, axes: Any, *, function: Float64Function) -> tuple[Array, int]:
    points = jnp.moveaxis(operands[0], axes[0], 0)
    values = _call.bind(points.reshape(-1, points.shape[-1]), function=function)
    return values.reshape(points.shape[:2] + values.shape[1:]), 0


_call.def_abstract_eval(_shape)
_call.def_impl(_execute)
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _batch
