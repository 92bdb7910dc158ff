"""How summaries move with the hyperparameters, and with powers of the prior and the likelihood."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.batch.devices import using
from jaxpost.batch.progress import tracked
from jaxpost.core.model import Model, Values
from jaxpost.core.space import Space, element_names
from jaxpost.core.status import Status, warn
from jaxpost.inference.numerical.refinement import MOST_FOR_QUADRATURE
from jaxpost.priors import grids
from jaxpost.priors.named import DEFAULT
from jaxpost.results.calls import problem_of
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import is_exact, solve

_SUMMARIES = ["mean", "sd", "median", "lower", "upper"]
# A step must be large beside the error of the posteriors whose difference is taken.
_EXACT_STEP, _GRID_STEP, _SAMPLED_STEP = 1e-4, 0.02, 0.1
_GRID_TOLERANCE = 1e-4

Change = tuple[str, Problem, Problem, Any]
"""A name, the problem a step down and a step up, and the distance between them."""


def sensitivity(
    model: Model,
    data: Any = None,
    *,
    y: Any = None,
    by: Any = None,
    formula: str | None = None,
    prior: Any = DEFAULT,
    level: float = 0.95,
    device: Any = None,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """Derivatives of each summary, in a row per dataset, parameter and what is `changed`.

    That is each hyperparameter; "prior power", the α in prior^α at 1; and "likelihood power". The
    power of a flat prior changes nothing. `in_sds` is the median's derivative over the posterior
    sd. A summary that does not exist has the derivative NaN. The arguments are those of `fit`.
    """
    with using(device):
        return _derivatives(
            problem_of(
                model, data, y, by, known, inputs, prior, "auto", DEFAULT_TOLERANCE, formula
            ),
            level,
        )


def _derivatives(problem: Problem, level: float) -> pd.DataFrame:
    on_grid = Space.of(problem.model, problem.free).size <= MOST_FOR_QUADRATURE
    centre = Posterior(problem, *solve(problem))
    base, step = centre.summary(level), _GRID_STEP if on_grid else _SAMPLED_STEP
    if on_grid and Space.of(problem.model, problem.free).elementwise:
        problem = dataclasses.replace(problem, tolerance=_GRID_TOLERANCE)
    changes = list(_of_hyperparameters(problem, _EXACT_STEP if centre.method == "exact" else step))
    for name, axis in (("prior power", np.array([0, 1])), ("likelihood power", np.array([1, 0]))):
        size = (
            _EXACT_STEP if is_exact(dataclasses.replace(problem, powers=tuple(1 + axis))) else step
        )
        down, up = (
            dataclasses.replace(problem, powers=tuple(1 + side * size * axis)) for side in (-1, 1)
        )
        changes.append((name, down, up, 2 * size))

    found, unit = [], base.sd.where(np.isfinite(base.sd), (base.upper - base.lower) / 4)
    for name, down, up, distance in tracked(changes, "Differentiating"):
        low, high = (Posterior(each, *solve(each)).summary(level) for each in (down, up))
        distance = (
            np.broadcast_to(distance, centre.batch_shape)
            .ravel()
            .repeat(len(base) // centre.causes.size)
        )
        table = base.drop(columns=[*_SUMMARIES, "status"]).assign(changed=name)
        with np.errstate(all="ignore"):
            slopes = (high[_SUMMARIES] - low[_SUMMARIES]).div(distance, axis=0)
        table[_SUMMARIES] = slopes.where(np.isfinite(base[_SUMMARIES]) & np.isfinite(slopes))
        status = base.status.where(
            base.status != Status.OK, low.status.where(low.status != Status.OK, high.status)
        )
        found.append(table.assign(in_sds=table["median"] / unit, status=status))
    whole = pd.concat(found).sort_index(kind="stable").reset_index(drop=True)
    if bad := np.count_nonzero(whole.status != Status.OK):
        warn(f"{bad:,} of {len(whole):,} rows have no reliable answer; see their status.")
    return whole


def _of_hyperparameters(problem: Problem, step: float) -> Iterator[Change]:
    values, shape = grids.hyperparameters(problem.prior), grids.batch_shape(problem.prior)
    for name, value in values.items():
        own = value.shape[len(shape) :]
        if len(own) > 1 or np.isinf(value).any():  # a matrix, or a limit that has been reached
            continue
        is_place = name.rpartition(".")[2].startswith("mean")
        for element, at in zip(element_names(name, own), np.ndindex(own), strict=True):
            current = value[(..., *at)]
            # A mean moves in units of its own sd, and a shape or a rate of 0 only upwards.
            spread = (
                values.get(name.replace("mean", "sd"), np.maximum(abs(current), 1))
                if is_place
                else current
            )
            size = step * np.where((spread > 0) & np.isfinite(spread), spread, 0.01)
            ends = [value.copy(), value.copy()]
            ends[0][(..., *at)] = current - size * (is_place | (current > 0))
            ends[1][(..., *at)] = current + size
            priors = [
                grids.rebuilt(problem.prior, list({**values, name: end}.values())) for end in ends
            ]
            low, high = (grids.hyperparameters(each)[name][(..., *at)] for each in priors)
            yield (
                element,
                *(dataclasses.replace(problem, prior=each) for each in priors),
                high - low,
            )  # type: ignore[misc]
