"""A checked call: the model, the prior and the data, with the datasets in place on the batch."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxpost.core.model import OUTCOME, Model, Values, bind
from jaxpost.core.trees import Tree
from jaxpost.data.datasets import Datasets, Part, Reduced, Rows, Statistics
from jaxpost.data.reading import read, shape_of
from jaxpost.data.statistics import Totals
from jaxpost.data.tables import Table, is_names, is_table, numbers
from jaxpost.families.base import Conjugate
from jaxpost.models.censoring import with_censoring_keywords
from jaxpost.priors import grids, named
from jaxpost.priors.bound import Prior
from jaxpost.priors.conjugate import ConjugatePrior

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
    parts: tuple[Part, ...]
    reduced: Reduced
    data_shape: tuple[int, ...]
    labels: pd.Index | None
    per_dataset: dict[str, np.ndarray]
    """Copies, shaped (datasets, ...), of the known values that were given once per dataset."""
    method: str = "auto"
    tolerance: float = DEFAULT_TOLERANCE
    powers: tuple[float, ...] = (1.0, 1.0)
    """Of the likelihood and of the prior."""

    @staticmethod
    def of_call(
        model: Model,
        data: Any,
        y: Any,
        by: Any,
        known: Values,
        inputs: Values | None,
        prior: Any,
        method: str,
        tolerance: float,
    ) -> "Problem":
        """From the arguments of `fit`, or of a study that takes the same."""
        model, known = bind(
            with_censoring_keywords(model, {**known, **(inputs or {})}), known, inputs
        )
        problem = Problem.of(model, data, y, by, known, prior)
        return dataclasses.replace(problem, method=method, tolerance=tolerance)

    @staticmethod
    def of(model: Model, data: Any, y: Any, by: Any, known: Values, prior: Any) -> "Problem":
        """Read and reduce the data of a call."""
        datasets = read(model, data, y, by, known)
        model = model.sized(datasets.shapes)
        for name in known:
            model.check_values(name, np.empty((0, *datasets.shapes[name])))
        free = model.free(known)
        prior = checked_prior(prior, model, free)
        reduced = datasets.reduce(model, functools.partial(statistics_of, model))
        parts = (
            Part(datasets if isinstance(model, Conjugate) else datasets.copied(), slice(None)),
        )
        arguments = {OUTCOME: y, "by": by, **known}
        shape, each = datasets.batch_shape, _per_dataset(model, datasets, known)
        return Problem(model, prior, arguments, parts, reduced, shape, datasets.labels, each)

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that the call did not fix."""
        return self.model.free(self.arguments)

    @property
    def known(self) -> list[str]:
        """The names of the inputs and fixed parameters."""
        return [name for name in self.arguments if name not in (OUTCOME, "by")]

    @property
    def prior_objects(self) -> list[ConjugatePrior]:
        """The parts of the prior that have hyperparameters."""
        return list(grids.objects(self.prior).values())

    def in_first_order(self, name: str, value: Any) -> Any:
        """Column names, or a table of columns, in the order that the first call gave them."""
        first: Any = self.arguments.get(name)
        order = list(first.columns) if isinstance(first, pd.DataFrame) else first
        if not is_names(order):
            return value
        if is_names(value) and sorted(value) == sorted(order):
            return order
        if is_table(value):
            return np.column_stack([Table(value).column(column) for column in order])
        return value


def _per_dataset(model: Model, datasets: Datasets, known: Values) -> dict[str, np.ndarray]:
    found, count = {}, datasets.grouping.count
    for name, value in known.items():
        own = datasets.shapes[name]
        is_column = isinstance(value, str) or is_names(value) or (name in model.inputs and own)
        if is_column or (shape := shape_of(value)) is None:
            continue
        if shape == own:
            found[name] = np.broadcast_to(np.array(value, np.float64), (count, *own))
        elif shape[-1 - len(own)] == 1 and datasets.labels is None:
            each = np.broadcast_to(numbers(value, name), (*datasets.batch_shape, 1, *own))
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
    """Anything that `prior=` accepts, in its simplest form."""
    return named.checked(_rule_of(prior, model, free) if isinstance(prior, Prior) else prior, free)


def _rule_of(prior: Prior, model: Model, free: tuple[str, ...]) -> Any:
    """The `prior=` argument that a bound prior stands for, if it does not depend on its binding."""
    if prior.parameters != free:
        raise ValueError(f"{prior} is not a prior on the free parameters, {', '.join(free)}.")
    own = prior.setting.model
    conjugate = isinstance(model, Conjugate) and type(own) is type(model)
    unbound = own == model and not prior.setting.known
    return prior.rule if prior.rule is not None and (conjugate or unbound) else prior
