"""The posterior of functions of the parameters, by quasi-Monte Carlo.

Draws are smooth functions of normal scores, so Sobol points can stand in for random ones.
"""

import copy
import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import padded
from jaxpost.batch.draws import Sampler, Samplers, Sources, draw_shapes, taken, values_held
from jaxpost.batch.memory import allocate
from jaxpost.batch.workers import for_each
from jaxpost.core import thresholds
from jaxpost.core.status import Cause, has_numbers, warn
from jaxpost.core.trees import pytree, static, take
from jaxpost.inference.combined.subset import subset
from jaxpost.inference.derived import moments, scores
from jaxpost.inference.derived.scores import Scores
from jaxpost.inference.derived.weighted import WeightedPoints
from jaxpost.inference.integrators.base import SUMMARY_LEVELS
from jaxpost.inference.numerical.redrawing import draw_tolerance
from jaxpost.inference.numerical.samplers import error_of, has_pool, missing
from jaxpost.inference.solution import ByName, FarPoints, Solution

Functions = tuple[tuple[str, Callable[..., Any]], ...]
"""Pytrees, such as programs, that take every parameter by name, and the name of each result."""

_POINT_COUNTS = (2**13, 2**15, 2**17, 2**19)
_MOST_POOLED_POINTS, _MOST_SCORES = 2**20, 2**24
_MOST_DIMENSIONS = 512  # the rays that judge the moments grow with its square
_GROUP_VALUES, _SORTED_VALUES, _VALUES_AT_ONCE = 2**18, 2**20, 2**22
_BLOCKS = 8  # of the Sobol sequence; how much they disagree is the error estimate
_RIM_AREA, _RIM_POINTS = 1e-7, 2048


class _Question(NamedTuple):
    statistic: Callable[[WeightedPoints, np.ndarray], np.ndarray]
    """From points and the positions of their rows, to (rows, outputs)."""
    outputs: int
    kind: Literal["summary", "values", "probabilities"] = "values"
    only: str | None = None


class _Estimate(NamedTuple):
    values: ByName
    """(datasets, outputs, ...)."""
    error: np.ndarray
    """The part of the error that more points would reduce."""
    draw_error: np.ndarray


@pytree
class _Transformed:
    parent: Sampler
    functions: tuple[Callable[..., Any], ...]
    names: tuple[str, ...] = static()

    @staticmethod
    def of(parent: Sampler, functions: Functions) -> "_Transformed":
        names, each = zip(*functions, strict=True)
        return _Transformed(parent, each, names)

    def draw(self, sources: Sources) -> dict[str, Array]:
        drawn = self.parent.draw(sources)
        derived: dict[str, Any] = {}
        for name, function in zip(self.names, self.functions, strict=True):
            result = jax.vmap(lambda values, f=function: f(**values), -1, -1)(drawn)
            derived.update(result if isinstance(result, Mapping) else {name: result})
        # A comparison would turn the NaN of a dataset without a posterior into False.
        valid = ~jnp.isnan(next(iter(drawn.values()))).all()
        return {
            name: jnp.where(valid, jnp.asarray(v, float), jnp.nan) for name, v in derived.items()
        }


class DerivedSolution(Solution):
    """Keeps no points: each question is answered with as many as its tolerance needs."""

    method = "quasi-monte-carlo"

    def __init__(
        self, parent: Solution, functions: Functions, tolerance: float, inherited: float
    ) -> None:
        """`inherited` is the error that the parent and its draws are allowed."""
        self._parent, self._functions, self._tolerance = parent, functions, tolerance
        self.shapes = draw_shapes(_Transformed.of(missing(1, parent.shapes), functions))
        self.causes = parent.causes.copy()
        self._summary, error, of_draws = self._estimate(_Question(_summarise, 5, "summary"))
        of_parent = np.fmax(parent.error, of_draws)
        self.error = np.fmax(error, np.where(np.isnan(error), np.nan, of_parent))
        fine = self.causes == Cause.NONE
        self.causes[fine & ((error > tolerance) | (of_parent > inherited))] = Cause.TOLERANCE_MISSED
        self.causes[fine & np.isnan(error)] = Cause.UNDEFINED_QUANTITY

    @property
    def existence(self) -> str:  # type: ignore[override]
        """The parent's propriety stands."""
        way = "theorem" if "theorem" in self._parent.existence else "probing"
        return f"propriety by {way}, moments by probing"

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        some = copy.copy(self)
        some._parent = subset(self._parent, index)
        some.causes, some.error = self.causes[index], self.error[index]
        some._summary = {name: values[index] for name, values in self._summary.items()}
        return some, np.arange(len(index))

    def moments(self) -> tuple[ByName, ByName]:
        means, sds = ({n: v[:, k].copy() for n, v in self._summary.items()} for k in (0, 1))
        return means, sds

    def mode(self) -> ByName:
        raise ValueError(
            "A derived quantity has no joint mode. Apply the function to the parameters' mode(), "
            "or take the median."
        )

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        known = np.isclose(below[:, None], SUMMARY_LEVELS, rtol=1e-12, atol=0)
        if known.any(axis=1).all():
            return {name: v[:, 2 + known.argmax(axis=1)] for name, v in self._summary.items()}
        return self._checked(_Question(lambda points, _: points.quantiles(below), len(below)))

    def shortest_interval(self, level: float) -> ByName:
        return self._checked(_Question(lambda points, _: points.shortest_interval(level), 2))

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_row = np.moveaxis(x, 1, -1).reshape(-1, x.shape[1])
        areas = self._checked(
            _Question(
                lambda points, rows: points.tails(by_row[rows]),
                2 * x.shape[1],
                "probabilities",
                name,
            )
        )
        below, above = np.split(areas[name], 2, axis=1)
        return below, above

    def samplers(self, draws: int) -> Samplers:
        for positions, sampler in self._parent.samplers(draws):
            yield positions, _Transformed.of(sampler, self._functions)

    def far_points(self, positions: np.ndarray) -> FarPoints | None:
        far = self._parent.far_points(positions)
        if far is None or far.points is None:
            return far
        return far._replace(points=_Transformed.of(far.points, self._functions))

    def log_evidence(self) -> np.ndarray:
        return self._parent.log_evidence()

    def _checked(self, question: _Question) -> ByName:
        values, error, _ = self._estimate(question)
        if missed := np.count_nonzero((error > self._tolerance) & (self.causes == Cause.NONE)):
            warn(
                f"For {missed:,} datasets this answer misses the tolerance: "
                f"its error is up to {np.nanmax(error):.2g} posterior sd."
            )
        return values

    def _estimate(self, question: _Question) -> _Estimate:
        count = len(self.causes)
        shapes = {n: shape for n, shape in self.shapes.items() if question.only in (None, n)}
        values = {n: allocate((count, question.outputs, *shape)) for n, shape in shapes.items()}
        for array in values.values():
            array.fill(np.nan)
        so_far = _Estimate(values, np.full(count, np.nan), np.zeros(count))
        for positions, sampler in self.samplers(_POINT_COUNTS[-1]):
            so_far.draw_error[positions] = error_of(sampler, derived=True)
            if len(pending := np.flatnonzero(has_numbers(self.causes[positions]))):
                self._refine(question, so_far, positions[pending], taken(sampler, pending))
        return so_far

    def _refine(
        self, question: _Question, so_far: _Estimate, positions: np.ndarray, sampler: Sampler
    ) -> None:
        """The cheapest pass for the datasets of one sampler, then larger ones where needed."""
        normals, uniforms = scores.dimensions(sampler)
        if normals > _MOST_DIMENSIONS:
            raise ValueError(
                f"derive handles up to {_MOST_DIMENSIONS} parameter values a dataset, and this "
                f"posterior has {normals:,}. Apply the function to sample() instead."
            )
        far, pooled = self.far_points(positions), has_pool(sampler)
        rays = moments.rays(max(normals, 1)).reshape(max(normals, 1), -1)
        shapes = {name: self.shapes[name] for name in so_far.values}

        def run(points: Scores, group: np.ndarray) -> None:
            samplers = taken(sampler, group)
            outlying: Sampler | None = samplers
            paths, worst = None, np.zeros(len(group))
            if far is not None:
                outlying, paths = far.points and taken(far.points, group), take(far.paths, group)
            outer = outlying and scores.far_values(outlying, rays)
            for name, elements, x in _in_slices(scores.values_at(samplers, points, shapes)):
                size, owners = math.prod(shapes[name]), np.arange(len(group)).repeat(len(elements))
                places = positions[group][owners], np.tile(elements, len(group))
                own = None
                if outer:
                    values = outer[name].reshape(len(group), size, -1)[owners, places[1]]
                    own = moments.Outlying(values, take(paths, owners))
                values, miss = _answer(question, places[0] * size + places[1], x, points, own)
                whole = so_far.values[name]
                whole.reshape(*whole.shape[:2], size)[places[0], :, places[1]] = values
                worst = np.maximum(worst, miss.reshape(len(group), -1).max(axis=1))
            so_far.error[positions[group]] = worst

        pending = np.arange(len(positions))
        widths = (sum(map(math.prod, each.values())) for each in (self.shapes, self._parent.shapes))
        width = max(normals, *widths)
        for count in _POINT_COUNTS + (_MOST_POOLED_POINTS,) * pooled:
            too_many = count * (normals + uniforms) > _MOST_SCORES and count > _POINT_COUNTS[0]
            if too_many or not len(pending):
                break
            held = max(count * width, values_held(sampler) // 8)
            size, at_once = max(1, _GROUP_VALUES // held), max(1, _VALUES_AT_ONCE // held)
            groups = [padded(pending[i : i + size], size) for i in range(0, len(pending), size)]
            work = functools.partial(run, Scores.of(normals, uniforms, count, width, pooled=pooled))
            for_each(work, groups[:1])  # alone, so that it is compiled once
            for_each(work, groups[1:], at_once)
            pending = pending[so_far.error[positions[pending]] > self._tolerance]


def _in_slices(
    values: Iterator[tuple[str, np.ndarray, np.ndarray]],
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A few elements at a time, as (rows, points), since sorting makes several copies."""
    for name, elements, x in values:
        step = max(1, _SORTED_VALUES // x[:, 0].size)
        for start in range(0, len(elements), step):
            some = slice(start, start + step)
            yield name, elements[some], x[:, some].reshape(-1, x.shape[-1])


def _summarise(points: WeightedPoints, _rows: np.ndarray) -> np.ndarray:
    return np.column_stack([points.moments(), points.quantiles(SUMMARY_LEVELS)])


def _answer(
    question: _Question,
    rows: np.ndarray,
    x: np.ndarray,
    points: Scores,
    outlying: moments.Outlying | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic of each row of points, and its largest error in posterior sds."""
    whole = WeightedPoints(x, points.weights[None])
    blocks = whole.in_blocks(_BLOCKS)
    values = question.statistic(whole, rows)
    repeats = question.statistic(blocks, rows.repeat(_BLOCKS)).reshape(len(x), _BLOCKS, -1)
    miss = thresholds.DERIVED_STANDARD_ERRORS * repeats.std(axis=1, ddof=1) / math.sqrt(_BLOCKS)
    unit = np.full(len(x), 0.4)  # for a probability: the most that one sd moves a normal's
    if question.kind != "probabilities":
        stand_ins = moments.missing_moments(whole, outlying) if outlying else np.zeros((len(x), 2))
        quarter = np.diff(whole.quantiles(SUMMARY_LEVELS[::2]))[:, 0] / 4
        unit = np.where(stand_ins[:, 1] == 0, whole.moments()[:, 1], quarter)
        if question.kind == "summary":
            values[:, :2] = np.where(stand_ins == 0, values[:, :2], stand_ins)
            if outlying and outlying.paths is not None:
                miss[:, :2] += _from_the_rim(whole)
            miss[:, :2][stand_ins != 0] = 0
    miss[miss <= 1e-14 * np.abs(values)] = 0  # a constant has no sd to measure rounding against
    error = np.nan_to_num(np.where(miss == 0, 0, miss / unit[:, None]), nan=np.inf).max(axis=1)
    undefined = np.isnan(x).any(axis=1)
    return np.where(undefined[:, None], np.nan, values), np.where(undefined, np.nan, error)


def _from_the_rim(points: WeightedPoints) -> np.ndarray:
    """What the outermost mass adds to the mean and the sd. A grid ends soon after it."""
    mean, sd = points.moments().T[..., None]
    x, weights = points.extremes(_RIM_POINTS)
    weights = np.where(np.cumsum(weights, axis=-1) < _RIM_AREA, weights, 0.0)
    shares = weights * abs(x - mean), weights * (x - mean) ** 2 / np.where(sd > 0, 2 * sd, 1)
    return np.column_stack([share.sum(axis=(0, 2)) for share in shares])


class JointSolution(DerivedSolution):
    """The parameters themselves, where an element of a simplex or a covariance matrix is a
    function of several coordinates, and so has no curve of its own.
    """

    def __init__(self, parent: Solution, tolerance: float) -> None:
        functions = (("", _Unchanged(tuple(parent.shapes))),)
        super().__init__(parent, functions, tolerance, draw_tolerance(tolerance))

    @property
    def method(self) -> str:  # type: ignore[override]
        """The parent's."""
        return self._parent.method

    def mode(self) -> ByName:
        return self._parent.mode()


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Unchanged:
    names: tuple[str, ...]

    def __call__(self, **values: Array) -> dict[str, Array]:
        return OrderedDict((name, values[name]) for name in self.names)
