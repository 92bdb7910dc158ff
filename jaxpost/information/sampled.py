"""Sums over outcomes from the model's own sampler, by randomised quasi-Monte Carlo."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpost.core import thresholds
from jaxpost.information.site import Site
from jaxpost.information.sums import Sums, outer_sum, relative, root_terms
from jaxpost_kernels.sobol_keys import POINTS, sobol_keys

_REPLICATES = 32


def sampled_sums(site: Site) -> Sums:
    """Averages over draws. The error is four standard errors, from independent replicates."""
    discrete = site.support.discrete

    def replicate(index: Array) -> Array:
        # Continuous draws move with the parameters. Discrete ones cannot, so their weights do.
        outcomes = _draw(lax.stop_gradient(site) if discrete else site, index)
        logs, scores = site.scores(jnp.moveaxis(outcomes, 0, -1))
        ratio = logs - lax.stop_gradient(logs) if discrete else jnp.zeros_like(logs)
        return outer_sum(root_terms(jnp.where(logs > -jnp.inf, ratio, -jnp.inf), scores)) / POINTS

    each = lax.map(replicate, jnp.arange(_REPLICATES))
    moments, spread = each.mean(axis=0), lax.stop_gradient(each).std(axis=0, ddof=1)
    error = relative(thresholds.SAMPLED_STANDARD_ERRORS * spread / _REPLICATES**0.5, moments)
    return Sums.smooth(jnp.asarray(0.0), moments, error)


def _draw(site: Site, replicate: Array) -> Array:
    sampler = site.model.sampler
    assert sampler is not None

    def draw(key: Array) -> Array:
        return jnp.asarray(sampler(key, site.values), float)

    try:
        outcomes = jax.vmap(draw)(sobol_keys(replicate))
    except NotImplementedError:  # jax.random.poisson takes no other kind of key
        key = jax.random.key(replicate, impl="threefry2x32")
        outcomes = jax.vmap(draw)(jax.random.split(key, POINTS))
    if outcomes.shape[1:] != site.support.shape:
        raise ValueError(
            f"The sampler of {site.model.name} must return one outcome of shape "
            f"{site.support.shape}, but returns {outcomes.shape[1:]}."
        )
    return outcomes
