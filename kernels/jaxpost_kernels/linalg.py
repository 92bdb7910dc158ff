"""Small dense linear algebra. Batched LAPACK pays a call per matrix, so small sizes unroll."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

_UNROLL_UP_TO = 8


def product(left: Array, right: Array) -> Array:
    """A matrix times a vector or a matrix, in full precision on every device."""
    if len(right) > _UNROLL_UP_TO:
        return jnp.matmul(left, right, precision="highest")
    columns = left if right.ndim == 1 else left[..., None]
    return sum((columns[:, k] * right[k] for k in range(1, len(right))), columns[:, 0] * right[0])


def dot(left: Array, right: Array) -> Array:
    """Of two vectors. Under `vmap`, a sum over a short axis is many times slower than its terms."""
    return product(left[None], right)[0]


def invert_upper(upper: Array) -> Array:
    """The inverse of an upper triangular matrix, by back substitution."""
    size = len(upper)
    identity = jnp.eye(size, dtype=upper.dtype)
    if size > _UNROLL_UP_TO:
        return solve_triangular(upper, identity)
    rows: dict[int, Array] = {}
    for i in reversed(range(size)):
        rows[i] = (identity[i] - sum(upper[i, k] * rows[k] for k in rows)) / upper[i, i]
    return jnp.stack([rows[i] for i in range(size)])


def stack_roots(*roots: Array) -> Array:
    """The upper triangular R with RᵀR = Σ AᵀA over the arguments, without forming the squares."""
    return jnp.linalg.qr(jnp.concatenate(roots), mode="r")


def log_abs_det(triangular: Array) -> Array:
    """log |det| of a triangular matrix."""
    return jnp.sum(jnp.log(jnp.abs(jnp.diagonal(triangular))))


def pivots_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """The squared diagonal of a symmetric matrix's Cholesky factor, and its inverse's diagonal.

    Unlike `slogdet`, they show a singular or indefinite matrix: by being huge, negative or NaN.
    """
    size = len(matrix)
    if size > _UNROLL_UP_TO:
        upper = jnp.linalg.cholesky(matrix).T
        return jnp.diagonal(upper) ** 2, (invert_upper(upper) ** 2).sum(axis=1)
    rows, pivots, inverse = jnp.hstack([matrix, jnp.eye(size)]), [], jnp.zeros(size)
    for _ in range(size):
        pivots.append(rows[0, 0])
        inverse += rows[0, -size:] ** 2 / rows[0, 0]
        rows = rows[1:, 1:] - rows[1:, :1] * (rows[:1, 1:] / rows[0, 0])
    return jnp.stack(pivots), inverse


def floored_cholesky(matrix: Array, floor: float) -> Array:
    """The upper triangular R with RᵀR = matrix, after each pivot p has become max(|p|, floor).

    So an indefinite or singular matrix still gives a direction that leads uphill.
    """
    index = np.arange(len(matrix))

    def eliminate(rest: Array, k: Any) -> tuple[Array, Array]:
        root = jnp.sqrt(jnp.maximum(jnp.abs(rest[k, k]), floor))
        row = jnp.where(index > k, rest[k] / root, jnp.where(index == k, root, 0.0))
        return rest - row[:, None] * row[None], row

    return _over_rows(eliminate, matrix, index)


def upper_root(factor: Array) -> Array:
    """The upper triangular U with a positive diagonal and U Uᵀ = factor factorᵀ (Gram-Schmidt)."""
    index = np.arange(len(factor))

    def project_out(rest: Array, k: Any) -> tuple[Array, Array]:
        unit = rest[k] * lax.rsqrt((rest[k] * rest[k]).sum())
        column = jnp.where(index <= k, product(rest, unit), 0.0)
        return rest - column[:, None] * unit[None], column

    return _over_rows(project_out, factor, index[::-1])[::-1].T


def _over_rows(
    step: Callable[[Array, Any], tuple[Array, Array]], matrix: Array, order: np.ndarray
) -> Array:
    if len(matrix) > _UNROLL_UP_TO:
        return lax.scan(step, matrix, order)[1]
    found = []
    for k in order:
        matrix, row = step(matrix, k)
        found.append(row)
    return jnp.stack(found)


def log_det_by_node(matrices: Array) -> Array:
    """log det of positive definite (size, size, nodes). The nodes stay last, to be vectorised."""
    total = jnp.zeros(matrices.shape[-1])
    for _ in range(len(matrices)):
        pivot = matrices[0, 0]
        total += jnp.log(pivot)
        matrices = matrices[1:, 1:] - matrices[1:, :1] * (matrices[:1, 1:] / pivot[None, None])
    return total
