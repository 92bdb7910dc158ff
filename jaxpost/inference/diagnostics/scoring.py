"""A built-in regression's mode by Fisher scoring: under Jeffreys' prior, Firth's method."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.chunks import map_datasets
from jaxpost.core import thresholds
from jaxpost.core.model import OUTCOME
from jaxpost.core.status import Cause, first_cause
from jaxpost.families.glm import Glm
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost.inference.log_posterior.rows import Blocks
from jaxpost_kernels.lanes import any_lane
from jaxpost_kernels.linalg import floored_cholesky, invert_upper, product

_MOST_STEPS = 150
_LONGEST_STEP, _SHORTEST_STEP = 5.0, 1e-7  # in the predictor
_SMALL_WORK = 2**13  # rows; with fewer, compiling takes far longer than running


class _State(NamedTuple):
    beta: Array
    factor: Array
    length: Array
    least_pivot: Array
    steps: Array


def modes(model: Glm, blocks: Blocks, *, is_penalised: bool) -> tuple[Mode, np.ndarray]:
    """Each dataset's mode, without its log-density, and a `Cause`. Jeffreys' prior is a penalty."""
    count, rows = len(blocks.weights), blocks.weights[0].size
    shared = model, np.float64(is_penalised)
    is_small = count * rows < _SMALL_WORK
    return map_datasets(_score, blocks, shared=shared, cost=rows / 2, unoptimised=is_small)


def _score(shared: tuple[Glm, Array], blocks: Blocks) -> tuple[Mode, Array]:
    (model, penalty), (rows, weights) = shared, blocks.flat()
    centre = model.centre(rows["x"], weights)
    x = model.columns(rows["x"], centre)

    def step(state: _State) -> _State:
        slopes, variances, bends = model.working(rows[OUTCOME], _times(state.beta, x), rows)
        weighted = x * (weights * variances)[None]
        information = jnp.matmul(weighted, x.T, precision="highest")
        scale = lax.rsqrt(jnp.diagonal(information))
        root = floored_cholesky(information * scale[:, None] * scale[None], 0.0)
        factor = scale[:, None] * invert_upper(root)
        whitened = jnp.matmul(factor.T, x, precision="highest")
        leverages = penalty * weights * variances * _times(jnp.ones(len(x)), whitened**2)
        pull = (whitened * (weights * slopes + leverages * bends / 2)[None]).sum(axis=1)
        # The prior curves the posterior too, by about the typical leverage.
        pull /= 1 + (leverages**2).sum() / len(x)
        length = jnp.abs(_times(pull, whitened)).max()
        moved = state.beta + product(factor, pull) * jnp.minimum(1, _LONGEST_STEP / length)
        least = jnp.where(state.steps == 0, jnp.diagonal(root).min() ** 2, state.least_pivot)
        going = state.length > _SHORTEST_STEP
        return _State(
            jnp.where(going, moved, state.beta),
            jnp.where(going, factor, state.factor),
            jnp.where(going, length, state.length),
            least,
            state.steps + 1,
        )

    def unfinished(state: _State) -> Array:
        wanted = (state.length > _SHORTEST_STEP) & (state.least_pivot > thresholds.RANK_PIVOT)
        return any_lane(wanted) & (state.steps < _MOST_STEPS)

    one, size = jnp.asarray(1.0), len(x)
    start = jnp.eye(size)[0] * model.intercept * model.first_intercept(rows, weights)
    last = lax.while_loop(unfinished, step, _State(start, jnp.eye(size), one, one, jnp.int32(0)))
    uncentre = jnp.eye(size).at[0, int(model.intercept) :].add(-centre)
    cause = first_cause(
        (~(last.least_pivot > thresholds.RANK_PIVOT), Cause.RANK_DEFICIENT),
        (~(last.length <= _SHORTEST_STEP), jnp.where(penalty > 0, Cause.LOST, Cause.SEPARATED)),
    )
    return Mode(
        product(uncentre, last.beta), product(uncentre, last.factor), jnp.asarray(np.nan)
    ), cause


def _times(vector: Array, matrix: Array) -> Array:
    return product(matrix.T, vector)
