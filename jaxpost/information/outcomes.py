"""Drawing outcomes from any model. Traceable.

A formula or the model's own sampler serves if there is one. Otherwise a one-dimensional density
is inverted on the nodes of the quick rule, so it needs nothing more from the user.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.model import Model, Values
from jaxpost.core.trees import take
from jaxpost.information.inversion import PROPOSALS, inverted
from jaxpost.information.sites import Sites
from jaxpost_kernels.streams import Source

_SITES_AT_ONCE = 16


def simulated(model: Model, source: Source, values: Values) -> Array:
    """Outcomes (*outcome shape, draws). Each value has a last axis of draws, or of 1.

    A draw is NaN where the density could not be inverted. Censoring is left out.
    """
    if (drawn := model.simulate(source, values)) is not None:
        return drawn
    areas = source.uniform()
    fixed = {name: value[..., 0] for name, value in values.items() if value.shape[-1] == 1}
    varying = {name: value for name, value in values.items() if name not in fixed}
    if (sample := model.sampler) is not None:
        bits = lax.bitcast_convert_type(
            1 + jnp.stack([areas, source.uniform()], axis=1), jnp.uint64
        )
        keys = jax.random.wrap_key_data(bits.astype(jnp.uint32), impl="threefry2x32")
        return jax.vmap(lambda key, own: jnp.asarray(sample(key, fixed | own), float), (0, -1), -1)(
            keys, varying
        )
    if model.outcome_ndim:
        raise ValueError(f"To draw vector outcomes, {model.name} needs jp.model(..., sample=...).")
    if not varying:
        return inverted(Sites.of(model, take(fixed, None), model.parameters), areas[None])[0]
    draws = len(areas)
    batches = np.minimum(np.arange(draws + -draws % _SITES_AT_ONCE), draws - 1).reshape(
        -1, _SITES_AT_ONCE
    )
    each = jax.tree.map(
        lambda a: jnp.moveaxis(a, -1, 0)[batches], (varying, areas, spare_uniforms(source))
    )
    fixed = {name: jnp.broadcast_to(v, (_SITES_AT_ONCE, *v.shape)) for name, v in fixed.items()}
    return lax.map(lambda some: one_each(model, fixed | some[0], *some[1:]), each).ravel()[:draws]


def spare_uniforms(source: Source) -> Array:
    """What `one_each` needs for each draw besides its area, with a last axis of draws."""
    return source.uniform((PROPOSALS, 4))


def one_each(model: Model, values: Values, areas: Array, spare: Array) -> Array:
    """An outcome by inversion for each set of values. The arrays may be NumPy's."""
    return inverted(Sites.of(model, values, model.parameters), areas[:, None], spare)[:, 0]
