"""Computing log Γ(a + y) - log Γ(a) as one term, wherever in a sum its two halves stand.

Each half is about a log a, so at a large a their difference is all rounding: a beta-binomial or a
negative binomial with a tiny dispersion then gets a log-probability far above 0. Any pairing gives
the same sum in exact arithmetic, so a poor choice of pairs can cost digits and nothing else.
"""

import functools

import jax.numpy as jnp
from jax import lax

from jaxpost.simplify.forms import Form, GammaSum
from jaxpost_kernels.arrays import Array
from jaxpost_kernels.gamma_function import log_gamma, log_gamma_difference


def paired(gammas: GammaSum) -> GammaSum | None:
    """The same sum with its pairs moved into the rest, or None if it has no pair."""
    terms, differences = list(gammas.terms), []
    for upper in [term for term in terms if term[0] > 0 and _keys(term[1])]:
        lower = next((t for t in terms if t[0] < 0 and _keys(t[1]) == _keys(upper[1])), None)
        if lower is not None:
            terms = [term for term in terms if term is not upper and term is not lower]
            differences.append(_difference(upper[1], lower[1]))
    if not differences:
        return None
    rest = functools.reduce(jnp.add, differences, gammas.rest())
    return GammaSum(tuple(terms), lambda: rest)


def total(gammas: GammaSum) -> Array:
    """The value of the sum."""
    terms = (sign * log_gamma(jnp.asarray(argument.value)) for sign, argument in gammas.terms)
    return sum(terms, gammas.rest())


def _keys(argument: Form) -> list[int]:
    """Two arguments make a pair if these, their terms that hold parameters, are the same."""
    return sorted(addend.key for addend in argument.addends if addend.key is not None)


def _difference(upper: Form, lower: Form) -> Array:
    """The step between the arguments is summed term by term, so their large parts cancel first."""
    step = jnp.zeros(())
    for key in dict.fromkeys([*_keys(upper), None]):
        above, below = (
            sum(addend.value() for addend in form.addends if addend.key == key)
            for form in (upper, lower)
        )
        # A fused multiply-add would leave the rounding error of a product in x - x.
        gap = above - below
        step += gap - lax.stop_gradient(jnp.where(above == below, gap, 0.0))
    return log_gamma_difference(jnp.asarray(upper.value), jnp.asarray(lower.value), step)
