"""The rewrites of single operations on float64 numbers.

- log(a / b) becomes log a - log b for positive numbers, and so on for products, powers and
  exponentials. The logs then leave the inner loop, and a scale of e^5000 stays finite as long as
  only its log is used.
- The log of a sum of exponentials is taken without forming them.
- a ** b becomes exp(b log a), since `pow` is a scalar call on a CPU.
- JAX's log-gamma and log-beta functions become the kernels' own.
- A sum of products f(parameters) g(row) is tracked as such. If the result is one, the model is an
  exponential family, whose rows reduce to the sums of g.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from jaxpost.simplify import exponentials, gammas
from jaxpost.simplify.forms import Addend, Form, GammaSum, Scaled, Side, side_of
from jaxpost_kernels.arrays import Array
from jaxpost_kernels.gamma_function import log_beta, log_gamma

_MOST_TERMS = 32  # of a sum whose structure is tracked


def exp(a: Form) -> Form:
    """The exponential, which remembers its log."""
    return Form(jnp.exp(a.value), a.side, True, lambda: a)


def _written_exp(a: Form) -> Form:
    """An exponential in the user's formula, where it is likely to overflow or underflow."""
    return dataclasses.replace(exp(a), scaled=Scaled(lambda: (1.0, a.value)))


def _add(a: Form, b: Form) -> Form:
    if b.number == 0:
        return a
    products = a.products and b.products and a.products + b.products
    addends = a.addends + b.addends
    total = Form(
        jnp.add(a.value, b.value),
        side_of(a, b),
        positive=a.positive and b.positive,
        mixed_products=products if products and len(products) <= _MOST_TERMS else None,
        known_addends=addends if len(addends) <= _MOST_TERMS else None,
        scaled=exponentials.combined(exponentials.add, a, b),
    )
    terms = a.gammas.terms + b.gammas.terms
    if not 0 < len(terms) <= _MOST_TERMS:
        return total
    if not (a.gammas.terms and b.gammas.terms):  # at once, since a long chain of calls overflows
        rest = jnp.add(a.gammas.rest(), b.gammas.rest())
        return dataclasses.replace(total, known_gammas=GammaSum(terms, lambda: rest))
    return _with_gammas(total, GammaSum(terms, lambda: a.gammas.rest() + b.gammas.rest()))


def _with_gammas(form: Form, parts: GammaSum) -> Form:
    """A form whose value is the sum of these parts, recomputed if any of them make a pair."""
    if (paired := gammas.paired(parts)) is None:
        return dataclasses.replace(form, known_gammas=parts)
    return dataclasses.replace(form, value=gammas.total(paired), known_gammas=paired)


def _subtract(a: Form, b: Form) -> Form:
    return a if b.number == 0 else _add(a, _negate(b))


def _negate(a: Form) -> Form:
    terms = tuple((-sign, argument) for sign, argument in a.gammas.terms)
    return Form(
        jnp.negative(a.value),
        a.side,
        mixed_products=a.products and tuple((jnp.negative(p), r) for p, r in a.products),
        known_addends=_each_addend(a, jnp.negative),
        known_gammas=GammaSum(terms, lambda: -a.gammas.rest()) if terms else None,
        scaled=exponentials.combined(exponentials.negate, a),
    )


def _each_addend(a: Form, function: Callable[[Array], Array]) -> tuple[Addend, ...]:
    return tuple(Addend(key, lambda v=value: function(v())) for key, value in a.addends)  # type: ignore[misc]


def _multiply(a: Form, b: Form) -> Form:
    products = None
    # Expanding a product of two sums, such as (y - mu)², would lose its digits.
    if a.products and b.products and 1 in (len(a.products), len(b.products)):
        products = tuple((p * q, r * s) for p, r in a.products for q, s in b.products)
    positive = a.positive and b.positive
    splits = positive and bool(a.split_log and b.split_log)
    log = (lambda: _add(a.log(), b.log())) if splits else None
    constant, other = (a, b) if a.side is Side.NEITHER else (b, a)
    addends = None
    if constant.side is Side.NEITHER:
        addends = _each_addend(other, lambda value: constant.value * value)
    value, scaled = (
        jnp.multiply(a.value, b.value),
        exponentials.combined(exponentials.multiply, a, b),
    )
    return Form(value, side_of(a, b), positive, log, products, addends, scaled=scaled)


def _divide(a: Form, b: Form) -> Form:
    single = b.products if b.products and len(b.products) == 1 else None
    inverse = Form(
        jnp.divide(1.0, b.value),
        b.side,
        b.positive,
        b.split_log and (lambda: _negate(b.log())),
        single and tuple((jnp.divide(1.0, p), jnp.divide(1.0, r)) for p, r in single),
        scaled=exponentials.combined(exponentials.invert, b),
    )
    return dataclasses.replace(_multiply(a, inverse), value=jnp.divide(a.value, b.value))


def _power(a: Form, b: Form) -> Form | None:
    return exp(_multiply(b, a.log())) if a.positive else None


def _fixed_power(value: Array, a: Form, exponent: float) -> Form:
    """A power that is cheap to compute as it stands."""
    log = a.split_log and (lambda: _multiply(Form.constant(exponent), a.log()))
    return Form(value, a.side, a.positive, log)


def _log_gamma(a: Form) -> Form:
    parts = GammaSum(((1, a),), lambda: 0.0)
    return Form(log_gamma(jnp.asarray(a.value)), a.side, known_gammas=parts)


def _log_beta(a: Form, b: Form) -> Form:
    form = Form(log_beta(jnp.asarray(a.value), jnp.asarray(b.value)), side_of(a, b))
    return _with_gammas(form, GammaSum(((1, a), (1, b), (-1, _add(a, b))), lambda: 0.0))


def _times_log(a: Form, log: Form) -> Form:
    """The product, which is 0 where `a` is, even if the log is not finite."""
    is_void = (a.value == 0) & ~jnp.isfinite(log.value)
    return Form(a.value * jnp.where(is_void, 0.0, log.value), side_of(a, log))


def _xlogy(a: Form, b: Form) -> Form:
    if b.positive and b.split_log:
        return _multiply(a, b.log())
    return _times_log(a, b.log())


def _exceeds(a: Form, b: Form) -> Form | None:
    return Form.constant(True) if a.positive and b.number == 0 else None


def _select(which: Form, if_false: Form, if_true: Form) -> Form | None:
    if which.number is not None:
        return if_true if which.number else if_false
    if which.side is not Side.ROW or not (if_false.products and if_true.products):
        return None
    # A choice by the row alone, such as a check of the support, keeps an exponential family one.
    products = tuple((p, jnp.where(which.value, 0.0, r)) for p, r in if_false.products)
    products += tuple((p, jnp.where(which.value, r, 0.0)) for p, r in if_true.products)
    value = jnp.where(which.value, if_true.value, if_false.value)
    side = side_of(which, if_false, if_true)
    return Form(value, side, mixed_products=products if len(products) <= _MOST_TERMS else None)


RULES: dict[str, Callable[..., Form | None]] = {
    "add": _add,
    "sub": _subtract,
    "neg": _negate,
    "mul": _multiply,
    "div": _divide,
    "exp": _written_exp,
    "log": lambda a: a.log() if a.positive or a.scaled else None,
    "pow": _power,
    "integer_pow": lambda a, y: _fixed_power(lax.integer_pow(a.value, y), a, float(y)),
    "square": lambda a: _fixed_power(jnp.square(a.value), a, 2.0),
    "sqrt": lambda a: _fixed_power(jnp.sqrt(a.value), a, 0.5),
    "lgamma": _log_gamma,
    "betaln": _log_beta,
    "xlogy": _xlogy,
    "xlog1py": lambda a, b: _times_log(a, Form(jnp.log1p(b.value), b.side)),
    "gt": _exceeds,
    "ge": _exceeds,
    "select_n": _select,
    "convert_element_type": lambda a: a,
    "reduce_sum": lambda a: a,
}
"""The rule for each of JAX's primitives or functions. One that gives None changes nothing."""
