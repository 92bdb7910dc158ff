"""Some of a solution's posteriors."""

from collections.abc import Iterator

import numpy as np

from jaxpost.batch.draws import Sampler, taken
from jaxpost.core.trees import take
from jaxpost.inference.solution import ByName, FarPoints, Solution


class Subset(Solution):
    """It asks the whole, and so gives the very same numbers."""

    def __init__(self, whole: Solution, index: np.ndarray) -> None:
        """`index` holds distinct positions."""
        self._whole, self._index = whole, index
        self.shapes, self.causes = whole.shapes, whole.causes[index]
        self.method, self.existence = whole.method, whole.existence

    @property
    def error(self) -> np.ndarray:  # type: ignore[override]
        """As in the whole."""
        return self._whole.error[self._index]

    def moments(self) -> tuple[ByName, ByName]:
        means, sds = self._whole.moments()
        return self._own(means), self._own(sds)

    def mode(self) -> ByName:
        return self._own(self._whole.mode())

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        return self._own(self._whole.quantiles(below, above))

    def shortest_interval(self, level: float) -> ByName:
        return self._own(self._whole.shortest_interval(level))

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = among(x, self._index, len(self._whole.causes))
        return take(self._whole.tails(name, spread), self._index)

    def samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        own = np.full(len(self._whole.causes), -1)
        own[self._index] = np.arange(len(self._index))
        for positions, sampler in self._whole.samplers(draws):
            if (kept := own[positions] >= 0).any():
                yield own[positions[kept]], taken(sampler, kept)

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        return self._whole.far_points(self._index[positions])

    def log_evidence(self) -> np.ndarray:
        return self._whole.log_evidence()[self._index]

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        return self._whole.narrowed(self._index[index])

    def _own(self, values: ByName) -> ByName:
        return {name: value[self._index] for name, value in values.items()}


def subset(whole: Solution, index: np.ndarray) -> Solution:
    """The posteriors at these distinct positions."""
    return Subset(*whole.narrowed(index))


def among(values: np.ndarray, index: np.ndarray | slice, count: int) -> np.ndarray:
    """Values at their positions among `count`, where copies of the first fill the rest."""
    whole = np.repeat(values[:1], count, axis=0)
    whole[index] = values
    return whole
