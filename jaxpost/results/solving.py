"""Pairing a problem's datasets with its prior, and handing them to an engine."""

import functools
import math

import jax
import numpy as np
import pandas as pd

from jaxpost.batch.chunks import allocate
from jaxpost.core.model import Values
from jaxpost.core.trees import Static, take
from jaxpost.engines.exact import ExactSolution
from jaxpost.engines.solution import ByName, Solution
from jaxpost.priors import named
from jaxpost.results.problem import Problem, flattened

METHODS = ("auto", "exact")


def solve(problem: Problem) -> tuple[Solution, tuple[int, ...]]:
    """The posteriors and their batch shape, which array hyperparameters may have widened."""
    found = problem.model.prior_law(problem.prior, problem.free)
    if found is None:
        raise NotImplementedError(
            f"{named.describe(problem.prior)} is not a conjugate prior for "
            f"{', '.join(problem.free)} in {problem.model.name}. "
            f"Use a prior's name, or {problem.model.conjugate_to}."
        )
    law, prior_shape = found
    try:
        shape = np.broadcast_shapes(problem.data_shape, prior_shape)
    except ValueError:
        raise ValueError(
            f"The prior's hyperparameters have shape {prior_shape}, which does not broadcast "
            f"against the datasets' shape {problem.data_shape}."
        ) from None
    if problem.labels is not None:
        _check_against_labels(problem, problem.labels, shape)
    allocate((*shape, 8))  # refuses a batch that a stray axis has made absurd
    reduced = flattened(problem.reduced, problem.data_shape, shape, flat=True)
    prior = flattened(law, prior_shape, shape, flat=False)
    log_likelihood = functools.partial(_log_likelihood, problem, shape=shape)
    return ExactSolution(problem.model, problem.free, prior, reduced, log_likelihood), shape


def _check_against_labels(problem: Problem, labels: pd.Index, shape: tuple[int, ...]) -> None:
    if shape[-1] != len(labels):
        raise ValueError("With `by`, a hyperparameter's last axis is the labels: write it (P, 1).")
    for index in (index for part in problem.prior_objects for index in part.indexes):
        if list(index) != list(labels):
            raise ValueError(
                "A hyperparameter is a Series whose index is not the datasets' sorted labels. "
                "Reindex it, or pass its values."
            )


def _log_likelihood(problem: Problem, point: ByName, shape: tuple[int, ...]) -> np.ndarray:
    """Each posterior's log-likelihood at its point, from the rows themselves."""
    model, count = problem.model, math.prod(problem.data_shape)
    owners = flattened(np.arange(count), problem.data_shape, shape, flat=True)
    # One pass over the rows for each prior that a dataset was paired with.
    passes = np.argsort(owners, kind="stable").reshape(count, -1).T
    total, again = np.zeros(len(owners)), None
    for part in problem.parts:
        reduced = part.datasets.reduce(model, lambda rows, _: model.statistics(rows))
        reduced = reduced.placed(part.positions, count)
        again = reduced if again is None else again.merge(reduced)
        for members in passes[:, part.positions]:
            found = part.datasets.total(model, _log_density, Static(model), take(point, members))
            total[members] += found.statistics.sums[0]
    pairs = zip(jax.tree.leaves(again), jax.tree.leaves(problem.reduced), strict=True)
    if not all(np.allclose(abs(a), abs(b), 1e-9, 0, equal_nan=True) for a, b in pairs):
        raise ValueError("The data were changed in place after the fit; fit them again.")
    return total


def _log_density(model: Static, y: jax.Array, values: Values) -> jax.Array:
    return model.value.log_density(y, values)
