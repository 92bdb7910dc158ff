"""Posteriors without a closed form, for any model and prior."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.batch.draws import Sampler
from jaxpost.batch.memory import allocate
from jaxpost.core.status import has_numbers, warn
from jaxpost.core.trees import Static, Tree
from jaxpost.inference.diagnostics.tails import stand_ins
from jaxpost.inference.integrators.base import SUMMARY_LEVELS
from jaxpost.inference.integrators.draw_check import DrawError
from jaxpost.inference.numerical import marginals, redrawing, revisits
from jaxpost.inference.numerical.discrete import Discrete
from jaxpost.inference.numerical.normaliser import prior_log_mass
from jaxpost.inference.numerical.pipeline import Fit, finish
from jaxpost.inference.numerical.refinement import Result
from jaxpost.inference.numerical.samplers import Fixed, Mixture, missing
from jaxpost.inference.solution import ByName, FarPoints, Solution

_KEPT_SAMPLER_BYTES = 2**27


class NumericalSolution(Solution):
    """Answers from the curves of continuous parameters, and the weights of discrete ones."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self._loader = fit, fit.loader
        space = self._space = fit.loader.space
        self.shapes = space.shapes
        self._continuous = space.element_mask(space.continuous.names)
        self._kept_samplers: dict[Any, list[tuple[np.ndarray, Sampler]]] = {}

    @property
    def method(self) -> str:  # type: ignore[override]
        """The names of the methods that were used."""
        used = [result.integrator for result in self._fit.results]
        integrators = used or self._fit.integrators[:1]
        return ", ".join(dict.fromkeys(integrator.method for integrator in integrators)) or "sum"

    @property
    def existence(self) -> str:  # type: ignore[override]
        """How propriety was settled: by theorem only if no dataset needed the probe."""
        way = "probing" if self._fit.was_probed else "theorem"
        return f"propriety and moments by {way}"

    @property
    def causes_so_far(self) -> np.ndarray:
        return self._fit.causes

    @property
    def causes(self) -> np.ndarray:
        """The cause of each dataset's status, once every integral has been computed."""
        return finish(self._fit).causes

    @property
    def error(self) -> np.ndarray:
        """The largest error among the parameters' means, sds, medians and 95% limits, in sds."""
        return finish(self._fit).error

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        fit = finish(self._fit)
        results = fit.results_among(np.isin(np.arange(len(fit.causes)), index))
        return NumericalSolution(dataclasses.replace(fit, results=results)), index

    def moments(self) -> tuple[ByName, ByName]:
        def of_result(result: Result) -> np.ndarray:
            divergent = stand_ins(result.components.divergent)
            return np.where(divergent == 0, result.summary[..., :2], divergent)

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
        fit = self._fit
        answers = np.full((len(fit.causes), len(self._continuous)), np.nan)
        if not self._space.size:
            solved = has_numbers(fit.causes)
            answers[solved] = fit.discrete[fit.weights[solved].argmax(axis=1)]
        done = [(result.evaluator, result.components) for result in fit.results]
        for evaluator, group in done + fit.postponed:
            if fit.has_exact_modes:
                answers[group.positions] = group.modes.point[:, 0]
            else:
                answers[group.positions] = revisits.modes(self._loader, evaluator, group)[0]
        return self._space.unpack(answers)

    def samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        """The last ones are kept if they are small, since each question of `derive` asks again."""
        key = tuple(result.integrator.for_draws(draws) for result in finish(self._fit).results)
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
        for result in self._fit.results:
            if positions[0] in (own := result.components.positions):
                order = np.argsort(own)
                wanted = result.take(order[np.searchsorted(own, positions, sorter=order)])
                points, paths = revisits.far_points(self._loader, wanted)
                return FarPoints(Fixed(points, tuple(self.shapes.items())), paths)
        return FarPoints(None, None)

    def log_evidence(self) -> np.ndarray:
        normaliser = prior_log_mass(self._fit)
        return finish(self._fit).log_mass - normaliser

    def _samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        fit, solved = self._fit, has_numbers(self.causes)
        for result in fit.results:
            yield from redrawing.samplers(self._loader, result, draws)
        if not self._space.size and solved.any():
            discrete = np.broadcast_to(fit.discrete, (solved.sum(), *fit.discrete.shape))
            areas = fit.weights[solved].cumsum(axis=1)
            exact = DrawError.none(len(areas))
            yield np.flatnonzero(solved), Mixture(None, areas, discrete, exact, self._space)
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
        mixture = revisits.marginals(self._loader, result)
        cost = 4 * mixture.curves.roots[0].size + 4 * points * self._space.size
        shared = Static(self._space.continuous), argument
        return map_batches(question, mixture, *each, shared=shared, cost=cost)

    def _answer(
        self,
        outputs: int,
        of_result: Callable[[Result], np.ndarray],
        of_discrete: Callable[[Discrete], np.ndarray],
    ) -> ByName:
        """(datasets, outputs, ...) by name, from answers shaped (datasets, elements, outputs)."""
        fit, continuous = finish(self._fit), self._continuous
        answers = allocate((len(fit.causes), len(continuous), outputs))
        if fit.discrete.size:
            weights = np.nan_to_num(fit.weights, nan=1 / len(fit.discrete))
            answers[:, ~continuous] = of_discrete(Discrete(fit.discrete, weights))
        for result in fit.results:
            answers[np.ix_(result.components.positions, continuous)] = of_result(result)
        answers[~has_numbers(fit.causes)] = np.nan
        return self._space.unpack(answers.swapaxes(1, 2))

    def _check_reach(self, area: float) -> None:
        results = finish(self._fit).results
        least = max((result.integrator.least_area for result in results), default=0)
        if area < 0.999 * least:
            warn(
                f"A tail area of {area:.3g} is beyond the {least:g} that {self.method} resolves, "
                "so this answer may miss the tolerance."
            )
