"""Pairing a problem's datasets with its prior, and handing them to an engine."""

import functools
import itertools
import math
from numbers import Real
from typing import Any

import jax
import numpy as np

from jaxpost.batch.memory import check_room
from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Values
from jaxpost.core.trees import take
from jaxpost.data.datasets import CHANGED_IN_PLACE
from jaxpost.data.streaming import StreamedPart
from jaxpost.families.base import Conjugate
from jaxpost.inference.combined.blended import BlendedSolution
from jaxpost.inference.combined.stacked import StackedSolution
from jaxpost.inference.exact import ExactSolution, restricted
from jaxpost.inference.solution import ByName, Solution
from jaxpost.priors import named
from jaxpost.priors.mixture import Mixture
from jaxpost.results.hyperparameters import check_against_labels
from jaxpost.results.numerical import solve_numerically
from jaxpost.results.problem import Problem, flattened, statistics_of

METHODS = ("auto", "exact", "quadrature", "importance", "mcmc", "laplace")
LEAST_TOLERANCE = 1e-6
BLOCK_DATASETS = 2**20


def solve(problem: Problem) -> tuple[Solution, tuple[int, ...]]:
    """The posteriors and their batch shape, which array hyperparameters may have widened."""
    if problem.method not in METHODS:
        raise unknown("method", problem.method, METHODS)
    if not (isinstance(problem.tolerance, Real) and problem.tolerance >= LEAST_TOLERANCE):
        raise ValueError(
            f"tol is in posterior sds, from {LEAST_TOLERANCE:g} up, not {problem.tolerance!r}."
        )
    laws = _conjugate_laws(problem) if problem.method in ("auto", "exact") else None
    if laws is None and problem.method == "exact":
        model, advice = problem.model, "Leave `method` out"
        if isinstance(model, Conjugate):
            advice = f"Use a prior's name, or {model.conjugate_to}"
        raise ValueError(
            f"{named.describe(problem.prior)} is not a conjugate prior for "
            f"{', '.join(problem.free)} in {model.name}, so there is no exact posterior. {advice}."
        )
    shape = _batch_shape(problem)
    return solve_numerically(problem, shape) if laws is None else _exact(
        problem, laws, shape
    ), shape


def is_exact(problem: Problem) -> bool:
    """Whether there is a closed form."""
    return _conjugate_laws(problem) is not None


def _conjugate_laws(problem: Problem) -> list[Any] | None:
    """The prior, or each component of a mixture, as a law and its batch shape."""
    model, prior, exponent = problem.model, problem.prior, problem.powers[1]
    if not isinstance(model, Conjugate) or (
        isinstance(prior, Mixture) and problem.powers != (1, 1)
    ):
        return None
    parts = prior.components if isinstance(prior, Mixture) else [prior]
    laws: list[Any] = [model.prior_law(part, problem.free) for part in parts]
    if None not in laws and exponent != 1:
        laws = [(raised := law.raised(exponent)) and (raised, shape) for law, shape in laws]
    return None if None in laws else laws


def _exact(problem: Problem, laws: list[Any], shape: tuple[int, ...]) -> Solution:
    model, reduced, count = problem.model, problem.reduced, math.prod(shape)
    assert isinstance(model, Conjugate)
    if problem.powers[0] != 1:
        reduced = reduced._replace(statistics=reduced.statistics.times(problem.powers[0]))
    reduced = flattened(reduced, problem.data_shape, shape, flat=True)
    log_likelihood = functools.partial(_log_likelihood, problem, shape=shape)

    def under(law: Any, span: slice = slice(None)) -> Solution:
        prior, own = take((flattened(law[0], law[1], shape, flat=False), reduced), span)
        likelihood = restricted(log_likelihood, span, count)
        return ExactSolution(model, problem.free, prior, own, likelihood)

    if isinstance(problem.prior, Mixture):
        return _blend_of_exact(problem, list(map(under, laws)), shape)
    if count <= 2 * BLOCK_DATASETS:
        return under(laws[0])
    edges = [*range(0, count, BLOCK_DATASETS), count]
    solvers = [
        functools.partial(under, laws[0], slice(*ends)) for ends in itertools.pairwise(edges)
    ]
    return StackedSolution(solvers, np.diff(edges))


def _batch_shape(problem: Problem) -> tuple[int, ...]:
    shapes = [part.batch_shape for part in problem.prior_objects]
    try:
        shape = np.broadcast_shapes(problem.data_shape, *shapes)
    except ValueError:
        raise ValueError(
            f"The prior's hyperparameters have shape {' and '.join(map(str, shapes))}, which does "
            f"not broadcast against the datasets' shape {problem.data_shape}."
        ) from None
    if problem.labels is not None:
        check_against_labels(problem, problem.labels, shape)
    check_room((*shape, 8), np.float64)  # refuses a batch that a stray axis has made absurd
    return shape


def _blend_of_exact(problem: Problem, parts: list[Solution], shape: tuple[int, ...]) -> Solution:
    mixture = problem.prior
    weights = np.array(flattened(mixture.weights, mixture.batch_shape, shape, flat=False))
    try:
        evidences = np.array([part.log_evidence() for part in parts])
    except ValueError as error:
        raise ValueError(f"A Mixture needs the evidence of each component. {error}") from None
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights)

    def mode() -> ByName:
        return solve_numerically(problem, shape).mode()

    return BlendedSolution(parts, log_weights, evidences, tolerance=0.0, mode=mode)


def _log_likelihood(problem: Problem, point: ByName, shape: tuple[int, ...]) -> np.ndarray:
    """Each posterior's log-likelihood at its point, from the rows themselves."""
    model, count = problem.model, math.prod(problem.data_shape)
    owners = flattened(np.arange(count), problem.data_shape, shape, flat=True)
    # One pass over the rows for each prior that a dataset was paired with.
    passes = np.argsort(owners, kind="stable").reshape(count, -1).T
    total, again = np.zeros(len(owners)), None
    for part in problem.parts:
        reduced = part.datasets.reduce(model, functools.partial(statistics_of, model))
        reduced = reduced.placed(part.positions, count)
        again = reduced if again is None else again.merge(reduced)
        for members in passes[:, part.positions]:
            found = part.datasets.total(model, _log_density, model, take(point, members))
            total[members] += found.statistics.sums[0]
    # A streamed file was merged in another order, and has its own check.
    streamed = any(isinstance(part, StreamedPart) for part in problem.parts)
    pairs = zip(jax.tree.leaves(again), jax.tree.leaves(problem.reduced), strict=True)
    differ = ((a, b) for a, b in pairs if not streamed and not np.array_equal(a, b))
    if not all(np.allclose(abs(a), abs(b), 1e-9, 0, equal_nan=True) for a, b in differ):
        raise ValueError(CHANGED_IN_PLACE)
    return total


def _log_density(model: Model, y: jax.Array, values: Values) -> jax.Array:
    return model.log_density(y, values)
