"""Reading a QR triangle: the coefficients, and how far rounding can be trusted."""

import jax.numpy as jnp
from jax import Array

from jaxpost.core.status import Cause, first_cause
from jaxpost.data.statistics import Triangle
from jaxpost.distributions.normal import Flat, MultiNormal
from jaxpost_kernels.linalg import invert_upper, product

EPSILON = 2.0**-52
ROUNDING_MARGIN = 8 * EPSILON
"""A residual this small, relative to the terms that it is the difference of, counts as zero."""

# Exactly collinear columns come out at 1e15 and above; NIST's Filip problem is at 5e9.
_SINGULAR_CONDITION = 1e14
_WORST_ACCURATE_CONDITION = 2e10


def conditioning(root: Array, *, intercept: bool, may_be_singular: Array | bool) -> Array:
    """`RANK_DEFICIENT`, `ILL_CONDITIONED` or `NONE`, whatever the columns' units.

    Columns were centred before the decomposition, so an offset does not count against accuracy.
    """
    centred = root[1:, 1:] if intercept and len(root) > 1 else root
    return first_cause(
        (may_be_singular & ~(_condition(root) < _SINGULAR_CONDITION), Cause.RANK_DEFICIENT),
        (~(_condition(centred) < _WORST_ACCURATE_CONDITION), Cause.ILL_CONDITIONED),
    )


def solve(
    prior: MultiNormal | Flat, statistics: Triangle, *, intercept: bool
) -> tuple[MultiNormal, Array, Array]:
    """The coefficients' law at unit noise, the residual sum of squares, and a `Cause`.

    The triangle is that of the columns [X | y]. A normal prior is so many more rows.
    """
    flat, rows = isinstance(prior, Flat), None
    if isinstance(prior, MultiNormal):
        rows = jnp.column_stack([prior.root, product(prior.root, prior.mean)])
    root = statistics.plain_root(rows)
    design = root[:-1, :-1]
    law = MultiNormal(product(invert_upper(design), root[:-1, -1]), design)
    exact = jnp.abs(root[-1, -1]) <= ROUNDING_MARGIN * term_size(root, law.mean)
    cause = conditioning(design, intercept=intercept, may_be_singular=flat)
    cause = first_cause((flat & (statistics.rows == 0), Cause.TOO_FEW), (True, cause))
    return law, jnp.where(exact, 0.0, root[-1, -1] ** 2), cause


def term_size(root: Array, coefficients: Array) -> Array:
    """The size of the terms y and x_j beta_j, whose difference is the residual."""
    return (jnp.linalg.norm(root, axis=0) * jnp.append(jnp.abs(coefficients), 1.0)).sum()


def _condition(root: Array) -> Array:
    return jnp.linalg.norm(invert_upper(root / jnp.linalg.norm(root, axis=0, keepdims=True)))
