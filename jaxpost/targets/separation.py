"""Evaluating a log-density with what depends on the parameters kept apart from the rows.

An engine evaluates every row at every node, so only the operations that mix the two cost anything.
This interpreter runs a traced function with three rewrites, each an identity on positive numbers:

- log(a / b) becomes log a - log b, and so on for products, powers and exponentials. The logs then
  leave the inner loop, and a scale of e^5000 stays finite as long as only its log is used.
- a ** b becomes exp(b log a), since `pow` is a scalar call on a CPU. So is `lgamma`.
- A result that is a sum of products f(parameters) g(row) is reported as such. That is an
  exponential family, whose rows reduce to the sums of g.
"""

import dataclasses
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxpost.core.jaxprs import jaxpr_of
from jaxpost.core.program import POSITIVE
from jaxpost_kernels.special import log_gamma

_MOST_PRODUCTS = 32


class Side(Flag):
    """What a value depends on."""

    NEITHER = 0
    PARAMETERS = auto()
    ROW = auto()
    BOTH = PARAMETERS | ROW


Products = tuple[tuple[Any, Any], ...]
"""Pairs (factor of the parameters, factor of the row), whose products add up to a value."""


@dataclass(frozen=True)
class Form:
    """A value, and what is known of its structure."""

    value: Any
    side: Side
    positive: bool = False
    split_log: Callable[[], "Form"] | None = None
    """Its log, if that is best computed from the logs of its factors."""
    mixed_products: Products | None = None

    @property
    def products(self) -> Products | None:
        """The value as a sum of products, if it is a number of that form."""
        if np.ndim(self.value) or self.side is Side.BOTH:
            return self.mixed_products
        return ((1.0, self.value),) if self.side is Side.ROW else ((self.value, 1.0),)

    def log(self) -> "Form":
        """The log of a positive value."""
        return self.split_log() if self.split_log else Form(jnp.log(self.value), self.side)


def separate(
    function: Callable[[Mapping[str, Array], Mapping[str, Array]], Array],
    parameters: Mapping[str, Array],
    logs: Mapping[str, Array],
    row: Mapping[str, Array],
    positive: Container[str] = (),
) -> Form:
    """`function(parameters, row)`, given the `logs` of the positive parameters and which of the
    row's values are `positive`.
    """

    def of_parameter(name: str) -> Form:
        if name not in logs:
            return Form(parameters[name], Side.PARAMETERS)
        return _exp(Form(logs[name], Side.PARAMETERS))

    forms = [of_parameter(name) for name in sorted(parameters)]
    for name in sorted(row):
        form = Form(row[name], Side.ROW)
        forms.append(_positive(form) if name in positive else form)
    return _run(jax.make_jaxpr(function)(dict(parameters), dict(row)), forms)[0]


def _run(program: Any, arguments: Sequence[Form]) -> list[Form]:
    body = program.jaxpr
    known = dict(
        zip(
            [*body.constvars, *body.invars],
            [*map(_constant, program.consts), *arguments],
            strict=True,
        )
    )

    def read(atom: Any) -> Form:
        return _constant(atom.val) if isinstance(atom, core.Literal) else known[atom]

    for equation in body.eqns:
        found = _apply(equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, found, strict=True))
    return list(map(read, body.outvars))


def _apply(equation: Any, forms: list[Form]) -> list[Form]:
    name, first = equation.primitive.name, equation.outvars[0].aval if equation.outvars else None
    if name in ("jit", "pjit"):
        return _run(equation.params["jaxpr"], forms)
    if name == "name" and equation.params["name"] == POSITIVE:
        return [_positive(forms[0])]
    operands = [atom.aval for atom in equation.invars]
    if name in _RULES and all(a.dtype == np.float64 and not a.shape for a in (first, *operands)):  # type: ignore[union-attr]
        exponent = [_constant(float(equation.params["y"]))] if name == "integer_pow" else []
        if (found := _RULES[name](*forms, *exponent)) is not None:
            return [found]
    inputs = dict.fromkeys(a for a in equation.invars if not isinstance(a, core.Literal))
    alone = jaxpr_of(list(inputs), equation.outvars, [equation], equation.effects)
    values = {
        a: f.value
        for a, f in zip(equation.invars, forms, strict=True)
        if not isinstance(a, core.Literal)
    }
    results = jax.core.eval_jaxpr(alone, [], *values.values())
    return [Form(value, _side(*forms)) for value in results]


def _constant(value: Any) -> Form:
    form = Form(value, Side.NEITHER)
    number = not isinstance(value, jax.core.Tracer) and not np.ndim(value)
    floating = number and jnp.issubdtype(jnp.result_type(value), jnp.floating)
    return _positive(form) if floating and 0 < float(value) < np.inf else form


def _positive(form: Form) -> Form:
    return Form(form.value, form.side, True, form.log)


def _side(*forms: Form) -> Side:
    return functools.reduce(Side.__or__, (form.side for form in forms), Side.NEITHER)


def _add(a: Form, b: Form) -> Form:
    products = a.products and b.products and a.products + b.products
    products = products if products and len(products) <= _MOST_PRODUCTS else None
    return Form(jnp.add(a.value, b.value), _side(a, b), a.positive and b.positive, None, products)


def _negate(a: Form) -> Form:
    products = a.products and tuple((jnp.negative(p), r) for p, r in a.products)
    return Form(jnp.negative(a.value), a.side, mixed_products=products)


def _multiply(a: Form, b: Form) -> Form:
    products = None
    # Expanding a product of two sums, such as (y - mu)², would lose its digits.
    if a.products and b.products and 1 in (len(a.products), len(b.products)):
        products = tuple((p * q, r * s) for p, r in a.products for q, s in b.products)
    positive = a.positive and b.positive
    splits = positive and bool(a.split_log and b.split_log)
    log = (lambda: _add(a.log(), b.log())) if splits else None
    return Form(jnp.multiply(a.value, b.value), _side(a, b), positive, log, products)


def _divide(a: Form, b: Form) -> Form:
    single = b.products if b.products and len(b.products) == 1 else None
    inverse = Form(
        jnp.divide(1.0, b.value),
        b.side,
        b.positive,
        b.split_log and (lambda: _negate(b.log())),
        single and tuple((jnp.divide(1.0, p), jnp.divide(1.0, r)) for p, r in single),
    )
    return dataclasses.replace(_multiply(a, inverse), value=jnp.divide(a.value, b.value))


def _exp(a: Form) -> Form:
    return Form(jnp.exp(a.value), a.side, True, lambda: a)


def _power(a: Form, b: Form) -> Form | None:
    return _exp(_multiply(b, a.log())) if a.positive else None


def _fixed_power(value: Any, a: Form, b: Form) -> Form:
    """A power that is cheap to compute as it stands."""
    log = a.split_log and (lambda: _multiply(b, a.log()))
    return Form(value, a.side, a.positive, log)


_RULES: dict[str, Callable[..., Form | None]] = {
    "add": _add,
    "sub": lambda a, b: _add(a, _negate(b)),
    "neg": _negate,
    "mul": _multiply,
    "div": _divide,
    "exp": _exp,
    "log": lambda a: a.log() if a.positive else None,
    "pow": _power,
    "integer_pow": lambda a, b: _fixed_power(jax.lax.integer_pow(a.value, int(b.value)), a, b),
    "square": lambda a: _fixed_power(jnp.square(a.value), a, _constant(2.0)),
    "sqrt": lambda a: _fixed_power(jnp.sqrt(a.value), a, _constant(0.5)),
    "lgamma": lambda a: Form(log_gamma(a.value), a.side) if a.positive else None,
    "convert_element_type": lambda a: a,
    "reduce_sum": lambda a: a,
}
"""For float64 numbers. A rule that gives None leaves the operation as it is."""
