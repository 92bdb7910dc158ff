"""Small dense linear algebra. Batched LAPACK pays a call per matrix, so small sizes unroll.

A matrix is the first two axes of an array, and any further axes are a batch.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost_kernels.arrays import Array, is_jax, matmul, rsqrt, xp

_UNROLL_UP_TO = 8


def identity(like: Array) -> np.ndarray:
    """The identity matrix that broadcasts against a batch of matrices."""
    size = len(like)
    return np.eye(size, dtype=like.dtype).reshape(size, size, *(1,) * (like.ndim - 2))


def diagonal(matrix: Array) -> Array:
    """The diagonal, as the first axis."""
    return xp.moveaxis(xp.diagonal(matrix), -1, 0)


def product(left: Array, right: Array) -> Array:
    """A matrix times a matrix or, if `right` has one axis fewer, a vector."""
    if right.ndim < left.ndim:
        return product(left, right[:, None])[:, 0]
    if len(right) > _UNROLL_UP_TO:
        left, right = (xp.moveaxis(each, (0, 1), (-2, -1)) for each in (left, right))
        return xp.moveaxis(matmul(left, right), (-2, -1), (0, 1))
    terms = [left[:, k, None] * right[k][None] for k in range(len(right))]
    return sum(terms[1:], terms[0])


def invert_upper(upper: Array) -> Array:
    """The inverse of an upper triangular matrix, by back substitution."""
    size, units = len(upper), identity(upper)
    if size > _UNROLL_UP_TO:
        # The other rows of a step are 0 so far, so a product with the whole inverse serves.
        def substitute(inverse: Array, k: Any) -> tuple[Array, Array]:
            unit = xp.take(units, k, axis=0)
            row = (unit - product(inverse.swapaxes(0, 1), upper[k])) / upper[k, k]
            return xp.where(unit[:, None] == 1, row[None], inverse), row

        return _over_rows(substitute, xp.zeros_like(upper), np.arange(size)[::-1])[::-1]
    rows: dict[int, Array] = {}
    for i in reversed(range(size)):
        rest = sum(upper[i, k][None] * rows[k] for k in rows)
        rows[i] = (units[i] - rest) / upper[i, i][None]
    return xp.stack([rows[i] for i in range(size)])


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
        upper = _cholesky(matrix, lambda pivot: pivot)
        return diagonal(upper) ** 2, (invert_upper(upper) ** 2).sum(axis=1)
    rows = xp.concatenate([matrix, xp.broadcast_to(identity(matrix), matrix.shape)], axis=1)
    pivots, inverse = [], xp.zeros_like(matrix[0])
    for _ in range(size):
        pivots.append(rows[0, 0])
        inverse = inverse + rows[0, -size:] ** 2 / rows[0, 0]
        rows = rows[1:, 1:] - rows[1:, :1] * (rows[:1, 1:] / rows[0, 0])
    return xp.stack(pivots), inverse


def floored_cholesky(matrix: Array, floor: float) -> Array:
    """The upper triangular R with RᵀR = matrix, after each pivot p has become max(|p|, floor).

    So an indefinite or singular matrix still gives a direction that leads uphill.
    """
    return _cholesky(matrix, lambda pivot: xp.maximum(xp.abs(pivot), floor))


def upper_root(factor: Array) -> Array:
    """The upper triangular U with a positive diagonal and U Uᵀ = factor factorᵀ (Gram-Schmidt)."""
    index = _row_numbers(factor)

    def project_out(rest: Array, k: Any) -> tuple[Array, Array]:
        unit = rest[k] * rsqrt((rest[k] * rest[k]).sum(axis=0))
        column = xp.where(index <= k, product(rest, unit), 0.0)
        return rest - column[:, None] * unit[None], column

    return _over_rows(project_out, factor, index.ravel()[::-1])[::-1].swapaxes(0, 1)


def _cholesky(matrix: Array, mended: Callable[[Array], Array]) -> Array:
    index = _row_numbers(matrix)

    def eliminate(rest: Array, k: Any) -> tuple[Array, Array]:
        root = xp.sqrt(mended(rest[k, k]))
        row = xp.where(index > k, rest[k] / root, xp.where(index == k, root, 0.0))
        return rest - row[:, None] * row[None], row

    return _over_rows(eliminate, matrix, index.ravel())


def _row_numbers(matrix: Array) -> np.ndarray:
    return np.arange(len(matrix)).reshape(-1, *(1,) * (matrix.ndim - 2))


def _over_rows(
    step: Callable[[Array, Any], tuple[Array, Array]], matrix: Array, order: np.ndarray
) -> Array:
    """The stacked results of one step for each row, each of which also changes the matrix."""
    if is_jax(matrix) and len(matrix) > _UNROLL_UP_TO:
        return lax.scan(step, matrix, order)[1]
    rows = []
    for k in order:
        matrix, row = step(matrix, k)
        rows.append(row)
    return xp.stack(rows)


def log_det_by_node(matrices: Array) -> Array:
    """log det of positive definite (size, size, nodes). The nodes stay last, to be vectorised."""
    total = jnp.zeros(matrices.shape[-1])
    for _ in range(len(matrices)):
        pivot = matrices[0, 0]
        total += jnp.log(pivot)
        matrices = matrices[1:, 1:] - matrices[1:, :1] * (matrices[:1, 1:] / pivot[None, None])
    return total
