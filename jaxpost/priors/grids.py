"""Priors as arrays of hyperparameters, and the usual lists of priors to compare."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxpost.core.messages import unknown
from jaxpost.core.model import Model
from jaxpost.priors.conjugate import (
    Beta,
    ConjugatePrior,
    Dirichlet,
    Gamma,
    MultivariateNormal,
    Normal,
)
from jaxpost.priors.invariant import Power


def objects(prior: Any) -> dict[str, ConjugatePrior]:
    """The parts of a prior that have hyperparameters, by parameter; a lone one is under ""."""
    parts = prior if isinstance(prior, Mapping) else {"": prior}
    return {name: part for name, part in parts.items() if isinstance(part, ConjugatePrior)}


def batch_shape(prior: Any) -> tuple[int, ...]:
    """The shape to which all of a prior's hyperparameters broadcast."""
    return np.broadcast_shapes(*(part.batch_shape for part in objects(prior).values()))


def hyperparameters(prior: Any) -> dict[str, np.ndarray]:
    """Each is (*batch shape, *its own shape)."""
    shape = batch_shape(prior)
    return {
        f"{owner}.{name}".lstrip("."): np.broadcast_to(
            value, shape + value.shape[len(part.batch_shape) :]
        )
        for owner, part in objects(prior).items()
        for name, value in part.hyperparameters.items()
    }


def rebuilt(prior: Any, values: Sequence[Any]) -> Any:
    """The prior with other values, in the order of `hyperparameters`."""
    rest: Iterator[Any] = iter(values)
    parts = {
        n: part.rebuilt([next(rest) for _ in part.hyperparameters])
        for n, part in objects(prior).items()
    }
    return {**prior, **parts} if isinstance(prior, Mapping) else parts.get("", prior)


def towards_flat(
    prior: Any, powers: Sequence[float] = (1, 0.3, 0.1, 0.03, 0.01, 0.001)
) -> dict[str, Any]:
    """For `sweep`: the path from a proper prior to the flat one, by powers of its density.

    >>> towards_flat(Beta(3, 9), [1, 0.5])
    {'power 1': Beta(a=3, b=9), 'power 0.5': Beta(a=2, b=5), 'flat': 'flat'}
    """
    if not all(power > 0 for power in powers):
        raise ValueError("The powers must be positive; the flat limit is added at the end.")
    return {**{f"power {power:g}": _raised(prior, power) for power in powers}, "flat": "flat"}


def scale_choices(model: Model, name: str = "sigma", fixed: Sequence[str] = ()) -> dict[str, Any]:
    """For `sweep`: flat on a scale, on its square and on its log, with the rest flat.

    `name` is the scale, or "variance" for its square. `fixed` lists parameters that the call binds.
    """
    if name not in model.parameters:
        raise unknown("parameter", name, model.parameters)
    scale, square, powers = (
        ("sigma", name, (-0.5, 0, -1)) if name == "variance" else (name, f"{name}^2", (0, 1, -1))
    )
    rest = dict.fromkeys(model.free(fixed), "flat")
    labels = (f"flat on {each}" for each in (scale, square, f"log {scale}"))
    return {label: {**rest, name: Power(k)} for label, k in zip(labels, powers, strict=True)}


def _raised(prior: Any, power: float) -> Any:
    if isinstance(prior, Mapping):
        return {name: _raised(part, power) for name, part in prior.items()}
    if isinstance(prior, Beta | Dirichlet):
        return prior.rebuilt([1 + power * (shape - 1) for shape in prior.hyperparameters.values()])
    if isinstance(prior, Gamma):
        return Gamma(1 + power * (prior.shape - 1), power * prior.rate)
    if isinstance(prior, Normal):
        return Normal(prior.mean, prior.sd / power**0.5)
    if isinstance(prior, MultivariateNormal):
        return MultivariateNormal(prior.mean, prior.cov / power)
    if prior == "flat":
        return prior
    raise ValueError(
        f"towards_flat takes Beta, Dirichlet, Gamma, Normal and MultivariateNormal, not {prior!r}. "
        "For another, sweep an array of its hyperparameters."
    )
