"""Points from which to look for modes, guessed from the size of the outcomes. On the host."""

import numpy as np

from jaxpost.core.domains import Interval, positive, real, unit
from jaxpost.core.space import Space
from jaxpost.data.outline import Outline

GUESSES = 8


def locations(space: Space) -> np.ndarray:
    """The coordinates that may be in the outcome's units: real numbers, and short real vectors."""
    mask = space.mask(n for n, d in space.items if d.scalar == real and np.prod(d.shape) <= 3)
    return np.flatnonzero(mask)


def first_guesses(space: Space, outline: Outline) -> tuple[np.ndarray, np.ndarray]:
    """Points (datasets, coordinates, GUESSES), and a first Cholesky factor.

    Each guess takes one reading of the model: a location and a scale, a scale, a rate, and so on.
    """
    middle, spread, size, largest = _sizes(outline)
    guesses = np.zeros((len(middle), space.size, GUESSES))
    factor = np.tile(np.eye(space.size) / 2, (len(middle), 1, 1))
    scales = np.flatnonzero(space.mask(n for n, d in space.items if d.scalar == positive))
    for k in locations(space)[:1]:
        guesses[:, k, 1:4] = middle[:, None]
        guesses[:, k, 4], guesses[:, k, 7] = size, middle - np.exp(largest)
    if len(scales):
        guesses[:, scales[0], 1], guesses[:, scales[0], 6] = spread, size
        guesses[:, scales[-1], 2:6] = np.column_stack([2 * spread, size, 0 * size, -size])
        guesses[:, scales, 7] = largest[:, None]
    # A tiny asymmetry, since 0 is often a saddle, a kink or a 0 / 0.
    return guesses + 0.01 * np.sin(1.0 + np.arange(space.size))[:, None], factor


def wide_guesses(space: Space, outline: Outline, groups: int) -> np.ndarray:
    """(datasets, groups, coordinates, GUESSES): each group lies near one random reading."""
    _, spread, size, largest = _sizes(outline)
    random, zero = np.random.default_rng(0), np.zeros_like(size)
    places = np.column_stack([np.nan_to_num(outline.quartiles), zero, size, zero + 1, zero - 1])
    logs = np.column_stack([spread, spread - 2, spread - 1, size, -size, largest, zero, zero])
    picks = random.integers(0, 8, (groups, space.size))
    picks[:, locations(space)[:1]] = np.arange(groups)[:, None] % places.shape[1]
    is_scale = space.mask(n for n, d in space.items if d.scalar == positive)
    centres = np.where(is_scale, logs[:, picks % 8], 0.0)
    centres[..., locations(space)] = places[:, picks[:, locations(space)]]
    reach = np.append(1e-3, 0.3 * 2.0 ** np.arange(GUESSES - 1) / 8)
    return centres[..., None] + random.normal(size=(groups, space.size, GUESSES)) * reach


def rivals(space: Space, outline: Outline, modes: np.ndarray) -> np.ndarray:
    """(datasets, coordinates, points): where a symmetry or a far cluster would put another mode."""
    mirrored = np.where(space.real_coordinates, -modes, modes)
    points = [mirrored]
    for k in locations(space)[:3]:
        for value in (*np.nan_to_num(outline.quartiles).T, -modes[:, k]):
            points.append(np.where(np.arange(space.size) == k, value[:, None], modes))
    swapped = modes.copy()  # as the labels of a mixture may be
    for domain in {d.scalar for _, d in space.items if isinstance(d.scalar, Interval)}:
        mask = space.mask(n for n, d in space.items if d.scalar == domain)
        swapped[:, mask] = -modes[:, mask] if domain == unit else modes[:, mask][:, ::-1]
    return np.stack([*points, swapped], axis=-1)


def _sizes(outline: Outline) -> tuple[np.ndarray, ...]:
    """The median; and the logs of the spread, of a typical size, and of more than the largest."""
    low, lower, middle, upper, high = np.nan_to_num(outline.quartiles).T
    largest = np.maximum(abs(low), abs(high))
    largest = np.where(largest > 0, largest, 1.0)
    spread = np.where(high > low, (upper - lower) / 2 + (high - low) / 20, largest)
    size = np.where(middle != 0, abs(middle), largest)
    return middle, np.log(spread), np.log(size), np.log(3 * largest)
