"""A rule that says go or stop from a posterior."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxpost.core.frozen import Frozen
from jaxpost.core.model import Shapes
from jaxpost.results.axes import Axes
from jaxpost.results.posterior import Posterior
from jaxpost.studies.arms import Arms, Experiments, warn_of_experiments


class Verdicts(NamedTuple):
    """One for each dataset, or for each experiment of two arms."""

    probability: np.ndarray
    causes: np.ndarray
    axes: Axes


@dataclass(frozen=True)
class Decision:
    """Go when P(above < quantity <= below | y) exceeds `level`. Either bound may be left out.

    `quantity` is a parameter's name, or a function of the parameters as for `derive`. With
    `arms=(A, B)` the bounds are on B - A, or with `lift=True` on B / A - 1; see `jp.contrast`.

    >>> import jaxpost as jp
    >>> rule = jp.Decision("p", above=0.2, level=0.975)
    >>> rule.go(jp.fit(jp.Binomial(), y=[[10], [11]], trials=30))
    array([False,  True])
    """

    quantity: str | Callable[..., Any]
    above: float | None = None
    below: float | None = None
    level: float = 0.975
    _: KW_ONLY
    arms: tuple[Any, Any] | None = None
    lift: bool = False

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.above, self.below) if bound is not None]
        if (
            not bounds
            or not all(isinstance(b, Real) and b == b for b in bounds)
            or bounds != sorted(set(bounds))
        ):
            raise ValueError(
                "A Decision needs a number `above`, `below`, or both with above < below."
            )
        if not 0 < self.level < 1:
            raise ValueError(
                f"level must lie between 0 and 1 (0.975, not 97.5), but is {self.level}."
            )
        if (self.lift or self.arms is not None) and len(self.arms or ()) != 2:
            raise ValueError("Name the two arms, as in arms=('A', 'B').")

    @property
    def event(self) -> str:
        """Such as P(p > 0.2)."""
        name = self.quantity if isinstance(self.quantity, str) else "quantity"
        name = name if self.arms is None else f"{'lift' if self.lift else 'difference'} in {name}"
        if self.below is None:
            return f"P({name} > {self.above:g})"
        return f"P({'' if self.above is None else f'{self.above:g} < '}{name} <= {self.below:g})"

    @property
    def revision(self) -> str | None:
        """For a checkpoint: the way in which two arms are compared."""
        return None if self.arms is None else "adaptive contrast"

    def traced(self, shapes: Shapes) -> "Decision":
        """The rule with its function as it is now, for parameters of these shapes."""
        if isinstance(self.quantity, str):
            return self
        function: Any = Frozen.of(self.quantity)
        function.program(shapes)
        return dataclasses.replace(self, quantity=function)

    def probability(self, posterior: Posterior) -> np.ndarray:
        """Of the event, for each dataset or experiment; NaN where there is no posterior."""
        probability, causes, _ = self.verdicts(posterior)
        warn_of_experiments(causes)
        return probability

    def go(self, posterior: Posterior) -> np.ndarray:
        """Where the rule says go. It does not where there is no posterior."""
        return self.probability(posterior) > self.level

    def verdicts(self, posterior: Posterior) -> Verdicts:
        """The probabilities, with their statuses and labels."""
        posterior, name = self._of_quantity(posterior)
        if self.arms is None:
            found = posterior.prob(name, self.above, self.below)
            if np.shape(found) != posterior.batch_shape:
                raise ValueError(
                    f"A Decision is about one number; pick an element, as in '{name}[0]'."
                )
            return Verdicts(found, posterior.causes, posterior.axes)
        arms = Arms.of(posterior.axes, self.arms)
        return self._compared(arms.of_posterior(posterior), name, arms.axes)

    def between(self, a: Posterior, b: Posterior) -> Verdicts:
        """The same for arms that were fitted apart, in batches of one shape."""
        (a, name), (b, _) = self._of_quantity(a), self._of_quantity(b)
        return self._compared(Experiments.of(a, b), name, a.axes)

    def _of_quantity(self, posterior: Posterior) -> tuple[Posterior, str]:
        if isinstance(self.quantity, str):
            return posterior, self.quantity
        return posterior.derive(quantity=self.quantity), "quantity"

    def _compared(self, experiments: Experiments, name: str, axes: Axes) -> Verdicts:
        (low, of_low), (high, of_high) = (
            (default, 0) if bound is None else experiments.exceeds(name, bound, relative=self.lift)
            for bound, default in ((self.above, 1.0), (self.below, 0.0))
        )
        probability, causes = np.clip(low - high, 0, 1), np.maximum(of_low, of_high)
        return Verdicts(probability.reshape(axes.shape)[()], causes.reshape(axes.shape), axes)
