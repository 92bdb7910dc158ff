"""Posteriors without a closed form, for any model and prior."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.draws import Sampler
from jaxpost.batch.memory import allocate
from jaxpost.core.status import has_numbers, warn
from jaxpost.core.trees import Static, Tree
from jaxpost.engines import marginals, redrawing, revisits
from jaxpost.engines.integrals import Integrals
from jaxpost.engines.ladder import Result
from jaxpost.engines.rules.base import SUMMARY_LEVELS
from jaxpost.engines.samplers import Fixed, Mixture, missing
from jaxpost.engines.settings import Discrete
from jaxpost.engines.solution import ByName, FarPoints, Solution
from jaxpost.survey.existence import stand_ins

_KEPT_SAMPLER_BYTES = 2**27


class NumericalSolution(Solution):
    """Answers from the curves of continuous parameters, and the shares of discrete ones."""

    def __init__(self, integrals: Integrals) -> None:
        self._integrals, self._source = integrals, integrals.source
        space = self._space = integrals.source.space
        self.shapes = space.shapes
        self._continuous = space.element_mask(space.continuous.names)
        self._kept_samplers: dict[Any, list[tuple[np.ndarray, Sampler]]] = {}

    @property
    def method(self) -> str:  # type: ignore[override]
        """Those of the rules that were used."""
        rules = [result.rule for result in self._integrals.results] or self._integrals.rules[:1]
        return ", ".join(dict.fromkeys(rule.method for rule in rules)) or "sum"

    @property
    def existence(self) -> str:  # type: ignore[override]
        """By theorem only if no dataset needed the probe."""
        way = "theorem" if all(self._integrals.by_theorem) else "probing"
        return f"propriety and moments by {way}"

    @property
    def causes_so_far(self) -> np.ndarray:
        return self._integrals.causes

    @property
    def causes(self) -> np.ndarray:  # type: ignore[override]
        """After the integrals."""
        return self._integrals.finish().causes

    @property
    def error(self) -> np.ndarray:  # type: ignore[override]
        """Of the worst among each parameter's mean, sd, median and 95% limits."""
        return self._integrals.finish().error

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        integrals = copy.copy(self._integrals.finish())
        integrals.keep_results(np.isin(np.arange(len(integrals.causes)), index))
        return NumericalSolution(integrals), index

    def moments(self) -> tuple[ByName, ByName]:
        def of_result(result: Result) -> np.ndarray:
            lacking = stand_ins(result.components.lacking, np)
            return np.where(lacking == 0, result.summary[..., :2], lacking)

        both = self._answer(2, of_result, Discrete.moments)
        return {n: v[:, 0] for n, v in both.items()}, {n: v[:, 1] for n, v in both.items()}

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        known = np.isclose(below[:, None], SUMMARY_LEVELS, rtol=1e-12, atol=0)
        areas = np.minimum(below, above)
        self._check_reach(areas[areas > 0].min(initial=1))

        def of_result(result: Result) -> np.ndarray:
            if known.any(axis=1).all():
                return result.summary[..., 2 + known.argmax(axis=1)]
            return self._ask(marginals.quantiles, result, len(below), argument=below)

        return self._answer(len(below), of_result, lambda discrete: discrete.quantiles(below))

    def shortest_interval(self, level: float) -> ByName:
        def of_result(result: Result) -> np.ndarray:
            return self._ask(marginals.shortest_interval, result, 34, argument=np.float64(level))

        self._check_reach((1 - level) / 2)
        return self._answer(2, of_result, lambda discrete: discrete.shortest_interval(level))

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, continuous = x.shape[1], self._continuous
        points = np.zeros((len(x), len(continuous), count))
        points[:, self._space.element_mask([name])] = x.reshape(len(x), count, -1).swapaxes(1, 2)

        def of_result(result: Result) -> np.ndarray:
            at = points[result.components.positions][:, continuous]
            return self._ask(marginals.areas_below, result, count, at)

        below = self._answer(count, of_result, lambda each: each.below(points[:, ~continuous]))
        return below[name], 1 - below[name]

    def mode(self) -> ByName:
        integrals = self._integrals
        found = np.full((len(integrals.causes), len(self._continuous)), np.nan)
        if not self._space.size:
            solved = has_numbers(integrals.causes)
            found[solved] = integrals.settings[integrals.shares[solved].argmax(axis=1)]
        done = [(result.attempt, result.components) for result in integrals.results]
        for attempt, group in done + integrals.postponed:
            if integrals.peaks_are_modes:
                found[group.positions] = group.peaks.point[:, 0]
            else:
                found[group.positions] = revisits.modes(self._source, attempt, group)[0]
        return self._space.unpack(found)

    def samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        """The last ones are kept if they are small, since each question of `derive` asks again."""
        key = tuple(result.rule.for_draws(draws) for result in self._integrals.finish().results)
        if key in self._kept_samplers:
            yield from self._kept_samplers[key]
            return
        kept: list[tuple[np.ndarray, Sampler]] = []
        size = 0
        for piece in self._samplers(draws):
            size += sum(leaf.nbytes for leaf in jax.tree.leaves(piece))
            kept = [*kept, piece] if size < _KEPT_SAMPLER_BYTES else []
            yield piece
        self._kept_samplers = {key: kept} if kept else {}

    def far_points(self, positions: np.ndarray) -> FarPoints:
        for result in self._integrals.results:
            if positions[0] in (own := result.components.positions):
                order = np.argsort(own)
                wanted = result.take(order[np.searchsorted(own, positions, sorter=order)])
                points, paths = revisits.far_points(self._source, wanted)
                return FarPoints(Fixed(points, tuple(self.shapes.items())), paths)
        return FarPoints(None, None)

    def log_evidence(self) -> np.ndarray:
        normaliser = self._integrals.prior_log_mass()
        return self._integrals.finish().log_mass - normaliser

    def _samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        integrals, solved = self._integrals, has_numbers(self.causes)
        for result in integrals.results:
            yield from redrawing.samplers(self._source, result, draws)
        if not self._space.size and solved.any():
            settings = np.broadcast_to(
                integrals.settings, (solved.sum(), *integrals.settings.shape)
            )
            areas = integrals.shares[solved].cumsum(axis=1)
            exact = np.zeros((len(areas), 2))
            yield np.flatnonzero(solved), Mixture(None, areas, settings, exact, self._space)
        if len(failed := np.flatnonzero(~solved)):
            yield failed, missing(len(failed), self.shapes)

    def _ask(
        self,
        question: Callable[..., Tree],
        result: Result,
        points: int,
        *each: np.ndarray,
        argument: Any = None,
    ) -> np.ndarray:
        mixture = revisits.marginals(self._source, result)
        cost = mixture.curves.roots[0].size + 4 * points * self._space.size
        shared = Static(self._space.continuous), argument
        return map_datasets(question, mixture, *each, shared=shared, cost=cost)

    def _answer(
        self,
        outputs: int,
        of_result: Callable[[Result], np.ndarray],
        of_settings: Callable[[Discrete], np.ndarray],
    ) -> ByName:
        """(datasets, outputs, ...) by name, from answers shaped (datasets, elements, outputs)."""
        integrals, continuous = self._integrals.finish(), self._continuous
        found = allocate((len(integrals.causes), len(continuous), outputs))
        if integrals.settings.size:
            shares = np.nan_to_num(integrals.shares, nan=1 / len(integrals.settings))
            found[:, ~continuous] = of_settings(Discrete(integrals.settings, shares))
        for result in integrals.results:
            found[np.ix_(result.components.positions, continuous)] = of_result(result)
        found[~has_numbers(integrals.causes)] = np.nan
        return self._space.unpack(found.swapaxes(1, 2))

    def _check_reach(self, area: float) -> None:
        results = self._integrals.finish().results
        least = max((result.rule.least_area for result in results), default=0)
        if area < 0.999 * least:
            warn(
                f"A tail area of {area:.3g} is beyond the {least:g} that {self.method} resolves, "
                "so this answer may miss the tolerance."
            )
