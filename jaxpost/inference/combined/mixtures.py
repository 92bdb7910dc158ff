"""Numerical posteriors under a mixture prior: a fit for each component, blended by evidence."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy

from jaxpost.core.status import Cause, has_numbers
from jaxpost.inference.combined.blended import BlendedSolution
from jaxpost.inference.log_posterior.loading import Loader
from jaxpost.inference.numerical import normaliser, revisits
from jaxpost.inference.numerical.pipeline import Fit, fit_numerically
from jaxpost.inference.numerical.refinement import MOST_FOR_QUADRATURE
from jaxpost.inference.numerical.solution import NumericalSolution
from jaxpost.inference.solution import ByName, Solution

# An error in the evidences moves the blend too, so grids, for which it is cheap, are made finer.
_GRID_MARGIN = 4


def blended(
    whole: Loader, parts: Sequence[tuple[Loader, np.ndarray]], causes: np.ndarray, method: str
) -> Solution:
    """The posteriors of `whole`, from a loader and the log-weights for each of its components."""
    on_grid = method in ("auto", "quadrature") and whole.space.size <= MOST_FOR_QUADRATURE
    tolerance = whole.tolerance / (_GRID_MARGIN if on_grid else 1)
    fits = [
        fit_numerically(dataclasses.replace(loader, tolerance=tolerance), causes, None, method)
        for loader, _ in parts
    ]
    log_weights = np.array([np.broadcast_to(weights, len(causes)) for _, weights in parts])

    def prior_log_mass() -> np.ndarray:
        masses = [np.broadcast_to(normaliser.prior_log_mass(fit), len(causes)) for fit in fits]
        return scipy.special.logsumexp(log_weights + masses, axis=0)

    return BlendedSolution(
        list(map(NumericalSolution, fits)),
        log_weights,
        np.array([fit.log_mass for fit in fits]),
        tolerance=whole.tolerance,
        mode=functools.partial(_highest_mode, whole, fits),
        prior_log_mass=prior_log_mass,
    )


def unsplit(whole: Loader, causes: np.ndarray, method: str) -> Solution:
    """One fit under a prior with too many components, which cannot be vouched for."""
    fit = fit_numerically(whole, causes, None, method)
    fit.causes[has_numbers(fit.causes)] = Cause.MANY_COMPONENTS
    return NumericalSolution(fit)


def _highest_mode(whole: Loader, fits: Sequence[Fit]) -> ByName:
    """Maximise the whole posterior from the mode under each component, and keep the highest."""
    evaluator, count = next(whole.plan.evaluators(bool)), len(whole.owners)
    points, highest = np.full((count, len(whole.space.basis)), np.nan), np.full(count, -np.inf)
    for group in (result.components for fit in fits for result in fit.results):
        point, log_density = revisits.modes(whole, evaluator, group)
        higher = log_density > highest[group.positions]
        places = group.positions[higher]
        points[places], highest[places] = point[higher], log_density[higher]
    return whole.space.unpack(points)
