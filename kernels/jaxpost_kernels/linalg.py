"""Small dense linear algebra. Batched LAPACK pays a call per matrix, so small sizes unroll."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

_UNROLL_UP_TO = 8


def product(left: Array, right: Array) -> Array:
    """A matrix times a vector or a matrix, in full precision on every device."""
    if len(right) > _UNROLL_UP_TO:
        return jnp.matmul(left, right, precision="highest")
    columns = left if right.ndim == 1 else left[..., None]
    return sum((columns[:, k] * right[k] for k in range(1, len(right))), columns[:, 0] * right[0])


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
