"""What a built-in family declares."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.workers import in_float64
from jaxpost.core.model import Model, Values
from jaxpost.core.status import Cause
from jaxpost.data.datasets import Rows, Statistics
from jaxpost.data.outline import Outline
from jaxpost.distributions.base import Law
from jaxpost.priors.conjugate import ConjugatePrior

Free = tuple[str, ...]
"""The parameters that are not fixed, in declared order."""


class Facts(NamedTuple):
    """What theorems ask about each dataset, which is censored on the right if at all."""

    seen: Outline
    censored: np.ndarray
    """The number of censored rows."""
    last_censored: np.ndarray
    rows: Mapping[str, np.ndarray]


class Theorem(NamedTuple):
    """Which posteriors are proper, and which of their moments exist."""

    causes: np.ndarray
    tail_indices: Mapping[str, tuple[Any, Any]]
    """By parameter: the orders below which moments exist, towards -inf and +inf. Else all do."""

    @staticmethod
    def never_proper(facts: Facts) -> "Theorem":
        """Whatever the data."""
        return Theorem(np.full(len(facts.censored), Cause.ALWAYS_IMPROPER), {})


class Family(Model):
    """A built-in model. Each closed form is optional: a shortcut for the general route."""

    def log_prior(self, name: str, free: Free, values: Values) -> Array | None:
        """The objective prior of this name on the `free` parameters, if no input matters to it."""
        return None

    def has_design_prior(self, *, censored: bool) -> bool:
        """Whether there is a `jeffreys_for_design`, for rows that are censored on the right."""
        return False

    def jeffreys_for_design(self, free: Array, rows: Values, weights: Array) -> Array:
        """Its log at unbounded coordinates (coordinates, nodes), for weighted rows of inputs."""
        raise NotImplementedError

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        """What is known of the posteriors under the prior of this name."""
        return None

    def closed_prior(self, name: str, free: Free) -> Callable[..., Any] | None:
        """`log_prior` as a function of the free parameters, or None if it has no answer."""
        function = _NamedPrior(self, name, free)
        blanks = {n: jax.ShapeDtypeStruct(self.parameters[n].shape, jnp.float64) for n in free}
        return None if in_float64(lambda: jax.eval_shape(function, **blanks)) is None else function


@jax.tree_util.register_static
@dataclass(frozen=True)
class _NamedPrior:
    family: Family
    name: str
    free: Free

    def __call__(self, **values: Array) -> Array | None:
        return self.family.log_prior(self.name, self.free, values)


class Conjugate(Family):
    """A model whose posterior has a closed form.

    Its named priors are limiting hyperparameters of its conjugate prior, so one update serves all.
    """

    conjugate_to: ClassVar[str]
    """The priors that give an exact posterior, for error messages."""

    @abstractmethod
    def statistics(self, rows: Rows) -> Statistics:
        """Reduce the rows of many datasets, on the host."""

    @abstractmethod
    def named_prior(self, name: str, free: Free) -> Law:
        """The improper or proper law that a prior's name stands for."""

    @abstractmethod
    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        """Whether a prior object is conjugate."""

    @abstractmethod
    def update(self, prior: Any, statistics: Any) -> tuple[Law, Array]:
        """One dataset's posterior, and the `Cause` if there is none. Traceable."""

    def log_prior(self, name: str, free: Free, values: Values) -> Array | None:
        law = self.named_prior(name, free)
        has_kernel = type(law).log_kernel is not Law.log_kernel
        return law.log_kernel(*(values[each] for each in free)) if has_kernel else None

    def prior_law(self, prior: Any, free: Free) -> tuple[Law, tuple[int, ...]] | None:
        """The prior as a law and its batch shape, or None if it is not conjugate."""
        if isinstance(prior, str):
            return self.named_prior(prior, free), ()
        if not isinstance(prior, ConjugatePrior) or not self.accepts(prior, free):
            return None
        size = next((domain.shape[0] for domain in self.parameters.values() if domain.shape), None)
        if prior.size != size:
            raise ValueError(f"The prior is for size {prior.size}, but the data give size {size}.")
        return prior.law(), prior.batch_shape


def constant(value: Any) -> Any:
    """A limiting hyperparameter, as a leaf of a law."""
    return np.asarray(value, np.float64)


def relative_change(truth: Values, values: Values, name: str) -> Array:
    """For a `divergence`."""
    return (values[name] - truth[name]) / truth[name]
