"""Handing a problem without a closed form to the numerical engines."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.data.datasets import Part, Rows
from jaxpost.data.statistics import Totals
from jaxpost.families.base import Conjugate
from jaxpost.inference.combined import mixtures
from jaxpost.inference.combined.stacked import StackedSolution
from jaxpost.inference.combined.subset import Subset, subset
from jaxpost.inference.derived.solution import JointSolution
from jaxpost.inference.log_posterior.loading import Loader
from jaxpost.inference.log_posterior.planning import plan
from jaxpost.inference.log_posterior.store import Store
from jaxpost.inference.numerical.pipeline import fit_numerically
from jaxpost.inference.numerical.solution import NumericalSolution
from jaxpost.inference.solution import Solution
from jaxpost.information.design import needed_by
from jaxpost.priors import named, splitting
from jaxpost.priors.bound import Prior
from jaxpost.priors.splitting import component_count, components
from jaxpost.results.problem import Problem, flattened


def solve_numerically(problem: Problem, shape: tuple[int, ...]) -> Solution:
    """The posteriors of that batch shape.

    A truncation that cuts nothing off is none, so the datasets with such a one are fitted apart.
    """
    untruncated = flattened(untruncated_datasets(problem), problem.data_shape, shape, flat=True)
    if untruncated.all() or not untruncated.any():
        return _of_one_model(problem, shape, bool(untruncated.all()), np.True_)

    def group(is_untruncated: bool) -> Solution:
        wanted = untruncated == is_untruncated
        return subset(_of_one_model(problem, shape, is_untruncated, wanted), np.flatnonzero(wanted))

    solvers = [functools.partial(group, False), functools.partial(group, True)]
    both = StackedSolution(solvers, np.bincount(untruncated))
    return Subset(both, np.argsort(np.argsort(untruncated, kind="stable")))


def untruncated_datasets(problem: Problem) -> np.ndarray:
    """By dataset: whether the model is truncated, but at limits that cut nothing off."""
    model, parts = problem.model, list[Any](problem.parts)
    if not model.is_truncated:
        return np.zeros(problem.axes.count, bool)

    def count_cuts(rows: Rows, _datasets: slice) -> Totals:
        return Totals.of(rows.grouping, model.cuts_off(rows.known, len(rows.y)))

    cuts = np.zeros(problem.axes.count)
    for part in parts:
        cuts[part.positions] += part.datasets.reduce(model, count_cuts).statistics.sums[0]
    return cuts == 0


def _of_one_model(
    problem: Problem, shape: tuple[int, ...], untruncated: bool, wanted: np.ndarray
) -> Solution:
    """The posteriors that are `wanted`. A mixture prior is fitted a component at a time."""
    loader = loader_of(problem, shape, untruncated)
    # Any cause will do to leave out the posteriors that are not wanted.
    causes = np.where(wanted, problem.reduced.causes[loader.owners], Cause.INVALID_INPUT)
    method = "auto" if problem.method == "exact" else problem.method
    is_bound = isinstance(problem.prior, Prior)
    densities = problem.prior.density if is_bound else loader.plan.laws

    def under(part: Any) -> Loader:
        if is_bound:
            own = dataclasses.replace(problem, prior=problem.prior.like(part))
            return loader_of(own, shape, untruncated)
        return dataclasses.replace(loader, plan=loader.plan._replace(laws=part))

    solution: Solution
    if (count := component_count(densities)) > splitting.MOST_COMPONENTS:
        solution = mixtures.unsplit(loader, causes, method)
    elif count > 1:
        parts = [(under(part), w) for part, w in components(densities, problem.powers[1])]
        solution = mixtures.blended(loader, parts, causes, method)
    else:
        # Theorems know nothing of powers.
        prior = problem.prior if problem.powers == (1, 1) else None
        solution = NumericalSolution(fit_numerically(loader, causes, prior, method))
    return solution if loader.space.elementwise else JointSolution(solution, problem.tolerance)


def loader_of(problem: Problem, shape: tuple[int, ...], untruncated: bool) -> Loader:
    """The problem as the numerical engines take it, with its truncation or without."""
    model = problem.model
    rows, reduced, known = _store(problem), problem.reduced, problem.known
    if untruncated:
        model = model.untruncated()
        known = list(needed_by(model, problem.model, dict.fromkeys(known)))
    how = plan(model, problem.prior, problem.free, lambda: rows.sample(known), problem.tolerance)
    for name in how.inputs:
        if (
            name in model.inputs
            and model.inputs[name].may_be_missing
            and np.all(np.isnan(problem.per_dataset.get(name, 0)))
        ):
            raise ValueError(
                f"The prior {named.describe(problem.prior)!r} depends on every unit's cut-off, "
                f"also where it failed first. Give `{name}`, or use the default prior."
            )
    pairs = zip(how.laws, problem.prior_objects, strict=True)
    laws = tuple(flattened(law, part.batch_shape, shape, flat=False) for law, part in pairs)
    owners = flattened(np.arange(len(reduced.causes)), problem.data_shape, shape, flat=True)
    space = Space.of(model, problem.free)
    how = how._replace(laws=laws)
    return Loader(rows, space, how, owners, problem.tolerance, problem.powers, untruncated)


def _store(problem: Problem) -> Store:
    model, parts = problem.model, list[Any](problem.parts)
    if isinstance(model, Conjugate):
        parts = [Part(part.datasets, part.positions).secured(model) for part in parts]
    return Store(model, tuple(parts), problem.reduced.observations)
