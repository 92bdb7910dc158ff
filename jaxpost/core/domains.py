"""Where outcomes and parameters live."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np

from jaxpost_kernels.arrays import Array, is_jax, logsumexp, matmul, sigmoid, xp
from jaxpost_kernels.linalg import floored_cholesky


class Domain(ABC):
    """A set of values. Bounds may be arrays, when a support depends on parameters or inputs."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value."""
        return ()

    @property
    def discrete(self) -> bool:
        """Whether the values are isolated points."""
        return False

    @property
    def scalar(self) -> "Domain":
        """The domain of each element, if they vary freely; otherwise this one."""
        return self

    @abstractmethod
    def contains(self, value: Any) -> Any:
        """A mask over the leading axes of `value`, which is a NumPy or a JAX array."""

    @property
    def basis(self) -> np.ndarray:
        """(elements, coordinates): how a flattened value moves with each free coordinate.

        Information matrices and prior densities are with respect to these coordinates.
        """
        return np.eye(math.prod(self.shape))

    def listed(self, most: int) -> np.ndarray | None:
        """The values of a scalar domain, if they are known while tracing and at most so many."""
        return None

    def constrain(self, free: Array) -> Array:
        """The values (..., *shape) at unconstrained coordinates (..., coordinates)."""
        raise TypeError(f"{self} is discrete, so it has no unbounded coordinates.")

    def unconstrain(self, value: Array) -> Array:
        """The inverse of `constrain`."""
        raise TypeError(f"{self} is discrete, so it has no unbounded coordinates.")

    def log_jacobian(self, free: Array) -> Array:
        """log |det d coordinates / d free|."""
        raise TypeError(f"{self} is discrete, so it has no unbounded coordinates.")


def is_infinite(bound: Any) -> bool:
    """Whether a bound is a literal infinity, which is known while tracing."""
    return not isinstance(bound, jax.core.Tracer) and np.ndim(bound) == 0 and math.isinf(bound)


@dataclass(frozen=True)
class Interval(Domain):
    """The reals between two bounds."""

    low: Any
    high: Any
    includes_low: bool = False

    def contains(self, value: Any) -> Any:
        above = value >= self.low if self.includes_low else value > self.low
        return above & (value < self.high)

    def constrain(self, free: Array) -> Array:
        x = free[..., 0]
        if is_infinite(self.high):
            return x if is_infinite(self.low) else self.low + xp.exp(x)
        if is_infinite(self.low):
            return self.high - xp.exp(-x)
        width = self.high - self.low
        return xp.where(x < 0, self.low + width * sigmoid(x), self.high - width * sigmoid(-x))

    def unconstrain(self, value: Array) -> Array:
        if is_infinite(self.low) and is_infinite(self.high):
            return value[..., None]
        up = 0.0 if is_infinite(self.low) else xp.log(value - self.low)
        down = 0.0 if is_infinite(self.high) else xp.log(self.high - value)
        return xp.asarray(up - down)[..., None]

    def log_jacobian(self, free: Array) -> Array:
        x = free[..., 0]
        if is_infinite(self.high):
            return xp.zeros_like(x) if is_infinite(self.low) else x
        if is_infinite(self.low):
            return -x
        return xp.log(self.high - self.low) - xp.logaddexp(0, x) - xp.logaddexp(0, -x)


@dataclass(frozen=True)
class ExtendedReal(Domain):
    """The reals with both infinities, as for a limit that may never be reached."""

    def contains(self, value: Any) -> Any:
        return value == value


@dataclass(frozen=True)
class Integers(Domain):
    """The whole numbers from `low` to `high`, both included."""

    low: Any
    high: Any

    @property
    def discrete(self) -> bool:
        return True

    def contains(self, value: Any) -> Any:
        return (value >= self.low) & (value <= self.high) & (value == value.round())

    def listed(self, most: int) -> np.ndarray | None:
        known = all(isinstance(bound, int | float | np.number) for bound in (self.low, self.high))
        few = known and self.high - self.low < most
        return np.arange(np.ceil(self.low), np.floor(self.high) + 1) if few else None


@dataclass(frozen=True)
class Choices(Domain):
    """A finite set of numbers."""

    values: tuple[float, ...]

    @property
    def discrete(self) -> bool:
        return True

    def contains(self, value: Any) -> Any:
        return sum(value == choice for choice in self.values) > 0

    def listed(self, most: int) -> np.ndarray | None:
        return np.array(self.values)  # they were few enough to be written down


@dataclass(frozen=True)
class Vector(Domain):
    """`size` values from one scalar domain. A size of 0 stands for one that the data will set."""

    element: Domain
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def discrete(self) -> bool:
        return self.element.discrete

    @property
    def scalar(self) -> Domain:
        return self.element

    def contains(self, value: Any) -> Any:
        return self.element.contains(value).all(axis=-1)

    def constrain(self, free: Array) -> Array:
        return self.element.constrain(free[..., None])

    def unconstrain(self, value: Array) -> Array:
        return self.element.unconstrain(value)[..., 0]

    def log_jacobian(self, free: Array) -> Array:
        return self.element.log_jacobian(free[..., None]).sum(axis=-1)


@dataclass(frozen=True)
class Simplex(Domain):
    """`size` positive values that add up to 1. The first size - 1 are its coordinates."""

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def contains(self, value: Any) -> Any:
        return (value > 0).all(axis=-1) & (abs(value.sum(axis=-1) - 1) < 1e-6)

    @property
    def basis(self) -> np.ndarray:
        return np.vstack([np.eye(self.size - 1), -np.ones(self.size - 1)])

    def constrain(self, free: Array) -> Array:
        return xp.exp(self._logs(free))

    def unconstrain(self, value: Array) -> Array:
        return xp.log(value[..., :-1] / value[..., -1:])

    def log_jacobian(self, free: Array) -> Array:
        return self._logs(free).sum(axis=-1)

    @staticmethod
    def _logs(free: Array) -> Array:
        whole = xp.concatenate([free, xp.zeros_like(free[..., :1])], axis=-1)
        return whole - logsumexp(whole)[..., None]


@dataclass(frozen=True)
class Covariance(Domain):
    """Symmetric positive definite matrices. The lower triangle, row by row, is the coordinates."""

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def contains(self, value: Any) -> Any:
        eigenvalues = (jax.numpy if is_jax(value) else np).linalg.eigvalsh
        diagonal = xp.diagonal(value, axis1=-2, axis2=-1)
        sd = xp.sqrt(xp.where(diagonal > 0, diagonal, 1.0))
        scaled = xp.nan_to_num(value / sd[..., None] / sd[..., None, :], posinf=2, neginf=2)
        symmetric = (abs(scaled - scaled.swapaxes(-1, -2)) < 1e-6).all(axis=(-1, -2))
        return symmetric & (eigenvalues(scaled)[..., 0] > 1e-15)

    @property
    def basis(self) -> np.ndarray:
        rows, columns = np.tril_indices(self.size)
        basis = np.zeros((self.size, self.size, len(rows)))
        basis[rows, columns, np.arange(len(rows))] = basis[columns, rows, np.arange(len(rows))] = 1
        return basis.reshape(-1, len(rows))

    def constrain(self, free: Array) -> Array:
        # L D Lᵀ with a unit lower triangular L, and log D on the diagonal of the coordinates.
        places = self.basis.argmax(axis=1).reshape(self.shape)
        lower = xp.tril(free[..., places], -1) + np.eye(self.size)
        scales = xp.exp(free[..., None, np.diagonal(places)])
        return matmul(lower * scales, lower.swapaxes(-1, -2))

    def unconstrain(self, value: Array) -> Array:
        # NumPy's own Cholesky factor raises for a whole batch if one matrix is indefinite.
        upper = floored_cholesky(xp.moveaxis(value, (-2, -1), (0, 1)), 0.0)
        rows, columns = np.tril_indices(self.size)
        entries, sds = (xp.moveaxis(upper[columns, each], 0, -1) for each in (rows, columns))
        return xp.where(rows == columns, 2 * xp.log(sds), entries / sds)

    def log_jacobian(self, free: Array) -> Array:
        rows, columns = np.tril_indices(self.size)
        return (free * np.where(rows == columns, self.size - rows, 0)).sum(axis=-1)


# As pytrees, supports can be the results of programs.
jax.tree_util.register_dataclass(Interval, ["low", "high"], ["includes_low"])
jax.tree_util.register_dataclass(Integers, ["low", "high"], [])
jax.tree_util.register_dataclass(Vector, ["element"], ["size"])

real = Interval(-math.inf, math.inf)
extended_real = ExtendedReal()
positive = Interval(0.0, math.inf)
nonnegative = Interval(0.0, math.inf, includes_low=True)
unit = Interval(0.0, 1.0)
counts = Integers(0, math.inf)


def interval(low: Any, high: Any) -> Domain:
    """The reals strictly between `low` and `high`, either of which may be infinite."""
    if isinstance(low, Real) and isinstance(high, Real) and not low < high:
        raise ValueError(f"An interval needs low < high, not {low} and {high}.")
    return Interval(low, high)


def integers(low: Any, high: Any) -> Domain:
    """The whole numbers from `low` to `high` inclusive, either of which may be infinite."""
    if isinstance(low, Real) and isinstance(high, Real) and not low <= high:
        raise ValueError(f"A range of integers needs low <= high, not {low} and {high}.")
    return Integers(low, high)


def choices(values: Iterable[float]) -> Domain:
    """A finite set of numbers."""
    distinct = tuple(sorted({float(value) for value in values}))
    if not distinct or not np.isfinite(distinct).all():
        raise ValueError("choices() needs at least one value, and finite ones.")
    return Choices(distinct)


def vector(domain: Domain, size: int) -> Domain:
    """`size` values, each from a scalar domain."""
    if not isinstance(domain, Domain) or domain.shape:
        raise TypeError("vector() needs a scalar domain first, as in jp.vector(jp.real, 3).")
    return Vector(domain, _checked_size(size, least=1))


def simplex(size: int) -> Domain:
    """`size` probabilities that add up to 1."""
    return Simplex(_checked_size(size, least=2))


def covariance(size: int) -> Domain:
    """Symmetric positive definite matrices of `size` rows."""
    return Covariance(_checked_size(size, least=1))


def _checked_size(size: int, least: int) -> int:
    if not isinstance(size, int | np.integer) or size < least:
        raise ValueError(f"The size must be a whole number from {least} up, not {size!r}.")
    return int(size)
