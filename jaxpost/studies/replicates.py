"""The datasets of a repeated-use study: every value of a count with its probability, or draws."""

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
from jaxpost.core.messages import unknown
from jaxpost.core.model import OUTCOME, Model, Values, bind
from jaxpost.core.space import Space, element_names
from jaxpost.core.trees import pytree
from jaxpost.data.tables import numbers
from jaxpost.families.binomial import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxpost.families.rates import Poisson
from jaxpost.information.design import as_rows, value_shapes
from jaxpost.information.outcomes import simulated
from jaxpost.models.censoring import EVENT, with_censoring_keywords

_BLOCK_VALUES, _BLOCK_DATASETS = 2**22, 2**17
_MOST_COUNTS, _NEGLIGIBLE_AREA = 2**19, 1e-13
_MOST_CELLS, _MOST_ROWS = 10**6, 10**8


class Batch(NamedTuple):
    """Datasets to fit, and which cells of the study they stand for."""

    model: Model
    y: np.ndarray
    known: Values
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
        rows = {name: as_rows(model, name, value) for name, value in known.items()}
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

    def for_fit(self, batch_axes: int) -> dict[str, np.ndarray]:
        """The known values, shaped against y."""
        return {name: column[(None,) * batch_axes] for name, column in self.known.items()}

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

    experiment: Experiment
    truths: np.ndarray
    """(true values, arms, elements)."""
    sizes: list[int]

    @staticmethod
    def of(
        model: Model, truth: Values, n: Any, known: Values, inputs: Values | None, arms: int
    ) -> "Study":
        """Every combination of the listed values. With two arms, each value is a pair."""
        if not isinstance(truth, Mapping):
            raise TypeError("`truth` is a dict of a value, or a list of them, for each parameter.")
        experiment = Experiment.of(model, known, inputs, truth)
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
        return Study(experiment, truths, experiment.sizes(n))

    @property
    def cells(self) -> pd.DataFrame:
        """The true values and n, with n changing fastest."""
        names = [e for name, d in self.experiment.space.items for e in element_names(name, d.shape)]
        suffixes = [""] if self.truths.shape[1] == 1 else ["_a", "_b"]
        titles = [
            f"true_{n}" if n in ("n", "level") else n + suffix for suffix in suffixes for n in names
        ]
        table = pd.DataFrame(
            self.truths.reshape(len(self.truths), -1).repeat(len(self.sizes), axis=0),
            columns=titles,
        )
        return table.assign(n=np.tile(self.sizes, len(self.truths)))

    def batches(self, reps: int, seed: int) -> list[Callable[[], Batch]]:
        """Each is made only when it is called, so that one at a time is in memory."""
        reps = whole_number("reps", reps, 1, 10**12)
        found: list[Callable[[], Batch]] = []
        for k, n in enumerate(self.sizes):
            cells = list(range(k, len(self.truths) * len(self.sizes), len(self.sizes)))
            found += (together := self._counts(cells, n))
            for cell in () if together else cells:
                found += self._counts([cell], n) or self._drawn(cell, n, reps, seed)
        return found

    def _drawn(self, cell: int, n: int, reps: int, seed: int) -> Iterator[Callable[[], Batch]]:
        experiment, truth = self.experiment, self.truths[cell // len(self.sizes)]
        length = max(1, min(_BLOCK_DATASETS, _BLOCK_VALUES // n) // len(truth) ** 4)

        def batch(start: int) -> Batch:
            count = min(length, reps - start)
            seeds = np.random.SeedSequence([seed, cell, start]).generate_state(
                len(truth), np.uint64
            )
            arms = [
                experiment.outcomes(experiment.space.unpack(t), n, count, int(s))
                for t, s in zip(truth, seeds, strict=True)
            ]
            y, axes = (arms[0], 1) if len(arms) == 1 else (np.stack(arms, axis=1), 2)
            return Batch(
                experiment.model,
                y,
                experiment.for_fit(axes),
                [cell],
                lambda _: np.full((1, count), 1 / reps),
                False,
            )

        return (lambda start=start: batch(start) for start in range(0, reps, length))  # type: ignore[misc]

    def _counts(self, cells: list[int], n: int) -> list[Callable[[], Batch]]:
        """One batch of every likely total, if the data reduce to one and there are not too many."""
        reduced = _as_one_count(self.experiment, n)
        if reduced is None:
            return []
        model, known, law, shapes = reduced
        truths, arms = self.truths[np.array(cells) // len(self.sizes), :, 0], self.truths.shape[1]
        low, high = (
            law.ppf(_NEGLIGIBLE_AREA, *shapes(truths)).min(axis=0),
            law.isf(_NEGLIGIBLE_AREA, *shapes(truths)).max(axis=0),
        )
        if not np.prod(high - low + 1) * arms**3 <= _MOST_COUNTS:
            return []

        def batch() -> Batch:
            totals = np.indices((high - low + 1).astype(int)).reshape(arms, -1).T + low
            y = totals if arms == 1 else totals[..., None]

            def weights(true: np.ndarray) -> np.ndarray:
                return law.pmf(totals, *shapes(true[:, None, :, 0])).prod(axis=-1)

            return Batch(model, y, known, cells, weights, True)

        return [batch]


def _as_one_count(
    experiment: Experiment, n: int
) -> tuple[Model, Values, Any, Callable[[Any], Any]] | None:
    """A one-row model with the same posterior, its inputs; SciPy's law, and that one's shapes."""
    model = experiment.model
    if not isinstance(model, Bernoulli | Binomial | Poisson | Geometric | NegativeBinomial):
        return None
    from scipy import stats

    total = n * float(next(iter(experiment.known.values()), np.ones(1)).mean())
    if isinstance(model, Poisson):
        return model, {"exposure": total}, stats.poisson, lambda rate: (rate * total,)
    if isinstance(model, Bernoulli | Binomial):
        return Binomial(), {"trials": round(total)}, stats.binom, lambda p: (round(total), p)
    return NegativeBinomial(), {"successes": total}, stats.nbinom, lambda p: (total, p)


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
