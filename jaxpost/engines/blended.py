"""The exact posterior under a mixture of conjugate priors: a mixture of their posteriors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy.special import ndtr

from jaxpost.batch.draws import Sampler, Samplers, Sources
from jaxpost.core.trees import pytree
from jaxpost.engines.solution import ByName, Solution

_ZOOMS = 6


class BlendedSolution(Solution):
    """Each component's weight is updated by its evidence."""

    method = "exact"
    existence = "propriety and moments by theorem"

    def __init__(
        self, parts: Sequence[Solution], weights: np.ndarray, numerical: Callable[[], Solution]
    ) -> None:
        """`weights` is (components, datasets). The mode has no closed form, and is `numerical`."""
        self._parts, self._numerical, self.shapes = parts, numerical, parts[0].shapes
        self.causes = np.max([part.causes for part in parts], axis=0)
        self.error = np.max([part.error for part in parts], axis=0)
        try:
            evidences = np.array([part.log_evidence() for part in parts])
        except ValueError as error:
            raise ValueError(f"A Mixture needs the evidence of each component. {error}") from None
        with np.errstate(all="ignore"):
            logs = evidences + np.log(weights)
            self._log_evidence = scipy.special.logsumexp(logs, axis=0)
            self._shares = np.exp(logs - self._log_evidence)

    @np.errstate(invalid="ignore")
    def moments(self) -> tuple[ByName, ByName]:
        each, means, sds = [part.moments() for part in self._parts], {}, {}
        for name in self.shapes:
            mean = means[name] = self._mixed([m[name] for m, _ in each])
            spread = np.sqrt(self._mixed([s[name] ** 2 + (m[name] - mean) ** 2 for m, s in each]))
            sds[name] = np.where(np.isinf(mean), np.inf, spread)
        return means, sds

    def mode(self) -> ByName:
        return self._numerical().mode()

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        each, found = [part.quantiles(below, above) for part in self._parts], {}
        for name, shape in self.shapes.items():
            own, areas = (
                [part[name] for part in each],
                (a.reshape(-1, *(1,) * len(shape)) for a in (below, above)),
            )
            found[name] = self._inverted(name, np.min(own, axis=0), np.max(own, axis=0), *areas)
        return found

    def shortest_interval(self, level: float) -> ByName:
        outer = np.array([1e-15, 1 - 1e-15])
        found = {}
        for name, ends in self.quantiles(outer, outer[::-1]).items():
            steps = np.linspace(-1, 1, 17).reshape(-1, *(1,) * len(self.shapes[name]))
            best = np.zeros_like(ends[:, :1])
            for reach in 16 / 8.0 ** np.arange(_ZOOMS):
                logits = best + reach * steps
                left, right = (
                    (1 - level) * scipy.special.expit(logits),
                    (1 - level) * scipy.special.expit(-logits),
                )
                low, high = (
                    self._inverted(name, ends[:, :1], ends[:, 1:], *areas)
                    for areas in ((left, right + level), (left + level, right))
                )
                index = (high - low).argmin(axis=1, keepdims=True)
                best = np.take_along_axis(logits, index, axis=1)
            found[name] = np.concatenate(
                [np.take_along_axis(a, index, axis=1) for a in (low, high)], axis=1
            )
        return found

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, above = zip(*(part.tails(name, x) for part in self._parts), strict=True)
        return self._mixed(below), self._mixed(above)

    def samplers(self, draws: int) -> Samplers:
        own = tuple(sampler for part in self._parts for _, sampler in part.samplers(draws))
        return [(np.arange(len(self.causes)), _Choice(own, self._shares.cumsum(axis=0).T))]

    def log_evidence(self) -> np.ndarray:
        return self._log_evidence.copy()

    def _mixed(self, values: Sequence[np.ndarray]) -> np.ndarray:
        shares = self._shares.reshape(*self._shares.shape, *(1,) * (values[0].ndim - 1))
        return (shares * np.where(shares == 0, 0.0, values)).sum(axis=0)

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
            found = find_root(gap, (low, high), args=(index,), tolerances={"xrtol": 1e-13})
        # With all the weight on one component, the root is an end of the bracket.
        at_end = np.where(abs(found.f_bracket[0]) <= abs(found.f_bracket[1]), low, high)
        return np.where(found.success, found.x, np.where(np.isinf(low), low, at_end))


@pytree
class _Choice:
    samplers: tuple[Sampler, ...]
    areas: Array

    def draw(self, sources: Sources) -> dict[str, Array]:
        source = sources(0)
        area = ndtr(source.normal())
        drawn = self.samplers[0].draw(lambda _: source)
        for start, sampler in zip(self.areas, self.samplers[1:], strict=False):
            own = sampler.draw(lambda _: source)
            drawn = {
                n: jnp.where(jnp.broadcast_to(area > start, v.shape), own[n], v)
                for n, v in drawn.items()
            }
        return drawn
