"""Gamma draws by inversion, as straight-line code.

`jax.random.gamma` runs nested rejection loops per element, tens of times slower than NumPy.
Here log(G/a) is a polynomial in a normal score, whose coefficients are polynomials in a**-0.5.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost_kernels.lanes import any_lane
from jaxpost_kernels.log_f import INFINITE_SHAPE, LogF
from jaxpost_kernels.log_f_quantile import quantile
from jaxpost_kernels.polynomial import polynomial
from jaxpost_kernels.streams import Source
from jaxpost_kernels.tables import GAMMA


def log_gamma_at_score(shape: Array, z: Array) -> Array:
    """log(G / shape) at the quantile Φ(z), for shape >= 1; z is (*shape.shape, draws)."""
    table = np.array(GAMMA)
    spread = lax.rsqrt(shape)[..., None]
    columns = [jnp.broadcast_to(column, (*shape.shape, len(table))) for column in table.T]
    # The barrier keeps XLA from working out the coefficients again for every draw.
    rows = lax.optimization_barrier(spread * polynomial(columns, spread))
    return polynomial([rows[..., k : k + 1] for k in range(len(table))], z)


def log_gamma(source: Source, shape: Array) -> Array:
    """Draws of log(G / shape) for G ~ Gamma(shape, 1). In logs, tiny shapes do not underflow."""
    if source.far:
        z = source.normal(shape.shape) * 0.5**0.5
        law = LogF.of(shape[..., None], jnp.asarray(INFINITE_SHAPE))
        return quantile(law, lax.erfc(-z) / 2, lax.erfc(z) / 2)
    small = shape < 1
    draws = log_gamma_at_score(jnp.where(small, shape + 1, shape), source.normal(shape.shape))

    def lower_the_shape() -> Array:  # G_a = G_(a+1) U^(1/a)
        a = shape[..., None]
        shift = jnp.log1p(1 / a) + jnp.log(source.uniform(shape.shape)) / a
        return jnp.where(small[..., None], draws + shift, draws)

    return lax.cond(any_lane(small), lower_the_shape, lambda: draws)


def log_gamma_each(source: Source, shape: Array) -> Array:
    """`log_gamma` with a shape for each draw, or one for all."""
    z, uniform = source.normal(), source.uniform()
    shape = jnp.broadcast_to(shape, z.shape)
    raised = log_gamma_at_score(shape + 1, z[:, None])[:, 0]
    return raised + jnp.log1p(1 / shape) + jnp.log(uniform) / shape
