"""A model with its known inputs: the experiment whose information is wanted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core.model import Model, Values, bind
from jaxpost.core.space import Space
from jaxpost.core.status import Cause
from jaxpost.core.trees import Static, Tree, put, pytree, static, take
from jaxpost.data.grouping import padded_length
from jaxpost.data.indexes import on_one_index
from jaxpost.data.reading import value_ndim
from jaxpost.data.tables import numbers
from jaxpost.information.expected import Estimate, information_of, pooled
from jaxpost.information.integrate import Route, nodes_of, route_of
from jaxpost.information.sites import Sites
from jaxpost_kernels.arrays import Array, scan, xp

MOST_COORDINATES = 500
_BLOCK_VALUES = 2**19  # scores held at once for one point
_THOROUGH_COST = 8  # times that of the quick pass


@pytree
class Design:
    """Distinct rows of inputs, in blocks, and how often each occurs."""

    model: Model
    space: Space = static()
    """The parameters that are not fixed."""
    route: Route = static()
    cost: int = static()
    """The working memory of one point, which sizes the chunks."""
    rows: dict[str, Any]
    """Each is (blocks, rows, *its own shape), or has those for each point that it will be given."""
    weights: Any

    @staticmethod
    def of(
        model: Model,
        keywords: Values,
        inputs: Values | None,
        at: Values | None = None,
        *,
        nodes: bool = True,
    ) -> "Design":
        """Bind a call's keywords. Each is one value, or an array whose first axis is rows.

        Without `nodes`, nothing but the information is wanted, so any closed form will do.
        """
        model, known = bind(model, keywords, inputs)
        known = on_one_index(known)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(known)):
            raise TypeError(
                "Inputs must be concrete arrays: bind them outside of jit, vmap or grad."
            )
        columns = {name: as_rows(model, name, value) for name, value in known.items()}
        shapes = {name: column.shape[1:] for name, column in columns.items()}
        model = model.sized(value_shapes(model, at or {}) | shapes)
        for name, column in columns.items():
            model.check_values(name, column)
        space = Space.of(model, model.free(known))
        if space.size > MOST_COORDINATES:
            raise ValueError(
                f"{space.size} coordinates are more than the {MOST_COORDINATES} allowed."
            )
        return Design._in_blocks(model, space, *_distinct(columns), nodes)

    @staticmethod
    def _in_blocks(
        model: Model,
        space: Space,
        rows: dict[str, np.ndarray],
        weights: np.ndarray,
        with_nodes: bool,
    ) -> "Design":
        """Cut checked rows into blocks; rows of no weight fill the last."""
        route, nodes = _route(model, space, rows, with_nodes) if space.size else (Route.SUM, 1)
        per_row = (nodes + space.size) * (space.size + 1)
        length = min(int(padded_length(np.array(len(weights)))), max(1, _BLOCK_VALUES // per_row))
        index = np.arange(-(-len(weights) // length) * length).reshape(-1, length)
        blocks = {name: column.take(index, axis=0, mode="clip") for name, column in rows.items()}
        weights = np.where(index < len(weights), weights.take(index, mode="clip"), 0.0)
        return Design(model, space, route, max(1, length * per_row // 16), blocks, weights)

    def information(self, theta: Array, over: Sequence[str], *, thorough: bool) -> Estimate:
        """The information about the parameters `over` at points (points, elements)."""
        return self.fold(theta, over, functools.partial(information_of, thorough=thorough), pooled)

    def fold(
        self,
        theta: Array,
        over: Sequence[str],
        of_sites: Callable[[Sites], Tree],
        pool: Callable[[Tree, Array], Tree],
    ) -> Tree:
        """At each point, pool a function of the rows with their weights, a block at a time."""
        count, length = len(theta), self.weights.shape[-1]
        rows, weights = self.rows, self.weights
        if weights.ndim == 2:
            rows, weights = take((rows, weights), None)

        def over_block(_: Array, block: tuple[dict[str, Array], Array]) -> tuple[Array, Tree]:
            values = {**take(self.space.unpack(theta), (slice(None), None)), **block[0]}
            values = {
                name: xp.broadcast_to(v, (count, length, *v.shape[2:])).reshape(-1, *v.shape[2:])
                for name, v in values.items()
            }
            each = of_sites(Sites.of(self.model, values, over))
            return _, pool(
                jax.tree.map(lambda a: a.reshape(count, length, *a.shape[1:]), each), block[1]
            )

        if weights.shape[1] == 1:
            return over_block(theta, take((rows, weights), (slice(None), 0)))[1]
        _, totals = scan(
            over_block, theta, jax.tree.map(lambda a: a.swapaxes(0, 1), (rows, weights))
        )
        return pool(
            jax.tree.map(lambda a: a.swapaxes(0, 1), totals), np.ones((1, weights.shape[1]))
        )


def without_idle_truncation(model: Model, known: Values) -> tuple[Model, Values]:
    """A model and its known values, less a truncation that cuts nothing off in any row."""
    plain = model.uncensored()
    lacks_inputs = any(each.required and name not in known for name, each in plain.inputs.items())
    if not model.is_truncated or lacks_inputs:
        return model, known
    design = Design.of(plain, needed_by(plain, model, known), None)
    rows = {name: column.reshape(-1, *column.shape[2:]) for name, column in design.rows.items()}
    if design.model.cuts_off(rows, design.weights.size).any():
        return model, known
    return model.untruncated(), needed_by(model.untruncated(), model, known)


def needed_by(simpler: Model, model: Model, known: Values) -> dict[str, Any]:
    """The known values of a model, less the inputs that a simpler one does not have."""
    unused = model.inputs.keys() - simpler.inputs.keys()
    return {name: value for name, value in known.items() if name not in unused}


def in_two_passes(
    function: Callable[..., Tree],
    subject: Tree,
    points: np.ndarray,
    cost: int,
    compiles_from: float,
) -> Tree:
    """`function((subject, thorough), points)` quickly for all points, then thoroughly for the rest.

    Its last output is the `Cause`. The first pass is compiled from so much work on, as in
    `map_batches`, and the second, which takes far longer to compile, from more.
    """
    results = map_batches(
        function, points, shared=(subject, Static(False)), cost=cost, compiles_from=compiles_from
    )
    if len(again := np.flatnonzero(results[-1] == Cause.UNSETTLED_INTEGRAL)):
        shared, work = (subject, Static(True)), _THOROUGH_COST * compiles_from
        second = map_batches(
            function, points[again], shared=shared, cost=_THOROUGH_COST * cost, compiles_from=work
        )
        put(results, again, second)
    return results


def value_shapes(model: Model, values: Values) -> dict[str, tuple[int, ...]]:
    """The shape of one value of each vector or matrix parameter, without its batch axes."""
    return {
        name: np.shape(values[name])[-len(domain.shape) :]
        for name, domain in model.parameters.items()
        if name in values and domain.shape
    }


def as_rows(model: Model, name: str, value: Any) -> np.ndarray:
    """One value, or an array whose first axis is rows, as (rows, *its own shape)."""
    if isinstance(value, str):
        raise TypeError(f"{name}={value!r}: there is no table here, so give the values themselves.")
    array, own_ndim = numbers(value, name).astype(np.float64), value_ndim(model, name)
    if own_ndim is None:
        return np.atleast_1d(array)
    if array.ndim not in (own_ndim, own_ndim + 1):
        raise ValueError(
            f"{name} must be one value or an array of rows, not of shape {array.shape}."
        )
    return array if array.ndim > own_ndim else array[None]


def _distinct(columns: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    lengths = {name: len(column) for name, column in columns.items()}
    count = max(lengths.values(), default=1)
    if not count or set(lengths.values()) - {1, count}:
        raise ValueError(f"The inputs must have the same, positive number of rows: {lengths}.")
    if count == 1:
        return columns, np.ones(1)
    spread = {n: np.broadcast_to(c, (count, *c.shape[1:])) for n, c in columns.items()}
    joined = np.column_stack([column.reshape(count, -1) for column in spread.values()])
    _, first, repeats = np.unique(joined, axis=0, return_index=True, return_counts=True)
    return {name: column[first] for name, column in spread.items()}, repeats.astype(np.float64)


def _route(model: Model, space: Space, rows: Values, with_nodes: bool) -> tuple[Route, int]:
    """The route, and about how many outcomes one row holds at once."""
    ones = {name: np.ones((1, *shape)) for name, shape in space.shapes.items()}
    sites = Sites.of(model, {**rows, **ones}, space.names)
    if sites.traits.has_closed_form and not with_nodes:
        return Route.CLOSED_FORM, 1
    return route_of(sites), nodes_of(sites) * len(sites.traits.kept or [True])
