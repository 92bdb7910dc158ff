"""Drawing outcomes from any model. Traceable.

A formula or the model's own sampler serves if there is one. Otherwise a one-dimensional density
is inverted on the nodes of the quick rule, so it needs nothing more from the user.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.model import Model, Values
from jaxpost.information.quick import Cover
from jaxpost.information.site import Site
from jaxpost.information.sites import Sites
from jaxpost_kernels.curves import Cumulative, roots_of
from jaxpost_kernels.streams import Source

_NODES, _RUN, _SITES_AT_ONCE, _PROPOSALS = 384, 16, 16, 4
_MASS_TOLERANCE = 0.01


def simulated(model: Model, source: Source, values: Values) -> Array:
    """Outcomes (*outcome shape, draws). Each value has a last axis of draws, or of 1.

    A draw is NaN where the density could not be inverted. Censoring is left out.
    """
    if (drawn := model.simulate(source, values)) is not None:
        return drawn
    areas = source.uniform()
    fixed = {name: value[..., 0] for name, value in values.items() if value.shape[-1] == 1}
    varying = {name: value for name, value in values.items() if name not in fixed}
    if (sample := model.sampler) is not None:
        bits = lax.bitcast_convert_type(
            1 + jnp.stack([areas, source.uniform()], axis=1), jnp.uint64
        )
        keys = jax.random.wrap_key_data(bits.astype(jnp.uint32), impl="threefry2x32")
        return jax.vmap(lambda key, own: jnp.asarray(sample(key, fixed | own), float), (0, -1), -1)(
            keys, varying
        )
    if model.outcome_ndim:
        raise ValueError(f"To draw vector outcomes, {model.name} needs jp.model(..., sample=...).")
    if not varying:
        return _inverted(model, fixed, areas)
    each = jax.tree.map(functools.partial(jnp.moveaxis, source=-1, destination=0), varying)
    spare = source.uniform((_PROPOSALS, 4)).transpose(2, 0, 1)
    return lax.map(
        lambda one: _inverted(model, fixed | one[0], *one[1:]),
        (each, areas, spare),
        batch_size=_SITES_AT_ONCE,
    )


def _inverted(model: Model, values: Values, areas: Array, spare: Array | None = None) -> Array:
    """With `spare` uniforms, there is one draw to make, which does not repay a fine table."""
    site, cells = Site.of(model, values, model.parameters).underlying()
    sites = Sites.alone(site)
    window = jnp.array([-jnp.inf, jnp.inf])
    if cells is not None:
        cuts = jnp.concatenate([window[:1], cells.cuts, window[1:]])
        window = cuts[np.flatnonzero(cells.kept)[[0, -1]] + [0, 1]]
    if sites.traits.listed is not None:
        outcomes = np.array(sites.traits.listed)
        inside = (outcomes > window[0]) & (outcomes <= window[1])
        logs = jnp.where(inside, site.log_densities(jnp.asarray(outcomes)), -jnp.inf)
        drawn = jnp.asarray(outcomes)[_chosen(logs, areas)[0]]
    else:
        cover = Cover.of(sites, None if cells is None else window[None])
        chart, (nodes, log_steps) = cover.chart, cover.evenly(_NODES)
        logs = lax.optimization_barrier(chart.log_densities(sites, nodes) + log_steps)[0]
        if chart.discrete:
            # A node that stands for a stride of integers is spread evenly over them.
            (index, within), stride = _chosen(logs, jnp.ravel(areas)), nodes[:, 1:2] - nodes[:, :1]
            x = jnp.clip(nodes[:, index] + (within - 0.5) * stride, chart.low, chart.high)
        elif spare is None:
            x = cover.position(Cumulative.of(roots_of(logs)).quantile(areas))[0]
        else:
            x = _by_metropolis(sites, cover, logs, spare).reshape(1, 1)
        drawn = chart.outcomes(x)[0].reshape(areas.shape)
    log_mass = jax.nn.logsumexp(logs)
    whole = jnp.abs(log_mass) < _MASS_TOLERANCE if cells is None else log_mass > -jnp.inf
    return jnp.where(whole, drawn, jnp.nan)


def _by_metropolis(sites: Sites, cover: Cover, logs: Array, uniforms: Array) -> Array:
    """Proposals from the polygon through the nodes, each of which may replace the one before.

    The polygon is off by about 1e-3, and every such step multiplies the error by as much again.
    """
    area, left, right, acceptance = uniforms.T
    place = jnp.clip(_chosen(logs, area)[0] + left - right, 0, _NODES - 1)
    cell = jnp.minimum(place.astype(int), _NODES - 2)
    low, high = (jnp.exp(logs[cell + k] - logs.max()) for k in (0, 1))
    (x,), (slopes,) = cover.position(place / (_NODES - 1))
    proposed = low + (place - cell) * (high - low)
    weights = cover.chart.log_densities(sites, x[None])[0] + jnp.log(slopes / proposed)
    drawn, weight = x[0], weights[0]
    for k in range(1, len(x)):
        moves = weights[k] > weight + jnp.log(acceptance[k])
        drawn, weight = jnp.where(moves, x[k], drawn), jnp.where(moves, weights[k], weight)
    return drawn


def _chosen(logs: Array, areas: Array) -> tuple[Array, Array]:
    """The node that each area falls in, and how far through its mass."""
    # First a run of nodes, then a node within it: a running sum over all of them is far slower.
    masses = jnp.pad(jnp.exp(logs - logs.max()), (0, -len(logs) % _RUN)).reshape(-1, _RUN)
    run, within = _among(jnp.matmul(masses, np.ones(_RUN), precision="highest"), areas)
    index, within = jnp.vectorize(_among, signature="(n),()->(),()")(masses[run], within)
    return jnp.minimum(run * _RUN + index, len(logs) - 1), within


def _among(masses: Array, areas: Array) -> tuple[Array, Array]:
    ends = jnp.matmul(masses, np.triu(np.ones((len(masses),) * 2)), precision="highest")
    index = jnp.searchsorted(ends[:-1], areas * ends[-1], method="compare_all")
    return index, jnp.clip(1 - (ends[index] - areas * ends[-1]) / masses[index], 1e-12, 1 - 1e-12)
