"""Which parameters only shift or rescale the outcome, read from the score by autodiff.

A shift has the score m·∂log p/∂y and a rescaling has m·(1 + y·∂log p/∂y), with m free of y. Both
are identities in y, so a regression over a few outcomes decides them and gives m.
"""

from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core import thresholds
from jaxpost.core.space import Space
from jaxpost.core.trees import Static, take
from jaxpost.information.design import Design
from jaxpost.information.expected import weighted_total
from jaxpost.information.probes import far_points, landmarks, near_points
from jaxpost.information.search import Chart, find_peak
from jaxpost.information.site import Site
from jaxpost.information.sites import Sites
from jaxpost.information.sums import outer_sum
from jaxpost_kernels.arrays import Array, held_constant, xp

_OFFSETS = np.array([-2.9, -2.1, -1.3, -0.7, -0.3, 0.4, 0.9, 1.6, 2.4, 3.3])
_NO_ACTION = 1e-250  # a sum of squared scores so small that underflow has had a part in it
_NEAR_PROBES, _FAR_PROBES = 8, 192
_SANE_SPREAD = 1e15  # beyond this factor from 1, a density's own arithmetic cannot be trusted

Action = Literal["shift", "rescale"]


class Fits(NamedTuple):
    """Sums over rows. Misfits are squared relative residuals, by coordinate."""

    shift_misfit: Array
    rescale_misfit: Array
    affine_misfit: Array
    """For a shift and a rescaling together, as by a scale about a location."""
    shift_gram: Array
    """Σ m mᵀ."""
    rescale_gram: Array
    shift: Array
    """Σ m."""
    stretch: Array
    """Σ of the rescaling's m in the affine fit."""
    stretch_squared: Array
    rows: Array

    def of(self, action: Action) -> tuple[Array, Array]:
        """Σ m mᵀ and the misfit, for a shift or for a rescaling."""
        if action == "shift":
            return self.shift_gram, self.shift_misfit
        return self.rescale_gram, self.rescale_misfit


class Symmetry(NamedTuple):
    """Masks over the coordinates of the parameters that were examined."""

    shifts: np.ndarray
    rescales: np.ndarray
    affine: np.ndarray
    points: np.ndarray
    fits: Fits | None
    """The regressions of the scores at each of `points`."""

    @property
    def block(self) -> np.ndarray:
        """The location block of the default prior."""
        return self.shifts if self.shifts.any() else self.rescales


def find_symmetry(design: Design, over: tuple[str, ...]) -> Symmetry:
    """Test the identities on every row: near the origin, then with the candidates far from it."""
    space, inner = design.space, Space.of(design.model, over).continuous
    none = np.zeros(inner.size, bool)

    def fit_at(points: np.ndarray) -> tuple[np.ndarray, Fits | None]:
        fits = map_batches(_fits_at, points, shared=(design, Static(over)), cost=design.cost)
        usable = np.isfinite(fits.affine_misfit).all(axis=1) if fits else slice(0)
        return points[usable], take(fits, usable)

    def holding(fits: Fits, tolerance: float) -> np.ndarray:
        misfits = np.stack([fits.shift_misfit, fits.rescale_misfit, fits.affine_misfit])
        return (misfits < tolerance * fits.rows[:, None]).all(axis=1)

    points, near = fit_at(
        np.concatenate([near_points(space, _NEAR_PROBES, reach=r) for r in (1, 0.01)])
    )
    if near is None:
        return Symmetry(none, none, none, points, None)
    holds = holding(near, thresholds.EXACT_SYMMETRY)
    # Shape parameters stay where they are: at extreme values their rounding would hide the rest.
    roaming = ~space.element_mask(set(np.array(inner.owners)[~holds[2]]))
    far_away, far = fit_at(far_points(space, _FAR_PROBES, landmarks(design), roaming))
    assert far is not None
    shifts, rescales, affine = holds & holding(far, thresholds.BROKEN_SYMMETRY)
    both = jax.tree.map(lambda *parts: np.concatenate(parts), near, far)
    if not len(both.rows):
        raise ValueError(f"{design.model.name} could not be differentiated at any trial point.")
    # A parameter that does nothing at any of the points satisfies every identity.
    acts = (np.diagonal(both.shift_gram + both.rescale_gram, axis1=1, axis2=2) > 0).any(axis=0)
    shifts, rescales = (moved & (moved & acts).any() for moved in (shifts, rescales))
    return Symmetry(shifts, rescales, affine & acts, np.concatenate([points, far_away]), both)


def fits(design: Design, theta: Array, over: tuple[str, ...]) -> Fits | None:
    """The regressions at (points, elements), or None for outcomes that cannot be shifted."""
    return design.fold(theta, over, _fit_sites, weighted_total)


def _fits_at(shared: tuple[Design, Static], theta: Array) -> Fits | None:
    return fits(shared[0], theta, shared[1].value)


def _fit_sites(sites: Sites) -> Fits | None:
    traits = sites.traits
    if traits.discrete or not traits.is_elementwise or traits.kept is not None:
        return None
    y = _typical_outcomes(held_constant(sites))
    logs, scores, slopes = sites.scores(y)
    y, is_alive = y.reshape(slopes.shape), (logs > -np.inf)[:, None]
    size = y.shape[1]
    stretching = size + (y * slopes).sum(axis=1, keepdims=True)
    centred = size + ((y - y[..., :1]) * slopes).sum(axis=1, keepdims=True)
    scores, slopes, stretching, centred = (
        xp.where(is_alive, each, 0.0) for each in (scores, slopes, stretching, centred)
    )
    shift, shift_misfit = _regress(scores, slopes)
    rescale, rescale_misfit = _regress(scores, stretching)
    affine, affine_misfit = _regress(scores, xp.concatenate([slopes, centred], axis=1))
    spread = xp.ptp(xp.where(is_alive, y, y[..., 4:5]), axis=(1, 2))
    is_sane = (spread < _SANE_SPREAD) & (spread > (1 + 1e5 * xp.abs(y[:, 0, 4])) / _SANE_SPREAD)
    is_sane = is_sane & (is_alive.sum(axis=(1, 2)) > size + 3)
    return Fits(
        shift_misfit,
        rescale_misfit,
        xp.where(is_sane[:, None], affine_misfit, np.nan),
        outer_sum(shift),
        outer_sum(rescale),
        shift.mean(axis=-1),
        affine[..., -1],
        affine[..., -1] ** 2,
        np.ones(len(sites)),
    )


def _typical_outcomes(sites: Sites) -> Array:
    if sites.traits.shape:
        return sites.each(_typical_vectors)
    chart = Chart.of(sites, None)
    peak = find_peak(sites, chart)
    return chart.outcomes(peak.centre + peak.width * _OFFSETS)[0]


def _typical_vectors(site: Site) -> Array:
    (size,) = site.support.shape
    return site.support.constrain(np.random.default_rng(0).normal(size=(2 * size + 8, size))).T


def _regress(targets: Array, predictors: Array) -> tuple[Array, Array]:
    """Coefficients (lanes, targets, predictors) and squared relative residuals, by Gram-Schmidt."""
    count = predictors.shape[1]
    rows = xp.concatenate([predictors, targets], axis=1)
    recipes = np.eye(rows.shape[1], count)[None]  # what has been added to each row, by predictor
    for k in range(count):
        products = (rows * rows[:, k, None]).sum(axis=-1, keepdims=True)
        along = products / xp.where(products[:, k, None] == 0, 1.0, products[:, k, None])
        along = xp.where(np.arange(rows.shape[1])[:, None] > k, along, 0.0)
        rows, recipes = rows - along * rows[:, k, None], recipes - along * recipes[:, k, None]
    left, total = (rows[:, count:] ** 2).sum(axis=-1), (targets**2).sum(axis=-1)
    return -recipes[:, count:], xp.where(total < _NO_ACTION, 0.0, left / total)
