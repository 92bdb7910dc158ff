"""The numerical path from rows to integrals.

For each way to evaluate the prior, cheapest first, and for each batch of the datasets that still
need it: load the log-posteriors, diagnose their modes and tails, and integrate those that exist.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxpost.core.space import Space
from jaxpost.core.status import Cause, warn_of
from jaxpost.inference.diagnostics.components import Components
from jaxpost.inference.diagnostics.diagnosis import diagnose
from jaxpost.inference.integrators.base import Integrator
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.density import Lanes
from jaxpost.inference.log_posterior.loading import Batch, Loader
from jaxpost.inference.log_posterior.prior_plan import Evaluator
from jaxpost.inference.numerical.refinement import MOST_FOR_QUADRATURE, Result, refine, schedule
from jaxpost.inference.numerical.reweighting import reweighted
from jaxpost.inference.solution import SEE_PROBLEMS
from jaxpost_kernels.arrays import Array, logsumexp, xp
from jaxpost_kernels.newton import FLOOR

MOST_COORDINATES = 100
_MOST_VALUES, _MOST_VALUES_ALONE = 1024, 2**20  # of discrete parameters, with others and without
_UNDEFINED = (Cause.UNDEFINED_DENSITY, Cause.NOTHING_FINITE)
_KEPT_CURVE_BYTES = 2**26  # a summary needs no curves, and other questions compute them again


@dataclass
class Fit:
    """What has been found so far. The arrays lead with the posteriors."""

    loader: Loader
    integrators: Sequence[Integrator]
    discrete: np.ndarray
    """(values, elements): every value of the discrete parameters."""
    causes: np.ndarray
    log_mass: np.ndarray
    error: np.ndarray
    weights: np.ndarray
    """(posteriors, values): the probability of each value of the discrete parameters."""
    results: list[Result] = field(default_factory=list)
    postponed: list[tuple[Evaluator, Components]] = field(default_factory=list)
    """Built-in regressions, whose modes need no integral. `finish` integrates them."""
    has_exact_modes: bool = False
    was_probed: bool = False
    """Whether any posterior lacked a theorem on its propriety and moments."""
    curve_bytes: int = 0

    def add(self, result: Result) -> None:
        """Record the integrals of some posteriors."""
        at = result.components.positions
        self.causes[at] = np.where(self.causes[at] > 0, self.causes[at], result.causes)
        self.log_mass[at], self.error[at] = result.log_mass, result.error
        if self.discrete.size:
            self.weights[at] = result.marginals.weights
        self.results.append(result)

    def results_among(self, mask: np.ndarray) -> list[Result]:
        """The results of the posteriors under a mask."""
        pairs = ((result, mask[result.components.positions]) for result in self.results)
        return [result.take(kept) for result, kept in pairs if kept.any()]


@np.errstate(all="ignore")
def fit_numerically(loader: Loader, causes: np.ndarray, prior: Any, method: str) -> Fit:
    """Fit the posteriors that have no cause yet. Theorems are looked up by the `prior`'s name."""
    fit = _empty_fit(loader, causes, method)
    evaluators = loader.plan.evaluators(lambda: _mendable(fit, thorough=False).any())
    for number, evaluator in enumerate(evaluators):
        wanted = _mendable(fit, thorough=evaluator.thorough) if number else fit.causes == 0
        fit.log_mass[wanted] = fit.error[wanted] = fit.weights[wanted] = np.nan
        fit.results = fit.results_among(~wanted)
        if not number and fit.integrators and not fit.discrete.size:
            for result in reweighted(loader, evaluator, fit.integrators[0], wanted.copy()):
                fit.add(result)
                fit.was_probed, wanted[result.components.positions] = True, False
        for positions in loader.batches(np.flatnonzero(wanted), len(fit.discrete)):
            batch = loader.load(positions, evaluator)
            if fit.integrators:
                _diagnose_and_integrate(fit, positions, batch, prior)
            else:
                _sum_over_values(fit, positions, batch)
    return fit


@np.errstate(all="ignore")
def finish(fit: Fit) -> Fit:
    """Integrate what was postponed, and warn of what that newly finds."""
    before = fit.causes.copy() if fit.postponed else None
    while fit.postponed:
        evaluator, group = fit.postponed[-1]
        _integrate(fit, fit.loader.load(group.positions, evaluator).posterior, evaluator, group)
        fit.postponed.pop()
    if before is not None and (before != fit.causes).any():
        warn_of(fit.causes, "datasets", SEE_PROBLEMS)
    return fit


def is_within_limits(space: Space) -> bool:
    """Whether there are few enough coordinates, and few enough values of discrete parameters."""
    return space.size <= MOST_COORDINATES and space.discrete_values(_most_values(space)) is not None


def _most_values(space: Space) -> int:
    return _MOST_VALUES if space.size else _MOST_VALUES_ALONE


def _diagnose_and_integrate(fit: Fit, positions: np.ndarray, batch: Batch, prior: Any) -> None:
    diagnosis = diagnose(batch, prior, fit.discrete, is_proper=fit.loader.is_surely_proper)
    fit.causes[positions], fit.has_exact_modes = diagnosis.causes, diagnosis.has_exact_modes
    fit.was_probed |= not diagnosis.by_theorem
    for group in diagnosis.groups:
        placed = dataclasses.replace(group, positions=positions[group.positions])
        if diagnosis.has_exact_modes:
            fit.postponed.append((batch.evaluator, placed))
            continue
        index = slice(None) if len(group.positions) == len(positions) else group.positions
        _integrate(fit, batch.posterior.take(index), batch.evaluator, placed)


def _integrate(fit: Fit, posterior: LogPosterior, evaluator: Evaluator, group: Components) -> None:
    for result in refine(posterior, evaluator, group, fit.integrators, fit.loader.tolerance):
        fit.curve_bytes += result.marginals.curves.roots.nbytes
        if fit.curve_bytes > _KEPT_CURVE_BYTES:
            result = result._replace(marginals=result.marginals._replace(curves=None))  # type: ignore[arg-type]
        fit.add(result)


def _sum_over_values(fit: Fit, positions: np.ndarray, batch: Batch) -> None:
    """Without continuous parameters, the posterior is a finite sum."""
    count = len(fit.discrete)
    logs = batch.posterior.map(_at_values, nodes=count, shared=(fit.discrete.T,))
    is_lost = ~(logs.max(axis=1) > FLOOR)
    causes = np.where(batch.causes > 0, batch.causes, is_lost * Cause.NOTHING_FINITE)
    fit.causes[positions], at, logs = causes, positions[causes == 0], logs[causes == 0]
    fit.log_mass[at], fit.error[at] = logsumexp(logs), 0.0
    fit.weights[at] = np.exp(logs - fit.log_mass[at, None])


def _at_values(posterior: LogPosterior, values: Array) -> Array:
    return posterior.evaluate(
        Lanes.log_density, xp.broadcast_to(values, (len(posterior), *values.shape))
    )


def _mendable(fit: Fit, *, thorough: bool) -> np.ndarray:
    """The posteriors that another way to evaluate the prior or the windows may help."""
    causes = _UNDEFINED if thorough else (*_UNDEFINED, Cause.LOST, Cause.UNCLEAR_TAIL)
    return np.isin(fit.causes, causes)


def _empty_fit(loader: Loader, causes: np.ndarray, method: str) -> Fit:
    space, count = loader.space, len(causes)
    discrete = _discrete_values(space, method)
    return Fit(
        loader,
        schedule(method, space.size, loader.tolerance) if space.size else (),
        discrete,
        causes=np.where(causes > 0, causes, loader.plan.cause).astype(np.int8),
        log_mass=np.full(count, np.nan),
        error=np.full(count, np.nan),
        weights=np.full((count, len(discrete) if discrete.size else 0), np.nan),
    )


def _discrete_values(space: Space, method: str) -> np.ndarray:
    """Every value of the discrete parameters. It raises if the method cannot take this space."""
    most = MOST_FOR_QUADRATURE if method == "quadrature" else MOST_COORDINATES
    if space.size > most:
        raise ValueError(
            f"method={method!r} takes up to {most} continuous parameter values, "
            f"and this model has {space.size} free."
        )
    most = _most_values(space)
    values = space.discrete_values(most)
    if values is None:
        raise ValueError(
            f"The posterior sums over every value of {', '.join(space.discrete.names)}, and there "
            f"are more than {most:,}. Bound them, as with jp.integers(low, high)."
        )
    return values
