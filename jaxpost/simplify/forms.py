"""A value within a traced function, with what is known of its structure."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost_kernels.arrays import Array


class Side(Flag):
    """What a value depends on."""

    NEITHER = 0
    PARAMETERS = auto()
    ROW = auto()
    BOTH = PARAMETERS | ROW


Products = tuple[tuple[Array, Array], ...]
"""Pairs (factor of the parameters, factor of the row), whose products add up to a value."""

Lazy = Callable[[], Array]
"""A value that is traced only if it is wanted."""


class Addend(NamedTuple):
    """One term of a sum."""

    key: int | None
    """The `Form.key` of the term without its constant factors; None if it has no parameters."""
    value: Lazy


class GammaSum(NamedTuple):
    """A value as `rest` plus the sum of sign * log Γ(argument) over its terms."""

    terms: tuple[tuple[int, "Form"], ...]
    rest: Lazy


class Scaled(NamedTuple):
    """A value as coefficient * exp(exponent), whose log is finite even if the value is not."""

    parts: Callable[[], tuple[Array, Array]]
    """The coefficient and the exponent, which are traced only if they are wanted."""
    depth: int = 0
    """How many operations lie between the value and its exponentials."""


@dataclass(frozen=True)
class Form:
    """A traced value. Every field after the first two is optional knowledge about it."""

    value: Array
    side: Side
    positive: bool = False
    split_log: Callable[[], "Form"] | None = None
    """Its log, if that is best computed from the logs of its factors."""
    mixed_products: Products | None = None
    known_addends: tuple[Addend, ...] | None = None
    known_gammas: GammaSum | None = None
    key: int = 0
    """The same for values that were computed in the same way, whatever their constants."""
    scaled: Scaled | None = None

    @staticmethod
    def constant(value: Array) -> "Form":
        """The form of a value that depends on neither side."""
        form = Form(value, Side.NEITHER)
        number = form.number
        return form.as_positive() if isinstance(number, float) and 0 < number < np.inf else form

    @property
    def number(self) -> float | bool | None:
        """The value, if it is one constant number or truth value that is known while tracing."""
        is_known = self.side is Side.NEITHER and not isinstance(self.value, jax.core.Tracer)
        if not is_known or np.ndim(self.value):
            return None
        if jnp.issubdtype(jnp.result_type(self.value), jnp.floating):
            return float(self.value)
        return bool(self.value) if jnp.result_type(self.value) == np.bool_ else None

    @property
    def products(self) -> Products | None:
        """The value as a sum of products, if it is a number of that form."""
        if np.ndim(self.value) or self.side is Side.BOTH:
            return self.mixed_products
        return ((1.0, self.value),) if self.side is Side.ROW else ((self.value, 1.0),)

    @property
    def addends(self) -> tuple[Addend, ...]:
        """The terms that add up to the value."""
        key = self.key if Side.PARAMETERS in self.side else None
        return self.known_addends or (Addend(key, lambda: self.value),)

    @property
    def gammas(self) -> GammaSum:
        """The value with its log-gamma terms apart."""
        return self.known_gammas or GammaSum((), lambda: self.value)

    def as_positive(self) -> "Form":
        """The same value, known to be positive."""
        return Form(self.value, self.side, True, self.log, key=self.key)

    def log(self) -> "Form":
        """The log, by the safest way that is known."""
        if self.split_log:
            return self.split_log()
        if self.scaled:
            coefficient, exponent = self.scaled.parts()
            return Form(jnp.log(coefficient) + exponent, self.side)
        return Form(jnp.log(self.value), self.side)


def side_of(*forms: Form) -> Side:
    """What any of the forms depends on."""
    return functools.reduce(Side.__or__, (form.side for form in forms), Side.NEITHER)
