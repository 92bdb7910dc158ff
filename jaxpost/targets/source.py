"""From the user's rows to batches of targets, a bounded piece at a time. On the host."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpost.batch.chunks import map_datasets
from jaxpost.core.domains import Interval
from jaxpost.core.model import OUTCOME, Model
from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.core.trees import Static, Tree, take
from jaxpost.data.datasets import Part, screen
from jaxpost.data.grouping import Runs
from jaxpost.data.outline import Outline
from jaxpost.families.base import Facts, Family
from jaxpost.models.censoring import Observed, Windows
from jaxpost.targets.factors import OfDensity
from jaxpost.targets.planning import Attempt, Plan, Sample
from jaxpost.targets.rows import SIZE_CLASSES, Blocks, Ragged
from jaxpost.targets.target import WINDOW, Frame, Target

_PIECE_VALUES, _PIECE_DATASETS = 2**22, 2**15
_SAMPLE_ROWS, _MOST_SHARED_ROWS = 48, 2000
_DISTINCT_UP_TO_WIDTH = 3
_INTEGRAL_COST = 64


class Targets(NamedTuple):
    """A batch of targets, whose leaves lead with the datasets."""

    frame: Frame
    each: Target

    def __len__(self) -> int:
        return len(self.each.power)

    def take(self, index: Any) -> "Targets":
        """Some of them, or repeats."""
        return Targets(self.frame, take(self.each, index))

    def replace(self, **changes: Any) -> "Targets":
        """With other values of some fields."""
        return Targets(self.frame, dataclasses.replace(self.each, **changes))

    def map(
        self, function: Callable[..., Tree], *each: Tree, nodes: int, shared: Tree = ()
    ) -> Tree:
        """`function(target, *one_of_each, *shared)`, which holds so many nodes at once."""
        common = self.frame, Static(function), shared
        cost = max(nodes * self.frame.row_cost / 8, self.each.seen.weights[0].size / 8)
        return map_datasets(_apply, self.each, *each, shared=common, cost=cost)


def _apply(common: tuple[Frame, Static, Tree], target: Target, *each: Tree) -> Tree:
    frame, function, shared = common
    return function.value(dataclasses.replace(target, frame=frame).reduced(), *each, *shared)


class Piece(NamedTuple):
    """The targets of some datasets, and what the host knows of them."""

    targets: Targets
    outline: Outline
    facts: Facts | None
    """None where no theorem could apply."""
    causes: np.ndarray


@dataclass(frozen=True)
class Rows:
    """Every dataset's rows, in arrays that no caller can change."""

    model: Model
    parts: tuple[Part, ...]
    sizes: np.ndarray

    def of(self, datasets: np.ndarray) -> Ragged:
        """The valid rows of some datasets."""
        found = []
        for part, local in zip(self.parts, self._local_positions, strict=True):
            here = local[datasets]
            columns, counts = part.datasets.rows_of(here[here >= 0])
            sizes = np.zeros(len(datasets), np.int64)
            sizes[here >= 0] = counts
            with np.errstate(all="ignore"):
                rows = screen(self.model, columns, Runs(sizes))[0]
            found.append(
                Ragged({OUTCOME: rows.y, **rows.known}, np.ones(len(rows.y)), rows.grouping.sizes)
            )
        return functools.reduce(Ragged.beside, found)

    def sample(self, names: Sequence[str]) -> Sample:
        """Rows of these known values that stand for every dataset: some of each, and the extremes."""
        filled = np.flatnonzero(self.sizes)
        if not names or not len(filled):
            shapes = self.parts[0].datasets.shapes
            return Sample.of(
                {name: np.ones((1, *shapes[name])) for name in names}, frozenset(names)
            )
        shared = frozenset(name for name in names if self._is_shared(name))
        chosen = (
            filled[:1]
            if len(shared) == len(names)
            else filled[np.linspace(0, len(filled) - 1, _SAMPLE_ROWS).astype(int)]
        )
        rows = self.of(np.unique(chosen)).columns
        columns = {name: np.where(np.isnan(rows[name]), np.inf, rows[name]) for name in names}
        varying = {name: c.reshape(len(c), -1) for name, c in columns.items() if (c != c[0]).any()}
        count = len(rows[OUTCOME])
        index = np.arange(count)
        if len(shared) < len(names) or count > _MOST_SHARED_ROWS:
            ends = [end for c in varying.values() for end in (c.argmin(axis=0), c.argmax(axis=0))]
            some = np.random.default_rng(0).permutation(count)[
                : _SAMPLE_ROWS + 2 * sum(map(len, ends))
            ]
            index, shared = np.concatenate([*ends, some]), shared - varying.keys()
        return Sample.of({n: c[index if n in varying else [0]] for n, c in columns.items()}, shared)

    def _is_shared(self, name: str) -> bool:
        """Whether a column is one constant, or the same rows in every dataset."""
        columns = [part.datasets.columns[name] for part in self.parts]
        columns = [
            c[tuple(slice(None if step else 1) for step in c.strides[:2])]
            for c in columns
            if c.size
        ]
        if len(self.sizes) == 1 or all(
            np.array_equal(c, np.broadcast_to(columns[0][:1, :1], c.shape), equal_nan=True)
            for c in columns
        ):
            return True
        outer, inner = self.parts[0].datasets.columns[name].shape[:2]
        whole = len(self.parts) == 1 and outer == len(self.sizes) and (self.sizes == inner).all()
        return bool(whole and (columns[0] == columns[0][:1]).all())

    @functools.cached_property
    def _local_positions(self) -> list[np.ndarray]:
        found = [np.full(len(self.sizes), -1) for _ in self.parts]
        for part, local in zip(self.parts, found, strict=True):
            local[part.positions] = np.arange(part.datasets.grouping.count)
        return found


@dataclass(frozen=True)
class Source:
    """Each posterior of a fit: whose rows it has, and its hyperparameters."""

    rows: Rows
    space: Space
    plan: Plan
    """The leaves of its laws lead with the posteriors."""
    owners: np.ndarray
    tolerance: float
    power: float = 1.0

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
        for each in np.unique(classes):
            members = positions[order[classes == each]]
            length = min(_PIECE_DATASETS, _PIECE_VALUES // (self._capacity(members) * width))
            length = max(1, length // copies)
            yield from np.array_split(members, -(-len(members) // length))

    def piece(self, positions: np.ndarray, attempt: Attempt) -> Piece:
        """The targets of posteriors that are in one class of size."""
        model, rows = self.rows.model, self.rows.of(self.owners[positions])
        count, capacity = len(positions), self._capacity(positions)
        filler = {n: np.ones((1, *c.shape[1:])) for n, c in rows.columns.items()}
        outline = _outline(rows)
        causes = np.zeros(count, np.int8)
        design = None
        if self.plan.inputs:
            for name in (
                n for n in self.plan.inputs if n in model.inputs and model.inputs[n].may_be_missing
            ):
                causes[rows.owners[np.isnan(rows.columns[name])]] = Cause.NO_CUT_OFF
        if attempt.cost:
            inputs = _compact(rows._replace(columns={n: rows.columns[n] for n in self.plan.inputs}))
            design = inputs.blocks(filler, least=1)

        needed = [
            OUTCOME,
            *(n for n in rows.columns if n in self.family.inputs or n in model.parameters),
        ]
        seen, windows = rows._replace(columns={n: rows.columns[n] for n in needed}), None
        censored, last = np.zeros(count), np.full(count, -np.inf)
        if isinstance(model, Observed):
            found = _windows(model, rows)
            hidden = seen.keep(~found.seen)
            censored = hidden.sizes
            np.maximum.at(last, hidden.owners, hidden.columns[OUTCOME])
            windows = _window_blocks(seen, found, filler)
            seen = seen.keep(found.seen)
        applies = isinstance(self.family, Family) and (
            model == self.family or model.censored_on_right_only
        )  # type: ignore[attr-defined]
        seen_outline = outline if windows is None else _outline(seen)
        discrete, positive = self._kind_of_outcome
        compact = _compact(seen) if discrete else seen
        blocks = compact.blocks(filler, least=8 if compact is not seen else capacity)
        cost = blocks.weights.shape[-1] + (design.weights[0].size * attempt.cost if design else 0)
        cost += _INTEGRAL_COST * (windows is not None and not isinstance(self.family, Family))
        checked = self.family.checks_support(rows.columns)
        frame = Frame(
            self.family,
            self.space,
            positive,
            checked,
            cost,
            attempt.thorough,
            attempt.factors,
            np.float64(self.tolerance / 10),
        )
        laws = tuple(OfDensity(take(law, positions)) for law in self.plan.laws)
        setting, power = (
            np.zeros((count, len(self.space.discrete.basis))),
            np.full(count, self.power),
        )
        each = Target(None, blocks, windows, design, laws, setting, power)  # type: ignore[arg-type]
        facts = Facts(seen_outline, censored, last, blocks.rows) if applies else None
        return Piece(Targets(frame, each), outline, facts, causes)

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
        shapes = self.rows.parts[0].datasets.shapes | {n: d.shape for n, d in self.space.items}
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


def _compact(rows: Ragged) -> Ragged:
    """Repeated rows as one, where repeats are likely enough to repay the sort."""
    varying = [c for c in rows.columns.values() if c.strides[0]]
    narrow = sum(math.prod(c.shape[1:]) for c in varying) <= _DISTINCT_UP_TO_WIDTH
    return rows.distinct() if narrow else rows


def _windows(model: Observed, rows: Ragged) -> Windows:
    if not len(rows.weights):
        return Windows(np.zeros(0, bool), np.zeros(0, bool), np.zeros((0, 2)), None)  # type: ignore[arg-type]
    return map_datasets(_row_windows, dict(rows.columns), shared=Static(model))


def _row_windows(model: Static, row: dict[str, jax.Array]) -> Windows:
    # Only whether the support is discrete matters, so any value of the parameters will do.
    blanks = {name: jax.numpy.ones(d.shape) for name, d in model.value.parameters.items()}
    return model.value.windows(row[OUTCOME], blanks | row)


def _window_blocks(rows: Ragged, windows: Windows, filler: dict[str, np.ndarray]) -> Blocks:
    inputs = {name: column for name, column in rows.columns.items() if name != OUTCOME}
    found = rows._replace(columns={**inputs, WINDOW: windows.own}).keep(~windows.seen)
    if windows.span is not None:
        found = found.beside(Ragged({**inputs, WINDOW: windows.span}, -rows.weights, rows.sizes))
    filler = {**filler, WINDOW: np.array([[-np.inf, np.inf]])}
    return found.distinct().blocks(filler, least=1, longest=1)
