"""Posterior predictive draws: parameters from the posterior, then an outcome given them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpost.batch.draws import Sampler, Sources
from jaxpost.core.model import OUTCOME, Model
from jaxpost.core.trees import pytree, static
from jaxpost.information.outcomes import simulated


@pytree
class Predictive:
    """New outcomes for one dataset. Within a draw, all new rows share their parameters."""

    parameters: Sampler
    known: dict[str, Any]
    """Each is (new rows, *its own shape)."""
    model: Model
    rows: int = static()

    def draw(self, sources: Sources) -> dict[str, Array]:
        """Outcomes shaped (new rows, *outcome shape, draws)."""
        drawn = lax.optimization_barrier(self.parameters.draw(sources))
        # Under a very vague posterior a parameter may overflow, and inf - inf would be NaN.
        drawn = {name: jnp.clip(value, -1e300, 1e300) for name, value in drawn.items()}

        def outcome(lane: Array, known: dict[str, Array]) -> Array:
            values = {name: value[..., None] for name, value in known.items()}
            return simulated(self.model, sources(lane), {**values, **drawn})

        return {OUTCOME: jax.vmap(outcome)(1 + jnp.arange(self.rows), self.known)}
