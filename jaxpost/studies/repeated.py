"""How a prior behaves in repeated use: coverage, and the probability of a decision."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpost.batch.devices import using
from jaxpost.batch.draws import checked_seed
from jaxpost.batch.progress import tracked
from jaxpost.core.model import Model, Values
from jaxpost.core.space import element_names
from jaxpost.core.status import has_numbers, warn
from jaxpost.io.checkpoint import Checkpoint, Folder
from jaxpost.priors.named import DEFAULT
from jaxpost.results.answers import equal_tails
from jaxpost.results.calls import problem_of
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import solve
from jaxpost.studies.by_arm import check_not_by_arm
from jaxpost.studies.decision import Decision
from jaxpost.studies.prior_axis import axes_of_arms
from jaxpost.studies.replicates import Batch, Study

DEFAULT_REPS = 10_000
_NOTABLE_SHARE, _CELL_VALUES = 1e-9, 2**16

Measure = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From true values (cells, arms, elements) to arrays ([cells,] rows of the result, datasets)."""


class _Settings(NamedTuple):
    question: Any
    priors: Any
    reps: int
    seed: int | None
    method: str
    tol: float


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
    device: Any = None,
    checkpoint: Folder = None,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """How often equal-tailed intervals hold the truth, by true value, n, prior and parameter.

    Args:
        truth: A value, or a list of them, for each free parameter. Every combination is studied.
        n: The observations in a dataset, or a list of such numbers.
        priors: As in `sweep`. Every prior sees the same datasets.
        reps: The datasets to simulate for each row, unless an exact sum over a count serves.
        checkpoint: A folder for the finished pieces, from which a killed run resumes.
        **known: Inputs and fixed parameters: one value, or an array with a row per observation.

    The shares `coverage`, `below` (the truth lies below the interval), `above` and `failed` (there
    is no posterior) add up to 1. `width`, `bias` and `median_bias` are means over the rest.

    >>> import jaxpost as jp
    >>> print(jp.coverage(jp.Binomial(), truth={"p": 0.01}, n=1, trials=20).coverage.round(6)[0])
    0.983141
    """
    equal_tails(level)
    study = Study.of(model, truth, n, known, inputs)
    names = [e for name, d in study.space.items for e in element_names(name, d.shape)]

    def measure(posterior: Posterior) -> tuple[Measure, np.ndarray]:
        mean = _by_element(posterior.mean())
        limits = posterior.quantile([(1 - level) / 2, 0.5, (1 + level) / 2])
        ends = [{name: v[:, k] for name, v in limits.items()} for k in range(3)]
        lower, median, upper = map(_by_element, ends)

        def at(truth: np.ndarray) -> dict[str, np.ndarray]:
            true = truth[:, 0, :, None]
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

    settings = _Settings(("coverage", level), priors, reps, seed, method, tol)
    with using(device):
        table = _run(study, settings, measure, names, checkpoint)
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
    device: Any = None,
    checkpoint: Folder = None,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """The `probability` that a decision is go: a row per true value, n and prior.

    The arguments are those of `coverage`. A dataset without a posterior is no go, and counts in
    `failed`. For a decision between two arms, each true value is a pair (A, B), and `n`, an
    input or a prior may be `jp.by_arm(A=..., B=...)`.
    """
    if decision.arms is not None:
        check_not_by_arm(decision.arms, n, {**known, **(inputs or {})}, priors)
    study = Study.of(model, truth, n, known, inputs, decision.arms)
    rule = decision.traced(study.space.shapes)

    def measure(*arms: Posterior) -> tuple[Measure, np.ndarray]:
        probability, causes, _ = rule.verdicts(*arms) if rule.arms is None else rule.between(*arms)
        return lambda _: {"probability": probability[None] > rule.level}, causes

    settings = _Settings(rule, priors, reps, seed, method, tol)
    with using(device):
        return _run(study, settings, measure, [""], checkpoint).drop(
            columns=["parameter", "solved"]
        )


def _by_element(values: Mapping[str, np.ndarray]) -> np.ndarray:
    """(elements, datasets). With the datasets last, NumPy's loops are long ones."""
    return np.array([row for v in values.values() for row in v.reshape(len(v), -1).T])


def _run(
    study: Study,
    settings: _Settings,
    measure: Callable[..., tuple[Measure, np.ndarray]],
    names: Sequence[str],
    checkpoint: Folder,
) -> pd.DataFrame:
    """The weighted means of a measure. Its first entry is the share with a Monte Carlo error."""
    cells, reps, arms = study.cells, settings.reps, getattr(settings.question, "arms", None)
    axes = axes_of_arms(settings.priors, arms, study.experiments[0].model, study.space.names)
    axis = axes[0]
    priors = axis if all(each is axis for each in axes) else axes
    kept = Checkpoint(checkpoint, study.settings | settings._replace(priors=priors)._asdict())
    seed = int(kept.piece("seed", lambda: np.uint64(checked_seed(settings.seed))))

    def piece(make: Callable[[], Batch]) -> tuple[Any, Any, dict[str, np.ndarray]]:
        batch = make()
        problems = [
            problem_of(model, None, y, None, {}, known, DEFAULT, settings.method, settings.tol)
            for model, y, known in batch.arms
        ]
        totals: dict[str, np.ndarray] = {}
        truths = study.truths[np.array(batch.cells) // len(study.sizes)]
        for k, of_arms in enumerate(zip(*(each.blocks(1, 0) for each in axes), strict=True)):
            at, causes = measure(*map(_posterior, problems, of_arms))
            length = max(1, _CELL_VALUES // (len(causes) * len(names)))
            for start in range(0, len(truths), length):
                some = truths[start : start + length]
                for title, total in _totals(at, some, causes, batch.weights(some)).items():
                    whole = totals.setdefault(title, np.zeros((len(truths), *shape[1:])))
                    whole[start : start + length, k] = total
        return np.array(batch.cells), batch.exact, totals

    shape = len(cells), len(axis.labels), len(names)
    sums: dict[str, np.ndarray] = {}
    exact = np.zeros(shape, bool)
    for number, make in tracked(list(enumerate(study.batches(reps, seed))), "Fitting replicates"):
        covered, is_exact, totals = kept.piece(number, functools.partial(piece, make))
        exact[covered] = is_exact
        for title, total in totals.items():
            with np.errstate(invalid="ignore"):
                sums.setdefault(title, np.zeros(shape))[covered] += total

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


def _posterior(problem: Problem, prior: Any) -> Posterior:
    """Without the warning of `fit`, since the table counts the failures."""
    problem = dataclasses.replace(problem, prior=prior)
    return Posterior(problem, *solve(problem))


@np.errstate(invalid="ignore")
def _totals(
    at: Measure, truth: np.ndarray, causes: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """The weighted sums of a measure over the datasets that have a posterior."""
    solved = has_numbers(causes)
    flags = {"failed": ~solved, "inaccurate": solved & (causes > 0), "solved": solved}
    counted = (solved & (weights > 0))[:, None]
    found = {t: v if counted.all() else np.where(counted, v, 0) for t, v in at(truth).items()}
    return {title: np.vecdot(v, weights[:, None]) for title, v in (found | flags).items()}
