"""The priors that go by a name, and the checks that any `prior=` argument gets."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxpost.core.frozen import Frozen
from jaxpost.core.messages import unknown

NAMES = ("independence", "jeffreys", "reference", "flat")
DEFAULT = "independence"


def checked(prior: Any, free: Sequence[str]) -> Any:
    """The prior with its names checked, its functions frozen, and a dict of one part unwrapped."""
    if isinstance(prior, str) and prior not in NAMES:
        raise unknown("prior", prior, NAMES)
    if not isinstance(prior, Mapping):
        return frozen(prior)
    for name in prior:
        if name not in free:
            raise unknown("free parameter", name, free)
    if missing := [name for name in free if name not in prior]:
        raise ValueError(f"The prior says nothing of {missing}. Add each, if only as 'jeffreys'.")
    parts = {name: checked(prior[name], [name]) for name in free}
    return parts[free[0]] if len(free) == 1 else parts


def frozen(prior: Any) -> Any:
    """The prior with its functions as they are now."""
    if isinstance(prior, Mapping):
        return {name: frozen(part) for name, part in prior.items()}
    return Frozen(prior) if callable(prior) else prior


def describe(prior: Any) -> str:
    """How a result names its prior."""
    if isinstance(prior, Mapping):
        return ", ".join(f"{name}: {describe(part)}" for name, part in prior.items())
    return prior if isinstance(prior, str) else getattr(prior, "__name__", repr(prior))
