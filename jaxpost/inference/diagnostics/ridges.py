"""Reading the shape of a posterior from its profiles: how far it reaches, and where it is high."""

import numpy as np

from jaxpost.inference.diagnostics.profiles import DENSE_POINTS, SIDES, Profiles, joined, others
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, computed_once, matmul, pick, xp


def extent(profiles: Profiles, log_weights: Array, drop: float) -> Array:
    """(datasets, coordinates, sides): how far each profile runs before it has dropped so far.

    What drops is the log of its mass times the weights, which may stand for a moment.
    """
    distances, log_marginals = profiles.distances, profiles.log_marginals
    count = distances.shape[-1]
    index = np.arange(count)
    spacing = xp.log1p(distances / distances[..., count // DENSE_POINTS * 4 + 1, None])
    drops = log_marginals[..., :1] - log_marginals - spacing - log_weights
    last = (((drops < drop) & (index < profiles.usable[..., None])) * index).max(axis=-1)
    after = xp.minimum(last + 1, count - 1)
    near, far = pick(distances, last), pick(distances, after)
    near_root, far_root = xp.sqrt(xp.maximum(pick(drops, last), 1e-6)), xp.sqrt(pick(drops, after))
    chord = near + (far - near) * (drop**0.5 - near_root) / (far_root - near_root)
    # Before a steep flank the chord falls short, and a parabola from the last point is safer.
    parabola = near * drop**0.5 / near_root
    reach = xp.where(after < profiles.usable, xp.fmax(chord, parabola), parabola)
    # A flank before the first point may be a cliff, anywhere up to there.
    return xp.clip(xp.where(last > 0, reach, np.inf), near, far)


def conditionals_at(profiles: Profiles, offsets: Array) -> tuple[Array, Array]:
    """Interpolate the conditional modes to offsets (datasets, coordinates, k) from the mode.

    It gives the centres (..., others, k) and the Cholesky factors (..., others, others, k).
    """
    *batch, _, count, size = profiles.centres.shape
    widths = xp.diagonal(profiles.factors, axis1=-2, axis2=-1)
    directions = (profiles.factors / widths[..., None, :]).reshape(*batch, 2, count, -1)
    values = xp.concatenate([profiles.centres, xp.log(widths), directions], axis=-1)
    is_usable = np.arange(1, count) < profiles.usable[..., None]
    steps = xp.where(is_usable[..., None], xp.diff(values, axis=-2), 0.0)
    # Each step counts as far as the offset has passed through it.
    outward = SIDES[:, None, None] * computed_once(offsets)[..., None, None, :]
    starts, gaps = profiles.distances[..., :-1, None], xp.diff(profiles.distances)[..., None]
    passed = xp.clip((outward - starts) / gaps, 0, 1).reshape(*batch, 2 * (count - 1), -1)
    steps = steps.reshape(*batch, 2 * (count - 1), -1).swapaxes(-1, -2)
    blend = values[..., 0, 0, :, None] + matmul(steps, passed)
    centres, log_widths, directions = xp.split(blend, [size, 2 * size], axis=-2)
    return centres, directions.reshape(*batch, size, size, -1) * xp.exp(log_widths)[..., None, :, :]


def points_near(profiles: Profiles, mode: Mode, is_real: np.ndarray, *, beside: bool) -> Array:
    """Points on each profile, and if asked `beside` it along each of the other coordinates.

    They are shaped (datasets, coordinates, profiles, sides, offsets, points).
    """
    size = mode.point.shape[-1]
    rest = profiles.centres[..., None]
    if beside:
        widths = xp.diagonal(profiles.factors, axis1=-2, axis2=-1)
        # In a funnel the other side of the ridge is a factor away, however narrow the ridge is.
        across = xp.clip(1.5 / widths, 3.0, 1e3)
        steps = xp.where(is_real[others(size)][:, None, None], 3.0, across)
        moves = profiles.factors * steps[..., None, :]
        rest = xp.concatenate([rest, rest + moves, rest - moves], axis=-1)
    own = mode.point[..., None, None] + SIDES[:, None] * profiles.distances
    k = np.arange(size)[:, None, None, None]
    return joined(k, own[..., None, :], rest.transpose(4, 0, 1, 2, 5, 3)).swapaxes(0, 1)
