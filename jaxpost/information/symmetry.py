"""Which parameters only shift or rescale the outcome, read from the score by autodiff.

A shift has the score m·∂log p/∂y and a rescaling has m·(1 + y·∂log p/∂y), with m free of y. Both
are identities in y, so a regression over a few outcomes decides them and gives m.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.workers import in_float64
from jaxpost.core.domains import real
from jaxpost.core.space import Space
from jaxpost.core.trees import Static
from jaxpost.information.design import Design
from jaxpost.information.expected import weighted_total
from jaxpost.information.search import Chart, find_peak
from jaxpost.information.site import Site

_OFFSETS = np.array([-2.9, -2.1, -1.3, -0.7, -0.3, 0.4, 0.9, 1.6, 2.4, 3.3])
_EXACT = 1e-14  # as a squared relative residual
_PROBES = 8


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
    rows: Array


class Symmetry(NamedTuple):
    """Masks over the coordinates of the parameters that were examined."""

    shifts: np.ndarray
    rescales: np.ndarray
    affine: np.ndarray
    points: np.ndarray
    fits: Fits | None
    """At each of `points`."""

    @property
    def block(self) -> np.ndarray:
        """The location block of the default prior."""
        return self.shifts if self.shifts.any() else self.rescales


def probe_points(space: Space, count: int, *, reach: float = 1.0, seed: int = 0) -> np.ndarray:
    """(count, elements): unremarkable points. `reach` scales the unbounded real coordinates."""
    random = np.random.default_rng(seed)

    def draw() -> np.ndarray:
        values = {}
        for name, domain in space.items:
            element = domain.scalar
            if domain.discrete:
                first = max(getattr(element, "low", 0), -2)
                options = getattr(element, "values", None) or np.arange(first, first + 5.0)
                options = np.array(options)[element.contains(np.array(options))]
                values[name] = random.choice(options, (count, *domain.shape))
            else:
                width = reach if element == real else 1.0
                free = width * random.uniform(-1.2, 1.2, (count, domain.basis.shape[1]))
                values[name] = np.asarray(jax.vmap(domain.constrain)(jnp.asarray(free)))
        return space.pack(values, np)

    return in_float64(draw)


def find_symmetry(design: Design, over: tuple[str, ...]) -> Symmetry:
    """Test the identities at several points, on every row."""
    none = np.zeros(Space.of(design.model, over).size, bool)
    points = np.concatenate([probe_points(design.space, _PROBES, reach=r) for r in (1, 0.01)])
    fits = map_datasets(
        _fits_at, points, shared=(design, Static(over)), cost=design.cost, hurried=True
    )
    if fits is None:
        return Symmetry(none, none, none, points, None)
    usable = np.isfinite(fits.affine_misfit).all(axis=1)
    fits = jax.tree.map(lambda leaf: leaf[usable], fits)

    def holds(misfit: np.ndarray, gram: np.ndarray) -> np.ndarray:
        acts = (np.diagonal(gram, axis1=1, axis2=2) > 0).any(axis=0)
        return (misfit < _EXACT * fits.rows[:, None]).all(axis=0) & acts

    shifts = holds(fits.shift_misfit, fits.shift_gram)
    rescales = holds(fits.rescale_misfit, fits.rescale_gram)
    affine = holds(fits.affine_misfit, fits.shift_gram + fits.rescale_gram)
    return Symmetry(shifts, rescales, affine, points[usable], fits)


def fits(design: Design, theta: Array, over: tuple[str, ...]) -> Fits | None:
    """The regressions at one point; None for outcomes that cannot be shifted. Traceable."""
    return design.fold(design.site(theta, over), _fit_row, weighted_total)


def _fits_at(shared: tuple[Design, Static], theta: Array) -> Fits | None:
    return fits(shared[0], theta, shared[1].value)


def _fit_row(site: Site) -> Fits | None:
    support = site.support
    if support.discrete or support.scalar.shape or site.model.cells(site.values) is not None:
        return None
    y = _typical_outcomes(lax.stop_gradient(site))
    logs, scores = site.scores(y)
    slopes = jax.vmap(jax.jacfwd(lambda one: site.model.log_density(one, site.values)))(y)
    y, slopes = y.reshape(len(y), -1).T, slopes.reshape(len(y), -1).T
    alive = (logs > -jnp.inf)[None]
    stretching = len(y) + (y * slopes).sum(axis=0, keepdims=True)
    centred = len(y) + ((y - y[:, :1]) * slopes).sum(axis=0, keepdims=True)
    scores, slopes, stretching, centred = (
        jnp.where(alive, a, 0.0) for a in (scores, slopes, stretching, centred)
    )
    shift, shift_misfit = _regress(scores, slopes)
    rescale, rescale_misfit = _regress(scores, stretching)
    affine, affine_misfit = _regress(scores, jnp.concatenate([slopes, centred]))
    return Fits(
        shift_misfit,
        rescale_misfit,
        jnp.where(alive.sum() > len(y) + 3, affine_misfit, jnp.nan),
        shift @ shift.T,
        rescale @ rescale.T,
        shift.mean(axis=1),
        affine[:, -1],
        jnp.asarray(1.0),
    )


def _typical_outcomes(site: Site) -> Array:
    support = site.support
    if support.shape:
        free = np.random.default_rng(0).normal(size=(2 * support.shape[0] + 8, *support.shape))
        return jax.vmap(support.constrain)(jnp.asarray(free))
    chart = Chart.of(site, None)
    peak = find_peak(site, chart)
    return chart.outcomes(peak.centre + peak.width * _OFFSETS)[0]


def _regress(targets: Array, predictors: Array) -> tuple[Array, Array]:
    """Coefficients (targets, predictors) and squared relative residuals, by Gram-Schmidt."""
    count = len(predictors)
    rows = jnp.concatenate([predictors, targets])
    recipes = jnp.eye(len(rows), count)  # what has been added to each row, by predictor
    for k in range(count):
        along = (rows * rows[k][None]).sum(axis=1) / (rows[k] * rows[k]).sum()
        along = jnp.where(np.arange(len(rows)) > k, along, 0.0)[:, None]
        rows, recipes = rows - along * rows[k][None], recipes - along * recipes[k][None]
    left, total = (rows[count:] ** 2).sum(axis=1), (targets**2).sum(axis=1)
    return -recipes[count:], jnp.where(total == 0, 0.0, left / total)
