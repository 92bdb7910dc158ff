"""The factors of a log-prior, each evaluated at a target's nodes. Traceable."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static
from jaxpost.distributions.base import Law
from jaxpost.families.base import Family
from jaxpost.priors.densities import Density, OfLaw
from jaxpost.priors.objective import Objective
from jaxpost.priors.table import Table
from jaxpost.targets.rows import Blocks
from jaxpost.targets.separation import separate


class Nodes(NamedTuple):
    """Where a prior is wanted, and what it may depend on."""

    space: Space
    free: Array
    """(coordinates, nodes)."""
    setting: Array
    """The discrete elements: one value of each, or a last axis of nodes."""
    design: Blocks
    thorough: bool
    slack: Array

    def each(self, function: Callable[[Array, Array], Array]) -> Array:
        """`function(free, setting)` at every node."""
        return jax.vmap(function, (1, 1 if self.setting.ndim == 2 else None))(
            self.free, self.setting
        )

    def each_point(self, function: Callable[[Array], Array]) -> Array:
        """`function(theta)` at every node."""
        return self.each(lambda *node: function(self.space.pack(self.space.values(*node))))


class Factor(Protocol):
    """A pytree."""

    def at(self, nodes: Nodes) -> Array:
        """The log-density in the declared parameters: (nodes,), with NaN where it is unknown."""


@pytree
class OfFunction:
    """A function, such as a program, that takes every parameter by name."""

    function: Callable[..., Any]

    def at(self, nodes: Nodes) -> Array:
        def log_prior(values: Any, _row: Any) -> Array:
            return jnp.asarray(self.function(**values), float).sum()

        def one(free: Array, setting: Array) -> Array:
            values = nodes.space.values(free, setting)
            return jnp.asarray(separate(log_prior, values, nodes.space.logs(free), {}).value, float)

        return nodes.each(one)


@pytree
class OfDensity:
    """Any density that needs nothing of the dataset."""

    density: Density

    def at(self, nodes: Nodes) -> Array:
        def one(theta: Array) -> Array:
            value, cause = self.density.evaluate(theta, thorough=nodes.thorough)
            return jnp.where(cause > 0, jnp.nan, value)

        return nodes.each_point(one)


@pytree
class OfStandardLaw:
    """A law on its own support, by its kernel, which is far cheaper than its density."""

    density: OfLaw

    def at(self, nodes: Nodes) -> Array:
        own = self.density
        if not (own.on_own_support and own.elementwise and own.proper and isinstance(own.law, Law)):
            return OfDensity(own).at(nodes)
        law, centre = own.law, own.law.centre()
        offset = law.log_joint(*centre) - law.log_kernel(*centre)

        def log_prior(**values: Array) -> Array:
            value = values[own.names[0]]
            return (jax.vmap(law.log_kernel) if value.ndim else law.log_kernel)(value) + offset

        return OfFunction(log_prior).at(nodes)


@pytree
class OfTable:
    """An interpolated prior, without its fallback."""

    table: Table

    def at(self, nodes: Nodes) -> Array:
        return nodes.each(lambda free, _: self.table.at_free(free))


@pytree
class OfDesign:
    """An objective prior, integrated afresh at each node for the dataset's own inputs."""

    template: Objective

    def at(self, nodes: Nodes) -> Array:
        design = self.template.design
        rows = {name: nodes.design.rows[name] for name in design.rows}
        design = dataclasses.replace(design, rows=rows, weights=nodes.design.weights)
        density = dataclasses.replace(self.template, design=design, slack=nodes.slack)
        return OfDensity(density).at(nodes)


@pytree
class OfFamily:
    """A built-in model's closed form of Jeffreys' rule for the dataset's own inputs."""

    family: Family = static()
    cut_off: float | str | None = static(default=None)
    """With censoring: a number, or the name of the input that holds it."""

    def at(self, nodes: Nodes) -> Array:
        rows, weights = nodes.design.flat()
        if self.cut_off is not None:
            limit = rows[self.cut_off] if isinstance(self.cut_off, str) else self.cut_off
            rows = {"cut-off": jnp.broadcast_to(limit, weights.shape)}
        return self.family.jeffreys_for_design(nodes.free, rows, weights)
