"""Many sites at once: a function from outcomes to log-densities and scores.

The integrals over the outcome know nothing else of a model. On NumPy arrays they run in NumPy, and
only two small kernels are compiled. On traced arrays, they are traced together with those.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.batch.chunks import each_traced
from jaxpost.batch.compiling import result_shapes
from jaxpost.batch.tiles import Tile, in_tiles
from jaxpost.core.domains import Integers, Interval
from jaxpost.core.model import Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import Static, Tree, pytree, static, take
from jaxpost.information.site import Site
from jaxpost_kernels.arrays import Array, is_jax, xp

MOST_LISTED = 128
"""A support of up to so many values is summed over in full."""

_TILE_NODES, _TILE_VALUES, _MOST_HINTS = 16, 2**15, 12
_NUDGE = 1e-5


class Traits(NamedTuple):
    """What the shapes of a site's values tell of its outcome, before censoring and truncation."""

    shape: tuple[int, ...]
    discrete: bool
    is_elementwise: bool
    """Whether the elements vary freely, as those of a simplex do not."""
    listed: tuple[float, ...] | None
    """Every value of the outcome, if there are few."""
    bounds: tuple[float, float] | None
    """The ends of a scalar support, if they are constants."""
    has_closed_form: bool
    """Whether the information has one, censoring and truncation included."""
    kept: tuple[bool, ...] | None
    resolved: tuple[bool, ...] | None
    """These two are as in `Cells`, or None without any."""


@pytree
class Sites:
    """One site in each lane. Outcomes are shaped (lanes, *outcome shape, nodes)."""

    model: Model
    space: Space = static()
    traits: Traits = static()
    theta: Array
    """(lanes, elements)."""
    known: dict[str, Array]

    @staticmethod
    def of(model: Model, values: Values, over: Iterable[str]) -> "Sites":
        """The sites at values that lead with the lanes, as in `Site.of`."""
        space = Space.of(model, over).continuous
        known = {name: value for name, value in values.items() if name not in space.names}
        lanes = len(next(iter(values.values())))
        theta = (
            space.pack({name: values[name] for name in space.names})
            if space.names
            else np.zeros((lanes, 0))
        )
        traits = result_shapes(_traits, Site(model, space, *_blanks((theta, known)))).value
        return Sites(model, space, traits, theta, known)

    @staticmethod
    def alone(site: Site) -> "Sites":
        """One traced site as a batch."""
        return Sites.of(site.model, take(dict(site.values), None), site.space.names)

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def is_traced(self) -> bool:
        """Whether its arrays are JAX's."""
        return is_jax(self.theta, *self.known.values())

    @property
    def blank(self) -> Site:
        """One site, with only the shapes of its values."""
        return Site(self.model, self.space, *_blanks((self.theta, self.known)))

    @property
    def hints(self) -> Array:
        """(lanes, k): where to look for mass. Narrow peaks and edges tend to sit at a parameter."""
        scalars = [value[:, None] for value in self.known.values() if value.ndim == 1]
        return xp.concatenate([self.theta, *scalars], axis=1)[:, :_MOST_HINTS]

    def take(self, lanes: Any) -> "Sites":
        """The sites of some lanes, or repeats of them."""
        theta, known = take((self.theta, self.known), lanes)
        return dataclasses.replace(self, theta=theta, known=known)

    def at(self, theta: Array) -> "Sites":
        """The same observations at other points."""
        return dataclasses.replace(self, theta=theta)

    def each(self, function: Callable[[Site], Tree], cost: float = 1) -> Tree:
        """A long-lived traceable function of one site, in every lane."""
        shared = self.model, Static((self.space, function))
        return each_traced(_of_site, self.theta, self.known, shared=shared, cost=cost)

    def bounds(self) -> tuple[Array, Array]:
        """The ends of a scalar support, each shaped (lanes, 1) or (1, 1)."""
        ends = np.array([self.traits.bounds]) if self.traits.bounds else self.each(_bounds)
        return ends[:, :1], ends[:, 1:]

    def underlying(self) -> tuple["Sites", Array]:
        """The sites without censoring and truncation, and any cuts (lanes, cuts) between cells."""
        if self.traits.kept is None:
            return self, None
        traits = self.traits._replace(kept=None, resolved=None)
        return dataclasses.replace(self, model=self.model.cell_model(), traits=traits), self.each(
            _cuts
        )

    def log_densities(self, outcomes: Array) -> Array:
        """(lanes, nodes), as in `Site`."""
        return self._evaluated(_log_densities, outcomes)

    def scores(self, outcomes: Array) -> tuple[Array, Array, Array]:
        """The log-densities, the scores (lanes, coordinates, nodes) and the slopes in the outcome.

        The slopes are (lanes, elements, nodes), with no elements for a discrete outcome.
        """
        logs, both = self._evaluated(_scores, outcomes)
        return logs, both[:, : self.space.size], both[:, self.space.size :]

    def nudged_log_densities(self, outcomes: Array) -> Array:
        """(lanes, 2 coordinates, nodes): a little way in each direction along each coordinate."""
        free, size = self.space.unconstrain(self.theta), self.space.size
        steps = _NUDGE * (1 + xp.abs(free))[:, None] * np.vstack([np.eye(size), -np.eye(size)])
        theta = self.space.constrain(free[:, None] + steps).reshape(2 * size * len(self), -1)
        owners = np.arange(len(self)).repeat(2 * size)
        logs = self.take(owners).at(theta).log_densities(outcomes[owners])
        return logs.reshape(len(self), 2 * size, -1)

    def _evaluated(self, kernel: Callable[..., Tree], outcomes: Array) -> Tree:
        outcomes = xp.broadcast_to(outcomes, (len(self), *outcomes.shape[1:]))
        shared, per_lane = (self.model, Static(self.space)), (self.theta, self.known)
        if self.is_traced or is_jax(outcomes):
            return kernel(shared, per_lane, outcomes)
        nodes = min(_TILE_NODES, len(self.traits.listed or ()) or _TILE_NODES)
        lanes = max(1, _TILE_VALUES // (_TILE_NODES * (1 + self.space.size)))
        return in_tiles(kernel, shared, per_lane, outcomes, Tile(lanes, nodes))


def _log_densities(shared: tuple[Model, Static], per_lane: Tree, outcomes: Array) -> Array:
    def of_lane(own: Tree, outcomes: Array) -> Array:
        return Site(shared[0], shared[1].value, *own).log_densities(outcomes)

    return jax.vmap(of_lane)(per_lane, outcomes)


def _scores(shared: tuple[Model, Static], per_lane: Tree, outcomes: Array) -> tuple[Array, Array]:
    def of_lane(own: Tree, outcomes: Array) -> tuple[Array, Array]:
        site = Site(shared[0], shared[1].value, *own)
        return site.scores(outcomes, with_slopes=not site.support.discrete)

    return jax.vmap(of_lane)(per_lane, outcomes)


def _blanks(per_lane: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], np.float64), per_lane)


def _of_site(shared: tuple[Model, Static], theta: Array, known: dict[str, Array]) -> Tree:
    space, function = shared[1].value
    return function(Site(shared[0], space, theta, known))


def _bounds(site: Site) -> Array:
    support = site.support
    assert isinstance(support, Interval | Integers)
    return jnp.array([support.low, support.high], float)


def _cuts(site: Site) -> Array:
    cells = site.underlying()[1]
    assert cells is not None
    return cells.cuts


def _traits(site: Site) -> Static:
    has_closed_form = site.model.divergence(site.values, site.values) is not None
    site, cells = site.underlying()
    support = site.support
    listed = None if support.shape else support.listed(MOST_LISTED)
    ends = [getattr(support, end, None) for end in ("low", "high")]
    are_constant = all(end is not None and not isinstance(end, jax.core.Tracer) for end in ends)
    traits = Traits(
        support.shape,
        support.discrete,
        not support.scalar.shape,
        None if listed is None else tuple(map(float, listed)),
        (float(ends[0]), float(ends[1])) if are_constant else None,  # type: ignore[arg-type]
        has_closed_form,
        cells and cells.kept,
        cells and cells.resolved,
    )
    return Static(traits)
