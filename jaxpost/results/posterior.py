"""The result of every fit."""

import html
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
import pandas as pd

from jaxpost import plots
from jaxpost.batch.devices import current, on_own_devices, using
from jaxpost.batch.draws import Samplers, map_draws
from jaxpost.core.functions import check_arguments
from jaxpost.core.messages import unknown
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.status import Cause, has_numbers, statuses, tally, warn, warn_of
from jaxpost.data.tables import numbers
from jaxpost.engines.derived import DerivedSolution, Functions
from jaxpost.engines.solution import SEE_PROBLEMS, ByName, Solution
from jaxpost.engines.subset import subset
from jaxpost.families.base import Family
from jaxpost.io.writing import check_table_path, save_tables
from jaxpost.priors.named import describe
from jaxpost.results import pictures, summaries, tables
from jaxpost.results.axes import Axes
from jaxpost.results.elements import Elements
from jaxpost.results.exporting import data_tree
from jaxpost.results.pickling import Recipe
from jaxpost.results.prediction import predictive
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem, flattened
from jaxpost.results.solving import solve
from jaxpost.results.updating import extended

_SHOWN_DATASETS, _PIECE_DATASETS = 5, 2**17


class Posterior:
    """The posteriors of a batch of datasets.

    Most methods return a dict of NumPy arrays by parameter. The batch axes come first, then the
    axes of `q` or the draws, then the parameter's own. A dataset without a posterior holds NaN.
    """

    def __init__(self, problem: Problem, solution: Solution, batch_shape: tuple[int, ...]) -> None:
        self._problem, self._solution, self.devices = problem, solution, current()
        self.axes = Axes(batch_shape, problem.axes.indexes)
        self._recipe = Recipe(Posterior.of, (problem,))
        self._is_derived = False
        self._taken_from: tuple[Posterior, np.ndarray] | None = None
        """The whole that this is a selection of, and the positions there."""

    @staticmethod
    def of(problem: Problem) -> "Posterior":
        """Solve a problem, and warn once of the datasets without an answer."""
        solution, batch_shape = solve(problem)
        warn_of(solution.causes_so_far, "datasets", SEE_PROBLEMS)
        return Posterior(problem, solution, batch_shape)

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
            return self._tails(name, above)[1]
        if above is None:
            return self._tails(name, below)[0]
        (under_low, over_low), (under_high, over_high) = (
            self._tails(name, x) for x in (above, below)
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
        """Independent joint draws. A dataset's draws depend on the seed and its position alone.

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
        samplers, has_rows = predictive(self._problem, self._solution, self.batch_shape, given)
        outcomes = self._draws(samplers, draws, seed, dtype)[OUTCOME]
        if not isinstance(self.model, Family) and (
            lost := np.isnan(outcomes[has_numbers(self._solution.causes)]).sum()
        ):
            warn(
                f"{lost:,} draws are NaN: the density could not be inverted there. "
                "Check that it is normalised, or give the model a sampler with `sample=`."
            )
        return self._batched(outcomes if has_rows else outcomes[:, :, 0])

    @on_own_devices
    def derive(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        tol: float = DEFAULT_TOLERANCE,
        **named: Callable[..., Any],
    ) -> "Posterior":
        """The posterior of functions of the parameters, as in `derive(cv=lambda mu, sigma: ...)`.

        A function takes one value of the parameters that it names, and is written with
        `jax.numpy`. It may return a dict of quantities. `tol` is in posterior sds.
        """
        if function is not None:
            name = getattr(function, "__name__", "")
            named = {name if name.isidentifier() else "derived": function, **named}
        if not named or not tol > 0:
            raise ValueError("derive needs a function of the parameters, and a positive `tol`.")
        for each in named.values():
            check_arguments(each, self.parameters)
        return self._derived(tuple(named.items()), tol)

    @on_own_devices
    def update(
        self,
        data: Any = None,
        *,
        y: Any = None,
        by: Any = None,
        inputs: Values | None = None,
        **known: Any,
    ) -> "Posterior":
        """The posterior after more rows, equal to one fit on everything. This one is unchanged.

        Column names and per-dataset values carry over. With `by`, datasets are matched by label.
        """
        if self._is_derived:
            raise ValueError("Update the posterior of the parameters, then derive again.")
        if self._taken_from:
            raise ValueError("Update the whole posterior, then select from it again.")
        return self._refitted(extended(self._problem, data, y, by, {**known, **(inputs or {})}))

    @on_own_devices
    def log_evidence(self) -> np.ndarray:
        """Each dataset's log marginal likelihood. It is refused under an improper prior."""
        return self._batched(self._solution.log_evidence())

    @on_own_devices
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per dataset and parameter: mean, sd, median, equal-tailed interval and status."""
        return self._table(summaries.whole(self._solution, equal_tails(level), self.axes.count))

    def summary_pieces(self, level: float = 0.95) -> Iterator[pd.DataFrame]:
        """`summary` as consecutive tables, of which only one at a time is in memory."""
        blocks = summaries.blocks(self._solution, equal_tails(level))
        while True:
            with using(self.devices):
                block = next(blocks, None)
            if block is None:
                return
            yield from map(self._table, block.split(_PIECE_DATASETS))

    def save(self, path: str | os.PathLike[str], level: float = 0.95) -> None:
        """Write the summary to a .csv, .tsv or .parquet file, in pieces. It appears only whole."""
        check_table_path(Path(path).expanduser(), self._problem.files)
        save_tables(self.summary_pieces(level), Path(path).expanduser())

    def to_arviz(self, draws: int = 1000, seed: int | None = None) -> Any:
        """Draws as an `xarray.DataTree` for ArviZ 1.0 or later, with the datasets' labels.

        The draws are independent, so they form one chain, and R-hat has nothing to compare.
        """
        about = {"model": self.model.name, "prior": self.prior, "method": self.method}
        named = self._elements.coefficients
        return data_tree(self.sample(draws, seed), self.causes, self.axes, named, about)

    @on_own_devices
    def problems(self) -> pd.DataFrame:
        """A row for each dataset that is not `OK`: its size, status, cause and remedy."""
        rows = np.flatnonzero(self._solution.causes)
        causes = self._solution.causes[rows]
        columns = {
            "observations": np.ravel(self.observations)[rows],
            "status": tables.status_column(causes),
            "cause": np.array([cause.text for cause in Cause], object)[causes],
            "remedy": np.array([cause.remedy for cause in Cause], object)[causes],
        }
        return self.axes.table(columns, rows)

    @on_own_devices
    def plot(self, dataset: Any = None) -> Any:
        """A matplotlib figure: a forest plot, or one dataset's prior, likelihood and posterior.

        `dataset` is what `posterior[dataset]` takes: a label, or a position in the batch.
        """
        if dataset is not None:
            return self[dataset].plot()
        if self.axes.count > 1:
            return plots.forest(self.summary())
        return plots.densities(pictures.curves(*self._alone(0)))

    def element(self, values: ByName, name: str) -> np.ndarray:
        """One number's part of a result by parameter; `name` may be "beta[1]"."""
        parameter, at = self._elements.located(name)
        if len(at) < len(self._solution.shapes[parameter]):
            raise ValueError(f"Pick one element of {name}, as in '{name}[0]'.")
        return values[parameter][(..., *at)]

    @on_own_devices
    def __getitem__(self, key: Any) -> "Posterior":
        """Some datasets, with the same numbers and draws: by label, or by position without labels.

        A key may be a list. A slice or a mask always goes by position.
        """
        return self._selected(*self.axes.select(key))

    __iter__ = None  # Python would otherwise try the labels 0, 1, 2 and so on

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe.reduced()

    def __copy__(self) -> Self:
        return self._variant(self._recipe)

    @on_own_devices
    def _repr_html_(self) -> str:
        count = min(self.axes.count, _SHOWN_DATASETS)
        first = subset(self._solution, np.arange(count))
        table = self._table(summaries.whole(first, equal_tails(0.95), count))
        shown = table.to_html(index=False, max_rows=60, float_format="{:.4g}".format, border=0)
        more = "" if count == self.axes.count else f"<p>The first {count}; see .summary().</p>"
        return f"<pre>{html.escape(repr(self))}</pre>{shown}{more}"

    @on_own_devices
    def __repr__(self) -> str:
        count = math.prod(self.batch_shape)
        counts = ", ".join(f"{n:,} {s}" for s, n in tally(self._solution.causes).items())
        lines = [
            f"Posterior of {', '.join(self.parameters)} in {self.model.name}",
            f"  datasets: {count:,} ({counts})",
            f"  prior:    {self.prior}",
            f"  method:   {self.method}; {self.existence}",
        ]
        if dropped := self._problem.reduced.dropped.sum():
            lines.append(f"  dropped:  {dropped:,} rows with missing values")
        return "\n".join(lines)

    def _refitted(self, problem: Problem) -> "Posterior":
        return Posterior.of(problem)

    def _alone(self, position: int) -> tuple[Problem, Solution, tuple[int, ...], int]:
        """What one posterior was made from, and its place there."""
        if self._taken_from and not self._is_derived:
            whole, positions = self._taken_from
            return whole._alone(int(positions[position]))
        return self._problem, self._solution, self.batch_shape, position

    def _variant(self, recipe: Recipe, **changes: Any) -> Self:
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _recipe=recipe, **changes)
        return variant

    def _derived(self, functions: Functions, tol: float) -> Self:
        solution = DerivedSolution(self._solution, functions, tol)
        if (solution.causes != self._solution.causes).any():
            warn_of(solution.causes, "datasets", SEE_PROBLEMS)
        recipe = Recipe(Posterior._derived, (self, functions, tol))
        return self._variant(recipe, _solution=solution, _is_derived=True)

    def _selected(self, positions: np.ndarray, axes: Axes) -> Self:
        datasets = np.arange(self._problem.axes.count)
        owners = np.broadcast_to(datasets.reshape(self._problem.data_shape), self.batch_shape)
        whole, there = self._taken_from or (self, None)
        return self._variant(
            Recipe(Posterior._selected, (self, positions, axes)),
            _problem=self._problem.outline(owners.flat[positions], axes.shape),
            _solution=subset(self._solution, positions),
            _taken_from=(whole, positions if there is None else there[positions]),
            axes=axes,
        )

    @property
    def _elements(self) -> Elements:
        return Elements(self._solution.shapes, None if self._is_derived else self._problem.formula)

    def _table(self, block: summaries.Block) -> pd.DataFrame:
        names, count = self._elements.names, len(block.causes)
        codes = np.tile(np.arange(len(names), dtype=np.min_scalar_type(-len(names))), count)
        columns = {
            "parameter": pd.Categorical.from_codes(codes, pd.Index(names)),
            **block.columns,
            "status": tables.status_column(block.causes.repeat(len(names))),
        }
        rows = np.arange(block.start, block.start + count).repeat(len(names))
        return self.axes.table(columns, rows)

    def _draws(
        self,
        samplers: Callable[[int], Samplers],
        draws: int,
        seed: int | None,
        dtype: Any,
        chunk_size: int | None = None,
        on_device: bool = False,
    ) -> ByName:
        streams = self._taken_from[1] if self._taken_from else None
        return map_draws(
            samplers,
            self.axes.count,
            draws,
            seed,
            dtype,
            chunk_size,
            streams=streams,
            on_device=on_device,
        )

    def _tails(self, name: str, bound: Any) -> tuple[np.ndarray, np.ndarray]:
        parameter, at = self._elements.located(name)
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
