"""Choosing how to sum over the outcomes, and redoing thoroughly what the quick pass missed."""

import functools
from enum import Enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxpost.batch.compiling import result_shapes
from jaxpost.core import thresholds
from jaxpost.core.trees import Static, put, take
from jaxpost.information import fixed
from jaxpost.information.adaptive import adaptive_sums
from jaxpost.information.quick import INTEGER_NODES, NODES, quick_log_mass, quick_sums
from jaxpost.information.site import Site
from jaxpost.information.sites import Sites
from jaxpost.information.sums import Sums, finite_max, outer_sum, root_terms
from jaxpost_kernels.arrays import Array, is_jax, logsumexp, xp

# Central differences of fourth order.
_STENCIL, _STENCIL_WEIGHTS = np.array([-2, -1, 1, 2]), np.array([1, -8, 8, -1]) / 12
_STEP = 0.004
_ADAPTIVE_LANES = 256  # in NumPy; each holds some hundred KiB


class Route(Enum):
    """How the expectation over the outcome is taken."""

    CLOSED_FORM = "closed form"
    SUM = "sum"
    QUADRATURE = "quadrature"
    GRID = "grid"
    SAMPLED = "quasi-monte-carlo"


def route_of(sites: Sites) -> Route:
    """The route for sites that are not censored. It depends on shapes alone."""
    traits = sites.traits
    if not traits.shape:  # censoring, and the search for symmetries, need nodes all the same
        return Route.QUADRATURE if traits.listed is None else Route.SUM
    if traits.has_closed_form:
        return Route.CLOSED_FORM
    return result_shapes(_vector_route, sites.blank).value


def nodes_of(sites: Sites) -> int:
    """About how many outcomes of a site are held at once, which sizes the chunks."""
    route, traits = route_of(sites), sites.traits
    if route is Route.QUADRATURE:
        return INTEGER_NODES if traits.discrete else NODES
    return fixed.MOST_NODES if route in (Route.GRID, Route.SAMPLED) else len(traits.listed or [0])


def first_sums(sites: Sites, window: Array | None) -> Sums:
    """The sums by the sites' route, which for quadrature is the quick pass."""
    route = route_of(sites)
    if route is Route.QUADRATURE:
        return quick_sums(sites, window)
    if route is Route.SUM:
        logs, scores, _ = sites.scores(np.array([sites.traits.listed]))
        logs = _within(window, sites, logs)
        log_scale = finite_max(logs)
        return Sums.smooth(log_scale, outer_sum(root_terms(logs - log_scale[:, None], scores)), 0.0)
    if route is Route.CLOSED_FORM:
        return sites.each(closed_sums, (1 + sites.space.size) ** 2)
    from jaxpost.information.sampled import sampled_sums

    return sites.each(fixed.grid_sums if route is Route.GRID else sampled_sums, fixed.MOST_NODES)


def log_mass(sites: Sites, window: Array, slack: Array, *, thorough: bool) -> Array:
    """The log-probability of a window (lanes, 2) of a scalar outcome, or NaN if it is unsettled.

    The quick rule may miss by the `slack`. Where it misses by more, `thorough` tries the adaptive.
    """
    if sites.traits.listed is not None:
        logs = sites.log_densities(np.array([sites.traits.listed]))
        return logsumexp(_within(window, sites, logs))
    quick, error = quick_log_mass(sites, window)
    is_settled = error < slack * (1 + xp.abs(quick))
    if not thorough:
        return xp.where(is_settled, quick, np.nan)
    nothing = Sums.smooth(quick, np.tile(np.eye(1 + sites.space.size), (len(sites), 1, 1)), 0.0)
    sums = redone(~is_settled & (window[:, 0] < window[:, 1]), nothing, sites, window)
    is_settled = ~(sums.error > thresholds.INFORMATION_TOLERANCE)
    return xp.where(is_settled, sums.log_scale + xp.log(sums.moments[:, 0, 0]), np.nan)


def closed_sums(site: Site) -> Sums:
    """The sums of one site whose model has a `divergence`."""

    def divergence(step: Array) -> Any:
        moved = site.at(site.theta + site.space.basis @ step)
        return site.model.divergence(site.values, moved.values)

    matrix = jax.jacfwd(jax.jacfwd(divergence))(jnp.zeros(site.space.size))
    return Sums.smooth(0.0, jnp.pad(matrix, (1, 0)).at[0, 0].set(1.0), 0.0)


def redone(is_needed: Array, first: Sums, sites: Sites, window: Array | None) -> Sums:
    """The adaptive sums in the lanes where they are needed, and the first ones elsewhere."""
    if is_jax(is_needed):
        still = lax.stop_gradient(sites)
        second = jax.vmap(functools.partial(_traced_lane, still))(
            sites.theta, still.known, is_needed, window
        )

        def choose(new: Array, old: Array) -> Array:
            return jnp.where(is_needed.reshape(-1, *(1,) * (new.ndim - 1)), new, old)

        return jax.tree.map(choose, second, first)
    sums, needed = jax.tree.map(np.array, first), np.flatnonzero(is_needed)
    for start in range(0, len(needed), _ADAPTIVE_LANES):
        lanes = needed[start : start + _ADAPTIVE_LANES]
        put(sums, lanes, adaptive_sums(sites.take(lanes), take(window, lanes)))
    return sums


def _within(window: Array | None, sites: Sites, logs: Array) -> Array:
    if window is None:
        return logs
    outcomes = np.array(sites.traits.listed)
    return xp.where((outcomes > window[:, :1]) & (outcomes <= window[:, 1:]), logs, -np.inf)


def _vector_route(site: Site) -> Static:
    support = site.support
    is_small = fixed.has_grid(support)
    # A sampler is the user's word on where the mass is. Only a small grid is trusted over it.
    if site.model.sampler is not None and not (is_small and support.basis.shape[1] == 1):
        return Static(Route.SAMPLED)
    if not is_small:
        raise ValueError(
            f"The outcome of {site.model.name} has shape {support.shape}, too many dimensions "
            "for quadrature. Give the model a sampler: jp.model(..., sample=lambda key, ...: ...)."
        )
    return Static(Route.GRID)


def _traced_lane(
    sites: Sites, theta: Array, known: Any, is_needed: Array, window: Array | None
) -> Sums:
    alone = Sites(
        sites.model, sites.space, sites.traits, *take((lax.stop_gradient(theta), known), None)
    )
    return _thorough(theta, is_needed, alone, take(window, None))


@sequential_vmap
def _if_needed(is_needed: Array, alone: Sites, window: Array | None) -> Sums:
    """A real branch even under `vmap`, so that a hard site costs its neighbours nothing."""
    skipped = Sums.smooth(0.0, np.eye(alone.space.size + 1), 0.0)
    return lax.cond(is_needed, lambda: take(adaptive_sums(alone, window), 0), lambda: skipped)


@jax.custom_jvp
def _thorough(theta: Array, is_needed: Array, alone: Sites, window: Array | None) -> Sums:
    return _if_needed(is_needed, alone.at(theta[None]), window)


@_thorough.defjvp
def _by_differences(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Sums, Sums]:
    """Differentiating under the integral would miss the terms from kinks and edges that move."""
    theta, is_needed, alone, window = primals
    space, centre = alone.space, _thorough(*primals)
    free = space.unconstrain(theta)
    slope = jax.jacfwd(lambda f: space.constrain(f)[space.leading_elements])(free)
    information = jnp.diagonal(slope.T @ centre.moments[1:, 1:] @ slope) / centre.moments[0, 0]
    steps = lax.stop_gradient(_STEP * jnp.minimum(lax.rsqrt(information), 1.0))

    def nearby(offset: Array) -> Array:
        other = _thorough(space.constrain(free + offset), is_needed, alone, window)
        shift = jnp.eye(space.size + 1).at[1:, 0].set(other.origin - centre.origin)
        return jnp.exp(other.log_scale - centre.log_scale) * shift @ other.moments @ shift.T

    offsets = jnp.diag(steps)[None] * _STENCIL[:, None, None]
    slopes = jnp.einsum("s,skij->ijk", _STENCIL_WEIGHTS, jax.vmap(jax.vmap(nearby))(offsets))
    direction = jax.jvp(space.unconstrain, (theta,), (tangents[0],))[1]
    change = jnp.where(is_needed, slopes / steps, 0.0) @ direction
    return centre, jax.tree.map(_no_change, centre)._replace(moments=change)


def _no_change(leaf: Array) -> Any:
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
    return jnp.zeros_like(leaf) if is_float else np.zeros(leaf.shape, jax.dtypes.float0)
