"""The support of a NumPyro distribution as a domain, without importing NumPyro."""

import math
from typing import Any

from jaxpost.core import domains
from jaxpost.core.domains import Domain


def support_of(distribution: Any, model_name: str) -> Domain:
    """The domain that a distribution's `support` constraint describes."""
    constraint: Any = getattr(distribution, "support", None)
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    shape = (*distribution.batch_shape, *distribution.event_shape)
    kind = type(constraint).__name__.lstrip("_")
    low = getattr(constraint, "lower_bound", -math.inf)
    high = getattr(constraint, "upper_bound", math.inf)
    if kind == "Simplex" and len(shape) == 1:
        return domains.Simplex(shape[0])
    if kind in ("Boolean", "Multinomial"):
        low, high = 0, 1 if kind == "Boolean" else high
    bounded = hasattr(constraint, "lower_bound") or hasattr(constraint, "upper_bound")
    if len(shape) > 1 or not (bounded or kind in ("Real", "Boolean")):
        raise ValueError(
            f"The support of {model_name} is not known to jaxpost; give it as support=."
        )
    element = domains.Integers(low, high) if constraint.is_discrete else domains.Interval(low, high)
    return domains.Vector(element, shape[0]) if shape else element
