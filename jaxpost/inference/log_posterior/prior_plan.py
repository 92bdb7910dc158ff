"""The ways in which a fit may evaluate its prior."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxpost.batch.devices import current, using
from jaxpost.core.status import Cause
from jaxpost.inference.log_posterior.own_design import ByFormula, ByIntegration
from jaxpost.priors.densities import Density, OfLaw


class Evaluator(NamedTuple):
    """One way to evaluate the prior."""

    factors: tuple[Density, ...]
    thorough: bool = False
    for_tails: tuple[Density, ...] = ()
    """Factors for the tail check only. They extrapolate a table further than integration allows."""

    @property
    def needs_design(self) -> bool:
        """Whether a factor depends on each dataset's own inputs."""
        return any(isinstance(factor, ByFormula | ByIntegration) for factor in self.factors)


class PriorPlan(NamedTuple):
    """The ways to evaluate a prior, cheapest first."""

    ways: tuple[Callable[[], Evaluator | None], ...]
    """Each is prepared only when it is wanted, and may then prove impossible."""
    laws: tuple[OfLaw, ...] = ()
    """Factors whose hyperparameters may differ from dataset to dataset."""
    inputs: tuple[str, ...] = ()
    """The known values that the prior needs."""
    log_mass: float | None = None
    """0 or inf, if it is known that the prior is normalised or improper."""
    cause: Cause = Cause.NONE
    """Why the prior does not exist at all."""

    def evaluators(self, needed: Callable[[], Any]) -> Iterator[Evaluator]:
        """The first that is possible, and more for as long as they are needed."""
        has_one = False
        for way in self.ways:
            if has_one and not needed():
                continue
            with using(current().first):
                evaluator = way()
            if evaluator is not None:
                has_one = True
                yield evaluator

    @staticmethod
    def only(evaluator: Evaluator, inputs: tuple[str, ...] = ()) -> "PriorPlan":
        """A plan with no other way."""
        return PriorPlan((lambda: evaluator,), inputs=inputs)
