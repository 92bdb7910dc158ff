"""Estimating the error of the draws from a grid."""

import functools
from typing import NamedTuple

import numpy as np
import scipy

from jaxpost.batch.points import sobol_points
from jaxpost.core.space import Space
from jaxpost.core.trees import Static
from jaxpost.inference.integrators.base import values_at
from jaxpost.inference.integrators.conditionals import Conditionals
from jaxpost_kernels.arrays import Array, normal_cdf, xp
from jaxpost_kernels.curves import Curve

_LATTICE, _LINE, _WIDENING = np.linspace(-4.5, 4.5, 19), np.linspace(-5, 5, 201), 1.3
_CHECKED, _STEP_WIDTH = np.array([-1.96, -1, 0, 1, 1.96]), 0.4  # as normal scores


class Trial(NamedTuple):
    """Normal scores (coordinates, points) and their weights, at which draws are checked."""

    scores: Array
    weights: Array

    @staticmethod
    @functools.cache
    def of(size: int, points: int | None) -> "Trial":
        """So many Sobol points; or else a lattice, which is far smaller but needs smooth draws."""
        if points is None:
            scores = _LATTICE[np.indices((len(_LATTICE),) * size).reshape(size, -1)]
            weights = _normal_pdf(scores).prod(axis=0)
        else:
            scores = _WIDENING * scipy.special.ndtri(sobol_points(size, points))
            weights = (_normal_pdf(scores) / _normal_pdf(scores / _WIDENING)).prod(axis=0)
        return Trial(scores, weights / weights.sum())

    def mean(self, values: Array) -> Array:
        """The expectation of values (..., points)."""
        return (values * self.weights).sum(axis=-1)


class DrawError(NamedTuple):
    """Estimates for each posterior, in posterior sds."""

    of_parameters: Array
    at_edge: Array
    """What a hard edge of the density may add in a function that is steep there, such as a log.
    It is the area in doubt, as a shift of a normal's 95% limits."""

    @staticmethod
    def none(count: int) -> "DrawError":
        """The errors of so many samplers that are exact, or that have no check."""
        return DrawError(np.zeros(count), np.zeros(count))


def draw_error(shared: tuple[Static, Trial], draws: Conditionals, marginals: Curve) -> DrawError:
    """Check the draws of a batch of posteriors.

    The marginals come from other grids, and so check the whole construction. They cannot see a
    shift across a thin ridge, which is judged by how much it grows when slices are left out.
    """
    space, trial = shared[0].value, shared[1]
    free, coarse = draws.at(trial.scores), draws.halved().at(trial.scores)
    error = _marginal_error(space, free, trial, marginals)
    for pair in zip(draws.steps(free), draws.steps(coarse), strict=True):
        fine, other = (xp.arcsinh(steps / 2) for steps in pair)  # so that far points count little
        centred = fine - trial.mean(fine)[:, None]
        variance = trial.mean(centred**2)
        shift = xp.abs(trial.mean(other - fine)) / xp.sqrt(variance)
        stretch = xp.abs(trial.mean((other - fine) * centred)) / variance
        # Linear interpolation is four times as wrong at twice the step.
        error = xp.maximum(error, (shift + 2 * stretch) / 3)
    area = xp.maximum(draws.edge_area, marginals.edge_area[:, 1:].max(axis=1, initial=0.0))
    errors = error, area / _normal_pdf(_CHECKED[0])
    return DrawError(*(xp.nan_to_num(each, nan=np.inf) for each in errors))


def _marginal_error(space: Space, free: Array, trial: Trial, marginals: Curve) -> Array:
    """The largest shift of a quantile, seen in the mean of a smooth step that lies there."""
    scores = np.concatenate([_CHECKED - _STEP_WIDTH, _CHECKED, _CHECKED + _STEP_WIDTH, _LINE])
    quantiles = marginals.quantile(normal_cdf(scores))
    below, middles, above, line = xp.split(quantiles, len(_CHECKED) * np.arange(1, 4), axis=-1)
    widths = (above - below) / 2

    def standardised(points: Array) -> Array:
        return (points[..., None, :] - middles[..., None]) / widths[..., None]

    exact, z = Trial(_LINE, _normal_pdf(_LINE) / _normal_pdf(_LINE).sum()), standardised(line)
    gaps = trial.mean(normal_cdf(standardised(free))) - exact.mean(normal_cdf(z))
    shifts = gaps * widths / exact.mean(_normal_pdf(z))
    values, moved = values_at(space, middles), values_at(space, middles + shifts)
    unit = (values[..., -1:] - values[..., :1]) / 4
    return xp.where(xp.isinf(unit), 0.0, xp.abs(moved - values) / unit).max(axis=(-2, -1))


def _normal_pdf(z: Array) -> Array:
    return xp.exp(-z * z / 2) / np.sqrt(2 * np.pi)
