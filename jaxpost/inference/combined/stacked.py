"""Posteriors that are solved a block at a time: blocks of priors, or of very many datasets."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jaxpost.batch.draws import Samplers
from jaxpost.batch.memory import allocate
from jaxpost.batch.progress import tracked
from jaxpost.core.trees import Tree, put, take
from jaxpost.inference.combined.forwarding import Forwarding, Question
from jaxpost.inference.combined.subset import subset
from jaxpost.inference.solution import FarPoints, Solution, weakest

_KEPT_POSTERIORS = 2**21


class StackedSolution(Forwarding):
    """Nothing is solved until it is asked for.

    Closed forms beyond two million are solved again for each question, and not kept.
    """

    def __init__(
        self,
        solvers: Sequence[Callable[[], Solution]],
        sizes: Sequence[int],
        when_solved: Callable[[np.ndarray], object] = id,
    ) -> None:
        """`when_solved` gets the causes, once every block has been seen."""
        self._solvers, self._starts, self._when_solved = (
            solvers,
            np.cumsum([0, *sizes]),
            when_solved,
        )
        self._causes = allocate((self._starts[-1],), np.int8)
        self._kept: dict[int, Solution] = {}
        self._seen: dict[int, tuple[str, str]] = {}

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        """The shape of each parameter, which all the blocks share."""
        return dict(self._part(0).shapes)

    @property
    def causes(self) -> np.ndarray:
        """The causes of all the blocks, in order."""
        self._see_all()
        return self._causes

    @property
    def method(self) -> str:  # type: ignore[override]
        """All that were used."""
        return ", ".join(dict.fromkeys(m for own, _ in self._see_all() for m in own.split(", ")))

    @property
    def existence(self) -> str:  # type: ignore[override]
        """How propriety was settled: by probing, if any block needed that."""
        return weakest([way for _, way in self._see_all()])

    @property
    def error(self) -> np.ndarray:
        """Each block's own."""
        return self._joined(lambda part, _: part.error)

    def blocks(self) -> Iterator[tuple[slice, Solution]]:
        for number in tracked(range(len(self._solvers)), "Working"):
            part, span = self._part(number), slice(*self._starts[number : number + 2])
            if number not in self._seen:
                self._causes[span], self._seen[number] = part.causes, (part.method, part.existence)
                vars(self).setdefault("shapes", dict(part.shapes))
                if len(self._seen) == len(self._solvers):
                    self._when_solved(self._causes)
            yield span, part
            if len(self._causes) > _KEPT_POSTERIORS and not part.worth_keeping:
                self._kept.pop(number, None)

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        order = np.argsort(index)
        by_block = np.split(index[order], np.searchsorted(index[order], self._starts[1:-1]))
        wanted = {k: own - self._starts[k] for k, own in enumerate(by_block) if len(own)}

        def some_of(number: int) -> Solution:
            return subset(self._kept.get(number) or self._solvers[number](), wanted[number])

        solvers = [functools.partial(some_of, number) for number in wanted]
        return StackedSolution(solvers, list(map(len, wanted.values()))), np.argsort(order)

    def answer(self, question: Question) -> Tree:
        return self._joined(
            lambda part, span: question._replace(each=take(question.each, span)).put_to(part)
        )

    def samplers(self, draws: int) -> Samplers:
        for span, part in self.blocks():
            yield from ((span.start + at, sampler) for at, sampler in part.samplers(draws))

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        number = int(np.searchsorted(self._starts, positions[0], side="right")) - 1
        return self._part(number).far_points(positions - self._starts[number])

    def _part(self, number: int) -> Solution:
        if number not in self._kept:
            self._kept[number] = self._solvers[number]()
        return self._kept[number]

    def _see_all(self) -> list[tuple[str, str]]:
        """Each block's method, and how it decided existence."""
        if len(self._seen) < len(self._solvers):
            for _ in self.blocks():
                pass
        return list(self._seen.values())

    def _joined(self, question: Callable[[Solution, slice], Tree]) -> Tree:
        whole = None
        for span, part in self.blocks():
            answer = question(part, span)
            if len(self._solvers) == 1:
                return answer
            if whole is None:
                whole = jax.tree.map(lambda a: allocate((len(self._causes), *a.shape[1:])), answer)
            put(whole, span, answer)
        return whole
