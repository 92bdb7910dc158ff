"""How a prior behaves in repeated use: coverage, and the probability of a decision."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.batch.progress import tracked
from jaxpost.core.model import Model, Values
from jaxpost.core.space import element_names
from jaxpost.core.status import has_numbers, warn
from jaxpost.priors.named import DEFAULT
from jaxpost.results.posterior import Posterior, equal_tails
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import solve
from jaxpost.studies.decision import Decision
from jaxpost.studies.prior_axis import PriorAxis
from jaxpost.studies.replicates import Study

DEFAULT_REPS = 10_000
_NOTABLE_SHARE = 1e-9

Measure = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From true values to arrays (rows of the result, datasets), whose means the study reports."""


def coverage(
    model: Model,
    *,
    truth: Values,
    n: Any = None,
    priors: Any = DEFAULT,
    level: float = 0.95,
    reps: int = DEFAULT_REPS,
    seed: int | None = None,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """How often equal-tailed intervals hold the truth, by true value, n, prior and parameter.

    Args:
        truth: A value, or a list of them, for each free parameter. Every combination is studied.
        n: The observations in a dataset, or a list of such numbers.
        priors: As in `sweep`. Every prior sees the same datasets.
        reps: The datasets to simulate for each row, unless an exact sum over a count serves.
        **known: Inputs and fixed parameters: one value, or an array with a row per observation.

    The shares `coverage`, `below` (the truth lies below the interval), `above` and `failed` (there
    is no posterior) add up to 1. `width`, `bias` and `median_bias` are means over the rest.

    >>> import jaxpost as jp
    >>> print(jp.coverage(jp.Binomial(), truth={"p": 0.01}, n=1, trials=20).coverage.round(6)[0])
    0.983141
    """
    equal_tails(level)
    study = Study.of(model, truth, n, known, inputs, arms=1)
    names = [e for name, d in study.experiment.space.items for e in element_names(name, d.shape)]

    def measure(posterior: Posterior) -> tuple[Measure, np.ndarray]:
        mean = _by_element(posterior.mean(), posterior.batch_shape)
        limits = posterior.quantile([(1 - level) / 2, 0.5, (1 + level) / 2])
        lower, median, upper = (
            _by_element(limits, (*posterior.batch_shape, 3)).transpose(2, 0, 1).copy()
        )

        def at(truth: np.ndarray) -> dict[str, np.ndarray]:
            true = truth.T
            shares = {
                "coverage": (lower <= true) & (true <= upper),
                "below": true < lower,
                "above": true > upper,
            }
            return shares | {
                "width": upper - lower,
                "bias": mean - true,
                "median_bias": median - true,
            }

        return at, posterior.causes

    table = _run(study, priors, measure, names, reps, seed, method, tol)
    averages = ["width", "bias", "median_bias"]
    table[averages] = table[averages].div(table.pop("solved"), axis=0)
    return table.assign(level=level)


def operating_characteristics(
    model: Model,
    *,
    truth: Values,
    decision: Decision,
    n: Any = None,
    priors: Any = DEFAULT,
    reps: int = DEFAULT_REPS,
    seed: int | None = None,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """The `probability` that a decision is go: a row per true value, n and prior.

    The arguments are those of `coverage`. A dataset without a posterior is no go, and counts in
    `failed`. For a decision between two arms, each true value is a pair (A, B).
    """
    study = Study.of(model, truth, n, known, inputs, arms=1 if decision.arms is None else 2)
    rule = decision if decision.arms is None else dataclasses.replace(decision, arms=(0, 1))

    def measure(posterior: Posterior) -> tuple[Measure, np.ndarray]:
        probability, causes, _ = rule.verdicts(posterior)
        return lambda _: {"probability": probability[None] > rule.level}, causes

    return _run(study, priors, measure, [""], reps, seed, method, tol).drop(
        columns=["parameter", "solved"]
    )


def _by_element(values: Mapping[str, np.ndarray], leading: tuple[int, ...]) -> np.ndarray:
    """(elements, *leading). With the datasets last, NumPy's loops are long ones."""
    return np.concatenate([np.moveaxis(v.reshape(*leading, -1), -1, 0) for v in values.values()])


def _run(
    study: Study,
    priors: Any,
    measure: Callable[[Posterior], tuple[Measure, np.ndarray]],
    names: Sequence[str],
    reps: int,
    seed: int | None,
    method: str,
    tol: float,
) -> pd.DataFrame:
    """The weighted means of a measure. Its first entry is the share with a Monte Carlo error."""
    experiment, cells = study.experiment, study.cells
    axis = PriorAxis.of(priors, experiment.model, experiment.space.names)
    shape = len(cells), len(axis.labels), len(names)
    sums: dict[str, np.ndarray] = {}
    exact = np.zeros(shape, bool)
    for make in tracked(study.batches(reps, seed), "Fitting replicates"):
        batch = make()
        problem = Problem.of_call(
            batch.model, None, batch.y, None, {}, batch.known, DEFAULT, method, tol
        )
        exact[batch.cells] = batch.exact
        for k, prior in enumerate(axis.blocks(1, len(problem.data_shape) - 1)):
            own = dataclasses.replace(problem, prior=prior)
            at, causes = measure(Posterior(own, *solve(own)))
            for cell in batch.cells:
                weights = batch.weights(cell)
                solved = has_numbers(causes)
                counted = solved & (weights > 0)
                counted = slice(None) if counted.all() else counted
                flags = {"failed": ~solved, "inaccurate": solved & (causes > 0), "solved": solved}
                with np.errstate(invalid="ignore"):
                    found = at(study.truths[cell // len(study.sizes)])
                    totals = {
                        t: (v[:, counted] * weights[counted]).sum(axis=1) for t, v in found.items()
                    }
                    totals |= {title: weights[flag].sum() for title, flag in flags.items()}
                    for title, total in totals.items():
                        sums.setdefault(title, np.zeros(shape))[cell, k] += total

    cell_of, prior_of, name_of = np.indices(shape).reshape(3, -1)
    columns: dict[str, Any] = {title: values.ravel() for title, values in sums.items()}
    first = next(iter(columns))
    share = columns[first] = columns[first].clip(0, 1)
    mcse = np.where(exact.ravel(), 0.0, np.sqrt(share * (1 - share) / reps))
    labels = {
        "prior": pd.Categorical.from_codes(prior_of, pd.Index(axis.labels)),
        "parameter": np.array(names)[name_of],
    }
    columns = {
        **labels,
        first: share,
        "mcse": mcse,
        **columns,
        "method": np.where(exact.ravel(), "exact sum", "simulation"),
    }
    if (worst := (sums["failed"] + sums["inaccurate"]).max()) > _NOTABLE_SHARE:
        warn(
            f"Up to {worst:.2%} of a row's datasets have no reliable answer; "
            "see `failed` and `inaccurate`."
        )
    cells = cells.rename(columns={title: f"true_{title}" for title in columns})
    return cells.iloc[cell_of].reset_index(drop=True).assign(**columns)
