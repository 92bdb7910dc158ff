"""The result of every fit: its tables and pictures, and the posteriors that are made from it."""

import html
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxpost import plots
from jaxpost.batch.devices import on_own_devices, using
from jaxpost.core.frozen import Frozen
from jaxpost.core.model import Values
from jaxpost.core.status import Cause, tally, warn_of
from jaxpost.inference.combined.subset import subset
from jaxpost.inference.derived.solution import DerivedSolution
from jaxpost.inference.solution import SEE_PROBLEMS, Solution
from jaxpost.io.writing import check_table_path, save_tables
from jaxpost.results import pictures, summaries, tables
from jaxpost.results.answers import Answers, equal_tails
from jaxpost.results.axes import Axes
from jaxpost.results.exporting import data_tree
from jaxpost.results.pickling import Recipe
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import solve
from jaxpost.results.updating import extended

_SHOWN_DATASETS, _PIECE_DATASETS = 5, 2**17


class Posterior(Answers):
    """The posteriors of a batch of datasets.

    Most methods return a dict of NumPy arrays by parameter. The batch axes come first, then the
    axes of `q` or the draws, then the parameter's own. A dataset without a posterior holds NaN.
    """

    def __init__(self, problem: Problem, solution: Solution, batch_shape: tuple[int, ...]) -> None:
        super().__init__(problem, solution, batch_shape)
        self._recipe = Recipe(Posterior.of, (problem,))
        self._whole: Posterior | None = None
        """The posterior that this one was indexed from, or None."""
        self._places: np.ndarray | None = None
        """The positions of this selection's posteriors in that one."""

    @staticmethod
    def of(problem: Problem) -> "Posterior":
        """Solve a problem, and warn once of the datasets without an answer."""
        solution, batch_shape = solve(problem)
        warn_of(solution.causes_so_far, "datasets", SEE_PROBLEMS)
        return Posterior(problem, solution, batch_shape)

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
        if self._whole is not None:
            raise ValueError("Update the whole posterior, then select from it again.")
        return self._refitted(extended(self._problem, data, y, by, {**known, **(inputs or {})}))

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

    @on_own_devices
    def __getitem__(self, key: Any) -> "Posterior":
        """Some datasets, with the same numbers and draws: by label, or by position without labels.

        A key may be a list. A slice or a mask always goes by position.
        """
        return self._selected(*self.axes.select(key))

    @on_own_devices
    def take(self, positions: np.ndarray) -> "Posterior":
        """The posteriors at distinct positions of the flattened batch, without their labels."""
        return self._selected(positions, Axes((len(positions),)))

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

    @property
    def _streams(self) -> np.ndarray:
        if self._whole is None:
            return super()._streams
        return self._whole._streams[self._places]

    def _alone(self, position: int) -> tuple[Problem, Solution, tuple[int, ...], int]:
        """What one posterior was made from, and its place there."""
        if self._whole is not None and self._places is not None and not self._is_derived:
            return self._whole._alone(int(self._places[position]))
        return self._problem, self._solution, self.batch_shape, position

    def _variant(self, recipe: Recipe, **changes: Any) -> Self:
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _recipe=recipe, **changes)
        return variant

    def _derived(self, functions: tuple[tuple[str, Any], ...], tol: float) -> Self:
        functions = tuple((name, Frozen.of(function)) for name, function in functions)
        shapes = self._solution.shapes
        programs = tuple((name, function.program(shapes)) for name, function in functions)
        # A fit's wider tolerance carries over, unless a tighter one than usual is asked for here.
        inherited = tol if tol < DEFAULT_TOLERANCE else max(tol, self._problem.tolerance)
        solution = DerivedSolution(self._solution, programs, tol, inherited)
        if (solution.causes != self._solution.causes).any():
            warn_of(solution.causes, "datasets", SEE_PROBLEMS)
        recipe = Recipe(Posterior._derived, (self, functions, tol))
        return self._variant(recipe, _solution=solution, _is_derived=True)

    def _selected(self, positions: np.ndarray, axes: Axes) -> Self:
        datasets = np.arange(self._problem.axes.count)
        owners = np.broadcast_to(datasets.reshape(self._problem.data_shape), self.batch_shape)
        return self._variant(
            Recipe(Posterior._selected, (self, positions, axes)),
            _problem=self._problem.outline(owners.flat[positions], axes.shape),
            _solution=subset(self._solution, positions),
            _whole=self._whole or self,
            _places=positions if self._places is None else self._places[positions],
            axes=axes,
        )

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
