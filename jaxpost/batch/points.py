"""Quasi-random points, kept on disk: SciPy's generator takes half a second to import."""

import functools

import numpy as np

from jaxpost.batch.disk_cache import remembered
from jaxpost_kernels.sobol import sobol

_MOST_KEPT_VALUES = 2**20


@functools.lru_cache(maxsize=8)
def sobol_points(dimensions: int, count: int) -> np.ndarray:
    """(dimensions, count) scrambled Sobol points inside the unit cube."""
    if dimensions * count > _MOST_KEPT_VALUES:
        return sobol(dimensions, count)
    return remembered(f"Sobol {dimensions} {count}", lambda: sobol(dimensions, count))
