"""A checked call: the model, the prior and the data, with the datasets in place on the batch."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxpost.core.frozen import Frozen
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import Tree, take
from jaxpost.data import streaming, streams
from jaxpost.data.datasets import Datasets, Part, Reduced, Rows, Statistics
from jaxpost.data.formulas import Formula
from jaxpost.data.named_axes import without_names
from jaxpost.data.reading import each_row, lined_up, read, shape_of
from jaxpost.data.statistics import Totals
from jaxpost.data.streaming import FileCall, StreamedPart
from jaxpost.data.tables import Table, is_names, is_table, is_xarray, numbers
from jaxpost.families.base import Conjugate
from jaxpost.families.covariates import Regression
from jaxpost.io.file import as_file
from jaxpost.priors import grids, named
from jaxpost.priors.bound import Prior
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost.results.axes import Axes

DEFAULT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Problem:
    """Everything that a posterior was made from.

    For a conjugate model it refers to the user's arrays without copying.
    """

    model: Model
    prior: Any
    arguments: Values
    """The first call's `y`, `by` and known values."""
    parts: tuple[Part | StreamedPart, ...]
    reduced: Reduced
    axes: Axes
    """Of the datasets."""
    per_dataset: dict[str, np.ndarray]
    """Copies, shaped (datasets, ...), of the known values that were given once per dataset."""
    method: str = "auto"
    tolerance: float = DEFAULT_TOLERANCE
    powers: tuple[float, ...] = (1.0, 1.0)
    """Of the likelihood and of the prior."""
    formula: Formula | None = None
    files: tuple[Path, ...] = ()
    """The files that were read, and so must not be written."""
    row_index: pd.Index | None = None
    """The pandas index of the rows, where each row is a dataset."""

    @staticmethod
    def of(model: Model, data: Any, y: Any, by: Any, known: Values, prior: Any) -> "Problem":
        """Read and reduce the data of a call."""
        arguments, pieces = {OUTCOME: y, "by": by, **known}, None
        indexes: tuple[pd.Index, ...] = ()
        if is_xarray(data) or is_xarray(y):
            data, (y, by, known, indexes) = None, without_names(model, data, y, by, known)
            arguments["by"] = [str(index.name) for index in indexes] or arguments["by"]
        if file := as_file(data):
            call, stamp = FileCall(model, file, y, by, known), file.stamp
            streams = isinstance(model, Conjugate) and call.names_every_column
            datasets, pieces = streaming.peeked(call.pieces(whole=not streams))
        else:
            datasets = read(model, data, y, by, known)
        model = model.sized(datasets.shapes)
        for name in known:
            model.check_values(name, np.empty((0, *datasets.shapes[name])))
        prior = checked_prior(prior, model, model.free(known))

        def reduce(some: Datasets) -> Reduced:
            return some.reduce(model, functools.partial(statistics_of, model))

        part: Part | StreamedPart
        if pieces is None:
            reduced, labels, shape = reduce(datasets), datasets.labels, datasets.batch_shape
            part = Part(datasets, slice(None))
            part = part if isinstance(model, Conjugate) else part.secured(model)
        else:
            reduced, labels = call.reduced(pieces, reduce)
            shape = () if by is None else reduced.causes.shape
            part = StreamedPart(call, stamp, slice(None))
        axes = Axes(shape, indexes if labels is None else (labels,))
        paired = lined_up(model, {OUTCOME: y, **known})
        each = _per_dataset(model, datasets, {name: paired[name] for name in known}, shape)
        files, index = files_of(data), _row_index(data, y, by, shape)
        return Problem(
            model, prior, arguments, (part,), reduced, axes, each, files=files, row_index=index
        )

    @property
    def data_shape(self) -> tuple[int, ...]:
        """The batch shape of the datasets."""
        return self.axes.shape

    @property
    def labels(self) -> pd.Index | None:
        """Along the last batch axis."""
        return self.axes.labels

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that the call did not fix."""
        return self.model.free(self.arguments)

    @property
    def known(self) -> list[str]:
        """The names of the inputs and fixed parameters."""
        return [name for name in self.arguments if name not in (OUTCOME, "by")]

    @functools.cached_property
    def streams(self) -> np.ndarray:
        """The number of each dataset's random stream, from its position and its data."""
        if isinstance(self.model, Conjugate):  # whose rows may have been changed or not kept
            return streams.of_statistics(self.reduced.statistics.invariants)
        parts: Any = self.parts
        return streams.of_rows(self.model, parts, self.axes.count)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "streams"}

    @property
    def prior_objects(self) -> list[ConjugatePrior]:
        """The parts of the prior that have hyperparameters."""
        return list(grids.objects(self.prior).values())

    @property
    def settings(self) -> dict[str, Any]:
        """What its posteriors depend on beside the prior, for a checkpoint."""
        rows = () if isinstance(self.model, Conjugate) else self.parts
        return {
            "model": (self.model, self.known),
            "data": (self.reduced, self.axes, rows),
            "method": self.method,
            "tol": float(self.tolerance),
        }

    def in_first_order(self, name: str, value: Any) -> Any:
        """Column names, or a table of columns, in the order that the first call gave them."""
        if self.formula and name == "x" and is_table(value):
            self.formula.check_new_rows()
            return covariates_of(self.model, self.formula, value)
        first: Any = self.arguments.get(name)
        order = list(first.columns) if isinstance(first, pd.DataFrame) else first
        if not is_names(order):
            return value
        if is_names(value) and sorted(value) == sorted(order):
            return order
        if is_table(value):
            return np.column_stack([Table(value).column(column) for column in order])
        return value

    def outline(self, owners: np.ndarray, shape: tuple[int, ...]) -> "Problem":
        """Without rows, and with only the datasets at these positions, as a batch of that shape."""
        reduced, each = take((self.reduced, self.per_dataset), owners)
        index = None if self.row_index is None else self.row_index[owners[: math.prod(shape[-1:])]]
        return dataclasses.replace(
            self, parts=(), reduced=reduced, per_dataset=each, axes=Axes(shape), row_index=index
        )


def files_of(data: Any) -> tuple[Path, ...]:
    """The file that `data` is, if it is one."""
    file = as_file(data)
    return (file.location,) if file else ()


def covariates_of(model: Model, formula: Formula, data: Any, wanted: Any = True) -> np.ndarray:
    """`x` for these rows. A built-in regression adds the intercept itself."""
    built_in = isinstance(getattr(model, "base", model), Regression)
    return formula.design(data, wanted)[:, int(built_in and formula.has_intercept) :]


def _row_index(data: Any, y: Any, by: Any, batch_shape: tuple[int, ...]) -> pd.Index | None:
    values = [*(data.values() if isinstance(data, Mapping) else [data]), y]
    indexed = [value for value in values if isinstance(value, pd.Series | pd.DataFrame)]
    is_by_row = by is each_row or (by is None and indexed and batch_shape == (len(indexed[0]),))
    return indexed[0].index if indexed and is_by_row else None


def _per_dataset(
    model: Model, datasets: Datasets, known: Values, batch_shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    found, count = {}, math.prod(batch_shape)
    for name, value in known.items():
        own = datasets.shapes[name]
        is_column = isinstance(value, str) or is_names(value) or (name in model.inputs and own)
        if is_column or (shape := shape_of(value)) is None:
            continue
        if shape == own:
            found[name] = np.broadcast_to(np.array(value, np.float64), (count, *own))
        elif shape[-1 - len(own)] == 1 and datasets.labels is None:
            each = np.broadcast_to(numbers(value, name), (*batch_shape, 1, *own))
            found[name] = each.reshape(count, *own).astype(np.float64)
    return found


def flattened(tree: Tree, shape: tuple[int, ...], target: tuple[int, ...], *, flat: bool) -> Tree:
    """Broadcast leaves from one batch shape to another, as one flat axis; `flat` if they are so."""

    def spread(leaf: np.ndarray) -> np.ndarray:
        own = np.shape(leaf)[1 if flat else len(shape) :]
        whole = np.broadcast_to(np.reshape(leaf, shape + own), target + own)
        return whole.reshape(math.prod(target), *own)

    return jax.tree.map(spread, tree)


def statistics_of(model: Model, rows: Rows, _datasets: slice) -> Statistics:
    """What a closed form needs of the rows; nothing, if there is none."""
    return model.statistics(rows) if isinstance(model, Conjugate) else Totals(())


def checked_prior(prior: Any, model: Model, free: tuple[str, ...]) -> Any:
    """Anything that `prior=` accepts, in its simplest form, with its functions traced."""
    prior = named.checked(_rule_of(prior, model, free) if isinstance(prior, Prior) else prior, free)
    for part in prior.values() if isinstance(prior, Mapping) else [prior]:
        if isinstance(part, Frozen):
            part.program(Space.of(model, free).shapes)
    return prior


def _rule_of(prior: Prior, model: Model, free: tuple[str, ...]) -> Any:
    """The `prior=` argument that a bound prior stands for, if it does not depend on its binding."""
    if prior.parameters != free:
        raise ValueError(f"{prior} is not a prior on the free parameters, {', '.join(free)}.")
    own = prior.setting.model
    conjugate = isinstance(model, Conjugate) and type(own) is type(model)
    unbound = own == model and not prior.setting.known
    return prior.rule if prior.rule is not None and (conjugate or unbound) else prior
