"""Integrating to a tolerance: the cheapest integrator for all, and finer ones where it misses."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core import thresholds
from jaxpost.core.status import Cause
from jaxpost.core.trees import Static, take
from jaxpost.inference.diagnostics.components import Components
from jaxpost.inference.integrators import quadrature
from jaxpost.inference.integrators.base import Integral, Integrator
from jaxpost.inference.integrators.importance import Importance
from jaxpost.inference.integrators.laplace import Laplace
from jaxpost.inference.integrators.mcmc import Hamiltonian
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.prior_plan import Evaluator
from jaxpost.inference.numerical import marginals
from jaxpost.inference.numerical.marginals import Marginals
from jaxpost_kernels.arrays import logsumexp

MOST_FOR_QUADRATURE = max(quadrature.SCHEDULES)
_MOST_WORK = 3e10  # terms for one dataset, or about a minute of a core


class Result(NamedTuple):
    """The datasets that ended on one integrator. The arrays lead with them."""

    components: Components
    evaluator: Evaluator
    integrator: Integrator
    marginals: Marginals
    summary: np.ndarray
    log_mass: np.ndarray
    error: np.ndarray
    causes: np.ndarray

    def take(self, index: Any) -> "Result":
        """Some of the datasets."""
        components = self.components.take(index)
        return Result(components, self.evaluator, self.integrator, *take(self[3:], index))


def schedule(method: str, size: int, tolerance: float) -> Sequence[Integrator]:
    """The integrators to try in turn, for so many coordinates."""
    if method == "quadrature" or (method == "auto" and size <= MOST_FOR_QUADRATURE):
        too_coarse = (tolerance < 1e-3) + (tolerance < 2e-5 and size > 1)
        return quadrature.SCHEDULES[size][too_coarse:]
    sampling = Importance(heavy=False), Importance(heavy=True)
    return {
        "auto": (*sampling, Hamiltonian()),
        "importance": sampling,
        "mcmc": (Hamiltonian(),),
        "laplace": (Laplace(),),
    }[method]


def refine(
    posterior: LogPosterior,
    evaluator: Evaluator,
    components: Components,
    integrators: Sequence[Integrator],
    tolerance: float,
) -> Iterator[Result]:
    """Each dataset ends on the first integrator that meets the tolerance, or on the last one."""
    space = posterior.space
    for integrator, following in zip(integrators, [*integrators[1:], None], strict=True):
        integral = by_component(posterior, components, integrator, tolerance)
        log_masses = np.where(components.has_mass, integral.log_mass, -np.inf)
        log_mass = logsumexp(log_masses)
        weights = np.exp(log_masses - log_mass[:, None])
        error, undefined = (
            np.where(weights > 0, weights * each, 0).sum(axis=1)
            for each in (integral.error, integral.undefined)
        )
        error = np.where(np.isfinite(log_mass) & ~np.isnan(error), error, np.inf)
        causes = np.select(
            [undefined > thresholds.UNDEFINED_SHARE * tolerance, error > tolerance],
            [Cause.UNDEFINED_DENSITY, Cause.TOLERANCE_MISSED],
        )
        # A finer grid cannot mend a density that is not there.
        leniency = thresholds.FIRST_GRID_LENIENCY if integrator is integrators[0] else 1
        is_done = (error <= tolerance) | (undefined > leniency * tolerance)
        work = posterior.work * weights.shape[1]
        if following is None or work * following.nodes(space.size) > _MOST_WORK:
            is_done[:] = True
        if is_done.any():
            done = slice(None) if is_done.all() else is_done
            mixture = take(Marginals(integral.curves, weights), done)
            some = dataclasses.replace(components, profiles=None).take(done)
            summary = integral.summary[done, 0]
            if weights.shape[1] > 1:
                cost = 4 * mixture.curves.roots[0].size
                summary = map_batches(
                    marginals.summary, mixture, some.divergent, shared=Static(space), cost=cost
                )
            numbers = summary, log_mass[done], error[done], causes[done]
            yield Result(some, evaluator, integrator, mixture, *numbers)
        if is_done.all():
            return
        posterior, components = posterior.take(~is_done), components.take(~is_done)


def by_component(
    posterior: LogPosterior, components: Components, integrator: Integrator, tolerance: float
) -> Integral:
    """The integral of each component, with leaves shaped (datasets, components, ...)."""
    parts, shape = components.flattened(posterior, integrator.detail)
    return components.by_dataset(integrator.integrate(parts, shape, tolerance))
