"""What every engine hands to `Posterior`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxpost.batch.draws import Sampler, Samplers
from jaxpost.inference.diagnostics.profiles import Paths

ByName = dict[str, np.ndarray]

SEE_PROBLEMS = "See .problems()."


class FarPoints(NamedTuple):
    """Paths into the tails, along which the moments of any quantity can be judged."""

    points: Sampler | None
    """Its draws are the points, path by path. None where there are no tails."""
    paths: Paths | None


def improper_prior() -> ValueError:
    """The refusal to give an evidence."""
    return ValueError(
        "The prior is improper, so the evidence is defined only up to an arbitrary "
        "constant. Use a proper prior from jp.priors."
    )


def weakest(existences: Sequence[str]) -> str:
    """The `existence` of several solutions together: by probing, if any of them needed it."""
    return next((each for each in existences if each.endswith("probing")), existences[0])


class Solution(ABC):
    """Many posteriors. Arrays lead with the datasets and end with a value's own axes."""

    method: str
    existence: str
    """How it was decided that the posterior is proper, and which of its moments exist."""
    shapes: Mapping[str, tuple[int, ...]]
    """The shape of each quantity."""
    causes: np.ndarray
    error: np.ndarray
    """Each dataset's estimated error, in posterior sds."""
    worth_keeping = True
    """Whether to solve it again would cost more than to hold it."""

    @property
    def causes_so_far(self) -> np.ndarray:
        """`causes`, without starting any work that is postponed until a question needs it."""
        return self.causes

    def blocks(self) -> Iterator[tuple[slice, "Solution"]]:
        """Runs of the posteriors, each small enough to question at once, and their places."""
        yield slice(0, None), self

    def narrowed(self, index: np.ndarray) -> tuple["Solution", np.ndarray]:
        """A solution that does less work and still answers for these, and their places in it."""
        return self, index

    @abstractmethod
    def moments(self) -> tuple[ByName, ByName]:
        """Means and sds."""

    @abstractmethod
    def mode(self) -> ByName:
        """The joint mode."""

    @abstractmethod
    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        """(datasets, levels, ...), for 1-D arrays of the areas on the two sides."""

    @abstractmethod
    def shortest_interval(self, level: float) -> ByName:
        """(datasets, 2, ...)."""

    @abstractmethod
    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(X <= x) and P(X > x), for x shaped (datasets, points, ...)."""

    @abstractmethod
    def samplers(self, draws: int) -> Samplers:
        """Joint draws of the quantities, good for so many of them."""

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        """For some datasets of one sampler; None if far normal scores lead into the tails."""
        return None

    @abstractmethod
    def log_evidence(self) -> np.ndarray:
        """The log marginal likelihood; it raises under an improper prior."""
