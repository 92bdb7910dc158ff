"""Some of a solution's posteriors."""

from collections.abc import Iterator

import numpy as np

from jaxpost.batch.draws import Sampler, taken
from jaxpost.core.trees import Tree, take
from jaxpost.inference.combined.forwarding import Forwarding, Question
from jaxpost.inference.solution import FarPoints, Solution


class Subset(Forwarding):
    """It asks the whole, and so gives the very same numbers."""

    def __init__(self, whole: Solution, index: np.ndarray) -> None:
        """`index` holds distinct positions."""
        self._whole, self._index = whole, index
        self.shapes, self.causes = whole.shapes, whole.causes[index]
        self.method, self.existence = whole.method, whole.existence

    @property
    def error(self) -> np.ndarray:
        """The errors that the whole posterior has for these datasets."""
        return self._whole.error[self._index]

    def answer(self, question: Question) -> Tree:
        each = tuple(
            among(values, self._index, len(self._whole.causes)) for values in question.each
        )
        return take(question._replace(each=each).put_to(self._whole), self._index)

    def samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        own = np.full(len(self._whole.causes), -1)
        own[self._index] = np.arange(len(self._index))
        for positions, sampler in self._whole.samplers(draws):
            if (kept := own[positions] >= 0).any():
                yield own[positions[kept]], taken(sampler, kept)

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        return self._whole.far_points(self._index[positions])

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        return self._whole.narrowed(self._index[index])


def subset(whole: Solution, index: np.ndarray) -> Solution:
    """The posteriors at these distinct positions."""
    return Subset(*whole.narrowed(index))


def among(values: np.ndarray, index: np.ndarray | slice, count: int) -> np.ndarray:
    """Values at their positions among `count`, where copies of the first fill the rest."""
    whole = np.repeat(values[:1], count, axis=0)
    whole[index] = values
    return whole
