"""The posteriors of the same datasets under many priors, solved a block of priors at a time."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jaxpost.batch.chunks import allocate
from jaxpost.batch.draws import Samplers
from jaxpost.batch.progress import tracked
from jaxpost.core.trees import Tree, put
from jaxpost.engines.exact import ExactSolution
from jaxpost.engines.solution import ByName, FarPoints, Solution

_KEPT_POSTERIORS = 2**22


class StackedSolution(Solution):
    """Closed forms beyond a few million are solved again for each question, and not kept."""

    def __init__(self, solvers: Sequence[Callable[[], Solution]], count: int) -> None:
        self._solvers, self._kept = solvers, dict[int, Solution]()
        self.causes, self._starts = allocate((count,), np.int8), [0]
        methods, ways = dict[str, None](), dict[str, None]()
        for number, solver in tracked(list(enumerate(solvers)), "Fitting"):
            part = solver()
            self._starts.append(self._starts[-1] + len(part.causes))
            self.causes[self._starts[-2] : self._starts[-1]], self.shapes = part.causes, part.shapes
            methods |= dict.fromkeys(part.method.split(", "))
            ways[part.existence] = None
            if count <= _KEPT_POSTERIORS or not isinstance(part, ExactSolution):
                self._kept[number] = part
        self._method, self._existence = ", ".join(methods), min(ways)

    @property
    def method(self) -> str:  # type: ignore[override]
        """All that were used."""
        return self._method

    @property
    def existence(self) -> str:  # type: ignore[override]
        """By probing, if any prior needed it."""
        return self._existence

    @property
    def error(self) -> np.ndarray:  # type: ignore[override]
        """Each block's own."""
        return self._joined(lambda part, _: part.error)

    def blocks(self) -> Iterator[tuple[slice, Solution]]:
        """Each block's place among the posteriors, and its solution."""
        for number in tracked(range(len(self._solvers)), "Summarising"):
            part = self._kept.get(number) or self._solvers[number]()
            yield slice(*self._starts[number : number + 2]), part

    def moments(self) -> tuple[ByName, ByName]:
        means, sds = self._joined(lambda part, _: part.moments())
        return self._ordered(means), self._ordered(sds)

    def mode(self) -> ByName:
        return self._ordered(self._joined(lambda part, _: part.mode()))

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        return self._ordered(self._joined(lambda part, _: part.quantiles(below, above)))

    def shortest_interval(self, level: float) -> ByName:
        return self._ordered(self._joined(lambda part, _: part.shortest_interval(level)))

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._joined(lambda part, span: part.tails(name, x[span]))

    def samplers(self, draws: int) -> Samplers:
        for span, part in self.blocks():
            yield from ((span.start + at, sampler) for at, sampler in part.samplers(draws))

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        number = int(np.searchsorted(self._starts, positions[0], side="right")) - 1
        part = self._kept.get(number)
        return None if part is None else part.far_points(positions - self._starts[number])

    def log_evidence(self) -> np.ndarray:
        return self._joined(lambda part, _: part.log_evidence())

    def _joined(self, question: Callable[[Solution, slice], Tree]) -> Tree:
        whole = None
        for span, part in self.blocks():
            found = question(part, span)
            if len(self._solvers) == 1:
                return found
            if whole is None:
                whole = jax.tree.map(lambda a: allocate((len(self.causes), *a.shape[1:])), found)
            put(whole, span, found)
        return whole

    def _ordered(self, values: ByName) -> ByName:
        return {name: values[name] for name in self.shapes}
