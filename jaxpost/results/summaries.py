"""The columns of a summary, a block of posteriors at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxpost.batch.memory import allocate
from jaxpost.inference.solution import Solution
from jaxpost.results.tables import by_element

TITLES = ("mean", "sd", "median", "lower", "upper")


class Block(NamedTuple):
    """The rows of consecutive posteriors, with a row for each element of each."""

    start: int
    causes: np.ndarray
    columns: dict[str, np.ndarray]

    def split(self, most: int) -> Iterator["Block"]:
        """Into blocks of at most so many posteriors."""
        by_posterior = {t: c.reshape(len(self.causes), -1) for t, c in self.columns.items()}
        for at in range(0, len(self.causes), most):
            columns = {title: rows[at : at + most].ravel() for title, rows in by_posterior.items()}
            yield Block(self.start + at, self.causes[at : at + most], columns)


def blocks(solution: Solution, ends: np.ndarray, start: int = 0) -> Iterator[Block]:
    """For the interval between the areas `ends`."""
    levels = np.array([ends[0], 0.5, ends[1]])
    for span, part in solution.blocks():
        if part is not solution:
            yield from blocks(part, ends, start + span.start)
            continue
        found = part.quantiles(levels, levels[::-1])
        lower, median, upper = ({n: v[:, i] for n, v in found.items()} for i in range(3))
        columns = map(by_element, (*part.moments(), median, lower, upper))
        yield Block(start, part.causes, dict(zip(TITLES, columns, strict=True)))


def whole(solution: Solution, ends: np.ndarray, count: int) -> Block:
    """All `count` posteriors as one block."""
    columns: dict[str, np.ndarray] = {}
    for block in blocks(solution, ends):
        if len(block.causes) == count:
            columns = block.columns
            continue
        width = len(block.columns["mean"]) // len(block.causes)
        columns = columns or dict(zip(TITLES, allocate((len(TITLES), count * width)), strict=True))
        for title, values in block.columns.items():
            columns[title][block.start * width :][: len(values)] = values
    return Block(0, solution.causes, columns)
