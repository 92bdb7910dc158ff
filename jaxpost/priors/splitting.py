"""A prior that holds mixtures, as a weighted sum of priors that hold one component of each.

A search or a grid can miss a narrow component beside a wide one. Alone, it is a plain peak.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.trees import Tree, pytree, static
from jaxpost.priors.densities import OfLaw
from jaxpost.priors.mixture import Blend

MOST_COMPONENTS = 256
"""A prior with more is not split, and so its results cannot be vouched for."""


@pytree
class Component:
    """The law of one component of a mixture, or of one for each element of a parameter.

    A power α of a mixture p is no mixture, but it is the sum over k of w_k p_k p^(α - 1). So this
    is p_k (p / p_k)^excess with excess = 1 - 1 / α, which the engine then raises to the power α.
    """

    mixture: Blend
    chosen: Any
    """(elements,): the number of each element's component, or one number for a joint law."""
    excess: Any
    elementwise: bool = static()

    def log_joint(self, *values: Array) -> Array:
        """The log-density, which is normalised if the excess is 0."""
        if not self.elementwise:
            return self._of_one(self.chosen[0], *values)
        return jax.vmap(self._of_one)(self.chosen, values[0].ravel()).sum()

    def log_kernel(self, *values: Array) -> Array:
        """It raises, as the mixture's does."""
        return self.mixture.log_kernel(*values)

    def _of_one(self, chosen: Array, *values: Array) -> Array:
        own = jnp.stack([law.log_joint(*values) for law in self.mixture.laws])[chosen]
        plain = (self.excess == 0) | (own == -jnp.inf)
        return own + jnp.where(plain, 0.0, self.excess * (self.mixture.log_joint(*values) - own))


def component_count(prior: Tree) -> int:
    """How many priors `components` gives for a tree of densities: 1 if it has no mixture."""
    mixtures = filter(_is_mixture, jax.tree.leaves(prior, _is_mixture))
    return math.prod(len(each.law.laws) ** _choices(each) for each in mixtures)


def components(prior: Tree, power: float) -> Iterator[tuple[Tree, np.ndarray]]:
    """Each choice of components for a prior that is raised to `power`, with its log-weight."""
    nodes, structure = jax.tree.flatten(prior, _is_mixture)
    options = [_options(node, power) if _is_mixture(node) else [(node, 0.0)] for node in nodes]
    for choice in itertools.product(*options):
        log_weight = np.asarray(sum(log_weight for _, log_weight in choice))
        yield jax.tree.unflatten(structure, [part for part, _ in choice]), log_weight


def _is_mixture(node: Any) -> bool:
    if not (isinstance(node, OfLaw) and isinstance(node.law, Blend)):
        return False
    return node.names[0] in node.space.continuous.names  # a sum over values misses nothing


def _choices(density: OfLaw) -> int:
    """A mixture for one number applies to each element of a vector, independently."""
    return math.prod(density.space.shapes[density.names[0]]) if density.elementwise else 1


def _options(density: Any, power: float) -> Iterator[tuple[OfLaw, np.ndarray]]:
    mixture, count = density.law, _choices(density)
    batch = np.shape(mixture.weights[0])
    with np.errstate(divide="ignore"):
        log_weights = np.log(mixture.weights)
    for chosen in itertools.product(range(len(mixture.laws)), repeat=count):
        law: Any = Component(
            mixture,
            np.broadcast_to(chosen, (*batch, count)),
            np.broadcast_to(1 - 1 / power, batch),
            density.elementwise,
        )
        part = OfLaw(
            density.space, density.names, False, density.proper, density.on_own_support, law
        )
        yield part, log_weights[list(chosen)].sum(axis=0)
