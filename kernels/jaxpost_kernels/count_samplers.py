"""Poisson and binomial draws by inversion: a running sum for small variances, a series for large.

`jax.random.poisson` casts its rate to float32, and `binomial` depends on neighbouring elements.
The Poisson is treated as the binomial's limit, with p = 0.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxpost_kernels.lanes import any_lane
from jaxpost_kernels.polynomial import polynomial
from jaxpost_kernels.tables import COUNT, COUNT_FROM_VARIANCE, COUNT_ORDER

_TERMS_PER_BLOCK, _MOST_BLOCKS = 16, 7
_ROUNDING = 1e-14  # of the running sum, which must be able to reach every uniform


def poisson(normal: Array, uniform: Array, mean: Array) -> Array:
    """A Poisson count, as a float, from a standard normal and a uniform. It uses one of them."""
    return jnp.where(mean == jnp.inf, mean, _count(normal, uniform, mean, jnp.zeros(()), -mean))


def binomial(normal: Array, uniform: Array, trials: Array, p: Array) -> Array:
    """A binomial count, as a float, from a standard normal and a uniform."""
    rare = jnp.minimum(p, 1 - p)
    count = _count(normal, uniform, trials * rare, rare, trials * jnp.log1p(-rare))
    return jnp.where(p > 0.5, trials - jnp.minimum(count, trials), jnp.minimum(count, trials))


def continuous_count(z: Array, mean: Array, p: Array) -> Array:
    """The real x whose floor is the count at the quantile Φ(z), for a large enough variance.

    x = mean + 1/2 + sd z + Σ_j sd^(1-j) P_j(z, skew), where P_j has degree j + 1 in z and degree j
    in skew = 1 - 2p, and only every other power of each.
    """
    sd, skew, rows = jnp.sqrt(mean * (1 - p)), 1 - 2 * p, iter(COUNT)
    terms = []
    for j in range(1, COUNT_ORDER + 1):
        in_z = [polynomial(next(rows), skew * skew) for _ in range((j + 1) % 2, j + 2, 2)]
        terms.append((skew if j % 2 else z) * polynomial(in_z, z * z))
    return mean + 0.5 + sd * z + polynomial(terms, 1 / sd)


def _count(normal: Array, uniform: Array, mean: Array, p: Array, log_none: Array) -> Array:
    small = mean * (1 - p) < COUNT_FROM_VARIANCE
    large = jnp.maximum(jnp.floor(continuous_count(normal, mean, p)), 0)
    State = tuple[Array, Array, Array, Array]

    def add_terms(state: State) -> State:
        """`left` is the uniform less the CDF so far; each time that it is positive counts one."""
        left, mass, count, block = state
        for k in range(_TERMS_PER_BLOCK):
            left -= mass
            count += left > 0
            seen = block * _TERMS_PER_BLOCK + k
            mass *= (rise - fall * seen) * (1 / (seen + 1))
        return left, mass, count, block + 1

    def unfinished(state: State) -> Array:
        return any_lane(state[0] > 0) & (state[3] < _MOST_BLOCKS)

    rise, fall = mean / (1 - p), p / (1 - p)
    left, mass = jnp.broadcast_arrays(jnp.where(small, uniform - _ROUNDING, 0.0), jnp.exp(log_none))
    start = left, mass, jnp.zeros_like(left), jnp.zeros(())
    return jnp.where(small, lax.while_loop(unfinished, add_terms, start)[2], large)
