"""The two arms of each experiment: where they lie, and how they compare."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpost.core.status import Cause, has_numbers, warn_of
from jaxpost.results import tables
from jaxpost.results.axes import Axes
from jaxpost.results.posterior import Posterior
from jaxpost.studies.differences import Comparison, Pair, compare

_BLOCK_EXPERIMENTS = 2**13


class Arms(NamedTuple):
    """Where each experiment's two datasets lie along the last batch axis."""

    first: Any
    second: Any
    lacking: Any
    """Whether the experiment lacks an arm. Another of its datasets then stands in for that."""
    axes: Axes
    """Of the experiments."""

    @staticmethod
    def of(axes: Axes, arms: tuple[Any, Any]) -> "Arms":
        """The arm is the last `by` column, or the position along the last batch axis."""
        labels, shape = axes.labels, axes.shape
        own = (
            pd.RangeIndex(shape[-1] if shape else 0)
            if labels is None
            else labels.get_level_values(-1)
        )
        first, second = (np.flatnonzero(pd.Series(own == arm).fillna(False)) for arm in arms)
        if not len(first) or not len(second) or arms[0] == arms[1]:
            raise ValueError(
                f"arms={arms!r} must be two of {list(own.unique()[:10])}: the labels in the last "
                "`by` column, or positions along the last batch axis."
            )
        if labels is None or labels.nlevels == 1:
            experiments = Axes(shape[:-1], axes.indexes[:-1], axes.priors)
            return Arms(first[0], second[0], np.False_, experiments)
        keys = np.column_stack(labels.codes[:-1])
        _, starts, owners = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        starts, owners = np.sort(starts), np.argsort(np.argsort(starts))[owners.ravel()]
        places = np.full((2, len(starts)), -1)
        places[0, owners[first]], places[1, owners[second]] = first, second
        experiments = Axes((*shape[:-1], len(starts)), (labels.droplevel(-1)[starts],), axes.priors)
        first, second = np.where(places < 0, starts, places)
        return Arms(first, second, (places < 0).any(axis=0), experiments)

    def of_posterior(self, posterior: Posterior) -> "Experiments":
        """The experiments within a posterior that has these arms."""
        positions = np.arange(posterior.axes.count).reshape(posterior.batch_shape)
        first, second = (np.ravel(positions[..., arm]) for arm in (self.first, self.second))
        lacking = np.broadcast_to(self.lacking, self.axes.shape).ravel()
        return Experiments(posterior, posterior, first, second, lacking)


class Experiments(NamedTuple):
    """Pairs of posteriors: for each arm a batch, and the flat position of each experiment in it."""

    a: Posterior
    b: Posterior
    first: np.ndarray
    second: np.ndarray
    lacking: np.ndarray

    @staticmethod
    def of(a: Posterior, b: Posterior) -> "Experiments":
        """From a batch of the same shape for each arm."""
        positions = np.arange(a.axes.count)
        return Experiments(a, b, positions, positions, np.zeros(len(positions), bool))

    def exceeds(self, name: str, bound: float, *, relative: bool) -> tuple[np.ndarray, np.ndarray]:
        """P(B - A > bound), or P(B / A - 1 > bound) for positive values; and the causes."""
        scale, shift = (1 + bound, 0.0) if relative else (1.0, bound)

        def of_pair(pair: Pair) -> Comparison:
            pair = pair._replace(scale=scale, shift=shift)
            if scale <= 0 or ((quantiles := pair.quantiles()).min() < 0 and relative):
                raise ValueError("A lift needs a positive quantity, and a bound above -1.")
            return compare(pair, quantiles, None)

        values, causes = self.compared(name, of_pair, 1)
        return values[0], causes

    def compared(
        self, name: str, of_pair: Callable[[Pair], Comparison], outputs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(outputs, experiments), with NaN where an arm has no posterior; and the causes."""
        of_a, of_b = np.ravel(self.a.causes)[self.first], np.ravel(self.b.causes)[self.second]
        causes = np.where((of_a > 0) & (~has_numbers(of_a) | has_numbers(of_b)), of_a, of_b)
        causes = np.where(self.lacking, Cause.MISSING_ARM, causes).astype(np.int8)
        values = np.full((outputs, len(causes)), np.nan)
        for block in _blocks(np.flatnonzero(has_numbers(causes))):
            pair = Pair(self.a.take(self.first[block]), self.b.take(self.second[block]), name)
            values[:, block], accurate = of_pair(pair)
            causes[block[~accurate & (causes[block] == Cause.NONE)]] = Cause.UNRESOLVED_CONTRAST
        return values, causes


def contrast(posterior: Posterior, name: str, arms: tuple[Any, Any] = (0, 1)) -> pd.DataFrame:
    """Compare arm B with arm A in each experiment, without Monte Carlo noise.

    `arms` is (A, B): labels in the last `by` column, or positions along the last batch axis. The
    columns are `probability`, P(B > A); the `difference` and the `lift`, B / A - 1, of the means;
    and `loss_a` and `loss_b`, the expected shortfall from choosing that arm.

    >>> import jaxpost as jp
    >>> post = jp.fit(jp.Binomial(), y=[[0], [1]], trials=1, prior="flat")
    >>> print(jp.contrast(post, "p").probability.round(6)[0])
    0.833333
    """
    pairs = Arms.of(posterior.axes, arms)
    titles = ("probability", "difference", "lift", "loss_a", "loss_b")
    values, causes = pairs.of_posterior(posterior).compared(name, _row_of_contrast, len(titles))
    warn_of_experiments(causes)
    columns = {**dict(zip(titles, values, strict=True)), "status": tables.status_column(causes)}
    return pairs.axes.table(columns, np.arange(len(causes)))


def warn_of_experiments(causes: np.ndarray) -> None:
    """Warn of what the fit could not: a missing arm, or a comparison that did not settle."""
    if np.isin(causes, (Cause.MISSING_ARM, Cause.UNRESOLVED_CONTRAST)).any():
        warn_of(np.ravel(causes), "experiments", "See the status in jp.contrast.")


@np.errstate(all="ignore")
def _row_of_contrast(pair: Pair) -> Comparison:
    a, b = (arm.element(arm.mean(), pair.name) for arm in (pair.a, pair.b))
    finite_losses = np.array([(a > -np.inf) & (b < np.inf), (b > -np.inf) & (a < np.inf)])
    (probability, *losses), accurate = compare(pair, pair.quantiles(), finite_losses)
    return Comparison(np.array([probability, b - a, b / a - 1, *losses]), accurate)


def _blocks(positions: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(positions), _BLOCK_EXPERIMENTS):
        yield positions[start : start + _BLOCK_EXPERIMENTS]
