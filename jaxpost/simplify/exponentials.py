"""Sums and products of exponentials, with the largest exponent taken out as in log-sum-exp.

People write a mixture as log(w * pdf + (1 - w) * pdf). At an outlier both densities underflow to 0,
and the posterior would end there as if at an edge of the support.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp

from jaxpost.simplify.forms import Form, Scaled
from jaxpost_kernels.arrays import Array

_HIGHEST_EXPONENT = 700.0
_DEEPEST = 32  # a longer chain of calls could overflow Python's stack

Parts = tuple[Array, Array]
"""A coefficient and an exponent."""


def combined(operation: Callable[..., Parts], *forms: Form) -> Scaled | None:
    """The result of an operation on the parts of forms, or None if none holds an exponential."""
    depths = [form.scaled.depth for form in forms if form.scaled]
    if not depths or max(depths) >= _DEEPEST:
        return None

    def parts() -> Parts:
        return operation(*(f.scaled.parts() if f.scaled else (f.value, 0.0) for f in forms))

    return Scaled(functools.cache(parts), max(depths) + 1)


def of_arrays(name: str, settings: Mapping[str, Any], *forms: Form) -> Scaled | None:
    """The result of one of JAX's primitives on arrays, such as the components of a mixture."""
    shapes = [jnp.shape(form.value) for form in forms]
    if name == "exp":
        return Scaled(lambda: (1.0, forms[0].value))
    if name == "reduce_sum":
        return combined(lambda a: _sum(a, shapes[0], settings["axes"]), *forms)
    if name == "dot_general" and settings["dimension_numbers"] == (((0,), (0,)), ((), ())):
        are_vectors = all(len(shape) == 1 for shape in shapes)
        return (
            combined(lambda *ab: _sum(multiply(*ab), shapes[0], (0,)), *forms)
            if are_vectors
            else None
        )
    if name == "div":
        return combined(lambda a, b: multiply(a, invert(b)), *forms)
    return combined(multiply, *forms) if name == "mul" else None


def add(a: Parts, b: Parts) -> Parts:
    """The parts of a sum."""
    largest = _finite(jnp.maximum(_say(a), _say(b)))
    return _relative(a, largest) + _relative(b, largest), largest


def negate(a: Parts) -> Parts:
    """The parts of a negative."""
    return jnp.negative(a[0]), a[1]


def multiply(a: Parts, b: Parts) -> Parts:
    """The parts of a product."""
    return jnp.multiply(a[0], b[0]), jnp.add(a[1], b[1])


def invert(a: Parts) -> Parts:
    """The parts of a reciprocal."""
    return jnp.divide(1.0, a[0]), jnp.negative(a[1])


def _sum(a: Parts, shape: tuple[int, ...], axes: tuple[int, ...]) -> Parts:
    largest = jnp.broadcast_to(_say(a), shape).max(axes, keepdims=True, initial=-jnp.inf)
    terms = jnp.broadcast_to(_relative(a, _finite(largest)), shape)
    return terms.sum(axes), _finite(largest).squeeze(axes)


def _say(term: Parts) -> Array:
    """The exponent that a term proposes for a sum. One that is 0 has no say."""
    return jnp.where(term[0] == 0, -jnp.inf, term[1])


def _finite(exponent: Array) -> Array:
    return jnp.where(jnp.isfinite(exponent), exponent, 0.0)


def _relative(term: Parts, largest: Array) -> Array:
    """The term over exp(largest). One that is 0 must not overflow, but keeps its derivative."""
    highest = jnp.where(term[0] == 0, _HIGHEST_EXPONENT, jnp.inf)
    return term[0] * jnp.exp(jnp.minimum(term[1] - largest, highest))
