"""One observation's distribution at one parameter point, and the sums taken over its outcomes."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.domains import Domain
from jaxpost.core.model import Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static

_MOST_HINTS = 12


@pytree
class Site:
    """A model, the point `theta` of the parameters that are differentiated, and all else known."""

    model: Model
    space: Space = static()
    theta: Array
    known: dict[str, Array]

    @staticmethod
    def of(model: Model, values: Values, over: Iterable[str]) -> "Site":
        """The site at these values, differentiated in the continuous parameters among `over`."""
        space = Space.of(model, over).continuous
        known = {name: jnp.asarray(value, float) for name, value in values.items()}
        return Site(
            model, space, space.pack({name: known.pop(name) for name in space.names}), known
        )

    @property
    def values(self) -> Values:
        """Parameters and inputs by name."""
        return {**self.known, **self.space.unpack(self.theta)}

    @property
    def support(self) -> Domain:
        """The declared support."""
        return self.model.support(self.values)

    @property
    def hints(self) -> Array:
        """Places to look for mass: narrow peaks and edges tend to sit at a parameter's value."""
        scalars = [value[None] for value in self.known.values() if value.ndim == 0]
        return jnp.concatenate([self.theta, *scalars])[:_MOST_HINTS]

    def at(self, theta: Array) -> "Site":
        """The same observation at another point."""
        return dataclasses.replace(self, theta=theta)

    def log_densities(self, outcomes: Array) -> Array:
        """(nodes,), with -inf outside the support and wherever the value is not finite."""
        values = self.values
        logs = jax.vmap(lambda y: self.model.log_density(y, values))(outcomes)
        return jnp.where(self.support.contains(outcomes) & jnp.isfinite(logs), logs, -jnp.inf)

    def nudged_log_densities(self, outcomes: Array) -> Array:
        """(1 + 2 coordinates, nodes): at theta, then a little each way along each coordinate."""
        free = self.space.unconstrain(self.theta)
        steps = jnp.diag(1e-5 * (1 + jnp.abs(free)))
        moved = jax.vmap(self.space.constrain)(free[None] + jnp.concatenate([steps, -steps]))
        points = jnp.concatenate([self.theta[None], moved])
        return jax.vmap(lambda theta: self.at(theta).log_densities(outcomes))(points)

    def scores(self, outcomes: Array) -> tuple[Array, Array]:
        """The log-densities, and the scores (coordinates, nodes).

        A node with a score that is not finite gets no mass; if that matters, the total shows it.
        """

        def along(direction: Array) -> tuple[Array, Array]:
            return jax.jvp(
                lambda t: self.at(t).log_densities(outcomes), (self.theta,), (direction,)
            )

        logs, scores = jax.vmap(along, out_axes=(None, 0))(jnp.asarray(self.space.basis.T))
        usable = jnp.isfinite(sum(scores) if len(scores) <= 8 else scores.sum(axis=0))
        return jnp.where(usable, logs, -jnp.inf), jnp.where(usable, scores, 0.0)


class Sums(NamedTuple):
    """The integral of f v vᵀ over some outcomes, with v = (1, score - origin)."""

    log_scale: Array
    moments: Array
    """The integral, over exp(log_scale)."""
    origin: Array
    error: Array
    """Of the worst entry, relative to the root of the product of its two diagonal entries."""
    diverges: Array
    jumps_at: Array
    """(2,): an outcome just inside each end where the density does not fall to 0; else NaN."""
    inner_jump_moves: Array | np.bool_ = np.False_

    @staticmethod
    def smooth(log_scale: Array, moments: Array, error: Array) -> "Sums":
        """Sums about an origin of 0, with nothing amiss at the ends."""
        origin, no_jumps = jnp.zeros(len(moments) - 1), jnp.full(2, jnp.nan)
        return Sums(log_scale, moments, origin, error, jnp.asarray(False), no_jumps)


def root_terms(log_weights: Array, scores: Array) -> Array:
    """sqrt(weight) * (1, score) by node. The root keeps a huge score's square finite."""
    root = jnp.exp(log_weights / 2)[None]
    return jnp.concatenate([root, root * scores])


def outer_sum(terms: Array, factors: Array | None = None) -> Array:
    """Σ factor * v vᵀ over the last axis. This is the one formula for the information."""
    left = terms if factors is None else terms * factors[..., None, :]
    return jnp.einsum("...in,...jn->...ij", left, terms, precision="highest")


def relative(error: Array, moments: Array) -> Array:
    """The largest entry of an error matrix, on the scale of the moments' diagonal."""
    root = jnp.sqrt(jnp.diagonal(moments))
    return jnp.where(error == 0, 0.0, jnp.abs(error) / (root[:, None] * root[None])).max()


def finite_max(logs: Array) -> Array:
    """A constant to take out of log-weights: their maximum, or 0 if there is no weight at all."""
    top = jax.lax.stop_gradient(logs.max())
    return jnp.where(jnp.isfinite(top), top, 0.0)
