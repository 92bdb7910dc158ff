"""How far each dataset's answers move over the priors, tallied a block of priors at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpost.core.status import has_numbers
from jaxpost.results import tables
from jaxpost.results.axes import Axes
from jaxpost.results.posterior import Posterior
from jaxpost.studies.decision import Decision


class _Range:
    """The least and the greatest value so far along a first axis, NaN aside."""

    low: Any = np.nan
    high: Any = np.nan

    def add(self, values: np.ndarray) -> None:
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))


class Moves:
    """Of the posterior means."""

    def __init__(self) -> None:
        self._centres, self._spreads, self._failed = _Range(), _Range(), np.zeros((), int)

    def add(self, block: Posterior) -> None:
        """Its first axis is priors."""
        causes = block.causes.reshape(block.batch_shape[0], -1)
        centres, spreads = (a.reshape(*causes.shape, -1) for a in _centres_and_spreads(block))
        self._centres.add(centres)
        self._spreads.add(spreads)
        self._failed = self._failed + (causes > 0).sum(axis=0)

    def columns(self, elements: list[str]) -> dict[str, Any]:
        """By dataset."""
        moved = self._centres.high - self._centres.low
        with np.errstate(all="ignore"):
            shifts = np.where(moved == 0, 0.0, moved / self._spreads.low)
        return {
            "parameter": np.array(elements)[np.nan_to_num(shifts, nan=-1).argmax(axis=1)],
            "shift": np.fmax.reduce(shifts, axis=1),
            "failed": self._failed,
        }


class Votes:
    """Of a decision."""

    axes: Axes
    """Of the datasets, or of the experiments."""

    def __init__(self, decision: Decision) -> None:
        self._decision, self._probabilities, self._priors = decision, _Range(), 0
        self._counts: Any = 0

    def add(self, block: Posterior) -> None:
        """Its first axis is priors."""
        found, causes, axes = self._decision.verdicts(block)
        self._probabilities.add(found)
        self._priors, self.axes = self._priors + len(found), axes.without_first()
        flags = found > self._decision.level, causes > 0, ~has_numbers(causes)
        self._counts = self._counts + np.array([flag.sum(axis=0) for flag in flags])

    def columns(self) -> dict[str, Any]:
        """By dataset or experiment."""
        (going, failed, lost), probabilities = self._counts, self._probabilities
        columns = {
            "lowest": probabilities.low,
            "highest": probabilities.high,
            "range": probabilities.high - probabilities.low,
            "go": going / self._priors,
            "holds": ((going == 0) | (going == self._priors)) & (lost == 0),
            "failed": failed,
        }
        return {title: np.ravel(values) for title, values in columns.items()}


def _centres_and_spreads(block: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """By posterior and element."""

    def flat(values: Mapping[str, np.ndarray]) -> np.ndarray:
        return tables.by_element({n: v.reshape(block.causes.size, -1) for n, v in values.items()})

    centre, spread = map(flat, block.moments())
    solved = has_numbers(block.causes).repeat(len(centre) // block.causes.size)
    if (lacking := solved & ~np.isfinite(spread)).any():
        low, median, high = (flat(block.quantile(level)) for level in (0.025, 0.5, 0.975))
        centre, spread = (
            np.where(lacking, median, centre),
            np.where(lacking, (high - low) / 4, spread),
        )
    return centre, spread
