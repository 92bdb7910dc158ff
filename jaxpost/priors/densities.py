"""Prior densities as pytrees, on the flat points of a `Space`. They are traceable, in float64."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.space import Space
from jaxpost.core.status import Cause, first_cause
from jaxpost.core.trees import Static, pytree, static
from jaxpost.distributions.base import Law
from jaxpost.information.design import in_two_passes


class Density(ABC):
    """A log-density, up to a constant, with respect to the coordinates of `space`."""

    space: Space

    @property
    def cost(self) -> int:
        """The working memory of one point, which sizes the chunks."""
        return 1

    @abstractmethod
    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        """The log-density at a point inside the domains, and a `Cause`."""

    def tabulated(self) -> "Density":
        """The same density, with whatever is costly prepared for repeated evaluation."""
        return self

    @property
    def known_log_mass(self) -> float | None:
        """Over the parameters that it covers, if a theorem gives it: 0, or inf."""
        return None

    def log_prob(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        """-inf outside the domains, and NaN wherever there is a `Cause`."""
        value, cause = self.evaluate(theta, thorough=thorough)
        missing, outside = jnp.isnan(theta).any(), ~self.space.contains(theta)
        cause = first_cause(
            (missing, Cause.INVALID_PARAMETER), (outside, Cause.NONE), (True, cause)
        )
        # A product, so that the gradient is NaN too.
        return jnp.where(outside, -jnp.inf, value) * jnp.where(cause > 0, jnp.nan, 1.0), cause

    def at_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_prob` at (points, elements), on the host."""
        return in_two_passes(_log_prob, self, points, self.cost)


def _log_prob(shared: tuple[Density, Static], theta: Array) -> tuple[Array, Array]:
    return shared[0].log_prob(theta, thorough=shared[1].value)


@pytree
class Formula(Density):
    """A function of the parameters. Without one, the flat density."""

    space: Space = static()
    function: Callable[..., Any] | None = None
    """A pytree, such as a program, that takes every parameter by name."""

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        if self.function is None:
            return jnp.asarray(0.0), first_cause()
        value = jnp.asarray(self.function(**self.space.unpack(theta)), float).sum()
        return value, first_cause((jnp.isnan(value), Cause.UNDEFINED_PRIOR))


@pytree
class OfLaw(Density):
    """A conjugate law on some parameters. A law for a number applies to each element."""

    space: Space = static()
    names: tuple[str, ...] = static()
    elementwise: bool = static()
    proper: bool = static()
    on_own_support: bool = static()
    law: Law

    @property
    def known_log_mass(self) -> float | None:
        return (0.0 if self.proper else np.inf) if self.on_own_support else None

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        values = [self.space.unpack(theta)[name] for name in self.names]
        function = self.law.log_joint if self.proper else self.law.log_kernel
        value = (
            jax.vmap(function)(values[0].ravel()).sum() if self.elementwise else function(*values)
        )
        return value, first_cause((jnp.isnan(value), Cause.UNDEFINED_PRIOR))


@pytree
class Product(Density):
    """Factors that each cover some of the parameters."""

    space: Space = static()
    factors: tuple[Density, ...]

    @property
    def cost(self) -> int:
        return sum(factor.cost for factor in self.factors)

    @property
    def known_log_mass(self) -> float | None:
        masses: list[Any] = [factor.known_log_mass for factor in self.factors]
        return None if None in masses else sum(masses)

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        found = [factor.evaluate(theta, thorough=thorough) for factor in self.factors]
        cause = first_cause(*((cause > 0, cause) for _, cause in found))
        return jnp.asarray(sum(value for value, _ in found)), cause

    def tabulated(self) -> Density:
        return Product(self.space, tuple(factor.tabulated() for factor in self.factors))


@pytree
class Transformed(Density):
    """The same distribution in new parameters: the old density times the Jacobian."""

    space: Space = static()
    to_old: Callable[[dict[str, Array]], dict[str, Array]]
    old: Density

    @property
    def cost(self) -> int:
        return self.old.cost

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        point, jacobian = self.old_point(theta)
        value, cause = self.old.log_prob(point, thorough=thorough)
        return value + jnp.linalg.slogdet(jacobian)[1], cause

    def old_point(self, theta: Array) -> tuple[Array, Array]:
        """The point in the old parameters, and the Jacobian between the coordinates."""

        def moved(step: Array) -> Array:
            values = self.space.unpack(theta + self.space.basis @ step)
            return self.old.space.pack(self.to_old(values))

        still = jnp.zeros(self.space.size)
        return moved(still), jax.jacfwd(moved)(still)[self.old.space.leading_elements]

    def tabulated(self) -> Density:
        return dataclasses.replace(self, old=self.old.tabulated())
