"""Loading the user's rows into batches of log-posteriors, each of a bounded size."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.compiling import result_shapes
from jaxpost.batch.devices import current
from jaxpost.core.domains import Interval
from jaxpost.core.model import OUTCOME, Model
from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.core.trees import take
from jaxpost.data.outline import Outline
from jaxpost.families.base import Facts
from jaxpost.inference.log_posterior.batch import LogPosterior, Rows
from jaxpost.inference.log_posterior.density import WINDOW, Common, Individual, Likelihood
from jaxpost.inference.log_posterior.own_design import ByFormula
from jaxpost.inference.log_posterior.prior_plan import Evaluator, PriorPlan
from jaxpost.inference.log_posterior.rows import SIZE_CLASSES, Blocks, Ragged
from jaxpost.inference.log_posterior.store import Store
from jaxpost.models.censoring import Observed, Windows, from_log_tails
from jaxpost.priors.densities import Density

_BATCH_VALUES, _BATCH_DATASETS = 2**22, 2**15
_LEAST_ROWS = 8


@dataclass(frozen=True)
class Batch:
    """The log-posteriors of some datasets, and what the host knows of their rows."""

    posterior: LogPosterior
    evaluator: Evaluator
    causes: np.ndarray
    rows: Ragged
    seen: Ragged
    blocks: Blocks
    """The rows that were seen, also if the posterior holds only their sufficient statistics."""
    censored: Ragged | None
    suits_theorems: bool
    """Whether the outcomes are censored on the right at most."""

    @property
    def for_tails(self) -> LogPosterior:
        """The posteriors for the tail check, whose prior may be cruder and reach further."""
        common = self.posterior.common
        common = dataclasses.replace(common, prior=self.evaluator.for_tails or common.prior)
        return dataclasses.replace(self.posterior, common=common)

    @functools.cached_property
    def outline(self) -> Outline:
        """A few order statistics of all the outcomes."""
        return _outline(self.rows)

    @property
    def facts(self) -> Facts:
        """What a theorem asks about the datasets."""
        censored, last = np.zeros(len(self.causes)), np.full(len(self.causes), -np.inf)
        if self.censored is None:
            return Facts(self.outline, censored, last, self.blocks.rows)
        np.maximum.at(last, self.censored.owners, self.censored.columns[OUTCOME])
        return Facts(_outline(self.seen), self.censored.sizes, last, self.blocks.rows)


@dataclass(frozen=True)
class Loader:
    """The source of a fit's batches: it knows each posterior's rows and hyperparameters."""

    rows: Store
    space: Space
    plan: PriorPlan
    """How to evaluate the prior. Hyperparameters have the posteriors as their first axis."""
    owners: np.ndarray
    tolerance: float
    exponents: tuple[float, ...] = (1.0, 1.0)
    """The tempering exponents of the likelihood and of the prior."""
    untruncated: bool = False
    """Whether these datasets' truncation cuts nothing off."""

    @property
    def family(self) -> Model:
        """The model without censoring or truncation."""
        model = self.rows.model
        return model.base if isinstance(model, Observed) else model

    @property
    def is_surely_proper(self) -> bool:
        """Whether the prior is proper, and the likelihood is a probability or has no weight."""
        is_bounded = self._kind_of_outcome[0] or not self.exponents[0]
        return is_bounded and self.plan.log_mass == 0 and self.exponents[1] == 1

    def batches(self, positions: np.ndarray, copies: int = 1) -> Iterator[np.ndarray]:
        """These posteriors in groups of like size, small enough to be held so many times over."""
        sizes = self.rows.sizes[self.owners[positions]]
        order = np.argsort(sizes, kind="stable")
        classes = np.searchsorted(SIZE_CLASSES, sizes[order])
        width = sum(map(math.prod, self.rows.parts[0].datasets.shapes.values()))
        devices = current()  # every accelerator needs a full chunk of each batch
        spread = len(devices.local) * devices.processes if devices.accelerated else 1
        for each in np.unique(classes):
            members = positions[order[classes == each]]
            length = min(_BATCH_DATASETS, _BATCH_VALUES // (self._capacity(members) * width))
            length = max(1, length // copies) * spread
            yield from np.array_split(members, -(-len(members) // length))

    def load(self, positions: np.ndarray, evaluator: Evaluator) -> Batch:
        """The batch of some posteriors that are in one class of size."""
        model, family, rows = self.rows.model, self.family, self.rows.of(self.owners[positions])
        filler = {name: np.ones((1, *column.shape[1:])) for name, column in rows.columns.items()}
        discrete, positive = self._kind_of_outcome
        filler[OUTCOME] /= 1 if discrete else 2  # inside the usual supports
        seen = rows.only(n for n in rows.columns if n not in model.inputs or n in family.inputs)
        censored = windows = design = None
        model = model.untruncated() if self.untruncated else model
        if isinstance(model, Observed):
            row_windows = _windows(model, rows)
            windows = _window_blocks(seen, row_windows, filler)
            seen, censored = seen.keep(row_windows.seen), seen.keep(~row_windows.seen)
        if discrete and seen.is_narrow:
            blocks = seen.distinct().blocks(filler, least=_LEAST_ROWS)
        else:
            blocks = seen.blocks(filler, least=self._capacity(positions))

        likelihood = Likelihood(family, self.space, positive, family.checks_support(rows.columns))
        statistics = _statistics(likelihood, blocks)
        memory = blocks.weights.shape[-1] if statistics is None else _LEAST_ROWS
        integrates_windows = windows is not None and not _has_log_tails(likelihood, blocks)
        if evaluator.needs_design:
            inputs = rows.only(self.plan.inputs)
            if inputs.is_narrow or windows is not None:
                design = inputs.distinct().blocks(filler, least=1)
            else:
                design = Blocks(
                    {name: blocks.rows[name] for name in inputs.columns}, blocks.weights
                )
            if any(isinstance(factor, ByFormula) for factor in evaluator.factors):
                memory += 2 * design.weights[0].size

        count = len(positions)
        of_likelihood, of_prior = self.exponents
        each = Individual(
            prior=self.laws_at(positions),
            design=design,
            statistics=statistics,
            discrete=np.zeros((count, len(self.space.discrete.basis))),
            exponents=np.column_stack([of_likelihood * (rows.sizes > 0), np.full(count, of_prior)]),
        )
        posterior = LogPosterior(
            Common(
                likelihood,
                evaluator.factors,
                np.float64(self.tolerance / 10),
                evaluator.thorough,
                integrates_windows,
            ),
            memory,
            Rows(blocks if statistics is None else None, windows, rows.sizes),
            each,
        )
        causes = np.zeros(count, np.int8)
        for name in self.plan.inputs:
            if name in model.inputs and model.inputs[name].may_be_missing:
                causes[rows.owners[np.isnan(rows.columns[name])]] = Cause.NO_CUT_OFF
        plain = not isinstance(model, Observed) or model.censored_on_right_only
        return Batch(posterior, evaluator, causes, rows, seen, blocks, censored, plain)

    def laws_at(self, positions: np.ndarray) -> tuple[Density, ...]:
        """The factors of the prior that have hyperparameters."""
        return take(self.plan.laws, positions)

    def _capacity(self, positions: np.ndarray) -> int:
        """Room for the largest dataset of their class, so that all of it shares compiled code."""
        largest = self.rows.sizes[self.owners[positions]].max()
        return max(_LEAST_ROWS, int(self._largest_in_class[np.searchsorted(SIZE_CLASSES, largest)]))

    @functools.cached_property
    def _largest_in_class(self) -> np.ndarray:
        largest = np.zeros(len(SIZE_CLASSES) + 1, np.int64)
        np.maximum.at(largest, np.searchsorted(SIZE_CLASSES, self.rows.sizes), self.rows.sizes)
        return largest

    @functools.cached_property
    def _kind_of_outcome(self) -> tuple[bool, bool]:
        """Whether the outcome is discrete, and whether it is known to be positive."""
        model, kinds = self.family, []
        shapes = self.rows.parts[0].datasets.shapes | self.space.shapes
        blanks = {
            n: jax.ShapeDtypeStruct(shape, np.float64)
            for n, shape in shapes.items()
            if n != OUTCOME
        }

        def look(values: dict[str, Any]) -> None:
            support = model.support(values)
            bound = isinstance(support, Interval) and not support.includes_low and support.low
            is_positive = isinstance(bound, int | float) and bound is not False and bound >= 0
            kinds.append((support.discrete, is_positive))

        with jax.enable_x64(True):
            jax.eval_shape(look, blanks)
        return kinds[0]


def _statistics(likelihood: Likelihood, blocks: Blocks) -> tuple[np.ndarray, Any] | None:
    """Each dataset's sufficient statistics and first row, if the model is an exponential family."""
    if result_shapes(Likelihood.statistics, likelihood, take(blocks, (0, 0))) is None:
        return None
    count, _, length = blocks.weights.shape
    sums = map_datasets(Likelihood.statistics, blocks.end_to_end(), shared=likelihood, cost=length)
    sums = np.where(blocks.end_to_end().weights[:, :1] == 0, 0.0, sums)
    return sums.reshape(count, -1, sums.shape[1]).sum(axis=1), take(
        blocks.rows, (slice(None), 0, 0)
    )


def _has_log_tails(likelihood: Likelihood, blocks: Blocks) -> bool:
    """Whether a formula gives the probability of a window."""
    return result_shapes(_log_tails, likelihood, take(blocks.rows, (0, 0, 0))) is not None


def _log_tails(likelihood: Likelihood, row: dict[str, jax.Array]) -> Any:
    blanks = {name: jax.numpy.ones(shape) for name, shape in likelihood.space.shapes.items()}
    known = {name: value for name, value in row.items() if name != OUTCOME}
    return from_log_tails(likelihood.model, known | blanks, jax.numpy.ones(2))


def _outline(rows: Ragged) -> Outline:
    if not len(rows.weights):
        return Outline.of(np.full((len(rows.sizes), 1), np.nan))
    y, (index, real) = rows.columns[OUTCOME], rows.padded(int(rows.sizes.max()))
    return Outline.of(np.where(real, y.reshape(len(y), -1)[:, 0].take(index), np.nan))


def _windows(model: Observed, rows: Ragged) -> Windows:
    if not len(rows.weights):
        return Windows(np.zeros(0, bool), np.zeros(0, bool), np.zeros((0, 2)), None)
    return map_datasets(_row_windows, dict(rows.columns), shared=model)


def _row_windows(model: Observed, row: dict[str, jax.Array]) -> Windows:
    # Only whether the support is discrete matters, so any value of the parameters will do.
    blanks = {name: jax.numpy.ones(d.shape) for name, d in model.parameters.items()}
    return model.windows(row[OUTCOME], blanks | row)


def _window_blocks(rows: Ragged, windows: Windows, filler: dict[str, np.ndarray]) -> Blocks:
    inputs = {name: column for name, column in rows.columns.items() if name != OUTCOME}
    terms = rows._replace(columns={**inputs, WINDOW: windows.own}).keep(~windows.seen)
    if windows.span is not None:
        terms = terms.beside(Ragged({**inputs, WINDOW: windows.span}, -rows.weights, rows.sizes))
    filler = {**filler, WINDOW: np.array([[-np.inf, np.inf]])}
    return terms.distinct().blocks(filler, least=1, longest=1)
