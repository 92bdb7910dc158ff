"""A checked call: the model, the prior and the data, with the datasets in place on the batch."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxpost.batch.chunks import allocate
from jaxpost.core.model import OUTCOME, Model, Values, bind
from jaxpost.core.trees import Static, Tree, take
from jaxpost.data.datasets import Datasets, Reduced
from jaxpost.data.reading import read, shape_of
from jaxpost.data.tables import group_by, is_names, is_table
from jaxpost.engines.exact import ExactSolution
from jaxpost.engines.solution import ByName, Solution
from jaxpost.families.base import Conjugate
from jaxpost.priors import named
from jaxpost.priors.bound import Prior

METHODS = ("auto", "exact")


class Part(NamedTuple):
    """The data of one call to `fit` or `update`, and the positions of its datasets."""

    datasets: Datasets
    positions: np.ndarray | slice


@dataclass(frozen=True)
class Problem:
    """Everything that a posterior was made from. It refers to the user's arrays without copying."""

    model: Model
    prior: Any
    arguments: Values
    """The first call's `y`, `by` and known values."""
    parts: tuple[Part, ...]
    reduced: Reduced
    data_shape: tuple[int, ...]
    labels: pd.Index | None

    @staticmethod
    def of(model: Model, data: Any, y: Any, by: Any, known: Values, prior: Any) -> "Problem":
        """Read and reduce the data of a call."""
        datasets = read(model, data, y, by, known)
        model = model.sized(datasets.shapes)
        for name in known:
            model.check_values(name, np.empty((0, *datasets.shapes[name])))
        free = tuple(name for name in model.parameters if name not in known)
        if isinstance(prior, Prior):
            prior = _rule_of(prior, model, free)
        prior = named.checked(prior, free)
        if not isinstance(model, Conjugate):
            raise NotImplementedError(f"fit needs a built-in conjugate model, not {model.name}.")
        reduced = datasets.reduce(model, lambda rows, _: model.statistics(rows))
        parts = (Part(datasets, slice(None)),)
        arguments = {OUTCOME: y, "by": by, **known}
        return Problem(
            model, prior, arguments, parts, reduced, datasets.batch_shape, datasets.labels
        )

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that the call did not fix."""
        return tuple(name for name in self.model.parameters if name not in self.arguments)

    @property
    def known(self) -> list[str]:
        """The names of the inputs and fixed parameters."""
        return [name for name in self.arguments if name not in (OUTCOME, "by")]

    def solve(self) -> tuple[Solution, tuple[int, ...]]:
        """The posteriors and their batch shape, which array hyperparameters may have widened."""
        assert isinstance(self.model, Conjugate)
        found = self.model.prior_law(self.prior, self.free)
        if found is None:
            raise NotImplementedError(
                f"{named.describe(self.prior)} is not a conjugate prior for {', '.join(self.free)} "
                f"in {self.model.name}. Use a prior's name, or {self.model.conjugate_to}."
            )
        law, prior_shape = found
        try:
            shape = np.broadcast_shapes(self.data_shape, prior_shape)
        except ValueError:
            raise ValueError(
                f"The prior's hyperparameters have shape {prior_shape}, which does not broadcast "
                f"against the datasets' shape {self.data_shape}."
            ) from None
        allocate((*shape, 8))  # refuses a batch that a stray axis has made absurd
        reduced = flattened(self.reduced, self.data_shape, shape, flat=True)
        prior = flattened(law, prior_shape, shape, flat=False)
        log_likelihood = functools.partial(self._log_likelihood, shape=shape)
        return ExactSolution(self.model, self.free, prior, reduced, log_likelihood), shape

    def extended(self, data: Any, y: Any, by: Any, keywords: Values) -> "Problem":
        """The problem with more rows. Column names and constants carry over from the first call."""
        given = {
            name: value
            for name, value in {OUTCOME: y, "by": by, **keywords}.items()
            if value is not None
        }
        arguments = {**self._reusable(is_table(data)), **given}
        if lacking := [n for n in self.known if n not in arguments]:
            raise ValueError(f"The new rows need their own `{lacking[0]}`.")
        y, by = arguments.pop(OUTCOME, None), arguments.pop("by", None)
        model, known = bind(self.model, arguments, None)
        more = Problem.of(model, data, y, by, known, named.DEFAULT)
        if (more.model, more.free) != (self.model, self.free):
            raise ValueError(
                "The new rows must have the same columns, and fix the same parameters."
            )
        if self.labels is None or more.labels is None:
            if more.data_shape != self.data_shape or more.labels is not self.labels:
                raise ValueError(
                    f"The new rows must be grouped like the first: these form datasets of shape "
                    f"{more.data_shape}, and those {self.data_shape}, both with `by` or neither."
                )
            with np.errstate(all="ignore"):
                reduced = self.reduced.merge(more.reduced)
            return dataclasses.replace(self, parts=self.parts + more.parts, reduced=reduced)
        return self._joined_by_label(self.labels, more.labels, more)

    def _joined_by_label(self, mine: pd.Index, theirs: pd.Index, more: "Problem") -> "Problem":
        if mine.nlevels != theirs.nlevels:
            raise ValueError(f"The new rows must be grouped by {list(mine.names)}, like the first.")
        both = mine.append(theirs)
        owners, labels = group_by([(n, both.get_level_values(i)) for i, n in enumerate(mine.names)])
        old, new = np.split(owners.spread(np.arange(len(labels))), [len(mine)])
        with np.errstate(all="ignore"):
            reduced = self.reduced.placed(old, len(labels)).merge(
                more.reduced.placed(new, len(labels))
            )
        parts = [Part(part.datasets, old[part.positions]) for part in self.parts]
        parts.append(Part(more.parts[0].datasets, new))
        return dataclasses.replace(
            self, parts=tuple(parts), reduced=reduced, data_shape=(len(labels),), labels=labels
        )

    def per_dataset(self, name: str) -> np.ndarray | None:
        """A known value of the first call as (datasets, ...), if it was given once per dataset."""
        column, count = self.parts[0].datasets.columns[name], math.prod(self.data_shape)
        value, own_ndim = self.arguments[name], column.ndim - 2
        if isinstance(value, str) or is_names(value) or (name in self.model.inputs and own_ndim):
            return None
        shape = shape_of(value)
        if shape is not None and len(shape) == own_ndim:
            return np.broadcast_to(np.asarray(value, np.float64), (count, *shape))
        if shape is not None and shape[-1 - own_ndim] == 1 and self.labels is None:
            each = np.broadcast_to(value, (*self.data_shape, 1, *column.shape[2:]))
            return each.reshape(count, *column.shape[2:]).astype(np.float64)
        return None

    def _reusable(self, has_table: bool) -> dict[str, Any]:
        kept = {}
        for name, value in self.arguments.items():
            if isinstance(value, str) or is_names(value):
                if has_table:
                    kept[name] = value
            elif name == "by":
                kept[name] = value if self.labels is None else None
            elif name != OUTCOME and (each := self.per_dataset(name)) is not None:
                constant = each.strides[0] == 0
                kept[name] = (
                    each[0] if constant else each.reshape(*self.data_shape, 1, *each.shape[1:])
                )
        return kept

    def _log_likelihood(self, point: ByName, shape: tuple[int, ...]) -> np.ndarray:
        """Each posterior's log-likelihood at its point, from the rows themselves."""
        model, count = self.model, math.prod(self.data_shape)
        assert isinstance(model, Conjugate)
        owners = flattened(np.arange(count), self.data_shape, shape, flat=True)
        # One pass over the rows for each prior that a dataset was paired with.
        passes = np.argsort(owners, kind="stable").reshape(count, -1).T
        total, again = np.zeros(len(owners)), None
        for part in self.parts:
            reduced = part.datasets.reduce(model, lambda rows, _: model.statistics(rows))
            reduced = reduced.placed(part.positions, count)
            with np.errstate(all="ignore"):
                again = reduced if again is None else again.merge(reduced)
            for members in passes[:, part.positions]:
                found = part.datasets.total(
                    model, _log_density, Static(model), take(point, members)
                )
                total[members] += found.statistics.sums[0]
        pairs = zip(jax.tree.leaves(again), jax.tree.leaves(self.reduced), strict=True)
        if not all(np.allclose(abs(a), abs(b), 1e-9, 0, equal_nan=True) for a, b in pairs):
            raise ValueError("The data were changed in place after the fit; fit them again.")
        return total


def flattened(tree: Tree, shape: tuple[int, ...], target: tuple[int, ...], *, flat: bool) -> Tree:
    """Broadcast leaves from one batch shape to another, as one flat axis; `flat` if they are so."""

    def spread(leaf: np.ndarray) -> np.ndarray:
        own = np.shape(leaf)[1 if flat else len(shape) :]
        whole = np.broadcast_to(np.reshape(leaf, shape + own), target + own)
        return whole.reshape(math.prod(target), *own)

    return jax.tree.map(spread, tree)


def _rule_of(prior: Prior, model: Model, free: tuple[str, ...]) -> Any:
    """What a bound prior stands for in a conjugate fit, where no named prior depends on inputs."""
    same = type(prior.setting.model) is type(model) and prior.parameters == free
    if not same or prior.rule is None:
        raise NotImplementedError(f"fit has no closed form for {prior} with {model.name}.")
    return prior.rule


def _log_density(model: Static, y: jax.Array, values: Mapping[str, jax.Array]) -> jax.Array:
    return model.value.log_density(y, values)
