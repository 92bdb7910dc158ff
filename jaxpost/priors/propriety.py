"""Whether a prior has finite mass, by probing its far tails and integrating what lies between."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxpost.priors.densities import Density
from jaxpost_kernels.sobol import sobol

_RAY = np.arange(2.0, 34.0, 2.0)
_SLICES = 4
_REACH, _LINE_NODES = 36.0, 4001
_GRID_NODES = {1: 4097, 2: 257}
_SOBOL_POINTS = 2**16
_MOST_COORDINATES = 12
_MOST_SETTINGS, _MOST_VALUES = 64, 4096  # of the discrete parameters, with others and alone


@dataclass(frozen=True)
class Propriety:
    """The verdict on a prior's total mass."""

    verdict: Literal["proper", "improper", "undetermined"]
    reason: str
    log_normaliser: float = np.nan
    """log ∫ exp(log_prob): inf for an improper prior, and NaN if undetermined."""
    error: float = np.nan
    """The estimated error of `log_normaliser`."""


def probe(density: Density) -> Propriety:
    """Probe a density over its whole space."""
    if (known := density.known_log_mass) is not None:
        return Propriety("improper" if known else "proper", "it is a standard law", known, 0.0)
    space, inner = density.space, density.space.continuous
    table = space.discrete_values(_MOST_SETTINGS if space.size else _MOST_VALUES)
    if table is None or inner.size > _MOST_COORDINATES:
        return Propriety(
            "undetermined", "there are too many dimensions or values to integrate over"
        )
    settings = [space.discrete.unpack(row) for row in table]
    is_real = inner.real_coordinates

    def heights(at: np.ndarray) -> np.ndarray:
        """The log-density of coordinates in which power tails are exponential."""
        flat = at.reshape(at.size // max(inner.size, 1) or 1, inner.size)
        values, jacobian = {}, np.zeros(len(flat))
        if inner.size:
            free = np.where(is_real, np.sinh(flat), flat)
            values, jacobian = inner.unpack(inner.constrain(free)), inner.log_jacobian(free)
        jacobian += np.log(np.cosh(flat[:, is_real])).sum(axis=1)
        each = [
            density.at_points(space.pack({**values, **s}, np).reshape(len(flat), -1))[0]
            for s in settings
        ]
        return (np.logaddexp.reduce(each) + jacobian).reshape(at.shape[:-1])

    with np.errstate(all="ignore"):
        if not inner.size:
            return Propriety(
                "proper", "it is on a finite set", float(heights(np.empty((1, 0)))[0]), 0.0
            )
        starts = np.random.default_rng(0).uniform(-1, 1, (_SLICES, 1, inner.size))
        for k, name in enumerate(inner.coordinate_names):
            for side, end in ((1, "upper"), (-1, "lower")):
                rays = np.where(np.arange(inner.size) == k, side * _RAY[:, None], starts)
                if all(map(_fails_to_fall, heights(rays))):
                    reason = f"its mass does not fall off towards the {end} end of {name}"
                    return Propriety("improper", reason, np.inf, 0.0)
        centre, widths, several_peaks = _main_peak(heights, inner.size)
        if several_peaks and inner.size > 1:
            return Propriety("undetermined", "it has several peaks, which a grid may not resolve")
        nodes, log_weights, halves = _nodes(widths)
        return _integral(heights(centre + nodes) + log_weights, halves, nodes)


def _main_peak(
    heights: Callable[[np.ndarray], np.ndarray], size: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Climb one coordinate at a time. Gives the top, its widths, and whether a line had others."""
    centre, widths, several = np.full(size, 0.1), np.ones(size), False
    for k in list(range(size)) * min(size, 3):
        line = np.linspace(-_REACH, _REACH, _LINE_NODES)
        for _ in range(4):
            found = np.nan_to_num(
                heights(np.where(np.arange(size) == k, line[:, None], centre)),
                nan=-np.inf,
                neginf=-np.inf,
            )
            rises = np.diff((found > found.max() - 12).astype(int), prepend=0) > 0
            several |= bool(rises.sum() > 1)
            centre[k], step = line[found.argmax()], line[1] - line[0]
            covered = np.count_nonzero(found > found.max() - 2)
            widths[k] = min(covered * step / 4, 1.0)
            if covered > 8:
                break
            line = centre[k] + np.linspace(-10, 10, _LINE_NODES) * step
    return centre, widths, several


def _fails_to_fall(heights: np.ndarray) -> bool:
    """Whether a ray is level or rising, along a straight line, as far out as it can be computed."""
    last = np.argmax(np.append(np.isnan(heights), True))
    steps = np.diff(heights[:last][-4:])
    if len(steps) < 3 or not np.isfinite(steps).all():
        return False
    return bool((steps > -2e-6).all() and steps[-1] > steps[-2] - 1e-2)


def _nodes(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Offsets from the peak, log-weights, and factors that make a rule of fewer nodes from them."""
    size = len(widths)
    if size in _GRID_NODES:
        count = _GRID_NODES[size]
        index = np.indices((count,) * size).reshape(size, -1).T
        steps = 2 * np.arcsinh(_REACH / widths) / (count - 1)
        t = steps * (index - count // 2)
        log_weights = np.log(widths * np.cosh(t) * steps).sum(axis=1)
        return widths * np.sinh(t), log_weights, 2.0**size * (index % 2 == 0).all(axis=1)
    u, spread = sobol(size, _SOBOL_POINTS).T, 2 * widths
    log_weights = -np.log(u * (1 - u) / spread).sum(axis=1) - np.log(len(u))
    return spread * np.log(u / (1 - u)), log_weights, 2.0 * (np.arange(len(u)) < len(u) // 2)


def _integral(logs: np.ndarray, halves: np.ndarray, nodes: np.ndarray) -> Propriety:
    known, radius = ~np.isnan(logs), (abs(nodes) / abs(nodes).max(axis=0)).max(axis=1)
    if not np.isfinite(logs).any() or np.isposinf(logs).any():
        return Propriety("undetermined", "it could not be evaluated")
    top = logs[known].max()
    weights = np.where(known, np.exp(logs - top), 0.0)
    total = weights.sum()
    # Mass near where the probe ends, or where the density gives out, hints at more beyond.
    rim = weights[radius > 0.7 * radius[known].max()].sum()
    if not known.all():
        from scipy.spatial import KDTree

        nearest = KDTree(nodes[known]).query(nodes[~known])[1]
        rim += 30 * weights[known][np.unique(nearest)].sum()
    error = (abs(weights @ halves - total) + rim) / total
    if error > 0.02:
        return Propriety("undetermined", "its integral did not settle within the range probed")
    return Propriety(
        "proper",
        "its tails fall off, and it was integrated",
        float(top + np.log(total)),
        float(error),
    )
