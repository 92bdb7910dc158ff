"""Prior densities: one kind of object, whether a user evaluates it or a fit does.

Each is a pytree on the flat points of a `Space`. Its methods take NumPy or traced arrays.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.batch.chunks import each_traced
from jaxpost.core.model import Values
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, first_cause
from jaxpost.core.trees import Static, pytree, static
from jaxpost.distributions.base import Law
from jaxpost.information.design import in_two_passes
from jaxpost.simplify.interpreter import simplified
from jaxpost_kernels.arrays import Array, is_jax, xp

COMPILES_FROM = 2**21
"""The work, points times `cost`, from which it pays to compile a prior that integrates."""


@pytree
class Nodes:
    """Where a fit wants its prior. The arrays lead with lanes, each of which is of one dataset."""

    free: Array
    """(lanes, nodes, coordinates): unconstrained, and so reaching beyond the range of a float."""
    discrete: Array
    """(lanes, nodes, elements of the discrete parameters)."""
    design: tuple[dict[str, Array], Array] | None
    """The dataset's own inputs and their weights, as (lanes, blocks, rows, ...)."""
    slack: Array
    """The error allowed in an integral over the outcome."""
    thorough: bool = static()
    """Whether such integrals may fall back on the adaptive rule."""

    def points(self, space: Space) -> Array:
        """(lanes * nodes, elements) in the declared parameters."""
        points = space.pack(space.values(self.free, self.discrete))
        return points.reshape(-1, points.shape[-1])


class Density(ABC):
    """A log-density, up to a constant, with respect to the coordinates of `space`."""

    space: Space

    @property
    def cost(self) -> int:
        """The working memory of one point, which sizes the chunks."""
        return 1

    @property
    def integrates(self) -> bool:
        """Whether it integrates over the outcome. If not, a fit traces it into its kernel."""
        return False

    @property
    def known_log_mass(self) -> float | None:
        """The log mass over the parameters that it covers, if a theorem gives it: 0, or inf."""
        return None

    @abstractmethod
    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        """The log-density and a `Cause` at points (points, elements) inside the domains."""

    def at_nodes(self, nodes: Nodes) -> Array:
        """(lanes, nodes): the log-density, with NaN where it is unknown."""
        points = nodes.points(self.space)
        if is_jax(points):
            values, causes = self.evaluate(points, thorough=nodes.thorough)
        else:
            values, causes = self.at_points(points)
        return xp.where(causes > 0, np.nan, values).reshape(nodes.free.shape[:2])

    def tabulated(self) -> "Density":
        """The same density, with whatever is costly prepared for repeated evaluation."""
        return self

    def log_prob(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        """What `evaluate` gives, but -inf outside the domains and NaN where there is a `Cause`."""
        value, cause = self.evaluate(theta, thorough=thorough)
        is_missing, is_outside = xp.isnan(theta).any(axis=-1), ~self.space.contains(theta)
        cause = first_cause(
            (is_missing, Cause.INVALID_PARAMETER), (is_outside, Cause.NONE), (True, cause)
        )
        # A product, so that the gradient is NaN too.
        return xp.where(is_outside, -np.inf, value) * xp.where(cause > 0, np.nan, 1.0), cause

    def at_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_prob` at any number of points on the host."""
        return in_two_passes(_log_prob, self, points, self.cost, COMPILES_FROM)


class _OfValues(Density):
    """A density that is a traceable function of the parameters by name."""

    @abstractmethod
    def of_values(self, values: Values) -> Array:
        """The log-density at one point."""

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        value = each_traced(_at_point, theta, shared=self)
        return value, first_cause((xp.isnan(value), Cause.UNDEFINED_PRIOR))

    def at_nodes(self, nodes: Nodes) -> Array:
        return at_traced_nodes(self.of_values, self.space, nodes)


@pytree
class Formula(_OfValues):
    """A function of the parameters. Without one, the flat density."""

    space: Space = static()
    function: Callable[..., Any] | None = None
    """A pytree, such as a program, that takes every parameter by name."""

    def of_values(self, values: Values) -> Array:
        return jnp.asarray(0.0 if self.function is None else self.function(**values), float).sum()


@pytree
class OfLaw(_OfValues):
    """A conjugate distribution on some parameters. One for a number applies to each element."""

    space: Space = static()
    names: tuple[str, ...] = static()
    elementwise: bool = static()
    proper: bool = static()
    on_own_support: bool = static()
    law: Law

    @property
    def known_log_mass(self) -> float | None:
        return (0.0 if self.proper else np.inf) if self.on_own_support else None

    def of_values(self, values: Values) -> Array:
        function = self.law.log_joint if self.proper else self.law.log_kernel
        own = [values[name] for name in self.names]
        return jax.vmap(function)(own[0].ravel()).sum() if self.elementwise else function(*own)

    def at_nodes(self, nodes: Nodes) -> Array:
        """On its own support it goes by its kernel, which is far cheaper than its density."""
        law = self.law
        if not (self.on_own_support and self.elementwise and self.proper and isinstance(law, Law)):
            return Density.at_nodes(self, nodes)
        offset = law.log_joint(*law.centre()) - law.log_kernel(*law.centre())

        def log_prior(values: Values) -> Array:
            value = values[self.names[0]]
            return (
                (jax.vmap(law.log_kernel) if value.ndim else law.log_kernel)(value) + offset
            ).sum()

        return at_traced_nodes(log_prior, self.space, nodes)


@pytree
class Product(Density):
    """Factors that each cover some of the parameters."""

    space: Space = static()
    factors: tuple[Density, ...]

    @property
    def cost(self) -> int:
        return sum(factor.cost for factor in self.factors)

    @property
    def integrates(self) -> bool:
        return any(factor.integrates for factor in self.factors)

    @property
    def known_log_mass(self) -> float | None:
        masses: list[Any] = [factor.known_log_mass for factor in self.factors]
        return None if None in masses else sum(masses)

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        each = [factor.evaluate(theta, thorough=thorough) for factor in self.factors]
        cause = first_cause(*((cause > 0, cause) for _, cause in each))
        return sum(value for value, _ in each), cause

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

    @property
    def integrates(self) -> bool:
        return self.old.integrates

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        bare = dataclasses.replace(self, old=Formula(self.old.space))
        point, _, log_jacobian = each_traced(Transformed.old_point, theta, shared=bare)
        value, cause = self.old.log_prob(point, thorough=thorough)
        return value + log_jacobian, cause

    def old_point(self, theta: Array) -> tuple[Array, Array, Array]:
        """One point in the old parameters, and the sign and the log of the Jacobian. Traceable."""

        def moved(step: Array) -> Array:
            values = self.space.unpack(theta + self.space.basis @ step)
            return self.old.space.pack(self.to_old(values))

        still = jnp.zeros(self.space.size)
        sign, log_jacobian = jnp.linalg.slogdet(
            jax.jacfwd(moved)(still)[self.old.space.leading_elements]
        )
        return moved(still), sign, log_jacobian

    def tabulated(self) -> Density:
        return dataclasses.replace(self, old=self.old.tabulated())


def at_traced_nodes(function: Callable[[Values], Array], space: Space, nodes: Nodes) -> Array:
    """A function of the values at every node, simplified so that their logs need not overflow."""

    def at_node(free: Array, discrete: Array) -> Array:
        values, logs = space.values(free, discrete), space.logs(free)
        return jnp.asarray(simplified(lambda own, _: function(own), values, {}, logs).value, float)

    return jax.vmap(jax.vmap(at_node))(nodes.free, nodes.discrete)


def _at_point(density: _OfValues, theta: Array) -> Array:
    return density.of_values(density.space.unpack(theta))


def _log_prob(shared: tuple[Density, Static], theta: Array) -> tuple[Array, Array]:
    return shared[0].log_prob(theta, thorough=shared[1].value)
