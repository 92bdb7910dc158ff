"""Two arms of each experiment, compared by quadrature over their independent posteriors."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from jaxpost.core.status import JaxpostWarning
from jaxpost.results import tables
from jaxpost.results.axes import Axes
from jaxpost.results.posterior import Posterior

_SCORES = np.linspace(-7, 7, 71)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_GAUSS = np.polynomial.legendre.leggauss(3)


class Arms(NamedTuple):
    """Where each experiment's two datasets lie along the last batch axis."""

    first: Any
    second: Any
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
        first, second = (np.flatnonzero(own == arm) for arm in arms)
        if not len(first) or not len(second) or arms[0] == arms[1]:
            raise ValueError(
                f"arms={arms!r} must be two of {list(own.unique()[:10])}: the labels in the last "
                "`by` column, or positions along the last batch axis."
            )
        if labels is None or labels.nlevels == 1:
            return Arms(first[0], second[0], Axes(shape[:-1], axes.indexes[:-1], axes.priors))
        experiments = labels.droplevel(-1)
        if len(lone := experiments[first].symmetric_difference(experiments[second])):
            raise ValueError(
                f"{len(lone):,} experiments lack one of the arms, such as {lone[0]!r}."
            )
        return Arms(
            first, second, Axes((*shape[:-1], len(first)), (experiments[first],), axes.priors)
        )

    def worst(self, causes: np.ndarray) -> np.ndarray:
        """For each experiment, the cause of an arm that has one."""
        first, second = causes[..., self.first], causes[..., self.second]
        return np.where(first > 0, first, second)


def exceeds(
    posterior: Posterior,
    name: str,
    arms: Arms,
    bound: float,
    *,
    relative: bool,
    quantiles: Any = None,
) -> np.ndarray:
    """P(B - A > bound), or P(B / A - 1 > bound) for positive values."""
    a, b = quantiles or _quantiles(posterior, name, arms)
    if relative and ((a < 0).any() or (b < 0).any() or bound <= -1):
        raise ValueError("A lift needs a positive quantity, and a bound above -1.")
    scale, shift = (1 + bound, 0.0) if relative else (1.0, bound)
    b_over, a_over = _areas_above(posterior, name, arms, (b - shift) / scale, a * scale + shift)[
        ::-1
    ]
    # The wider arm's tail area is smooth across the narrower one.
    a_is_narrower = scale * (a[40] - a[30]) < b[40] - b[30]
    return np.where(
        a_is_narrower, np.tensordot(_WEIGHTS, b_over, 1), np.tensordot(_WEIGHTS, 1 - a_over, 1)
    )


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
    edges = np.sort(np.concatenate(quantiles := _quantiles(posterior, name, pairs)), axis=0)
    halves = np.diff(edges, axis=0) / 2
    losses = np.zeros((2, *edges.shape[1:]))
    for node, weight in zip(*_GAUSS, strict=True):  # E max(B - A, 0) = ∫ P(A <= x) P(B > x) dx
        x = edges[:-1] + halves * (1 + node)
        a_over, b_over = _areas_above(posterior, name, pairs, x, x)
        losses += weight * (halves * np.stack([(1 - a_over) * b_over, (1 - b_over) * a_over])).sum(
            axis=1
        )
    means = posterior.element(posterior.mean(), name)
    a, b = means[..., pairs.first], means[..., pairs.second]
    with np.errstate(all="ignore"):
        losses = np.where(
            [np.isfinite(b), np.isfinite(a)], losses, np.where(np.isnan(losses), np.nan, np.inf)
        )
        found = {
            "probability": exceeds(posterior, name, pairs, 0, relative=False, quantiles=quantiles),
            "difference": b - a,
            "lift": b / a - 1,
            "loss_a": losses[0],
            "loss_b": losses[1],
        }
    columns: dict[str, object] = {title: np.ravel(values) for title, values in found.items()}
    columns["status"] = tables.status_column(pairs.worst(posterior.causes).ravel())
    return pairs.axes.table(columns, np.arange(np.size(a)))


def _quantiles(posterior: Posterior, name: str, arms: Arms) -> tuple[np.ndarray, np.ndarray]:
    """Of each arm, at `_SCORES` along a first axis."""
    with warnings.catch_warnings():  # the far quantiles have no weight
        warnings.filterwarnings("ignore", "A tail area|For .* datasets this", JaxpostWarning)
        found = posterior.element(posterior.quantile(scipy.special.ndtr(_SCORES)), name)
    found = np.moveaxis(found, -1, 0)
    return found[..., arms.first], found[..., arms.second]


def _areas_above(
    posterior: Posterior, name: str, arms: Arms, for_a: np.ndarray, for_b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    bounds = np.zeros((len(for_a), *posterior.batch_shape))
    bounds[..., arms.first], bounds[..., arms.second] = for_a, for_b
    found = np.where(np.isnan(bounds), np.nan, posterior.prob(name, above=np.nan_to_num(bounds)))
    return found[..., arms.first], found[..., arms.second]
