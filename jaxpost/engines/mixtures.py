"""Numerical posteriors under a mixture prior: a fit for each component, blended by evidence."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy

from jaxpost.core.status import Cause, has_numbers
from jaxpost.engines import revisits
from jaxpost.engines.blended import BlendedSolution
from jaxpost.engines.integrals import Integrals
from jaxpost.engines.ladder import MOST_FOR_QUADRATURE
from jaxpost.engines.numerical import NumericalSolution
from jaxpost.engines.solution import ByName, Solution
from jaxpost.targets.source import Source

MOST_COMPONENTS = 256

# An error in the evidences moves the blend too, so grids, for which it is cheap, are made finer.
_GRID_MARGIN = 4


def blended(
    whole: Source, parts: Sequence[tuple[Source, np.ndarray]], causes: np.ndarray, method: str
) -> Solution:
    """The posteriors of `whole`, from a source and the log-weights for each of its components."""
    on_grid = method in ("auto", "quadrature") and whole.space.size <= MOST_FOR_QUADRATURE
    tolerance = whole.tolerance / (_GRID_MARGIN if on_grid else 1)
    fits = [
        Integrals(dataclasses.replace(source, tolerance=tolerance), causes, None, method)
        for source, _ in parts
    ]
    log_weights = np.array([np.broadcast_to(weights, len(causes)) for _, weights in parts])

    def prior_log_mass() -> np.ndarray:
        masses = [np.broadcast_to(fit.prior_log_mass(), len(causes)) for fit in fits]
        return scipy.special.logsumexp(log_weights + masses, axis=0)

    return BlendedSolution(
        list(map(NumericalSolution, fits)),
        log_weights,
        np.array([fit.log_mass for fit in fits]),
        tolerance=whole.tolerance,
        mode=functools.partial(_highest_mode, whole, fits),
        prior_log_mass=prior_log_mass,
    )


def unsplit(whole: Source, causes: np.ndarray, method: str) -> Solution:
    """One fit under a prior with too many components, which cannot be vouched for."""
    fit = Integrals(whole, causes, None, method)
    fit.causes[has_numbers(fit.causes)] = Cause.MANY_COMPONENTS
    return NumericalSolution(fit)


def _highest_mode(whole: Source, fits: Sequence[Integrals]) -> ByName:
    """Maximise the whole posterior from the peak under each component, and keep the highest."""
    attempt, count = next(whole.plan.attempts(bool)), len(whole.owners)
    points, heights = np.full((count, len(whole.space.basis)), np.nan), np.full(count, -np.inf)
    for group in (result.components for fit in fits for result in fit.results):
        point, height = revisits.modes(whole, attempt, group)
        higher = height > heights[group.positions]
        places = group.positions[higher]
        points[places], heights[places] = point[higher], height[higher]
    return whole.space.unpack(points)
