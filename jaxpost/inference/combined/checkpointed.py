"""A solution whose answers are kept in a checkpoint, and which is solved only for a new one."""

import functools
from collections.abc import Callable

import numpy as np

from jaxpost.batch.draws import Samplers
from jaxpost.core.trees import Tree
from jaxpost.inference.combined.forwarding import Forwarding, Question
from jaxpost.inference.solution import FarPoints, Solution
from jaxpost.io.checkpoint import Checkpoint


class Checkpointed(Forwarding):
    """One block of a sweep. Draws are not kept."""

    def __init__(self, solver: Callable[[], Solution], checkpoint: Checkpoint, block: int) -> None:
        self._solver, self._checkpoint, self._block = solver, checkpoint, block
        outline = checkpoint.piece((block, "outline"), self._outline)
        self.causes, self.error = outline["causes"], outline["error"]
        self.method, self.existence = str(outline["method"]), str(outline["existence"])
        self.shapes = {name: tuple(map(int, shape)) for name, shape in outline["shapes"].items()}

    @property
    def worth_keeping(self) -> bool:  # type: ignore[override]
        """Whether it had to be solved, rather than read from the checkpoint."""
        return "_solution" in vars(self) and self._solution.worth_keeping

    def answer(self, question: Question) -> Tree:
        key = self._block, question.method, (*question.shared, *question.each)
        return self._checkpoint.piece(key, lambda: question.put_to(self._solution))

    def samplers(self, draws: int) -> Samplers:
        return self._solution.samplers(draws)

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        return self._solution.far_points(positions)

    @functools.cached_property
    def _solution(self) -> Solution:
        return self._solver()

    def _outline(self) -> Tree:
        names = "causes", "error", "method", "existence", "shapes"
        return {name: getattr(self._solution, name) for name in names}
