"""A local maximum of a posterior, and the normal approximation around it."""

from typing import NamedTuple

from jaxpost_kernels.arrays import Array, xp
from jaxpost_kernels.newton import Maximum


class Mode(NamedTuple):
    """A mode in unconstrained coordinates. The leading axes are a batch."""

    point: Array
    """(..., coordinates)."""
    factor: Array
    """(..., coordinates, coordinates): an upper triangular Cholesky factor of the covariance."""
    log_density: Array

    @staticmethod
    def of(maximum: Maximum) -> "Mode":
        """The modes that the optimiser has found, with its lanes as the first axis."""
        return Mode(maximum.point.T, xp.moveaxis(maximum.factor, -1, 0), maximum.value)

    @property
    def widths(self) -> Array:
        """The sd of each coordinate, given those after it."""
        return xp.diagonal(self.factor, axis1=-2, axis2=-1)

    @property
    def sds(self) -> Array:
        """The marginal sd of each coordinate."""
        return xp.sqrt((self.factor**2).sum(axis=-1))

    @property
    def log_volume(self) -> Array:
        """The log-determinant of the factor."""
        return xp.log(self.widths).sum(axis=-1)
