"""Every dataset against every prior."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.model import Model, Values
from jaxpost.core.space import element_names
from jaxpost.core.status import has_numbers, warn_of
from jaxpost.engines.solution import SEE_PROBLEMS, Solution
from jaxpost.engines.stacked import StackedSolution
from jaxpost.priors.named import DEFAULT
from jaxpost.results import tables
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import solve
from jaxpost.studies.decision import Decision
from jaxpost.studies.prior_axis import PriorAxis

BLOCK_POSTERIORS = 2**21


class Sweep(Posterior):
    """A `Posterior` whose first batch axis runs over priors."""

    def __init__(self, problem: Problem, axis: PriorAxis) -> None:
        """It does not warn of the datasets without an answer."""
        count, shape = math.prod(problem.data_shape), problem.data_shape
        blocks = axis.blocks(max(1, BLOCK_POSTERIORS // count), len(shape))
        solvers = [functools.partial(_solution, problem, prior) for prior in blocks]
        super().__init__(
            problem, StackedSolution(solvers, len(axis.labels) * count), (len(axis.labels), *shape)
        )
        self._axis = axis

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

    def ranking(self, decision: Decision | None = None) -> pd.DataFrame:
        """The datasets, from the one that depends most on the prior to the least.

        `shift` is the range of the posterior mean over the priors, in the smallest posterior sd,
        for the `parameter` that moves most; the median and a quarter of the 95% interval stand in
        where there is no sd. `failed` counts the priors that gave no `OK` answer.

        With a decision, the rows are ranked by the `range` of its probability, from `lowest` to
        `highest`. `holds` is whether every prior gives the same answer, and `go` the share of go.
        """
        if decision is not None and decision.arms is not None:
            return self._ranked(*self._decided(decision), "range")
        shape, names = (
            self.batch_shape[1:],
            [e for item in self._solution.shapes.items() for e in element_names(*item)],
        )
        low, high, unit = np.full((3, math.prod(shape), len(names)), np.nan)
        for block in self._blocks():
            centre, spread = (a.reshape(-1, *low.shape) for a in _centres_and_spreads(block))
            low, high = np.fmin(low, np.fmin.reduce(centre)), np.fmax(high, np.fmax.reduce(centre))
            unit = np.fmin(unit, np.fmin.reduce(spread))
        with np.errstate(all="ignore"):
            shifts = np.where(high == low, 0.0, (high - low) / unit)
        worst = np.nan_to_num(shifts, nan=-1).argmax(axis=1)
        columns: dict[str, Any] = {
            "parameter": np.array(names)[worst],
            "shift": np.fmax.reduce(shifts, axis=1),
        }
        if decision is not None:
            return self._ranked(columns | self._decided(decision)[0], shape, self.labels, "range")
        columns["failed"] = sum(causes > 0 for causes in self.causes.reshape(len(self.priors), -1))
        return self._ranked(columns, shape, self.labels, "shift")

    def labelled(
        self,
        columns: Mapping[str, object],
        rows: np.ndarray,
        shape: tuple[int, ...],
        labels: pd.Index | None,
    ) -> pd.DataFrame:
        priors, rows = np.divmod(rows, math.prod(shape[1:]))
        table = tables.labelled({"prior": 0, **columns}, rows, shape[1:], labels).drop(
            columns="prior"
        )
        table.insert(0, "prior", pd.Categorical.from_codes(priors, pd.Index(self.priors)))
        return table

    def _refitted(self, problem: Problem) -> "Sweep":
        return _warned(Sweep(problem, self._axis))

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
        solution, shape = self._solution, self.batch_shape[1:]
        for part in (
            (part for _, part in solution.blocks())
            if isinstance(solution, StackedSolution)
            else [solution]
        ):
            yield Posterior(self._problem, part, (len(part.causes) // math.prod(shape), *shape))

    def _decided(
        self, decision: Decision
    ) -> tuple[dict[str, Any], tuple[int, ...], pd.Index | None]:
        lowest: Any = np.nan
        highest = lowest
        going = lost = failed = np.zeros((), int)
        for block in self._blocks():
            found, causes, labels = decision.verdicts(block)
            lowest, highest = (
                np.fmin(lowest, np.fmin.reduce(found)),
                np.fmax(highest, np.fmax.reduce(found)),
            )
            going, failed = (
                going + (found > decision.level).sum(axis=0),
                failed + (causes > 0).sum(axis=0),
            )
            lost = lost + (~has_numbers(causes)).sum(axis=0)
        holds = ((going == 0) | (going == len(self.priors))) & (lost == 0)
        columns = {
            "lowest": lowest,
            "highest": highest,
            "range": highest - lowest,
            "go": going / len(self.priors),
            "holds": holds,
            "failed": failed,
        }
        return (
            {title: np.ravel(values) for title, values in columns.items()},
            found.shape[1:],
            labels,
        )

    @staticmethod
    def _ranked(
        columns: dict[str, Any], shape: tuple[int, ...], labels: pd.Index | None, key: str
    ) -> pd.DataFrame:
        table = tables.labelled(columns, np.arange(math.prod(shape)), shape, labels)
        return table.sort_values(key, ascending=False, kind="stable", ignore_index=True)


def sweep(
    model: Model,
    data: Any = None,
    *,
    priors: Any,
    y: Any = None,
    by: Any = None,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    inputs: Values | None = None,
    **known: Any,
) -> Sweep:
    """The posterior of every dataset under every prior. The data are read and reduced once.

    `priors` is a dict by label, a list, or one prior; each is anything that `fit` accepts, and
    array hyperparameters give one prior for each of their values. The rest is as in `fit`.

    >>> import jaxpost as jp
    >>> found = jp.sweep(jp.Binomial(), y=[2], trials=8, priors=["flat", jp.priors.Beta([2, 4], 4)])
    >>> found.priors, found.mean()["p"].round(3)
    (['flat', 'a=2', 'a=4'], array([0.3  , 0.286, 0.375]))
    """
    problem = Problem.of_call(model, data, y, by, known, inputs, DEFAULT, method, tol)
    return _warned(Sweep(problem, PriorAxis.of(priors, problem.model, problem.free)))


def _warned(found: Sweep) -> Sweep:
    warn_of(found.causes, "posteriors", SEE_PROBLEMS)
    return found


def _solution(problem: Problem, prior: Any) -> Solution:
    return solve(dataclasses.replace(problem, prior=prior))[0]


def _centres_and_spreads(block: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """By posterior and element."""

    def flat(values: Mapping[str, np.ndarray]) -> np.ndarray:
        return tables.by_element({n: v.reshape(block.causes.size, -1) for n, v in values.items()})

    centre, spread = map(flat, block.moments())
    solved = has_numbers(block.causes).repeat(len(centre) // block.causes.size)
    if (lacking := solved & ~np.isfinite(spread)).any():
        low, median, high = (flat(block.quantile(level)) for level in (0.025, 0.5, 0.975))
        centre, spread = (
            np.where(lacking, median, centre),
            np.where(lacking, (high - low) / 4, spread),
        )
    return centre, spread
