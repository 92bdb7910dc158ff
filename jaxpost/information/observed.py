"""The entry point for observed information, which nothing here ever uses in place of expected."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.model import Model, Values, bind
from jaxpost.core.space import Space
from jaxpost.core.status import warn_of
from jaxpost.core.trees import Static
from jaxpost.data.indexes import by_label, on_one_index
from jaxpost.data.reading import read
from jaxpost.information.site import Site


def observed_information(
    model: Model,
    at: Values,
    /,
    data: Any = None,
    *,
    y: Any = None,
    by: Any = None,
    inputs: Values | None = None,
    **known: Any,
) -> np.ndarray:
    """Minus the Hessian of each dataset's log-likelihood, shaped (*batch, d, d).

    The data are given as in `fit`; `at` is one point, or one for each dataset. Unlike `fisher`, it
    depends on the data, may be indefinite, and is 0 along a kink such as the Laplace location's.
    """
    model, known = bind(model, known, inputs)
    datasets = read(model, data, y, by, known)
    model = model.sized(datasets.shapes)
    space, batch = Space.of(model, model.free(known)), datasets.batch_shape
    at = {name: by_label(value, datasets.labels, name) for name, value in on_one_index(at).items()}
    points = space.pack(at, np).astype(np.float64)
    if points.shape[:-1] not in ((), batch):
        raise ValueError(f"Give one point, or one per dataset, {batch}; not {points.shape[:-1]}.")
    points = np.broadcast_to(points, (*batch, points.shape[-1])).reshape(math.prod(batch), -1)
    shared = model, Static(space.names)
    total = datasets.total(model, _curvature, shared, space.unpack(points), cost=space.size**2)
    warn_of(total.causes, "datasets", "They hold NaN.")
    matrices = np.where(total.causes[:, None, None] > 0, np.nan, total.statistics.sums[0])
    return matrices.reshape(*batch, space.size, space.size)


def _curvature(shared: tuple[Model, Static], y: Array, values: Values) -> Array:
    site = Site.of(shared[0], values, shared[1].value)

    def loss(step: Array) -> Array:
        return -site.model.log_density(y, site.at(site.theta + site.space.basis @ step).values)

    possible = site.space.contains(site.theta) & site.support.contains(y)
    hessian = jax.jacfwd(jax.jacfwd(loss))(jnp.zeros(site.space.size))
    return jnp.where(possible, hessian, jnp.nan)
