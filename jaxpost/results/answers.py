"""A solution's numbers, checked on the way in and shaped like the batch on the way out."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from jaxpost.batch.devices import current, on_own_devices
from jaxpost.batch.draws import Samplers, map_draws
from jaxpost.core.domains import Domain
from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Values
from jaxpost.core.status import has_numbers, statuses, warn
from jaxpost.data.indexes import by_label
from jaxpost.data.tables import numbers
from jaxpost.families.base import Family
from jaxpost.inference.numerical.redrawing import draw_tolerance
from jaxpost.inference.numerical.samplers import error_of
from jaxpost.inference.solution import ByName, Solution
from jaxpost.priors.named import describe
from jaxpost.results.axes import Axes
from jaxpost.results.elements import Elements
from jaxpost.results.prediction import new_rows
from jaxpost.results.problem import Problem, flattened


class Answers:
    """The part of a `Posterior` that gives arrays."""

    def __init__(self, problem: Problem, solution: Solution, batch_shape: tuple[int, ...]) -> None:
        self._problem, self._solution, self.devices = problem, solution, current()
        self.axes = Axes(batch_shape, problem.axes.indexes)
        self._is_derived = False

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of every result."""
        return self.axes.shape

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._problem.model

    @property
    def prior(self) -> str:
        """The name, or a description, of the prior."""
        return describe(self._problem.prior)

    @property
    @on_own_devices
    def method(self) -> str:
        """How the numbers are computed."""
        return self._solution.method

    @property
    @on_own_devices
    def existence(self) -> str:
        """How propriety, and the existence of moments, were decided."""
        return self._solution.existence

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the free parameters, or of the derived quantities."""
        return tuple(self._solution.shapes)

    @property
    def labels(self) -> pd.Index | None:
        """The datasets' labels in sorted order, if `by` gave any."""
        return self.axes.labels

    @property
    @on_own_devices
    def causes(self) -> np.ndarray:
        """The small integers behind `status`, which `problems` puts into words."""
        return self._solution.causes.reshape(self.batch_shape)

    @property
    def status(self) -> Any:
        """A `Status` per dataset: an object array of the batch shape, or one `Status`."""
        return statuses(self.causes)

    @property
    @on_own_devices
    def error(self) -> np.ndarray:
        """Each dataset's estimated error in posterior sds; 0 for a closed form."""
        return self._batched(self._solution.error)

    @property
    def observations(self) -> np.ndarray:
        """The rows of each dataset, less those left out."""
        return self._per_posterior(self._problem.reduced.observations)

    @property
    def dropped(self) -> np.ndarray:
        """The rows of each dataset that were left out because a needed value was missing."""
        return self._per_posterior(self._problem.reduced.dropped)

    @on_own_devices
    def mean(self) -> ByName:
        """Marginal means: inf where one diverges, NaN where it is undefined."""
        return self._named(self._solution.moments()[0])

    @on_own_devices
    def sd(self) -> ByName:
        """Marginal standard deviations: inf where one diverges, NaN where it is undefined."""
        return self._named(self._solution.moments()[1])

    @on_own_devices
    def moments(self) -> tuple[ByName, ByName]:
        """`mean` and `sd` together."""
        means, sds = self._solution.moments()
        return self._named(means), self._named(sds)

    @on_own_devices
    def mode(self) -> ByName:
        """The joint mode in the declared parameters; NaN where there are several."""
        return self._named(self._solution.mode())

    @on_own_devices
    def quantile(self, q: Any) -> ByName:
        """Marginal quantiles at the levels `q`, a number or an array within [0, 1]."""
        levels = numbers(q, "q").astype(np.float64)
        if not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must lie between 0 and 1 (0.975, not 97.5), but is {q!r}.")
        found = self._solution.quantiles(levels.ravel(), 1 - levels.ravel())
        return {
            n: v.reshape(self.batch_shape + levels.shape + v.shape[2:])[()]
            for n, v in found.items()
        }

    @on_own_devices
    def interval(self, level: float = 0.95, kind: Literal["equal", "hdi"] = "equal") -> ByName:
        """Marginal intervals, with an axis of (lower, upper): equal-tailed, or highest-density.

        Where the highest-density region is not an interval, "hdi" gives the shortest interval.
        """
        if kind not in ("equal", "hdi"):
            raise unknown("kind of interval", kind, ("equal", "hdi"))
        ends = equal_tails(level)
        if kind == "hdi":
            return self._named(self._solution.shortest_interval(level))
        return self._named(self._solution.quantiles(ends, ends[::-1]))

    @on_own_devices
    def prob(self, name: str, above: Any = None, below: Any = None) -> np.ndarray:
        """P(above < parameter <= below); either bound may be left out.

        `name` may pick an element, as in "beta[1]". Bounds broadcast against the result.
        """
        if above is None and below is None:
            raise ValueError("Give `above`, `below` or both.")
        if below is None:
            return self.tails(name, above)[1]
        if above is None:
            return self.tails(name, below)[0]
        (under_low, over_low), (under_high, over_high) = (
            self.tails(name, x) for x in (above, below)
        )
        # Subtract within the smaller tail, which has the digits.
        return np.maximum(
            np.where(under_low < 0.5, under_high - under_low, over_low - over_high), 0
        )

    @on_own_devices
    def sample(
        self,
        draws: int,
        seed: int | None = None,
        *,
        dtype: Any = "float64",
        chunk_size: int | None = None,
        on_device: bool = False,
    ) -> ByName:
        """Independent joint draws, which depend on the seed and on a dataset's position and data.

        `chunk_size` is the number of datasets drawn at a time; it changes no result. With
        `on_device` the draws are JAX arrays, which stay on the first of the fit's devices.
        """
        found = self._draws(self._solution.samplers, draws, seed, dtype, chunk_size, on_device)
        if len(self.batch_shape) == 1:  # to reshape a JAX array would copy it
            return found
        with jax.enable_x64(True):
            return self._named(found)

    @on_own_devices
    def predict(
        self,
        draws: int,
        seed: int | None = None,
        *,
        dtype: Any = "float64",
        inputs: Values | None = None,
        **known: Any,
    ) -> np.ndarray:
        """Draws of a new outcome, shaped (*batch, draws, *outcome).

        Inputs are bound as in `fit`, and arrays of them add an axis of new rows after the draws.
        Values that the fit had once per dataset carry over. The parameters behind the outcomes
        are those of `sample` with the same seed.
        """
        if self._is_derived:
            raise ValueError("Predict from the posterior of the parameters, not a derived one.")
        given = {**known, **(inputs or {})}
        new = new_rows(self._problem, self.batch_shape, given)
        outcomes = new.outcomes(
            self._solution, lambda each, dtype: self._draws(each, draws, seed, dtype), draws, dtype
        )
        if not isinstance(self.model, Family) and (
            lost := np.isnan(outcomes[has_numbers(self._solution.causes)]).sum()
        ):
            warn(
                f"{lost:,} draws are NaN: the density could not be inverted there. "
                "Check that it is normalised, or give the model a sampler with `sample=`."
            )
        return self._batched(outcomes if new.has_axis else outcomes[:, :, 0])

    @on_own_devices
    def log_evidence(self) -> np.ndarray:
        """Each dataset's log marginal likelihood. It is refused under an improper prior."""
        return self._batched(self._solution.log_evidence())

    @on_own_devices
    def tails(self, name: str, bound: Any) -> tuple[np.ndarray, np.ndarray]:
        """P(parameter <= bound) and P(parameter > bound), each with its own digits."""
        parameter, at = self._elements.located(name)
        if at or not self._solution.shapes[parameter]:  # else a Series runs over the elements
            labels = self._problem.row_index if self.labels is None else self.labels
            bound = by_label(bound, labels, "the bound")
        own, x = self._solution.shapes[parameter], numbers(bound, "A bound").astype(np.float64)
        wanted = self.batch_shape + (() if at else own)
        fits = all(got in (1, want) for got, want in zip(x.shape[::-1], wanted[::-1], strict=False))
        if not fits or np.isnan(x).any():
            raise ValueError(f"A bound must not be NaN, and its shape {x.shape} must fit {wanted}.")
        extra = x.shape[: max(x.ndim - len(wanted), 0)]
        x = np.broadcast_to(x.reshape(x.shape + (1,) * len(at)), extra + self.batch_shape + own)
        points = x.reshape(math.prod(extra), math.prod(self.batch_shape), *own).swapaxes(0, 1)
        below, above = (
            side.swapaxes(0, 1).reshape(x.shape)[(..., *at)][()]
            for side in self._solution.tails(parameter, points)
        )
        return below, above

    def domain_of(self, name: str) -> Domain | None:
        """The domain of a parameter or of one of its elements; None for a derived quantity."""
        parameter = self._elements.located(name)[0]
        return None if self._is_derived else self.model.parameters[parameter]

    def element(self, values: ByName, name: str) -> np.ndarray:
        """One number's part of a result by parameter; `name` may be "beta[1]"."""
        parameter, at = self._elements.located(name)
        if len(at) < len(self._solution.shapes[parameter]):
            raise ValueError(f"Pick one element of {name}, as in '{name}[0]'.")
        return values[parameter][(..., *at)]

    @property
    def _elements(self) -> Elements:
        return Elements(self._solution.shapes, None if self._is_derived else self._problem.formula)

    @property
    def _streams(self) -> np.ndarray:
        """The random stream of each posterior. Those of one dataset share theirs."""
        return np.ravel(self._per_posterior(self._problem.streams))

    def _draws(
        self,
        samplers: Callable[[int], Samplers],
        draws: int,
        seed: int | None,
        dtype: Any,
        chunk_size: int | None = None,
        on_device: bool = False,
    ) -> ByName:
        allowed, missed = draw_tolerance(self._problem.tolerance), list[float]()

        def checked(count: int) -> Samplers:
            for positions, sampler in samplers(count):
                errors = np.atleast_1d(error_of(sampler))
                missed.extend(errors[errors > allowed])
                yield positions, sampler

        found = map_draws(
            checked,
            self.axes.count,
            draws,
            seed,
            dtype,
            chunk_size,
            streams=self._streams,
            on_device=on_device,
        )
        if missed:
            warn(
                f"For {len(missed):,} datasets these draws miss the tolerance: "
                f"their error is up to {max(missed):.2g} posterior sd."
            )
        return found

    def _batched(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(self.batch_shape + flat.shape[1:])[()]

    def _named(self, flat: ByName) -> ByName:
        return {name: self._batched(value) for name, value in flat.items()}

    def _per_posterior(self, by_dataset: np.ndarray) -> np.ndarray:
        shape = self._problem.data_shape
        return self._batched(flattened(by_dataset, shape, self.batch_shape, flat=True))


def equal_tails(level: float) -> np.ndarray:
    """The areas below the two ends of an interval."""
    if np.ndim(level) or not 0 < level < 1:
        raise ValueError(
            f"level must be a number between 0 and 1 (0.95, not 95), but is {level!r}."
        )
    return np.array([1 - level, 1 + level]) / 2
