"""A built-in regression's mode by Fisher scoring: under Jeffreys' prior, Firth's method."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.model import OUTCOME
from jaxpost.core.status import Cause, first_cause
from jaxpost.families.glm import Glm
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.lanes import any_lane
from jaxpost_kernels.linalg import floored_cholesky, invert_upper, product

_MOST_STEPS = 150
_LONGEST_STEP, _SHORTEST_STEP = 5.0, 1e-7  # in the predictor
_LEAST_PIVOT = 1e-13


class _State(NamedTuple):
    beta: Array
    basis: Array
    length: Array
    least_pivot: Array
    steps: Array


def score(target: Target, penalty: Any) -> tuple[Peak, Array]:
    """The peak without its height, and a `Cause`. `penalty` is 1 for Jeffreys, 0 for flat."""
    model = target.frame.model
    assert isinstance(model, Glm)
    rows, weights = target.seen.flat()
    centre = model.centre(rows["x"], weights)
    x = model.columns(rows["x"], centre)

    def step(state: _State) -> _State:
        slopes, variances, bends = model.working(rows[OUTCOME], _times(state.beta, x), rows)
        weighted = x * (weights * variances)[None]
        information = jnp.matmul(weighted, x.T, precision="highest")
        scale = lax.rsqrt(jnp.diagonal(information))
        root = floored_cholesky(information * scale[:, None] * scale[None], 0.0)
        basis = scale[:, None] * invert_upper(root)
        whitened = jnp.matmul(basis.T, x, precision="highest")
        leverages = penalty * weights * variances * _times(jnp.ones(len(x)), whitened**2)
        pull = (whitened * (weights * slopes + leverages * bends / 2)[None]).sum(axis=1)
        # The prior curves the posterior too, by about the typical leverage.
        pull /= 1 + (leverages**2).sum() / len(x)
        length = jnp.abs(_times(pull, whitened)).max()
        moved = state.beta + product(basis, pull) * jnp.minimum(1, _LONGEST_STEP / length)
        least = jnp.where(state.steps == 0, jnp.diagonal(root).min() ** 2, state.least_pivot)
        going = state.length > _SHORTEST_STEP
        return _State(
            jnp.where(going, moved, state.beta),
            jnp.where(going, basis, state.basis),
            jnp.where(going, length, state.length),
            least,
            state.steps + 1,
        )

    def unfinished(state: _State) -> Array:
        wanted = (state.length > _SHORTEST_STEP) & (state.least_pivot > _LEAST_PIVOT)
        return any_lane(wanted) & (state.steps < _MOST_STEPS)

    one, size = jnp.asarray(1.0), len(x)
    start = jnp.eye(size)[0] * model.intercept * model.first_intercept(rows, weights)
    found = lax.while_loop(unfinished, step, _State(start, jnp.eye(size), one, one, jnp.int32(0)))
    uncentre = jnp.eye(size).at[0, int(model.intercept) :].add(-centre)
    cause = first_cause(
        (~(found.least_pivot > _LEAST_PIVOT), Cause.RANK_DEFICIENT),
        (~(found.length <= _SHORTEST_STEP), jnp.where(penalty > 0, Cause.LOST, Cause.SEPARATED)),
    )
    return Peak(
        product(uncentre, found.beta), product(uncentre, found.basis), jnp.asarray(np.nan)
    ), cause


def _times(vector: Array, matrix: Array) -> Array:
    return product(matrix.T, vector)
