"""Every dataset against every prior."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.batch.devices import on_own_devices, using
from jaxpost.core.model import Model, Values
from jaxpost.core.status import warn_of
from jaxpost.families.base import Conjugate
from jaxpost.inference.combined.checkpointed import Checkpointed
from jaxpost.inference.combined.stacked import StackedSolution
from jaxpost.inference.solution import SEE_PROBLEMS, Solution
from jaxpost.io.checkpoint import Checkpoint, Folder
from jaxpost.priors import grids
from jaxpost.priors.named import DEFAULT
from jaxpost.results.axes import Axes
from jaxpost.results.calls import problem_of
from jaxpost.results.pickling import Recipe
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import solve
from jaxpost.studies.by_arm import are_arms
from jaxpost.studies.decision import Decision
from jaxpost.studies.prior_axis import PriorAxis
from jaxpost.studies.ranking import Moves, Votes

BLOCK_POSTERIORS = 2**21
_NUMERICAL_BLOCK, _LEAST_PRIORS = 2**18, 16  # the priors of a block share one grid


class Sweep(Posterior):
    """A `Posterior` whose first batch axis runs over priors."""

    def __init__(self, problem: Problem, axis: PriorAxis, checkpoint: Folder = None) -> None:
        """It warns of the posteriors without an answer once all of them are solved."""
        count, shape = problem.axes.count, problem.data_shape
        exact = isinstance(problem.model, Conjugate)
        most = BLOCK_POSTERIORS // count if exact else max(_LEAST_PRIORS, _NUMERICAL_BLOCK // count)
        blocks = list(axis.blocks(max(1, most), len(shape)))
        solvers: list[Any] = [functools.partial(_solution, problem, prior) for prior in blocks]
        if kept := Checkpoint(checkpoint, {"study": "sweep", **problem.settings, "priors": axis}):
            solvers = [functools.partial(Checkpointed, s, kept, k) for k, s in enumerate(solvers)]
        sizes = [count * math.prod(grids.batch_shape(prior)) for prior in blocks]
        solution = StackedSolution(
            solvers, sizes, lambda causes: warn_of(causes, "posteriors", SEE_PROBLEMS)
        )
        super().__init__(problem, solution, (len(axis.labels), *shape))
        self.axes = dataclasses.replace(self.axes, priors=pd.Index(axis.labels))
        self._axis, self._recipe = axis, Recipe(Sweep, (problem, axis))
        if not kept:  # a checkpoint is of use only if each block is questioned as it is solved
            _ = solution.causes

    @property
    def priors(self) -> list[str]:
        """The label of each prior."""
        return list(self._axis.labels)

    @property
    def prior(self) -> str:
        """The first few labels."""
        return "; ".join(self.priors[:5]) + (
            f"; and {len(self.priors) - 5:,} more" if len(self.priors) > 5 else ""
        )

    @on_own_devices
    def ranking(self, decision: Decision | None = None) -> pd.DataFrame:
        """The datasets, from the one that depends most on the prior to the least.

        `shift` is the range of the posterior mean over the priors, in the smallest posterior sd,
        for the `parameter` that moves most; the median and a quarter of the 95% interval stand in
        where there is no sd. `failed` counts the priors that gave no `OK` answer.

        With a decision, the rows are ranked by the `range` of its probability, from `lowest` to
        `highest`. `holds` is whether every prior gives the same answer, and `go` the share of go.
        """
        if decision is not None and decision.arms and are_arms(self.priors, decision.arms):
            raise ValueError(
                "The priors are labelled as the arms, but a sweep puts each prior on both arms. "
                "For a prior on each arm, give `fit` hyperparameters with a value for each "
                "dataset; otherwise label the priors differently."
            )
        datasets = self.axes.without_first()
        moves = Moves() if decision is None or not decision.arms else None
        votes = None if decision is None else Votes(decision)
        for block in self._blocks():
            if moves:
                moves.add(block)
            if votes:
                votes.add(block)
        columns = moves.columns(self._elements.names) if moves else {}
        if votes:
            columns.pop("failed", None)  # the decision's own count comes last
            columns |= votes.columns()
        axes = votes.axes if votes else datasets
        table = axes.table(columns, np.arange(axes.count))
        key = "range" if votes else "shift"
        return table.sort_values(key, ascending=False, kind="stable", ignore_index=True)

    def __getitem__(self, key: Any) -> Posterior:
        """Some datasets under every prior; or, by a prior's label, every dataset under that one."""
        if not (isinstance(key, str) and key in self.priors):
            return super().__getitem__(key)
        if self.labels is not None and key in self.labels:
            raise KeyError(
                f"{key!r} labels a prior and a dataset. For the dataset, write [[{key!r}]]."
            )
        return self._under(self.priors.index(key))

    @on_own_devices
    def _under(self, number: int) -> Posterior:
        datasets = self.axes.without_first()
        some = self._selected(number * datasets.count + np.arange(datasets.count), datasets)
        problem = dataclasses.replace(some._problem, prior=self.priors[number])
        plain = Posterior(problem, some._solution, datasets.shape)
        kept = {name: vars(some)[name] for name in ("axes", "_whole", "_places", "_is_derived")}
        return plain._variant(Recipe(Sweep._under, (self, number)), **kept)

    def _refitted(self, problem: Problem) -> "Sweep":
        return Sweep(problem, self._axis)

    def _alone(self, position: int) -> tuple[Problem, Solution, tuple[int, ...], int]:
        if not isinstance(self._solution, StackedSolution):
            return super()._alone(position)
        number, own = divmod(position, math.prod(self.batch_shape[1:]))
        priors = self._axis.blocks(1, len(self.batch_shape) - 1)
        problem = dataclasses.replace(
            self._problem, prior=next(itertools.islice(priors, number, None))
        )
        return problem, *solve(problem), own

    def _blocks(self) -> Iterator[Posterior]:
        """The posteriors of a few priors at a time, in bounded memory."""
        datasets = self.axes.without_first()
        for _, part in self._solution.blocks():
            shape = (len(part.causes) // datasets.count, *datasets.shape)
            block = Posterior(self._problem, part, shape)
            yield block._variant(block._recipe, axes=Axes(shape, datasets.indexes))


def sweep(
    model: Model,
    data: Any = None,
    *,
    priors: Any,
    y: Any = None,
    by: Any = None,
    formula: str | None = None,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    device: Any = None,
    checkpoint: Folder = None,
    inputs: Values | None = None,
    **known: Any,
) -> Sweep:
    """The posterior of every dataset under every prior. The data are read and reduced once.

    `priors` is a dict by label, a list, or one prior; each is anything that `fit` accepts, and
    array hyperparameters give one prior for each of their values. With a `checkpoint`, a folder,
    nothing is solved until a question is asked, and each block's answers are kept there for a run
    that resumes. The rest is as in `fit`.

    >>> import jaxpost as jp
    >>> found = jp.sweep(jp.Binomial(), y=[2], trials=8, priors=["flat", jp.priors.Beta([2, 4], 4)])
    >>> found.priors, found.mean()["p"].round(3)
    (['flat', 'a=2', 'a=4'], array([0.3  , 0.286, 0.375]))
    """
    with using(device):
        problem = problem_of(model, data, y, by, known, inputs, DEFAULT, method, tol, formula)
        return Sweep(problem, PriorAxis.of(priors, problem.model, problem.free), checkpoint)


def _solution(problem: Problem, prior: Any) -> Solution:
    return solve(dataclasses.replace(problem, prior=prior))[0]
