"""The entry point for expected information."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.devices import using
from jaxpost.core.model import Model, Values
from jaxpost.core.status import Cause, first_cause, statuses, warn_of
from jaxpost.core.trees import Static
from jaxpost.data.indexes import on_one_index
from jaxpost.information.design import Design, in_two_passes
from jaxpost.information.expected import log_det
from jaxpost.information.integrate import Route


@dataclass(frozen=True)
class Information:
    """The expected Fisher information at a batch of parameter points."""

    matrix: np.ndarray
    """(*batch, d, d). NaN where the information does not exist."""
    error: np.ndarray
    """(*batch,): the estimated error of the worst entry, relative to sqrt(J_ii J_jj)."""
    status: Any
    """A `Status` per point."""
    cause: Any
    """Per point: why the status is not `OK`, and what to do; empty if it is."""
    coordinates: tuple[str, ...]
    """The names of the matrix's rows and columns."""
    method: str


def fisher(
    model: Model, at: Values, /, *, device: Any = None, inputs: Values | None = None, **known: Any
) -> Information:
    """The expected Fisher information E[score scoreᵀ], summed over the rows of the inputs.

    Args:
        model: Any model.
        at: A value for each free parameter. Arrays broadcast to a batch of points.
        device: As in `fit`.
        inputs: Known values whose names clash with these arguments.
        **known: Inputs, and parameters to fix: one value, or an array whose first axis is rows.

    >>> import jaxpost as jp
    >>> jp.fisher(jp.Binomial(), {"p": 0.5}, trials=10).matrix.round(6)
    array([[40.]])
    """
    with using(device):
        return _information(Design.of(model, known, inputs, at, nodes=False), at)


def _information(design: Design, at: Values) -> Information:
    if not design.space.size:
        raise ValueError("Fisher information needs a continuous parameter that is not fixed.")
    points = design.space.pack(on_one_index(at), np).astype(np.float64)
    batch = points.shape[:-1]
    if not math.prod(batch):
        raise ValueError("There are no parameter points.")
    flat = points.reshape(-1, points.shape[-1])
    matrix, error, causes = in_two_passes(_at_point, design, flat, design.cost)
    warn_of(causes, "points", "See .status and .cause.")
    causes = causes.reshape(batch)
    return Information(
        matrix.reshape(batch + matrix.shape[1:]),
        error.reshape(batch)[()],
        statuses(causes),
        np.array([cause.explanation for cause in Cause], object)[causes],
        tuple(design.space.coordinate_names),
        design.route.value,
    )


def _at_point(shared: tuple[Design, Static], theta: Array) -> tuple[Array, Array, Array]:
    design, thorough = shared
    tally = design.tally(theta, design.space.names, thorough=thorough.value)
    verdict = tally.verdict(design.route)
    singular = jnp.isnan(log_det(tally.matrix, np.ones(design.space.size, bool))[0])
    cause = first_cause(
        (~design.space.contains(theta), Cause.INVALID_PARAMETER),
        (verdict > 0, verdict),
        (singular, Cause.UNIDENTIFIED),
    )
    reported = jnp.isin(cause, np.array([Cause.NONE, Cause.UNSETTLED_INTEGRAL, Cause.UNIDENTIFIED]))
    error = tally.error(sampled=design.route is Route.SAMPLED)
    return jnp.where(reported, tally.matrix, jnp.nan), jnp.where(reported, error, jnp.nan), cause
