"""The posterior of functions of the parameters, by quasi-Monte Carlo.

Draws are smooth functions of normal scores, so Sobol points can stand in for random ones. The
scores are widened and reweighted, because heavy tails would otherwise converge slowly.
"""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets, padded
from jaxpost.batch.draws import Sampler, Samplers, Sources, draw_shapes, taken, values_held
from jaxpost.batch.launching import compiled
from jaxpost.batch.memory import allocate
from jaxpost.batch.workers import for_each, in_float64
from jaxpost.core.status import Cause, has_numbers, warn
from jaxpost.core.trees import Tree, pytree, split_shared, static, take, with_shared
from jaxpost.engines import tails
from jaxpost.engines.revisits import draw_tolerance
from jaxpost.engines.rules.base import SUMMARY_LEVELS
from jaxpost.engines.samplers import error_of, has_pool, missing
from jaxpost.engines.solution import ByName, FarPoints, Solution
from jaxpost.engines.weighted import WeightedPoints
from jaxpost_kernels.sobol import TableSource, sobol

Functions = tuple[tuple[str, Callable[..., Any]], ...]
"""Pytrees, such as programs, that take every parameter by name, and the name of each result."""

_POINT_COUNTS = (2**13, 2**15, 2**17, 2**19)
_MOST_SCORES = 2**24
_MOST_DIMENSIONS = 512  # the rays that judge the moments grow with its square
_GROUP_VALUES = 2**18
_BLOCKS = 8  # of the Sobol sequence; how much they disagree is the error estimate
_STANDARD_ERRORS = 2.5
_WIDEST_SCORE = 8.5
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
    """That which more points would reduce."""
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
        found = self._checked(
            _Question(
                lambda points, rows: points.tails(by_row[rows]),
                2 * x.shape[1],
                "probabilities",
                name,
            )
        )
        below, above = np.split(found[name], 2, axis=1)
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
        found = _Estimate(values, np.full(count, np.nan), np.zeros(count))
        for positions, sampler in self.samplers(_POINT_COUNTS[-1]):
            found.draw_error[positions] = error_of(sampler)
            if len(pending := np.flatnonzero(has_numbers(self.causes[positions]))):
                self._refine(question, found, positions[pending], taken(sampler, pending))
        return found

    def _refine(
        self, question: _Question, found: _Estimate, positions: np.ndarray, sampler: Sampler
    ) -> None:
        """The cheapest pass for the datasets of one sampler, then larger ones where needed."""
        normals, uniforms = _dimensions(sampler)
        if normals > _MOST_DIMENSIONS:
            raise ValueError(
                f"derive handles up to {_MOST_DIMENSIONS} parameter values a dataset, and this "
                f"posterior has {normals:,}. Apply the function to sample() instead."
            )
        far, rays = (
            self.far_points(positions),
            tails.rays(max(normals, 1)).reshape(max(normals, 1), -1),
        )

        def run(tables: tuple[Array, Array], weights: np.ndarray, group: np.ndarray) -> None:
            samplers, worst, at = taken(sampler, group), np.zeros(len(group)), positions[group]
            drawn = compiled(_at_points)(*split_shared(samplers), tables)
            outlying, paths = samplers, None
            if far is not None:
                outlying, paths = far.points and taken(far.points, group), take(far.paths, group)
            outer = outlying and _far_values(outlying, rays)
            for name, whole in found.values.items():
                size = math.prod(self.shapes[name])
                rows = (at[:, None] * size + np.arange(size)).ravel()
                x = np.asarray(drawn[name]).reshape(len(rows), -1)
                own = outer and tails.Outlying(
                    outer[name].reshape(len(rows), -1), take(paths, np.arange(len(rows)) // size)
                )
                values, miss = _answer(question, rows, x, weights, own)
                whole[at] = np.moveaxis(values.reshape(len(group), *self.shapes[name], -1), -1, 1)
                worst = np.maximum(worst, miss.reshape(len(group), -1).max(axis=1))
            found.error[at] = worst

        pending = np.arange(len(positions))
        widest = max(normals, *(math.prod(self.shapes[name]) for name in found.values))
        for points in _POINT_COUNTS:
            too_many = points * (normals + uniforms) > _MOST_SCORES and points > _POINT_COUNTS[0]
            if too_many or not len(pending):
                break
            size = max(1, _GROUP_VALUES // max(points * widest, values_held(sampler) // 8))
            groups = [padded(pending[i : i + size], size) for i in range(0, len(pending), size)]
            work = functools.partial(run, *_scores(normals, uniforms, points, has_pool(sampler)))
            for_each(work, groups[:1])  # alone, so that it is compiled once
            for_each(work, groups[1:])
            pending = pending[found.error[positions[pending]] > self._tolerance]


def _dimensions(sampler: Sampler) -> tuple[int, int]:
    """How many normals and uniforms a draw takes."""

    def count() -> tuple[int, int]:
        source = TableSource(jnp.zeros((1, 1)), jnp.zeros((1, 1)))
        jax.eval_shape(lambda one: one.draw(lambda _: source), taken(sampler, 0))
        return source.used["normal"], source.used["uniform"]

    return in_float64(count)


def _summarise(points: WeightedPoints, _rows: np.ndarray) -> np.ndarray:
    return np.column_stack([points.moments(), points.quantiles(SUMMARY_LEVELS)])


def _answer(
    question: _Question,
    rows: np.ndarray,
    x: np.ndarray,
    weights: np.ndarray,
    outlying: tails.Outlying | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic of each row of points, and its largest error in posterior sds."""
    whole = WeightedPoints(x, weights[None])
    blocks = whole.in_blocks(_BLOCKS)
    values = question.statistic(whole, rows)
    repeats = question.statistic(blocks, rows.repeat(_BLOCKS)).reshape(len(x), _BLOCKS, -1)
    miss = _STANDARD_ERRORS * repeats.std(axis=1, ddof=1) / math.sqrt(_BLOCKS)
    unit = np.full(len(x), 0.4)  # for a probability: the most that one sd moves a normal's
    if question.kind != "probabilities":
        lacking = tails.missing_moments(whole, outlying) if outlying else np.zeros((len(x), 2))
        quarter = np.diff(whole.quantiles(SUMMARY_LEVELS[::2]))[:, 0] / 4
        unit = np.where(lacking[:, 1] == 0, whole.moments()[:, 1], quarter)
        if question.kind == "summary":
            values[:, :2] = np.where(lacking == 0, values[:, :2], lacking)
            if outlying and outlying.paths is not None:
                miss[:, :2] += _from_the_rim(whole)
            miss[:, :2][lacking != 0] = 0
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


def _scores(
    normals: int, uniforms: int, count: int, pooled: bool
) -> tuple[tuple[Array, Array], np.ndarray]:
    """Tables of widened normal scores and of uniforms, and the weights that undo the widening."""
    from scipy.special import ndtri

    if pooled or not normals:
        # Rising uniforms follow a pool's own blocks, so that its error shows in the estimate.
        even, z = (np.arange(count)[None] + 0.5) / count, ndtri(sobol(max(normals, 1), count))
        return in_float64(lambda: jax.device_put((z, even))), np.ones(count)
    points = sobol(normals + uniforms, count)
    stretch = 1 + 2 / normals
    z = ndtri(points[:normals]) * math.sqrt(stretch)
    log_weights = (z * z).sum(axis=0) * (1 / stretch - 1) / 2
    tables = np.clip(z, -_WIDEST_SCORE, _WIDEST_SCORE), points[-max(uniforms, 1) :]
    return in_float64(lambda: jax.device_put(tables)), np.exp(log_weights - log_weights.max())


def _at_points(shared: Tree, samplers: Sampler, tables: tuple[Array, Array]) -> dict[str, Array]:
    source = TableSource(*tables)
    return jax.vmap(lambda each: with_shared(shared, each).draw(lambda _: source))(samplers)


def _far_values(samplers: Sampler, rays: np.ndarray) -> dict[str, np.ndarray]:
    """The quantities at the normal scores `rays`, or at the far points that the samplers hold."""
    shared, each = split_shared(samplers)
    cost = max(rays.size, values_held(samplers)) / 16
    return map_datasets(_on_rays, each, shared=(shared, rays), cost=cost)


def _on_rays(common: tuple[Tree, Array], sampler: Sampler) -> dict[str, Array]:
    shared, rays = common
    source = TableSource(rays, rays, far=True)
    return with_shared(shared, sampler).draw(lambda _: source)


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
