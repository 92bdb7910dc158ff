"""What every engine hands to `Posterior`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from jaxpost.batch.draws import Sampler

ByName = dict[str, np.ndarray]


class Solution(ABC):
    """Many posteriors. Arrays lead with the datasets and end with a value's own axes."""

    method: ClassVar[str]
    existence: ClassVar[str]
    """How it was decided that the posterior is proper, and which of its moments exist."""
    shapes: Mapping[str, tuple[int, ...]]
    """The shape of each quantity."""
    causes: np.ndarray
    error: np.ndarray
    """Each dataset's estimated error, in posterior sds."""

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
    def sampler(self) -> Sampler:
        """Joint draws of the quantities."""

    @abstractmethod
    def log_evidence(self) -> np.ndarray:
        """The log marginal likelihood; it raises under an improper prior."""
