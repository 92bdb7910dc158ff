"""Posteriors without a closed form, for any model and prior."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from jaxpost.batch.chunks import allocate, map_datasets
from jaxpost.batch.draws import Sampler
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, Status, has_numbers, warn, warn_of
from jaxpost.core.trees import Static, Tree
from jaxpost.engines import ladder, marginals
from jaxpost.engines.ladder import Call, Result
from jaxpost.engines.rules.base import SUMMARY_LEVELS, Survey
from jaxpost.engines.samplers import Fixed, Mixture
from jaxpost.engines.settings import Discrete
from jaxpost.engines.solution import SEE_PROBLEMS, ByName, FarPoints, Solution, improper_prior
from jaxpost.survey import components, existence, peaks, ridges
from jaxpost.survey.components import Components
from jaxpost.survey.ridges import Detail
from jaxpost.targets.planning import Attempt
from jaxpost.targets.source import Source, Targets
from jaxpost.targets.target import Target

MOST_COORDINATES = 100
_MOST_SETTINGS, _MOST_SETTINGS_ALONE = 1024, 2**20
_SAMPLER_VALUES, _KEPT_SAMPLER_BYTES = 2**21, 2**28
_UNDEFINED = (Cause.UNDEFINED_DENSITY, Cause.NOTHING_FINITE)


class NumericalSolution(Solution):
    """Each dataset is surveyed at once, and integrated by the cheapest rule that is accurate.

    A built-in regression is integrated only when a question needs it, since its mode does not.
    """

    def __init__(self, source: Source, causes: np.ndarray, prior: Any, method: str) -> None:
        space = self._space = source.space
        self._source, self._prior, self._method = source, prior, method
        self._settings = _settings(space, method)
        self.shapes = {name: domain.shape for name, domain in space.items}
        self._causes = np.where(causes > 0, causes, source.plan.cause).astype(np.int8)
        self._results: list[tuple[Attempt, Result]] = []
        self._postponed: list[Components] = []
        self._exact_modes, self._theorems = False, set[bool]()
        self._kept_samplers: dict[Any, list[tuple[np.ndarray, Sampler]]] = {}
        self._shares = np.full(
            (len(causes), len(self._settings) if self._settings.size else 0), np.nan
        )
        self._log_mass, self._error = np.full(len(causes), np.nan), np.full(len(causes), np.nan)
        self._attempts: list[Attempt] = []
        with np.errstate(all="ignore"):
            for attempt in source.plan.attempts(lambda: self._unsettled(thorough=False).any()):
                again = (
                    self._unsettled(thorough=attempt.thorough)
                    if self._attempts
                    else self._causes == 0
                )
                self._attempts.append(attempt)
                self._forget(again)
                for positions in source.pieces(np.flatnonzero(again), len(self._settings)):
                    self._solve(positions, attempt)

    @property
    def method(self) -> str:  # type: ignore[override]
        """Those of the rules that were used."""
        used = dict.fromkeys(result.rule.method for _, result in self._results)
        return ", ".join(used) or (self._rules[0].method if self._space.size else "sum")

    @property
    def existence(self) -> str:  # type: ignore[override]
        """By theorem, by probing, or each for some datasets."""
        ways = [
            way
            for way, theorem in (("theorem", True), ("probing", False))
            if theorem in self._theorems
        ]
        return f"propriety and moments by {' or '.join(ways) or 'theorem'}"

    @property
    def causes_so_far(self) -> np.ndarray:
        return self._causes

    @property
    def causes(self) -> np.ndarray:  # type: ignore[override]
        """After the integrals."""
        self._finish()
        return self._causes

    @property
    def error(self) -> np.ndarray:  # type: ignore[override]
        """Of the worst among each parameter's mean, sd, median and 95% limits."""
        self._finish()
        return self._error

    def moments(self) -> tuple[ByName, ByName]:
        def of_result(result: Result) -> np.ndarray:
            stand_ins = existence.stand_ins(result.components.lacking, np)
            return np.where(stand_ins == 0, result.summary[..., :2], stand_ins)

        both = self._answer(2, of_result, Discrete.moments)
        return {n: v[:, 0] for n, v in both.items()}, {n: v[:, 1] for n, v in both.items()}

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        known = np.isclose(below[:, None], SUMMARY_LEVELS, rtol=1e-12, atol=0)
        areas = np.minimum(below, above)
        self._check_reach(areas[areas > 0].min(initial=1))

        def of_result(result: Result) -> np.ndarray:
            if known.any(axis=1).all():
                return result.summary[..., 2 + known.argmax(axis=1)]
            return self._ask(marginals.quantiles, result, below, len(below))

        return self._answer(len(below), of_result, lambda discrete: discrete.quantiles(below))

    def shortest_interval(self, level: float) -> ByName:
        self._check_reach((1 - level) / 2)
        return self._answer(
            2,
            lambda result: self._ask(marginals.shortest_interval, result, np.float64(level), 34),
            lambda discrete: discrete.shortest_interval(level),
        )

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.zeros((len(x), len(self._space.basis), x.shape[1]))
        points[:, self._space.element_mask([name])] = x.reshape(*x.shape[:2], -1).swapaxes(1, 2)
        continuous = self._space.element_mask(self._space.continuous.names)

        def of_result(result: Result) -> np.ndarray:
            at = points[result.components.positions][:, continuous]
            cost = result.marginals.curves.roots[0].size + at[0].size
            return map_datasets(
                marginals.areas_below,
                result.marginals,
                at,
                shared=Static(self._space.continuous),
                cost=cost,
            )

        below = self._answer(
            x.shape[1], of_result, lambda discrete: discrete.below(points[:, ~continuous])
        )[name]
        return below, 1 - below

    def mode(self) -> ByName:
        space = self._space
        found = np.full((len(self._causes), len(space.basis)), np.nan)
        if not space.size:
            found = np.where(
                np.isnan(self._shares[:, :1]),
                np.nan,
                self._settings[np.nan_to_num(self._shares).argmax(axis=1)],
            )
        groups = [(attempt, result.components) for attempt, result in self._results]
        for attempt, group in groups + [(self._attempts[0], g) for g in self._postponed]:
            if self._exact_modes:
                found[group.positions] = group.peaks.point[:, 0]
                continue
            members, (start, _, _) = group.members(self._targets(group, attempt), Detail.NONE)
            point, _, height = peaks.modes(members.replace(peaks=None), start)
            height = np.where(group.alive, height.reshape(group.alive.shape), -np.inf)
            best = np.nan_to_num(height, nan=-np.inf).argmax(axis=1)
            chosen = point.reshape(*group.alive.shape, -1)[np.arange(len(best)), best]
            found[group.positions] = map_datasets(
                _point, chosen, group.settings[best], shared=Static(space)
            )
        return space.unpack(found)

    def samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        self._finish()
        key = tuple(result.rule.for_draws(draws) for _, result in self._results)
        if key in self._kept_samplers:
            yield from self._kept_samplers[key]
            return
        kept, size = [], 0
        for piece in self._samplers(draws):
            size += sum(leaf.nbytes for leaf in jax.tree.leaves(piece))
            kept = [*kept, piece] if size < _KEPT_SAMPLER_BYTES else []
            yield piece
        self._kept_samplers = {key: kept} if kept else {}

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        for attempt, result in self._results:
            group = result.components
            if positions[0] in group.positions:
                order = np.argsort(group.positions)
                group = group.take(order[np.searchsorted(group.positions, positions, sorter=order)])
                members, survey = group.members(
                    self._source.piece(group.positions, attempt).for_survey, Detail.SPARSE
                )
                nodes = 200 * self._space.size**2
                points, paths = members.map(_far_points, Survey(*survey), nodes=nodes)
                count, parts = group.alive.shape
                points = (
                    points.reshape(count, parts, *points.shape[1:])
                    .swapaxes(1, 2)
                    .reshape(count, points.shape[1], -1)
                )
                paths = jax.tree.map(
                    lambda a, count=count: a.reshape(count, -1, *a.shape[2:]), paths
                )
                paths = paths._replace(
                    closed=paths.closed
                    | ~group.alive.repeat(paths.closed.shape[1] // parts, axis=1)
                )
                return FarPoints(Fixed(points, tuple(self.shapes.items())), paths)
        return FarPoints(None, None)

    def log_evidence(self) -> np.ndarray:
        self._finish()
        known = self._source.plan.log_mass
        if known is None:  # the prior's own mass is the evidence of no data
            source = dataclasses.replace(
                self._source,
                power=0.0,
                tolerance=min(self._source.tolerance, 1e-3 if self._space.size <= 3 else 1),
            )
            if not source.plan.inputs and not source.plan.laws:
                some = np.flatnonzero(has_numbers(self._causes))[:1]
                source = dataclasses.replace(
                    source, owners=source.owners[some if len(some) else [0]]
                )
            causes = (
                np.where(has_numbers(self._causes), 0, self._causes)
                if len(source.owners) > 1
                else np.zeros(1)
            )
            prior = NumericalSolution(source, causes, None, "auto")
            failed = prior.causes[causes == 0]
            if any(Cause(cause).status is Status.IMPROPER for cause in np.unique(failed)):
                raise improper_prior()
            if not has_numbers(failed).all() or (prior.error > 0.05).any():
                raise ValueError(
                    "The prior's total mass could not be computed, so neither can the evidence. Use a proper prior from jp.priors."
                )
            return self._log_mass - prior._log_mass
        if known:
            raise improper_prior()
        return self._log_mass.copy()

    @property
    def _rules(self) -> Any:
        return ladder.rules_for(self._method, self._space.size, self._source.tolerance)

    def _unsettled(self, *, thorough: bool) -> np.ndarray:
        """The datasets that another way to evaluate the prior or the windows may mend."""
        mendable = _UNDEFINED if thorough else (*_UNDEFINED, Cause.LOST, Cause.UNCLEAR_TAIL)
        return np.isin(self._causes, mendable)

    def _forget(self, mask: np.ndarray) -> None:
        self._log_mass[mask] = self._error[mask] = self._shares[mask] = np.nan
        kept = (
            (attempt, result, ~mask[result.components.positions])
            for attempt, result in self._results
        )
        self._results = [
            (attempt, result.take(keep)) for attempt, result, keep in kept if keep.any()
        ]

    def _solve(self, positions: np.ndarray, attempt: Attempt) -> None:
        piece = self._source.piece(positions, attempt)
        if not self._space.size:
            self._sum(positions, piece.targets, piece.causes)
            return
        # The likelihood of discrete outcomes is at most 1.
        proper = self._source.plan.log_mass == 0 and (
            self._source.has_discrete_outcome or not self._source.power
        )
        found = components.survey(
            piece, piece.causes, self._prior, self._settings, surely_proper=proper
        )
        self._causes[positions] = found.causes
        self._theorems.add(found.by_theorem)
        self._exact_modes = found.exact_modes
        for group in found.groups:
            placed = dataclasses.replace(group, positions=positions[group.positions])
            if found.exact_modes:
                self._postponed.append(placed)
                continue
            whole = len(group.positions) == len(positions)
            self._integrate(
                piece.targets if whole else piece.targets.take(group.positions), placed, attempt
            )

    def _integrate(self, targets: Targets, group: Components, attempt: Attempt) -> None:
        for result in ladder.integrate(targets, group, self._rules, self._source.tolerance):
            at = result.components.positions
            self._causes[at] = np.where(self._causes[at] > 0, self._causes[at], result.causes)
            self._log_mass[at], self._error[at] = result.log_mass, result.error
            if self._settings.size:
                self._shares[at] = result.marginals.shares
            self._results.append((attempt, result))

    def _sum(self, positions: np.ndarray, targets: Targets, causes: np.ndarray) -> None:
        heights = targets.map(_at_settings, nodes=len(self._settings), shared=(self._settings.T,))
        checks = [causes > 0, np.isnan(heights).any(axis=1), heights.max(axis=1) < -1e250]
        causes = np.select(checks, [causes, Cause.NOTHING_FINITE, Cause.NOTHING_FINITE])
        self._causes[positions], at, heights = causes, positions[causes == 0], heights[causes == 0]
        self._log_mass[at], self._error[at] = logsumexp(heights, axis=1), 0.0
        self._shares[at] = np.exp(heights - self._log_mass[at, None])

    def _finish(self) -> None:
        """Integrate what was postponed, and warn of what that newly finds."""
        before = self._causes.copy() if self._postponed else None
        attempt = self._attempts[0]
        while self._postponed:
            with np.errstate(all="ignore"):
                self._integrate(
                    self._targets(self._postponed[-1], attempt), self._postponed[-1], attempt
                )
            self._postponed.pop()
        if before is not None and (before != self._causes).any():
            warn_of(self._causes, "datasets", SEE_PROBLEMS)

    def _targets(self, group: Components, attempt: Attempt) -> Targets:
        return self._source.piece(group.positions, attempt).targets

    def _samplers(self, draws: int) -> Iterator[tuple[np.ndarray, Sampler]]:
        space, settings = self._space, self._settings
        for attempt, result in self._results:
            rule, count = result.rule.for_draws(draws)
            held = (
                rule.nodes(space.size)
                * space.size
                * max(count, 1)
                * result.components.alive.shape[1]
            )
            length = max(1, _SAMPLER_VALUES // held)
            for start in range(0, len(result.error), length):
                part = slice(start, start + length)
                group = result.components.take(part)
                members, survey = group.members(self._targets(group, attempt), rule.detail)
                found = members.map(
                    Call(rule, "draws", (count,)),
                    Survey(*survey),
                    nodes=rule.nodes(space.size),
                    turns=rule.turns,
                    shared=(rule.tables(space.size),),
                )
                found = jax.tree.map(
                    lambda a, lead=group.alive.shape: a.reshape(lead + a.shape[1:]), found
                )
                each = np.broadcast_to(
                    group.settings, (len(group.positions), *group.settings.shape)
                )
                yield (
                    group.positions,
                    Mixture(found, result.marginals.shares[part].cumsum(axis=1), each, space),
                )
        solved = has_numbers(self._causes)
        if not space.size and solved.any():
            each = np.broadcast_to(settings, (solved.sum(), *settings.shape))
            yield (
                np.flatnonzero(solved),
                Mixture(None, self._shares[solved].cumsum(axis=1), each, space),
            )
        if not solved.all():
            yield (
                np.flatnonzero(~solved),
                Fixed(
                    np.full(((~solved).sum(), len(space.basis), 1), np.nan),
                    tuple(self.shapes.items()),
                ),
            )

    def _ask(
        self, question: Callable[..., Tree], result: Result, argument: Any, points: int
    ) -> np.ndarray:
        roots = result.marginals.curves.roots[0]
        cost = (
            roots.size * (1 + points / 8)
            if roots.shape[-1] < 40
            else roots.size + points * self._space.size
        )
        return map_datasets(
            question, result.marginals, shared=(Static(self._space.continuous), argument), cost=cost
        )

    def _answer(
        self,
        outputs: int,
        of_result: Callable[[Result], np.ndarray],
        of_settings: Callable[[Discrete], np.ndarray],
    ) -> ByName:
        """(datasets, outputs, ...) by name, from answers shaped (datasets, elements, outputs)."""
        self._finish()
        space, count = self._space, len(self._causes)
        continuous = np.flatnonzero(space.element_mask(space.continuous.names))
        found = allocate((count, len(space.basis), outputs))
        if self._settings.size:
            shares = np.nan_to_num(self._shares, nan=1 / len(self._settings))
            found[:, space.element_mask(space.discrete.names)] = of_settings(
                Discrete(self._settings, shares)
            )
        for _, result in self._results:
            found[result.components.positions[:, None], continuous] = of_result(result)
        found[~has_numbers(self._causes)] = np.nan
        return space.unpack(found.swapaxes(1, 2))

    def _check_reach(self, area: float) -> None:
        self._finish()
        least = max((result.rule.least_area for _, result in self._results), default=0)
        if area < 0.999 * least:
            warn(
                f"A tail area of {area:.3g} is beyond the {least:g} that {self.method} resolves, so this answer may miss the tolerance."
            )


def _settings(space: Space, method: str) -> np.ndarray:
    """Every value of the discrete parameters. It raises if the method cannot take this space."""
    most = ladder.MOST_FOR_QUADRATURE if method == "quadrature" else MOST_COORDINATES
    if space.size > most:
        raise ValueError(
            f"method={method!r} takes up to {most} continuous parameter values, and this model has {space.size} free."
        )
    most = _MOST_SETTINGS if space.size else _MOST_SETTINGS_ALONE
    settings = space.settings(most)
    if settings is None:
        raise ValueError(
            f"The posterior sums over every value of {', '.join(space.discrete.names)}, and there are "
            f"more than {most:,}. Bound them, as with jp.integers(low, high)."
        )
    return settings


def _at_settings(target: Target, settings: Array) -> Array:
    return target.heights(jnp.zeros((0, settings.shape[1])), settings)


def _point(space: Static, free: Array, setting: Array) -> Array:
    return space.value.pack(space.value.values(free, setting))


def _far_points(target: Target, survey: Survey) -> tuple[Array, ridges.Paths]:
    """Points (elements, paths * stations) on and beside the ridges, and their paths."""
    assert survey.ridges is not None
    space, paths = target.frame.space, survey.ridges.paths
    free = ridges.points_near(
        survey.ridges, survey.peak, target.space.real_coordinates, space.size <= 6
    )
    heights = target.heights(free.reshape(space.size, -1)).reshape(free.shape[1:])
    heights += (paths.heights - heights[:, :, 0])[:, :, None]
    spread = jax.tree.map(
        lambda a: jnp.repeat(a.reshape(-1, *a.shape[2:]), free.shape[3], axis=0), paths
    )
    points = jax.vmap(functools.partial(_point, Static(space)), (1, None), 1)(
        free.reshape(space.size, -1), target.setting
    )
    return points, spread._replace(heights=heights.reshape(spread.heights.shape))
