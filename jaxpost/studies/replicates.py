"""The datasets of a repeated-use study: every value of a count with its probability, or draws."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxpost.batch.draws import Sources, map_draws, whole_number
from jaxpost.core.fingerprint import fingerprint
from jaxpost.core.messages import unknown
from jaxpost.core.model import OUTCOME, Model, Values, bind
from jaxpost.core.space import Space, element_names
from jaxpost.core.trees import pytree
from jaxpost.data.indexes import on_one_index
from jaxpost.data.tables import numbers
from jaxpost.families.binomial import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxpost.families.rates import Poisson
from jaxpost.information.design import as_rows, value_shapes
from jaxpost.information.outcomes import simulated
from jaxpost.models.censoring import EVENT, with_censoring_keywords
from jaxpost.studies.by_arm import for_each_arm

_BLOCK_VALUES, _BLOCK_DATASETS = 2**22, 2**17
_MOST_COUNTS, _NEGLIGIBLE_AREA = 2**19, 1e-13
_MOST_CELLS, _MOST_ROWS = 10**6, 10**8


class Data(NamedTuple):
    """One arm's datasets."""

    model: Model
    y: np.ndarray
    """(datasets, rows, *outcome)."""
    known: Values


class Batch(NamedTuple):
    """Datasets to fit, and which cells of the study they stand for."""

    arms: list[Data]
    cells: list[int]
    weights: Callable[[np.ndarray], np.ndarray]
    """From true values (cells, arms, elements), to each dataset's share of each cell."""
    exact: bool


@dataclass(frozen=True)
class Experiment:
    """A model with the known values of its rows."""

    model: Model
    known: dict[str, np.ndarray]
    """Each is (1 or rows, *its own shape)."""

    @staticmethod
    def of(model: Model, known: Values, inputs: Values | None, at: Values) -> "Experiment":
        """Bind a call's keywords. Each is one value, or an array whose first axis is rows."""
        if EVENT in known and EVENT not in model.inputs:
            raise ValueError(
                "Which units fail is simulated; give only their cut-offs, `censor_at`."
            )
        model, known = bind(
            with_censoring_keywords(model, {**known, **(inputs or {})}), known, inputs
        )
        rows = {name: as_rows(model, name, value) for name, value in on_one_index(known).items()}
        shapes = value_shapes(model, at) | {name: c.shape[1:] for name, c in rows.items()}
        model = model.sized(shapes).for_draws(shapes)
        for name, column in rows.items():
            model.check_values(name, column)
        return Experiment(model, rows)

    @property
    def space(self) -> Space:
        """The free parameters."""
        return Space.of(self.model, self.model.free(self.known))

    def sizes(self, n: Any) -> list[int]:
        """The numbers of rows that are asked for, or that the inputs have."""
        lengths = {len(column) for column in self.known.values()} - {1}
        if n is None and not lengths:
            raise ValueError("Give `n`, the number of observations in a dataset.")
        sizes = [
            whole_number("n", each, 1, _MOST_ROWS)
            for each in np.ravel(min(lengths) if n is None else n)
        ]
        if lengths and len({*lengths, *sizes}) > 1:
            raise ValueError(
                f"The inputs have {sorted(lengths)} rows, one for each observation, but n is {n}."
            )
        return sizes

    def for_fit(self) -> dict[str, np.ndarray]:
        """The known values, shaped against a y with one batch axis."""
        return {name: column[None] for name, column in self.known.items()}

    def outcomes(self, truth: Values, n: int, count: int, seed: int) -> np.ndarray:
        """(count, n, *outcome), at one value of the parameters."""
        model = self.model.uncensored()
        known = {k: v for k, v in self.known.items() if k in model.inputs or k in model.parameters}
        rows = max(map(len, known.values()), default=1)
        values = {**known, **{name: np.asarray(value)[None] for name, value in truth.items()}}
        sampler = _Outcomes(
            {k: np.broadcast_to(v, (1, rows, *v.shape[1:])) for k, v in values.items()}, model
        )
        found = map_draws(
            lambda _: [(np.zeros(1, int), sampler)], 1, count * n // rows, seed, "float64", 1
        )[OUTCOME]
        if np.isnan(found).any():
            raise ValueError(
                f"{model.name} could not be drawn from at {truth}. Check that its density is "
                "normalised, or give it a sampler with `sample=`."
            )
        return found.reshape(count, n, *found.shape[3:])


@dataclass(frozen=True)
class Study:
    """Cells: each true value with each sample size."""

    experiments: list[Experiment]
    """One for each arm."""
    truths: np.ndarray
    """(true values, arms, elements)."""
    sizes: np.ndarray
    """(sample sizes, arms)."""

    @staticmethod
    def of(
        model: Model,
        truth: Values,
        n: Any,
        known: Values,
        inputs: Values | None,
        names: tuple[Any, Any] | None = None,
    ) -> "Study":
        """Every combination of the listed values. With two arms, each value is a pair."""
        if not isinstance(truth, Mapping):
            raise TypeError("`truth` is a dict of a value, or a list of them, for each parameter.")
        arms = 1 if names is None else len(names)

        def of_arm(values: Values, k: int) -> Values:
            return {name: for_each_arm(value, names)[k] for name, value in values.items()}

        experiments = [
            Experiment.of(model, of_arm(known, k), of_arm(inputs or {}, k), truth)
            for k in range(arms)
        ]
        experiment = experiments[0]
        space, options = experiment.space, []
        for name in truth.keys() - set(space.names):
            raise unknown("free parameter", name, space.names)
        for name, domain in space.items:
            if name not in truth:
                raise ValueError(f"`truth` needs a value of {name}.")
            own, value = (
                (arms,) * (arms > 1) + domain.shape,
                numbers(truth[name], name).astype(float),
            )
            value = np.broadcast_to(value, own) if value.shape == domain.shape else value
            if (
                value.shape[value.ndim - len(own) :] != own
                or value.ndim > len(own) + 1
                or not value.size
            ):
                raise ValueError(
                    f"The true {name} must be one value of shape {own}, or a list of them."
                )
            experiment.model.check_values(name, value.reshape(-1, *domain.shape))
            options.append(value.reshape(-1, arms, math.prod(domain.shape)))
        if math.prod(map(len, options)) > _MOST_CELLS:
            raise ValueError(f"`truth` has more than {_MOST_CELLS:,} combinations.")
        truths = np.array([np.hstack(each) for each in itertools.product(*options)])
        sizes = [
            each.sizes(own) for each, own in zip(experiments, for_each_arm(n, names), strict=True)
        ]
        if len({len(each) for each in sizes} - {1}) > 1:
            raise ValueError(f"Each arm needs one n, or equally many, not {n}.")
        return Study(experiments, truths, np.column_stack(np.broadcast_arrays(*sizes)))

    @property
    def space(self) -> Space:
        """The free parameters."""
        return self.experiments[0].space

    @property
    def settings(self) -> dict[str, Any]:
        """For a checkpoint. What the arms share stands once."""

        def once(values: list[Any]) -> Any:
            return values[0] if len(set(map(fingerprint, values))) == 1 else values

        return {
            "model": once(self.experiments),
            "truth": self.truths,
            "n": once(self.sizes.T.tolist()),
        }

    @property
    def cells(self) -> pd.DataFrame:
        """The true values and n, with n changing fastest."""
        names = [e for name, d in self.space.items for e in element_names(name, d.shape)]
        suffixes = [""] if self.truths.shape[1] == 1 else ["_a", "_b"]
        titles = [
            f"true_{n}" if n in ("n", "level") else n + suffix for suffix in suffixes for n in names
        ]
        table = pd.DataFrame(
            self.truths.reshape(len(self.truths), -1).repeat(len(self.sizes), axis=0),
            columns=titles,
        )
        sizes = np.tile(self.sizes.T, len(self.truths))
        if (sizes == sizes[0]).all():
            return table.assign(n=sizes[0])
        return table.assign(n_a=sizes[0], n_b=sizes[1])

    def batches(self, reps: int, seed: int) -> list[Callable[[], Batch]]:
        """Each is made only when it is called, so that one at a time is in memory."""
        reps = whole_number("reps", reps, 1, 10**12)
        found: list[Callable[[], Batch]] = []
        for k, n in enumerate(self.sizes.tolist()):
            cells = list(range(k, len(self.truths) * len(self.sizes), len(self.sizes)))
            found += (together := self._counts(cells, n))
            for cell in () if together else cells:
                found += self._counts([cell], n) or self._drawn(cell, n, reps, seed)
        return found

    def _drawn(
        self, cell: int, n: list[int], reps: int, seed: int
    ) -> Iterator[Callable[[], Batch]]:
        truth = self.truths[cell // len(self.sizes)]
        length = max(1, min(_BLOCK_DATASETS, _BLOCK_VALUES // max(n)) // len(truth) ** 4)

        def batch(start: int) -> Batch:
            count, sequence = min(length, reps - start), np.random.SeedSequence([seed, cell, start])
            seeds, arms = sequence.generate_state(len(truth), np.uint64).tolist(), []
            for arm, point, rows, own_seed in zip(self.experiments, truth, n, seeds, strict=True):
                y = arm.outcomes(self.space.unpack(point), rows, count, own_seed)
                arms.append(Data(arm.model, y, arm.for_fit()))
            return Batch(arms, [cell], lambda _: np.full((1, count), 1 / reps), False)

        return (functools.partial(batch, start) for start in range(0, reps, length))

    def _counts(self, cells: list[int], n: list[int]) -> list[Callable[[], Batch]]:
        """One batch of every likely total, if the data reduce to one and there are not too many."""
        counts = list(filter(None, map(_as_one_count, self.experiments, n)))
        if not counts:
            return []
        truths = self.truths[np.array(cells) // len(self.sizes), :, 0].T
        laws = [count.law(truth) for count, truth in zip(counts, truths, strict=True)]
        low = np.array([law.ppf(_NEGLIGIBLE_AREA).min() for law in laws])
        high = np.array([law.isf(_NEGLIGIBLE_AREA).max() for law in laws])
        if not np.prod(high - low + 1) * len(counts) ** 3 <= _MOST_COUNTS:
            return []

        def batch() -> Batch:
            totals = np.indices((high - low + 1).astype(int)).reshape(len(low), -1) + low[:, None]
            pairs = list(zip(counts, totals, strict=True))

            def weights(true: np.ndarray) -> np.ndarray:
                each = (count.law(true[:, k]).pmf(y) for k, (count, y) in enumerate(pairs))
                return functools.reduce(np.multiply, each)

            arms = [Data(count.model, y[:, None], count.known) for count, y in pairs]
            return Batch(arms, cells, weights, True)

        return [batch]


class _Count(NamedTuple):
    """A model of one row, the total, that gives the same posterior as all the rows."""

    model: Model
    known: Values
    law: Callable[[np.ndarray], Any]
    """SciPy's distribution of the total, at true values of the parameter."""


def _as_one_count(experiment: Experiment, n: int) -> _Count | None:
    model = experiment.model
    if not isinstance(model, Bernoulli | Binomial | Poisson | Geometric | NegativeBinomial):
        return None
    from scipy import stats

    total = n * float(next(iter(experiment.known.values()), np.ones(1)).mean())
    if isinstance(model, Poisson):
        return _Count(model, {"exposure": total}, lambda rate: stats.poisson(rate * total))
    if isinstance(model, Bernoulli | Binomial):
        return _Count(Binomial(), {"trials": round(total)}, lambda p: stats.binom(round(total), p))
    return _Count(NegativeBinomial(), {"successes": total}, lambda p: stats.nbinom(total, p))


@pytree
class _Outcomes:
    values: dict[str, Any]
    model: Model

    def draw(self, sources: Sources) -> dict[str, Array]:
        def row(lane: Array, values: Values) -> Array:
            return simulated(
                self.model, sources(lane), {name: v[..., None] for name, v in values.items()}
            )

        return {
            OUTCOME: jax.vmap(row)(jnp.arange(len(next(iter(self.values.values())))), self.values)
        }
