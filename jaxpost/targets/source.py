"""From the user's rows to batches of targets, a bounded piece at a time. On the host."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.devices import current
from jaxpost.core.domains import Interval
from jaxpost.core.model import OUTCOME, Model
from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.core.trees import Tree, take
from jaxpost.data.outline import Outline
from jaxpost.families.base import Facts, Family
from jaxpost.models.censoring import Observed, Windows
from jaxpost.targets.factors import Factor, OfStandardLaw
from jaxpost.targets.planning import Attempt, Plan
from jaxpost.targets.rows import SIZE_CLASSES, Blocks, Ragged
from jaxpost.targets.store import Store
from jaxpost.targets.target import WINDOW, Frame, Target

_PIECE_VALUES, _PIECE_DATASETS = 2**22, 2**15
_HURRIED_WORK = 2**22  # below this, compiling takes far longer than running
_INTEGRAL_COST = 64
_NODES_AT_ONCE = 2**22  # over all threads; each takes about a hundred bytes


@dataclass(frozen=True)
class Targets:
    """A batch of targets, whose leaves lead with the datasets."""

    frame: Frame
    each: Target

    def __len__(self) -> int:
        return len(self.each.powers)

    def take(self, index: Any) -> "Targets":
        """Some of them, or repeats."""
        return Targets(self.frame, take(self.each, index))

    def replace(self, **changes: Any) -> "Targets":
        """With other values of some fields."""
        return Targets(self.frame, dataclasses.replace(self.each, **changes))

    def map(
        self,
        function: Callable[..., Tree],
        *each: Tree,
        nodes: int,
        turns: int = 1,
        shared: Tree = (),
    ) -> Tree:
        """`function(target, *one_of_each, *shared)`, which holds so many nodes, so many times."""
        cost = max(
            nodes * self.frame.row_cost / (8 if turns > 1 else 24),
            self.each.seen.weights[0].size / 8,
        )
        rows = self.each.seen.weights[0].size + self.frame.row_cost
        hurried = len(self) * nodes * rows * turns < _HURRIED_WORK
        return map_datasets(
            _on_target(function),
            self.each,
            *each,
            shared=(self.frame, shared),
            cost=cost,
            hurried=hurried,
            at_once=max(1, _NODES_AT_ONCE // nodes),
        )


@functools.cache
def _on_target(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def apply(common: tuple[Frame, Tree], target: Target, *each: Tree) -> Tree:
        return function(dataclasses.replace(target, frame=common[0]).reduced(), *each, *common[1])

    apply.__name__ = getattr(function, "__name__", "rule")  # for profiles
    return apply


@dataclass(frozen=True)
class Piece:
    """The targets of some datasets, and what the host knows of them."""

    targets: Targets
    causes: np.ndarray
    rows: Ragged
    seen: Ragged
    hidden: Ragged | None
    """The censored rows, if the model has any."""
    attempt: Attempt
    plain: bool
    """Whether outcomes are censored on the right at most, as theorems assume."""

    @property
    def for_survey(self) -> Targets:
        """The targets, with a prior that may be cruder and reach further."""
        frame, wider = self.targets.frame, self.attempt.for_survey
        return Targets(
            dataclasses.replace(frame, factors=wider or frame.factors), self.targets.each
        )

    @functools.cached_property
    def outline(self) -> Outline:
        """Of all outcomes."""
        return _outline(self.rows)

    @property
    def facts(self) -> Facts:
        """For a theorem."""
        censored, last = np.zeros(len(self.causes)), np.full(len(self.causes), -np.inf)
        if self.hidden is None:
            return Facts(self.outline, censored, last, self.targets.each.seen.rows)
        np.maximum.at(last, self.hidden.owners, self.hidden.columns[OUTCOME])
        return Facts(_outline(self.seen), self.hidden.sizes, last, self.targets.each.seen.rows)


@dataclass(frozen=True)
class Source:
    """Each posterior of a fit: whose rows it has, and its hyperparameters."""

    rows: Store
    space: Space
    plan: Plan
    """The leaves of its laws lead with the posteriors."""
    owners: np.ndarray
    tolerance: float
    powers: tuple[float, ...] = (1.0, 1.0)
    """Of the likelihood and of the prior."""
    untruncated: bool = False
    """Whether these datasets' truncation cuts nothing off."""

    @property
    def family(self) -> Model:
        """The model without censoring or truncation."""
        model = self.rows.model
        return model.base if isinstance(model, Observed) else model

    @property
    def has_discrete_outcome(self) -> bool:
        """Then the likelihood is a probability."""
        return self._kind_of_outcome[0]

    def pieces(self, positions: np.ndarray, copies: int = 1) -> Iterator[np.ndarray]:
        """These posteriors in groups of like size, small enough to be held so many times over."""
        sizes = self.rows.sizes[self.owners[positions]]
        order = np.argsort(sizes, kind="stable")
        classes = np.searchsorted(SIZE_CLASSES, sizes[order])
        width = sum(map(math.prod, self.rows.parts[0].datasets.shapes.values()))
        devices = current()  # every accelerator needs a full chunk of each piece
        spread = len(devices.local) * devices.processes if devices.accelerated else 1
        for each in np.unique(classes):
            members = positions[order[classes == each]]
            length = min(_PIECE_DATASETS, _PIECE_VALUES // (self._capacity(members) * width))
            length = max(1, length // copies) * spread
            yield from np.array_split(members, -(-len(members) // length))

    def piece(self, positions: np.ndarray, attempt: Attempt) -> Piece:
        """The targets of posteriors that are in one class of size."""
        model, family, rows = self.rows.model, self.family, self.rows.of(self.owners[positions])
        filler = {name: np.ones((1, *column.shape[1:])) for name, column in rows.columns.items()}
        discrete, positive = self._kind_of_outcome
        filler[OUTCOME] /= 1 if discrete else 2  # inside the usual supports
        seen = rows.only(n for n in rows.columns if n not in model.inputs or n in family.inputs)
        hidden = windows = design = None
        model = model.untruncated() if self.untruncated else model
        if isinstance(model, Observed):
            found = _windows(model, rows)
            windows = _window_blocks(seen, found, filler)
            seen, hidden = seen.keep(found.seen), seen.keep(~found.seen)
        if discrete and seen.is_narrow:
            blocks = seen.distinct().blocks(filler, least=8)
        else:
            blocks = seen.blocks(filler, least=self._capacity(positions))

        cost = blocks.weights.shape[-1]
        cost += _INTEGRAL_COST * (windows is not None and not isinstance(family, Family))
        if attempt.cost:
            inputs = rows.only(self.plan.inputs)
            if inputs.is_narrow or windows is not None:
                design = inputs.distinct().blocks(filler, least=1)
            cost += (design or blocks).weights[0].size * attempt.cost
        checked, slack = family.checks_support(rows.columns), np.float64(self.tolerance / 10)
        frame = Frame(
            family, self.space, positive, checked, cost, attempt.thorough, attempt.factors, slack
        )

        count = len(positions)
        laws = self.laws_at(positions)
        setting = np.zeros((count, len(self.space.discrete.basis)))
        powers = np.column_stack(
            [self.powers[0] * (rows.sizes > 0), np.full(count, self.powers[1])]
        )
        each = Target(None, blocks, windows, design, laws, setting, powers)  # type: ignore[arg-type]
        causes = np.zeros(count, np.int8)
        for name in self.plan.inputs:
            if name in model.inputs and model.inputs[name].may_be_missing:
                causes[rows.owners[np.isnan(rows.columns[name])]] = Cause.NO_CUT_OFF
        plain = not isinstance(model, Observed) or model.censored_on_right_only
        return Piece(Targets(frame, each), causes, rows, seen, hidden, attempt, plain)

    def laws_at(self, positions: np.ndarray) -> tuple[Factor, ...]:
        """The factors of the prior that have hyperparameters."""
        return tuple(OfStandardLaw(take(law, positions)) for law in self.plan.laws)

    def _capacity(self, positions: np.ndarray) -> int:
        """Room for the largest dataset of their class, so that all of it shares compiled code."""
        largest = self.rows.sizes[self.owners[positions]].max()
        return max(8, int(self._largest_in_class[np.searchsorted(SIZE_CLASSES, largest)]))

    @functools.cached_property
    def _largest_in_class(self) -> np.ndarray:
        largest = np.zeros(len(SIZE_CLASSES) + 1, np.int64)
        np.maximum.at(largest, np.searchsorted(SIZE_CLASSES, self.rows.sizes), self.rows.sizes)
        return largest

    @functools.cached_property
    def _kind_of_outcome(self) -> tuple[bool, bool]:
        """Whether it is discrete, and whether it is known to be positive."""
        model, found = self.family, []
        shapes = self.rows.parts[0].datasets.shapes | self.space.shapes
        blanks = {
            n: jax.ShapeDtypeStruct(shape, np.float64)
            for n, shape in shapes.items()
            if n != OUTCOME
        }

        def look(values: dict[str, Any]) -> None:
            support = model.support(values)
            bound = isinstance(support, Interval) and not support.includes_low and support.low
            found.append(
                (
                    support.discrete,
                    isinstance(bound, int | float) and bound is not False and bound >= 0,
                )
            )

        with jax.enable_x64(True):
            jax.eval_shape(look, blanks)
        return found[0]


def _outline(rows: Ragged) -> Outline:
    if not len(rows.weights):
        return Outline.of(np.full((len(rows.sizes), 1), np.nan))
    y, (index, real) = rows.columns[OUTCOME], rows.padded(int(rows.sizes.max()))
    return Outline.of(np.where(real, y.reshape(len(y), -1)[:, 0].take(index), np.nan))


def _windows(model: Observed, rows: Ragged) -> Windows:
    if not len(rows.weights):
        return Windows(np.zeros(0, bool), np.zeros(0, bool), np.zeros((0, 2)), None)  # type: ignore[arg-type]
    return map_datasets(_row_windows, dict(rows.columns), shared=model)


def _row_windows(model: Observed, row: dict[str, jax.Array]) -> Windows:
    # Only whether the support is discrete matters, so any value of the parameters will do.
    blanks = {name: jax.numpy.ones(d.shape) for name, d in model.parameters.items()}
    return model.windows(row[OUTCOME], blanks | row)


def _window_blocks(rows: Ragged, windows: Windows, filler: dict[str, np.ndarray]) -> Blocks:
    inputs = {name: column for name, column in rows.columns.items() if name != OUTCOME}
    found = rows._replace(columns={**inputs, WINDOW: windows.own}).keep(~windows.seen)
    if windows.span is not None:
        found = found.beside(Ragged({**inputs, WINDOW: windows.span}, -rows.weights, rows.sizes))
    filler = {**filler, WINDOW: np.array([[-np.inf, np.inf]])}
    return found.distinct().blocks(filler, least=1, longest=1)
