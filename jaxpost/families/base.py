"""What a conjugate family declares."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxpost.core.model import Model, Values
from jaxpost.data.datasets import Rows, Statistics
from jaxpost.distributions.base import Law
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost_kernels.streams import Source

Free = tuple[str, ...]
"""The parameters that are not fixed, in declared order."""


class Conjugate(Model):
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

    @abstractmethod
    def simulate(self, source: Source, values: Values) -> Array:
        """Outcomes (*outcome shape, draws); each value has a last axis of draws, or of 1."""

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
