"""Choosing how to sum over a site's outcomes, and redoing thoroughly what the quick pass missed."""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxpost.information import fixed
from jaxpost.information.adaptive import adaptive_sums
from jaxpost.information.quick import NODES, quick_sums
from jaxpost.information.site import Site, Sums

# Central differences of fourth order.
_STENCIL, _STENCIL_WEIGHTS = np.array([-2, -1, 1, 2]), np.array([1, -8, 8, -1]) / 12
_STEP = 0.004


class Route(Enum):
    """How the expectation over the outcome is taken."""

    CLOSED_FORM = "closed form"
    SUM = "sum"
    QUADRATURE = "quadrature"
    GRID = "grid"
    SAMPLED = "quasi-monte-carlo"


def route_of(site: Site) -> Route:
    """The route for a site's model. It depends on shapes alone."""
    support = site.support
    if not support.shape:  # censoring, and the search for symmetries, need nodes all the same
        return Route.QUADRATURE if fixed.listed(support) is None else Route.SUM
    if site.model.divergence(site.values, site.values) is not None:
        return Route.CLOSED_FORM
    few = fixed.has_grid(support)
    # A sampler is the user's word on where the mass is. Only a small grid is trusted over it.
    if site.model.sampler is not None and not (few and support.basis.shape[1] == 1):
        return Route.SAMPLED
    if not few:
        raise ValueError(
            f"The outcome of {site.model.name} has shape {support.shape}, too many dimensions "
            "for quadrature. Give the model a sampler: jp.model(..., sample=lambda key, ...: ...)."
        )
    return Route.GRID


def nodes_of(site: Site) -> int:
    """About how many outcomes are held at once, which sizes the chunks."""
    route = route_of(site)
    if route in (Route.GRID, Route.SAMPLED):
        return fixed.MOST_NODES
    values = fixed.listed(site.support)
    return {Route.CLOSED_FORM: 1, Route.QUADRATURE: NODES}.get(
        route, 0 if values is None else len(values)
    )


def first_sums(site: Site, window: Array | None) -> Sums:
    """The sums by the site's route, which for quadrature is the quick pass."""
    route = route_of(site)
    if route is Route.QUADRATURE:
        return quick_sums(site, window)
    if route is Route.GRID:
        return fixed.grid_sums(site)
    if route is Route.SAMPLED:
        from jaxpost.information.sampled import sampled_sums

        return sampled_sums(site)
    if (outcomes := fixed.listed(site.support)) is not None and route is Route.SUM:
        return fixed.listed_sums(site, outcomes, window)
    return closed_sums(site)


def closed_sums(site: Site) -> Sums:
    """For a model with a `divergence`."""

    def divergence(step: Array) -> Any:
        moved = site.at(site.theta + site.space.basis @ step)
        return site.model.divergence(site.values, moved.values)

    matrix = jax.jacfwd(jax.jacfwd(divergence))(jnp.zeros(site.space.size))
    moments = jnp.pad(matrix, (1, 0)).at[0, 0].set(1.0)
    return Sums.smooth(jnp.asarray(0.0), moments, jnp.asarray(0.0))


def redone(needed: Array, first: Sums, site: Site, window: Array | None) -> Sums:
    """The thorough sums where `needed`, and otherwise the first ones."""
    if route_of(site) is not Route.QUADRATURE:
        return first
    second = _thorough(site.theta, needed, lax.stop_gradient(site), window)
    return jax.tree.map(functools.partial(jnp.where, needed), second, first)


@sequential_vmap
def _if_needed(needed: Array, site: Site, window: Array | None) -> Sums:
    """A real branch even under `vmap`, so that a hard site costs its neighbours nothing."""
    terms = site.space.size + 1
    skipped = Sums.smooth(jnp.asarray(0.0), jnp.eye(terms), jnp.asarray(0.0))
    return lax.cond(needed, lambda: adaptive_sums(site, window), lambda: skipped)


@jax.custom_jvp
def _thorough(theta: Array, needed: Array, site: Site, window: Array | None) -> Sums:
    return _if_needed(needed, site.at(theta), window)


@_thorough.defjvp
def _by_differences(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Sums, Sums]:
    """Differentiating under the integral would miss the terms from kinks and edges that move."""
    theta, needed, site, window = primals
    space, centre = site.space, _thorough(*primals)
    free = space.unconstrain(theta)
    slope = jax.jacfwd(lambda f: space.constrain(f)[space.leading_elements])(free)
    information = jnp.diagonal(slope.T @ centre.moments[1:, 1:] @ slope) / centre.moments[0, 0]
    steps = lax.stop_gradient(_STEP * jnp.minimum(lax.rsqrt(information), 1.0))

    def nearby(offset: Array) -> Array:
        other = _thorough(space.constrain(free + offset), needed, site, window)
        shift = jnp.eye(space.size + 1).at[1:, 0].set(other.origin - centre.origin)
        return jnp.exp(other.log_scale - centre.log_scale) * shift @ other.moments @ shift.T

    offsets = jnp.diag(steps)[None] * _STENCIL[:, None, None]
    slopes = jnp.einsum("s,skij->ijk", _STENCIL_WEIGHTS, jax.vmap(jax.vmap(nearby))(offsets))
    direction = jax.jvp(space.unconstrain, (theta,), (tangents[0],))[1]
    change = jnp.where(needed, slopes / steps[None, None], 0.0) @ direction
    return centre, jax.tree.map(_no_change, centre)._replace(moments=change)


def _no_change(leaf: Array) -> Any:
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
    return jnp.zeros_like(leaf) if is_float else np.zeros(leaf.shape, jax.dtypes.float0)


def over_windows(function: Callable[..., Sums], windows: Array | None, *each: Any) -> Sums:
    """`function(*one_of_each, window)` for each cell; the sums gain a leading axis of cells."""
    if windows is None:
        only = jax.tree.map(lambda leaf: leaf[0], each)
        return jax.tree.map(lambda leaf: leaf[None], function(*only, None))
    return jax.vmap(function)(*each, windows)
