"""Solutions that answer every question by putting it to other solutions."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from jaxpost.core.trees import Tree
from jaxpost.inference.solution import ByName, Solution


class Question(NamedTuple):
    """A call of one of `Solution`'s methods, whose answer's arrays lead with the datasets."""

    method: str
    shared: tuple[object, ...] = ()
    """The arguments that all datasets share."""
    each: tuple[np.ndarray, ...] = ()
    """The arguments after those, which lead with the datasets."""

    def put_to(self, solution: Solution) -> Tree:
        """That solution's answer."""
        return getattr(solution, self.method)(*self.shared, *self.each)


class Forwarding(Solution):
    """A new question needs a line here, and nothing in the subclasses."""

    @abstractmethod
    def answer(self, question: Question) -> Tree:
        """The answer for this solution's own datasets."""

    def moments(self) -> tuple[ByName, ByName]:
        means, sds = self.answer(Question("moments"))
        return self._in_order(means), self._in_order(sds)

    def mode(self) -> ByName:
        return self._in_order(self.answer(Question("mode")))

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        return self._in_order(self.answer(Question("quantiles", (below, above))))

    def shortest_interval(self, level: float) -> ByName:
        return self._in_order(self.answer(Question("shortest_interval", (level,))))

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.answer(Question("tails", (name,), (x,)))

    def log_evidence(self) -> np.ndarray:
        return self.answer(Question("log_evidence"))

    def _in_order(self, values: ByName) -> ByName:
        """JAX's functions on trees sort the names."""
        return {name: values[name] for name in self.shapes}
