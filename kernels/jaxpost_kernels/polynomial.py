"""Polynomial evaluation with short dependency chains."""

from collections.abc import Sequence

from jaxpost_kernels.arrays import Array, xp


def polynomial(coefficients: Sequence[Array | float], x: Array) -> Array:
    """Sum of `coefficients[k] * x**k`, by Estrin's scheme.

    `jnp.polyval` is a loop, and Horner's single chain leaves vector units idle.
    """
    terms = list(coefficients)
    while len(terms) > 1:
        paired = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = paired + terms[2 * len(paired) :]
        x = x * x
    return xp.asarray(terms[0])
