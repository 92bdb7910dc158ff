"""The posterior under a mixture of priors: the mixture of their posteriors, by evidence."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from jaxpost.batch.draws import Samplers
from jaxpost.core.status import Cause, JaxpostWarning, has_numbers
from jaxpost.inference.combined.choice import mixed_far_points, mixed_samplers
from jaxpost.inference.combined.subset import subset
from jaxpost.inference.solution import ByName, FarPoints, Solution, weakest
from jaxpost_kernels import intervals

_ZOOMS = 6


class BlendedSolution(Solution):
    """Each component's weight is updated by its evidence."""

    def __init__(
        self,
        parts: Sequence[Solution],
        log_weights: np.ndarray,
        log_masses: np.ndarray,
        *,
        tolerance: float,
        mode: Callable[[], ByName],
        prior_log_mass: Callable[[], Any] = float,
    ) -> None:
        """Blend the posteriors under the components. The arrays are (components, datasets).

        `log_masses` are the evidences, up to a constant that `prior_log_mass` gives. The `mode` of
        a mixture is none of its components', so the caller must find it.
        """
        self._parts, self.shapes = parts, parts[0].shapes
        self._mode, self._prior_log_mass = mode, prior_log_mass
        self.method = ", ".join(dict.fromkeys(m for p in parts for m in p.method.split(", ")))
        self.existence = weakest([part.existence for part in parts])
        used = log_weights > -np.inf
        with np.errstate(all="ignore"):
            logs = np.where(used, log_weights + log_masses, -np.inf)
            self._log_mass = scipy.special.logsumexp(logs, axis=0)
            self._weights = np.exp(logs - self._log_mass)
        self.error = self._mixed([part.error for part in parts])
        causes = np.where(used, [part.causes for part in parts], 0)
        self.causes = _cause_of_blend(causes, self.error <= tolerance)

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        def prior_log_mass() -> np.ndarray:
            return np.broadcast_to(self._prior_log_mass(), len(self.causes))[index]

        some = copy.copy(self)
        some._parts = [subset(part, index) for part in self._parts]
        some._weights, some._log_mass = self._weights[:, index], self._log_mass[index]
        some.causes, some.error = self.causes[index], self.error[index]
        some._mode = lambda: {name: values[index] for name, values in self.mode().items()}
        some._prior_log_mass = prior_log_mass
        return some, np.arange(len(index))

    @np.errstate(invalid="ignore")
    def moments(self) -> tuple[ByName, ByName]:
        each, means, sds = [part.moments() for part in self._parts], {}, {}
        for name in self.shapes:
            mean = means[name] = self._mixed([m[name] for m, _ in each])
            spread = np.sqrt(self._mixed([s[name] ** 2 + (m[name] - mean) ** 2 for m, s in each]))
            sds[name] = np.where(np.isinf(mean), np.inf, spread)
        return means, sds

    def mode(self) -> ByName:
        return self._mode()

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        each, quantiles = [part.quantiles(below, above) for part in self._parts], {}
        for name, shape in self.shapes.items():
            own = [part[name] for part in each]
            areas = (a.reshape(-1, *(1,) * len(shape)) for a in (below, above))
            quantiles[name] = self._inverted(name, np.fmin.reduce(own), np.fmax.reduce(own), *areas)
        return quantiles

    def shortest_interval(self, level: float) -> ByName:
        outer = np.array([1e-15, 1 - 1e-15])
        with warnings.catch_warnings():  # these only bracket the search, however far out they are
            warnings.simplefilter("ignore", JaxpostWarning)
            brackets = self.quantiles(outer, outer[::-1])
        return {name: self._shortest(name, level, ends) for name, ends in brackets.items()}

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, above = zip(*(part.tails(name, x) for part in self._parts), strict=True)
        return self._mixed(below), self._mixed(above)

    def samplers(self, draws: int) -> Samplers:
        return mixed_samplers(self._parts, self._weights, draws)

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        return mixed_far_points(self._parts, self._weights, positions)

    def log_evidence(self) -> np.ndarray:
        return self._log_mass - self._prior_log_mass()

    def _mixed(self, values: Sequence[np.ndarray]) -> np.ndarray:
        weights = self._weights.reshape(*self._weights.shape, *(1,) * (values[0].ndim - 1))
        return (weights * np.where(weights == 0, 0.0, values)).sum(axis=0)

    def _shortest(self, name: str, level: float, bracket: np.ndarray) -> np.ndarray:
        def quantile(*areas: np.ndarray) -> np.ndarray:
            below, above = (np.moveaxis(each, -1, 1) for each in areas)
            return np.moveaxis(
                self._inverted(name, bracket[:, :1], bracket[:, 1:], below, above), 1, -1
            )

        zeros = np.zeros_like(bracket[:, 0])
        return np.moveaxis(intervals.shortest(quantile, level, zeros, _ZOOMS), -1, 1)

    def _inverted(self, name: str, low: Any, high: Any, below: Any, above: Any) -> np.ndarray:
        """The points between `low` and `high` with these areas on their two sides."""
        from scipy.optimize.elementwise import find_root

        low, high, below, above = np.broadcast_arrays(low, high, below, above)
        x = low.copy()

        def gap(at: np.ndarray, index: np.ndarray) -> np.ndarray:
            x.flat[index] = at
            under, over = self.tails(name, x)
            return np.where(below < 0.5, under - below, above - over).flat[index]

        with np.errstate(all="ignore"):
            index = np.arange(x.size).reshape(x.shape)
            root = find_root(gap, (low, high), args=(index,), tolerances={"xrtol": 1e-13})
        # With all the weight on one component, the root is an end of the bracket.
        at_end = np.where(abs(root.f_bracket[0]) <= abs(root.f_bracket[1]), low, high)
        x = np.where(root.success, root.x, np.where(np.isinf(low), low, at_end))
        x[~has_numbers(self.causes)] = np.nan
        return x


def _cause_of_blend(causes: np.ndarray, accurate: np.ndarray) -> np.ndarray:
    """From (components, datasets). A component with no posterior leaves the blend with none."""
    missed = causes == Cause.TOLERANCE_MISSED  # which matters only as far as its share does
    gravest = np.where(has_numbers(causes), 0, causes).max(axis=0)
    other = np.where(missed, 0, causes).max(axis=0)
    inaccurate = missed.any(axis=0) & ~accurate
    blended = np.select(
        [gravest > 0, other > 0, inaccurate], [gravest, other, Cause.TOLERANCE_MISSED]
    )
    return blended.astype(np.int8)
