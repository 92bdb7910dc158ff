"""The entry point for expected information."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpost.batch.devices import using
from jaxpost.core.model import Model, Values
from jaxpost.core.status import Cause, first_cause, statuses, warn_of
from jaxpost.core.trees import Static
from jaxpost.data.indexes import on_one_index
from jaxpost.information.design import Design, in_two_passes
from jaxpost.information.expected import log_det
from jaxpost.information.integrate import Route
from jaxpost_kernels.arrays import Array, xp

_COMPILES_FROM = 2**14  # about 500 points of a model with three parameters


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
    matrix, error, causes = in_two_passes(_at_points, design, flat, design.cost, _COMPILES_FROM)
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


def _at_points(shared: tuple[Design, Static], theta: Array) -> tuple[Array, Array, Array]:
    design, thorough = shared
    estimate = design.information(theta, design.space.names, thorough=thorough.value)
    verdict = estimate.verdict(design.route)
    is_singular = xp.isnan(log_det(estimate.matrix, np.ones(design.space.size, bool))[0])
    cause = first_cause(
        (~design.space.contains(theta), Cause.INVALID_PARAMETER),
        (verdict > 0, verdict),
        (is_singular, Cause.UNIDENTIFIED),
    )
    is_given = (cause == 0) | (cause == Cause.UNSETTLED_INTEGRAL) | (cause == Cause.UNIDENTIFIED)
    error = xp.where(is_given, estimate.error(sampled=design.route is Route.SAMPLED), np.nan)
    return xp.where(is_given[:, None, None], estimate.matrix, np.nan), error, cause
