"""Posterior predictive draws: parameters from the posterior, then an outcome given them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.chunks import map_batches
from jaxpost.batch.compiling import result_shapes
from jaxpost.batch.draws import Sampler, Sources
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.trees import pytree, static
from jaxpost.information.inversion import NODES
from jaxpost.information.outcomes import one_each, simulated, spare_uniforms
from jaxpost_kernels.streams import Stream

_AREAS, _SPARE = "areas of y", "spare uniforms of y"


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
        drawn = _parameters(self.parameters, sources)

        def outcome(lane: Array, known: dict[str, Array]) -> Array:
            values = {name: value[..., None] for name, value in known.items()}
            return simulated(self.model, sources(lane), {**values, **drawn})

        return {OUTCOME: jax.vmap(outcome)(1 + jnp.arange(self.rows), self.known)}


@pytree
class Ingredients:
    """The parameters and the uniforms from which `Predictive` would invert a density.

    Inversion takes seconds to compile, so for a few outcomes `completed` does it in NumPy.
    """

    parameters: Sampler
    rows: int = static()

    def draw(self, sources: Sources) -> dict[str, Array]:
        def uniforms(lane: Array) -> dict[str, Array]:
            source = sources(lane)
            return {_AREAS: source.uniform(), _SPARE: spare_uniforms(source)}

        return _parameters(self.parameters, sources) | jax.vmap(uniforms)(1 + jnp.arange(self.rows))


def needs_inversion(model: Model, known: Values) -> bool:
    """Whether a model has no other way to draw, given inputs shaped (datasets, rows, ...)."""
    if model.sampler is not None or model.outcome_ndim:
        return False
    shapes = {n: d.shape for n, d in model.parameters.items()} | {
        n: v.shape[2:] for n, v in known.items()
    }
    return (
        result_shapes(_by_formula, model, {n: np.ones((*s, 1)) for n, s in shapes.items()}) is None
    )


def completed(model: Model, ingredients: Values, known: Values) -> np.ndarray:
    """Outcomes (datasets, draws, rows), from draws of `Ingredients` and inputs as above."""
    values, areas, spare = dict(ingredients), ingredients[_AREAS], ingredients[_SPARE]
    values = {name: v[:, :, None] for name, v in values.items() if name not in (_AREAS, _SPARE)}
    values |= {name: v[:, None] for name, v in known.items()}

    def flat(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, areas.shape + array.shape[3:]).reshape(-1, *array.shape[3:])

    each = jax.tree.map(flat, (values, areas, spare))
    return map_batches(one_each, *each, shared=model, cost=NODES).reshape(areas.shape)


def _parameters(sampler: Sampler, sources: Sources) -> dict[str, Array]:
    drawn = lax.optimization_barrier(sampler.draw(sources))
    # Under a very vague posterior a parameter may overflow, and inf - inf would be NaN.
    return {name: jnp.clip(value, -1e300, 1e300) for name, value in drawn.items()}


def _by_formula(model: Model, values: Values) -> Array | None:
    zero = jnp.zeros((), jnp.uint64)
    return model.simulate(Stream(zero, zero, zero[None], zero), values)
