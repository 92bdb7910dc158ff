"""Quasi-random points, and a `Source` that hands them out."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost_kernels.streams import Shape


@functools.lru_cache(maxsize=8)
def sobol(dimensions: int, count: int, seed: int = 0) -> np.ndarray:
    """(dimensions, count) scrambled Sobol points inside the unit cube; count is a power of 2."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, bits=32, seed=seed).random(count)
    return np.ascontiguousarray(points.T) + 2.0**-33


class TableSource:
    """Hands out successive rows of two tables, and counts them.

    Rows past the end repeat the last, so tracing with tables of one row tells how many are needed.
    """

    def __init__(self, normals: Array, uniforms: Array, *, far: bool = False) -> None:
        self.far = far
        self._tables = {"normal": normals, "uniform": uniforms}
        self.used = {"normal": 0, "uniform": 0}

    def normal(self, shape: Shape = ()) -> Array:
        """The next rows of normal scores."""
        return self._next("normal", shape)

    def uniform(self, shape: Shape = ()) -> Array:
        """The next rows of uniforms."""
        return self._next("uniform", shape)

    def _next(self, kind: str, shape: Shape) -> Array:
        rows = self.used[kind] + np.arange(math.prod(shape)).reshape(shape)
        self.used[kind] += rows.size
        return jnp.take(self._tables[kind], rows, axis=0, mode="clip")
