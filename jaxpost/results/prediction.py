"""Binding the inputs of new rows, for `Posterior.predict`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxpost.batch.devices import current
from jaxpost.batch.draws import Samplers, checked_count, checked_dtype
from jaxpost.core.messages import unknown
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.trees import take
from jaxpost.data.indexes import on_one_index
from jaxpost.data.reading import aligned, value_ndim
from jaxpost.data.tables import numbers
from jaxpost.families.base import Family
from jaxpost.inference.predictive import Ingredients, Predictive, completed, needs_inversion
from jaxpost.inference.solution import ByName, Solution
from jaxpost.results.problem import Problem, flattened

_MOST_INVERTED_IN_NUMPY = 2**16


class NewRows(NamedTuple):
    """The rows whose outcomes are to be predicted."""

    model: Model
    known: dict[str, np.ndarray]
    """Each is (datasets, rows, *its own shape)."""
    rows: int
    has_axis: bool
    """Whether the caller's inputs have an axis of rows."""

    def outcomes(
        self,
        solution: Solution,
        draw: Callable[[Callable[[int], Samplers], Any], ByName],
        draws: int,
        dtype: Any,
    ) -> np.ndarray:
        """(datasets, draws, rows, ...), where `draw(samplers, dtype)` makes so many draws."""
        count = len(solution.causes)

        def predictives(draws: int) -> Samplers:
            for positions, sampler in solution.samplers(draws):
                is_whole = len(positions) == count and (np.diff(positions) > 0).all()
                known = self.known if is_whole else take(self.known, positions)
                yield positions, Predictive(sampler, known, self.model, self.rows)

        def ingredients(draws: int) -> Samplers:
            return ((at, Ingredients(each, self.rows)) for at, each in solution.samplers(draws))

        are_few = count * self.rows * checked_count(draws) <= _MOST_INVERTED_IN_NUMPY
        if are_few and not current().accelerated and needs_inversion(self.model, self.known):
            dtype = checked_dtype(dtype)
            return completed(self.model, draw(ingredients, "float64"), self.known).astype(dtype)
        return draw(predictives, dtype)[OUTCOME]


def new_rows(problem: Problem, batch_shape: tuple[int, ...], given: Values) -> NewRows:
    """Bind the inputs that were given, and take the rest from the fit."""
    model, count = problem.model.of_one_outcome(), math.prod(batch_shape)
    needed = [*model.inputs, *(name for name in problem.known if name in model.parameters)]
    for name in given:
        if name not in needed:
            raise unknown("input or fixed parameter", name, needed)
    arrays = {
        name: numbers(problem.in_first_order(name, value), name).astype(np.float64)
        for name, value in on_one_index(given).items()
    }
    leading = [a.shape[: a.ndim - (value_ndim(model, name) or 0)] for name, a in arrays.items()]
    rows = max((shape[-1] for shape in leading if shape), default=1)

    known = {}
    for name in needed:
        if name in arrays:
            one_row = name in model.inputs and arrays[name].ndim == value_ndim(model, name) == 1
            value = arrays[name][None] if one_row else arrays[name]
            value = aligned(model, name, value, (*batch_shape, rows))
            own = value.shape[len(batch_shape) + 1 :]
            model.check_values(name, arrays[name].reshape(-1, *own))
            known[name] = value.reshape(count, rows, *own)
            continue
        each = problem.per_dataset.get(name)
        if each is None and name not in problem.known and not isinstance(model, Family):
            continue  # the log-density has a default for it
        if each is None:
            raise ValueError(f"predict needs `{name}` for the new outcomes.")
        each = flattened(each.astype(np.float64), problem.data_shape, batch_shape, flat=True)
        known[name] = np.broadcast_to(each[:, None], (count, rows, *each.shape[1:]))

    model = model.for_draws({name: value.shape[2:] for name, value in known.items()})
    return NewRows(model, known, rows, any(leading))
