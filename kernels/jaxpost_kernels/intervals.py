"""The shortest interval of a given probability, for a distribution with any number of modes."""

from collections.abc import Callable

import numpy as np

from jaxpost_kernels.arrays import Array, pick, scan, sigmoid, xp

_STEPS, _WIDEST_LOGIT = np.linspace(-1, 1, 17), 16.0


def shortest(
    quantile: Callable[[Array, Array], Array], level: Array, zeros: Array, zooms: int
) -> Array:
    """(..., 2), by ever finer searches over the logit of the lower tail's part of 1 - level.

    `quantile` takes the areas (..., k) below and above the points that it gives. `zeros` has the
    shape of the batch. Each zoom is 8 times as fine as the one before.
    """

    def zoom(best: Array, reach: Array) -> tuple[Array, Array]:
        logits = best[..., None] + reach * _STEPS
        left, right = (1 - level) * sigmoid(logits), (1 - level) * sigmoid(-logits)
        below, above = (
            xp.concatenate(a, -1) for a in ([left, left + level], [right + level, right])
        )
        low, high = xp.split(quantile(below, above), 2, axis=-1)
        index = (high - low).argmin(axis=-1)
        return pick(logits, index), xp.stack([pick(low, index), pick(high, index)], axis=-1)

    return scan(zoom, zeros, _WIDEST_LOGIT / 8.0 ** np.arange(zooms))[1][-1]
