"""The distribution of one observation at one parameter point, as traced code."""

import dataclasses
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.core.domains import Domain
from jaxpost.core.model import OUTCOME, Cells, Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static
from jaxpost.simplify.hoisting import hoisted
from jaxpost.simplify.interpreter import simplified
from jaxpost_kernels.arrays import Array, computed_once


@pytree
class Site:
    """A model, the point `theta` of the parameters that are differentiated, and all else known.

    Its functions take outcomes shaped (*outcome shape, nodes).
    """

    model: Model
    space: Space = static()
    theta: Array
    known: dict[str, Array]

    @staticmethod
    def of(model: Model, values: Values, over: Iterable[str]) -> "Site":
        """The site at these values, differentiated in the continuous parameters among `over`."""
        space = Space.of(model, over).continuous
        known = {name: jnp.asarray(value, float) for name, value in values.items()}
        theta = space.pack({name: known.pop(name) for name in space.names})
        return Site(model, space, theta, known)

    @property
    def values(self) -> Values:
        """The parameters and the inputs by name."""
        return {**self.known, **self.space.unpack(self.theta)}

    @property
    def support(self) -> Domain:
        """The declared support."""
        return self.model.support(self.values)

    def at(self, theta: Array) -> "Site":
        """The same observation at another point."""
        return dataclasses.replace(self, theta=theta)

    def underlying(self) -> tuple["Site", Cells | None]:
        """The site without censoring and truncation, and the cells that those make."""
        cells = self.model.cells(self.values)
        return dataclasses.replace(self, model=self.model.cell_model()), cells

    def log_densities(self, outcomes: Array) -> Array:
        """(nodes,), with -inf outside the support and wherever the value is not finite."""
        return self._function(outcomes.shape[:-1])(self.theta, outcomes)

    def scores(self, outcomes: Array, *, with_slopes: bool = False) -> tuple[Array, Array]:
        """The log-densities, and the scores (coordinates, nodes).

        `with_slopes`, the derivatives in each element of the outcome follow the scores. A node
        with a score that is not finite gets no mass; if that matters, the total mass shows it.
        """
        function, shape = self._function(outcomes.shape[:-1]), outcomes.shape[:-1]

        def along(direction: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda theta: function(theta, outcomes), (self.theta,), (direction,))

        def along_outcome(direction: Array) -> Array:
            step = jnp.broadcast_to(direction.reshape(*shape, 1), outcomes.shape)
            return jax.jvp(lambda y: function(self.theta, y), (outcomes,), (step,))[1]

        logs, scores = jax.vmap(along, out_axes=(None, 0))(self.space.basis.T)
        is_usable = jnp.isfinite(sum(scores) if len(scores) <= 8 else scores.sum(axis=0))
        if with_slopes:
            scores = jnp.concatenate(
                [scores, jax.vmap(along_outcome)(np.eye(np.prod(shape, dtype=int)))]
            )
        return jnp.where(is_usable, logs, -jnp.inf), jnp.where(is_usable, scores, 0.0)

    def _function(self, shape: tuple[int, ...]) -> Callable[[Array, Array], Array]:
        """The log-density of outcomes at a point, with what is free of them computed once."""

        def log_density(parameters: Values, row: Values) -> Array:
            values = {
                name: value for name, value in {**row, **parameters}.items() if name != OUTCOME
            }
            return self.model.log_density(row[OUTCOME], values)

        def checked(point: tuple[Array, Values], y: Array) -> Array:
            parameters, known = self.space.unpack(point[0]), point[1]
            value = simplified(log_density, parameters, {**known, OUTCOME: y}).value
            is_inside = self.model.support({**known, **parameters}).contains(y)
            return jnp.where(is_inside & jnp.isfinite(value), value, -jnp.inf)

        outer, inner = hoisted(
            checked, (self.theta, self.known), jax.ShapeDtypeStruct(shape, float)
        )

        def function(theta: Array, outcomes: Array) -> Array:
            kept = jax.tree.map(_stored, outer((theta, self.known)))
            return jax.vmap(inner, (None, -1))(kept, outcomes)

        return function


def _stored(value: Array) -> Array:
    """Only a float has a derivative, which JAX would need to pass through the barrier."""
    return computed_once(value) if jnp.issubdtype(jnp.result_type(value), jnp.floating) else value
