"""A mixture of standard priors, whose posterior is a mixture of theirs."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.trees import pytree
from jaxpost.distributions.base import Law
from jaxpost.priors.conjugate import ConjugatePrior, indexes_of


class Mixture(ConjugatePrior):
    """Proper priors of one kind, with `weights` that add up to 1: one number or array for each.

    >>> from jaxpost.priors import Beta, Mixture
    >>> w = np.linspace(0, 1, 11)
    >>> Mixture([Beta(20, 80), Beta(1, 1)], [w, 1 - w]).batch_shape
    (11,)
    """

    components: tuple[ConjugatePrior, ...]
    weights: tuple[np.ndarray, ...]

    def __init__(self, components: Sequence[ConjugatePrior], weights: Sequence[Any]) -> None:
        kinds = {getattr(each, "supports", None) for each in components}
        if len(kinds) != 1 or None in kinds or len(weights) != len(components):
            raise ValueError(
                "Mixture needs priors from jp.priors of one kind, and a weight for each."
            )
        indexes = indexes_of(weights)
        shares = [np.array(weight, np.float64) for weight in weights]
        if not all((w >= 0).all() for w in shares) or not np.allclose(sum(shares), 1, 0, 1e-9):
            raise ValueError("Mixture: the weights must not be negative, and must add up to 1.")
        shape = np.broadcast_shapes(
            *(w.shape for w in shares), *(c.batch_shape for c in components)
        )
        spread = [
            c.rebuilt(
                [
                    np.broadcast_to(h, shape + h.shape[len(c.batch_shape) :])
                    for h in c.hyperparameters.values()
                ]
            )
            for c in components
        ]
        vars(self).update(
            components=tuple(spread),
            weights=tuple(np.broadcast_to(w, shape) for w in shares),
            supports=components[0].supports,
            indexes=indexes + [index for each in components for index in each.indexes],
        )

    @property
    def hyperparameters(self) -> dict[str, np.ndarray]:
        named = {f"weight[{k}]": weight for k, weight in enumerate(self.weights)}
        for k, component in enumerate(self.components):
            named |= {f"{name}[{k}]": value for name, value in component.hyperparameters.items()}
        return named

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.weights[0].shape

    @property
    def revision(self) -> str:
        """For a checkpoint: the way in which a mixture is fitted."""
        return "fitted by component"

    def rebuilt(self, values: Sequence[Any]) -> "Mixture":
        """The weights are scaled to add up to 1."""
        count, rest = len(self.weights), iter(values[len(self.weights) :])
        components = [c.rebuilt([next(rest) for _ in c.hyperparameters]) for c in self.components]
        return Mixture(components, [weight / sum(values[:count]) for weight in values[:count]])

    def law(self) -> Any:
        return Blend(tuple(each.law() for each in self.components), self.weights)


@pytree
class Blend:
    """The density of a mixture, for the numerical engines."""

    laws: tuple[Law, ...]
    weights: tuple[Any, ...]

    def centre(self) -> tuple[Array, ...]:
        """A typical point."""
        return self.laws[0].centre()

    def is_proper(self) -> Array:
        """Whether every component is."""
        return jnp.stack([law.is_proper() for law in self.laws]).all()

    def log_joint(self, *values: Array) -> Array:
        """The normalised log-density."""
        logs = jnp.stack([law.log_joint(*values) for law in self.laws])
        return jax.nn.logsumexp(logs + jnp.log(jnp.stack(self.weights)))

    def log_kernel(self, *values: Array) -> Array:
        """An improper component has no scale, so its weight means nothing."""
        raise ValueError("Every component of a Mixture must be proper.")
