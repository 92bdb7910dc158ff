"""The curves behind the picture of one posterior."""

import numpy as np
import pandas as pd
from jax import Array, vmap

from jaxpost.core.space import element_names
from jaxpost.core.status import Cause, has_numbers
from jaxpost.engines.derived import DerivedSolution
from jaxpost.engines.solution import Solution
from jaxpost.engines.subset import subset
from jaxpost.results.problem import Problem
from jaxpost.results.solving import source_of
from jaxpost.targets.target import Target

_POINTS = 160
_LEVELS = np.array([0.002, 0.1, 0.5, 0.9, 0.998])


def curves(
    problem: Problem, solution: Solution, shape: tuple[int, ...], position: int
) -> pd.DataFrame:
    """Each marginal density; and the prior and the likelihood, with the rest at their medians."""
    if not has_numbers(cause := solution.causes[position]):
        raise ValueError(f"This dataset has no posterior. {Cause(cause).explanation}")
    alone = subset(solution, np.array([position]))
    found = {
        n: v.reshape(len(_LEVELS), -1) for n, v in alone.quantiles(_LEVELS, _LEVELS[::-1]).items()
    }
    tables, medians = [], np.concatenate([each[2] for each in found.values()])
    for name, (least, low, _, high, most) in found.items():
        own, domain = solution.shapes[name], problem.model.parameters.get(name)
        edges = np.linspace(
            np.maximum(least, 3 * low - 2 * high), np.minimum(most, 3 * high - 2 * low), _POINTS + 1
        )
        if domain is not None and domain.discrete:
            edges = np.floor(edges) - 0.5 + (np.arange(_POINTS + 1) > 0)[:, None]
        areas = alone.tails(name, edges.reshape(1, -1, *own))[0].reshape(edges.shape)
        for element, x, area in zip(element_names(name, own), edges.T, areas.T, strict=True):
            x, first = np.unique(x, return_index=True)
            tables.append(
                pd.DataFrame(
                    {
                        "parameter": element,
                        "x": (x[1:] + x[:-1]) / 2,
                        "posterior": np.diff(area[first]) / np.diff(x),
                    }
                )
            )
    table = pd.concat(tables, ignore_index=True).assign(prior=np.nan, likelihood=np.nan)
    if isinstance(solution, DerivedSolution):  # such a quantity has neither of its own
        return table
    moving = np.arange(len(tables)).repeat(list(map(len, tables)))[:, None] == np.arange(
        len(medians)
    )
    source = source_of(problem, shape)
    piece = source.piece(np.array([position]), next(source.plan.attempts(bool)))
    points = np.where(moving, table.x.to_numpy()[:, None], medians)
    for title, logs in zip(
        ("prior", "likelihood"),
        piece.for_survey.map(_at_points, points[None], nodes=len(points)),
        strict=True,
    ):
        table[title] = np.exp(
            logs[0] - pd.Series(logs[0]).groupby(table.parameter).transform("max")
        )
    return table


def _at_points(target: Target, points: Array) -> tuple[Array, Array]:
    space = target.frame.space
    settings = points[:, space.element_mask(space.discrete.names)].T
    free = vmap(space.unconstrain, 0, 1)(points) if space.size else settings[:0]
    return target.log_prior(free, settings) + 0 * points[:, 0], target.log_likelihood(
        free, settings
    )
