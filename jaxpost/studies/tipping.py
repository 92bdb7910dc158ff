"""The values of a hyperparameter at which a decision flips."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.batch.devices import using
from jaxpost.batch.progress import tracked
from jaxpost.core.model import Model, Values
from jaxpost.core.space import Space
from jaxpost.core.status import warn_of
from jaxpost.io.checkpoint import Checkpoint, Folder
from jaxpost.priors import grids
from jaxpost.priors.named import DEFAULT
from jaxpost.results import tables
from jaxpost.results.calls import problem_of
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem, checked_prior
from jaxpost.results.solving import solve
from jaxpost.studies.arms import Arms
from jaxpost.studies.decision import Decision, Verdicts

_SCAN_POINTS, _BLOCK_POSTERIORS = 65, 2**20
_GEOMETRIC_FROM = 20.0
_CLOSE_CALL = 3.0  # how many times its own depth a dip may stop short of the level and be searched
_PRECISION = 1e-9


@dataclass(frozen=True, eq=False)
class Scan:
    """The curves behind a table of flips, kept in its `attrs` for `jp.plots.curves`."""

    values: np.ndarray
    probabilities: np.ndarray
    labels: pd.DataFrame
    flipping: np.ndarray
    level: float
    geometric: bool
    name: str
    event: str

    def __deepcopy__(self, _memo: Any) -> "Scan":
        return self  # pandas copies `attrs` at every operation


def tipping_points(
    model: Model,
    data: Any = None,
    *,
    decision: Decision,
    prior: Callable[[Any], Any],
    over: tuple[float, float],
    y: Any = None,
    by: Any = None,
    formula: str | None = None,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    device: Any = None,
    checkpoint: Folder = None,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """A row for each flip of a dataset's decision: `at`, and its `direction` as that grows.

    `prior` makes a prior from an array of values in the range `over`, using objects from
    `jp.priors`. `checkpoint` is a folder that lets a killed run resume. The rest is as in `fit`.

    >>> import jaxpost as jp
    >>> jp.tipping_points(
    ...     jp.Binomial(), y=[12], trials=30, decision=jp.Decision("p", above=0.2),
    ...     prior=lambda m: jp.priors.Beta(0.2 * m, 0.8 * m), over=(0.5, 500),
    ... ).round(4)
            at   direction status
    0  19.4679  go to stop     OK
    """
    if np.shape(over) != (2,) or not -np.inf < over[0] < over[1] < np.inf:
        raise ValueError(f"`over` is a finite range (low, high), not {over!r}.")
    if not callable(prior):
        raise TypeError("`prior` is a function of one value, as in lambda m: jp.priors.Beta(m, m).")
    with using(device):
        problem = problem_of(model, data, y, by, known, inputs, DEFAULT, method, tol, formula)
        decision = decision.traced(Space.of(problem.model, problem.free).shapes)
        priors = checkpoint and (prior, prior(np.array(over, float)))
        study = {"study": "tipping", "decision": decision, "prior": priors, "over": tuple(over)}
        kept = Checkpoint(checkpoint, study | problem.settings)
        return _table_of_flips(problem, decision, prior, over, kept)


def _table_of_flips(
    problem: Problem,
    decision: Decision,
    prior: Callable[[Any], Any],
    over: tuple[float, float],
    kept: Checkpoint,
) -> pd.DataFrame:
    def verdicts(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return kept.piece(at, lambda: _verdicts(problem, decision, prior, at)[:2])

    axes = problem.axes if decision.arms is None else Arms.of(problem.axes, decision.arms).axes
    geometric = over[0] > 0 and over[1] > _GEOMETRIC_FROM * over[0]
    values = np.geomspace(*over, _SCAN_POINTS) if geometric else np.linspace(*over, _SCAN_POINTS)
    # One more point just inside each end shows a dip in the first or the last step.
    values = np.insert(
        values, [1, -1], values[[0, -1]] + 1e-3 * (values[[1, -2]] - values[[0, -1]])
    )

    length = max(
        1,
        _BLOCK_POSTERIORS // math.prod(problem.data_shape) // (1 if decision.arms is None else 64),
    )
    parts = [
        verdicts(
            values[start : start + length].reshape(-1, *(1,) * len(problem.data_shape)),
        )
        for start in tracked(range(0, len(values), length), "Scanning")
    ]
    probabilities = np.concatenate([found for found, _ in parts]).reshape(len(values), -1)
    causes = np.concatenate([found for _, found in parts]).max(axis=0).ravel()
    warn_of(causes, "datasets", "Flips may be missing over part of their range.")

    def margins(at: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The probability less the level, for each value and its dataset or experiment."""
        order = np.argsort(units, kind="stable")
        turns = np.empty_like(units)
        turns[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
        tried = np.full((turns.max() + 1, axes.count), values[len(values) // 2])
        tried[turns, units] = at
        spread = _for_datasets(problem, decision, tried.reshape(-1, *axes.shape))
        return verdicts(spread)[0].reshape(tried.shape)[turns, units] - decision.level

    units, at, was_go = _flips(margins, values, probabilities - decision.level)
    columns = {
        "at": at,
        "direction": np.where(was_go, "go to stop", "stop to go"),
        "status": tables.status_column(causes[units]),
    }
    table = axes.table(columns, units)
    every = np.arange(len(causes))
    names = axes.table({"at": every}, every).drop(columns="at")
    name = next(iter(inspect.signature(prior).parameters), "value")
    table.attrs["scan"] = Scan(
        values, probabilities, names, units, decision.level, geometric, name, decision.event
    )
    return table


def _verdicts(
    problem: Problem, decision: Decision, prior: Callable[[Any], Any], values: np.ndarray
) -> Verdicts:
    made = checked_prior(prior(values), problem.model, problem.free)
    if grids.batch_shape(made) != values.shape:
        raise ValueError(
            "`prior` must put its argument, an array, into the hyperparameters of objects from "
            "jp.priors, as in lambda m: jp.priors.Beta(0.2 * m, 0.8 * m)."
        )
    problem = dataclasses.replace(problem, prior=made)
    return decision.verdicts(Posterior(problem, *solve(problem)))


def _for_datasets(problem: Problem, decision: Decision, values: np.ndarray) -> np.ndarray:
    """Both arms of an experiment get its value."""
    if decision.arms is None:
        return values
    arms = Arms.of(problem.axes, decision.arms)
    spread = np.full((len(values), *problem.data_shape), values.flat[0])
    spread[..., arms.first] = spread[..., arms.second] = values
    return spread


def _flips(
    margins: Callable[[np.ndarray, np.ndarray], np.ndarray], values: np.ndarray, scanned: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whose each flip is, where it lies, and whether the decision before it was go."""
    from scipy.optimize.elementwise import find_minimum, find_root

    go, known = scanned > 0, ~np.isnan(scanned)
    steps, units = np.nonzero((go[1:] != go[:-1]) & known[1:] & known[:-1])
    low, high, was_go = values[steps], values[steps + 1], go[steps, units]

    # Two flips can hide between neighbouring points, where the curve dips towards the level.
    size = abs(scanned)
    left, middle, right = size[:-2], size[1:-1], size[2:]
    dips = (middle < left) & (middle <= right) & (go[:-2] == go[1:-1]) & (go[2:] == go[1:-1])
    steps, near = np.nonzero(dips & (middle < _CLOSE_CALL * (left + right - 2 * middle)))
    if len(near):
        sign = np.where(go[steps, near], 1.0, -1.0)
        bracket = values[steps], values[steps + 1], values[steps + 2]
        dip = find_minimum(
            lambda at, own, sign: sign * margins(at, own),
            bracket,
            args=(near, sign),
            tolerances={"xrtol": 1e-6},
        )
        crosses = dip.f_x < 0
        units = np.concatenate([units, near[crosses], near[crosses]])
        low = np.concatenate([low, bracket[0][crosses], dip.x[crosses]])
        high = np.concatenate([high, dip.x[crosses], bracket[2][crosses]])
        was_go = np.concatenate([was_go, sign[crosses] > 0, sign[crosses] < 0])
    if not len(units):
        return units, low, was_go
    tolerances = {"xrtol": _PRECISION, "xatol": _PRECISION * np.diff(values).min()}
    root = find_root(margins, (low, high), args=(units,), tolerances=tolerances)
    # A numerical probability that is within its error of the level may change sides when redone.
    at = np.where(
        root.success, root.x, np.where(abs(root.f_bracket[0]) < abs(root.f_bracket[1]), low, high)
    )
    order = np.lexsort((at, units))
    return units[order], at[order], was_go[order]
