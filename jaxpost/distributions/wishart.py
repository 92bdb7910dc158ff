"""Inverse Wishart covariances, alone and with a normal mean."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxpost.core.trees import pytree
from jaxpost.distributions.base import Entries, Law, Marginal
from jaxpost.distributions.gamma import PowerGamma
from jaxpost.distributions.normal import StudentT
from jaxpost_kernels.gamma_sampler import log_gamma
from jaxpost_kernels.linalg import log_abs_det, product
from jaxpost_kernels.roots import increasing_root
from jaxpost_kernels.rules import tanh_sinh
from jaxpost_kernels.special import LOG_TWO_PI
from jaxpost_kernels.streams import Source

_NODES, _WEIGHTS = tanh_sinh(64, reach=2.7)
_NEGLIGIBLE_DROP = 40.0


@pytree
class OffDiagonal(Marginal):
    """A covariance Σ_ij: the variance Σ_ii times the independent Student t slope Σ_ij / Σ_ii.

    Its CDF has no closed form. It is the slope's CDF averaged over the variance, by quadrature.
    """

    shape: Array
    """Of the inverse gamma law of Σ_ii; the slope has 2 shape + 1 degrees of freedom."""
    centre: Array
    scale: Array
    """With `centre`, the law of Σ_ij when Σ_ii takes its typical value."""
    cost: ClassVar[int] = 3 * len(_NODES) // 4

    def moments(self) -> tuple[Array, Array]:
        a, df = self.shape, 2 * self.shape + 1
        variance = (self.centre**2 + self.scale**2 * df / (df - 2) * (a - 1)) / (a - 2)
        sd = jnp.where(a <= 2, jnp.inf, a / (a - 1) * jnp.sqrt(variance))
        mean = a / (a - 1) * self.centre
        return jnp.where(a <= 1, jnp.nan, mean), jnp.where(a <= 1, jnp.nan, sd)

    def tails(self, x: Array) -> tuple[Array, Array]:
        slope, factor, weights = self._mixture(x)
        below, above = slope.tails(x[..., None] * factor)
        return (weights * below).sum(-1), (weights * above).sum(-1)

    def log_pdf(self, x: Array) -> Array:
        slope, factor, weights = self._mixture(x)
        return jnp.log((weights * factor * jnp.exp(slope.log_pdf(x[..., None] * factor))).sum(-1))

    def quantile(self, below: Array, above: Array) -> Array:
        width = jnp.sqrt(self.scale**2 + self.centre**2 / self.shape)
        target = jnp.log(below / above)

        def miss(t: Array) -> Array:  # on these scales the CDF is nearly a straight line
            left, right = self.tails(self.centre + width * jnp.sinh(t))
            return (jnp.log(left / right) - target) / 2

        widest = jnp.full_like(target, 600.0)
        t = increasing_root(miss, jnp.arcsinh(target / 2), -widest, widest, 1e-10)
        return self.centre + width * jnp.sinh(t)

    def _mixture(self, x: Array) -> tuple[StudentT, Array, Array]:
        """Nodes in u = log(G / shape), split at its mode and where the slope's CDF turns."""
        budget = _NEGLIGIBLE_DROP / self.shape
        reach = budget + jnp.sqrt(2 * budget)
        turn = jnp.log(jnp.maximum(jnp.abs(self.centre), self.scale) / jnp.abs(x))
        low, high = -reach, jnp.log1p(reach)
        turn = jnp.clip(turn, low, high)
        cuts = jnp.broadcast_arrays(low, jnp.minimum(turn, 0), jnp.maximum(turn, 0), high)
        starts, lengths = jnp.stack(cuts[:-1], -1), jnp.diff(jnp.stack(cuts, -1))
        u = (starts[..., None] + lengths[..., None] * _NODES).reshape(*turn.shape, -1)
        weights = (lengths[..., None] * _WEIGHTS).reshape(u.shape)
        weights *= jnp.exp(self.shape[..., None] * (u - jnp.expm1(u)))
        slope = StudentT(self.centre, self.scale, 2 * self.shape + 1)
        column = jax.tree.map(lambda leaf: leaf[..., None], slope)
        return column, jnp.exp(u), weights / weights.sum(-1, keepdims=True)


@pytree
class InverseWishart(Law):
    """`df` degrees of freedom and scale matrix RᵀR, for an upper triangular root R."""

    df: Array
    root: Array

    @property
    def marginal_df(self) -> Array:
        """The degrees of freedom of each variance's inverse chi-squared law."""
        return self.df - len(self.root) + 1

    def scale(self) -> Array:
        """The scale matrix."""
        return product(self.root.T, self.root)

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        size, scale, df = len(self.root), self.scale(), self.marginal_df
        squares = jnp.diagonal(scale)
        variances = PowerGamma(jnp.full(size, df / 2), squares / 2, jnp.full(size, -1.0))
        diagonal = Entries(variances, (tuple(range(0, size * size, size + 1)),))
        if size == 1:
            return ((diagonal,),)
        i, j = np.triu_indices(size, 1)
        # The residual of column j on column i, from the root, where it does not cancel.
        residual = self.root[:, j] - self.root[:, i] * (scale[i, j] / squares[i])[None]
        spread = jnp.sqrt(squares[i] / (df + 1)) * jnp.linalg.norm(residual, axis=0)
        covariances = OffDiagonal(jnp.full(len(i), df / 2), scale[i, j] / df, spread / df)
        positions = tuple(tuple(flat.tolist()) for flat in (i * size + j, j * size + i))
        return ((diagonal, Entries(covariances, positions)),)

    def mode(self) -> tuple[Array, ...]:
        return (self.scale() / (self.df + len(self.root) + 1),)

    def centre(self) -> tuple[Array, ...]:
        return self.mode()

    def draw(self, source: Source) -> tuple[Array, ...]:
        return (_cross_products(self.draw_root(source)),)

    def draw_root(self, source: Source) -> list[Array]:
        """The rows of B = A⁻¹R, with Bartlett's triangle A, so that BᵀB is a draw."""
        size = len(self.root)
        shapes = (self.df - jnp.arange(size)) / 2
        inverse = jnp.exp(-log_gamma(source, shapes) / 2) * lax.rsqrt(2 * shapes)[:, None]
        below = source.normal((size * (size - 1) // 2,))
        inverse, below = lax.optimization_barrier((inverse, below))
        rows, rest = [], self.root[..., None]
        for i in range(size):
            rows.append(rest[0] * inverse[i][None])
            column, below = below[: size - 1 - i], below[size - 1 - i :]
            rest = rest[1:] - column[:, None] * rows[i][None]
        return rows

    def log_joint(self, *values: Array) -> Array:
        size, lower = len(self.root), jnp.linalg.cholesky(values[0])
        trace = jnp.sum(solve_triangular(lower, self.root.T, lower=True) ** 2)
        log_gammas = lax.lgamma((self.df - jnp.arange(size)) / 2).sum()
        constant = (
            log_gammas + size * (self.df * math.log(2) + (size - 1) / 2 * math.log(math.pi)) / 2
        )
        powers = self.df * log_abs_det(self.root) - (self.df + size + 1) * log_abs_det(lower)
        return powers - trace / 2 - constant

    def is_proper(self) -> Array:
        return (self.marginal_df > 0) & jnp.isfinite(log_abs_det(self.root))


@pytree
class NormalInverseWishart(Law):
    """An inverse Wishart covariance, and a normal mean with that covariance over `count`."""

    mean: Array
    count: Array
    wishart: InverseWishart

    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        df = self.wishart.marginal_df
        scale = jnp.sqrt(jnp.diagonal(self.wishart.scale()) / (self.count * df))
        means = Entries(StudentT(self.mean, scale, jnp.full_like(scale, df)))
        return (means,), *self.wishart.marginals()

    def mode(self) -> tuple[Array, ...]:
        return self.mean, *InverseWishart(self.wishart.df + 1, self.wishart.root).mode()

    def centre(self) -> tuple[Array, ...]:
        return self.mode()

    def draw(self, source: Source) -> tuple[Array, ...]:
        rows = self.wishart.draw_root(source)
        scores = source.normal(self.mean.shape) * lax.rsqrt(self.count)
        noise = sum(row * score[None] for row, score in zip(rows, scores, strict=True))
        return self.mean[:, None] + noise, _cross_products(rows)

    def log_joint(self, *values: Array) -> Array:
        mean, cov = values
        return log_multi_normal(mean, self.mean, cov / self.count) + self.wishart.log_joint(cov)

    def is_proper(self) -> Array:
        return (self.count > 0) & self.wishart.is_proper()


def log_multi_normal(value: Array, mean: Array, cov: Array) -> Array:
    """The multivariate normal log-density."""
    lower = jnp.linalg.cholesky(cov)
    scores = solve_triangular(lower, value - mean, lower=True)
    return -(LOG_TWO_PI + scores**2).sum() / 2 - log_abs_det(lower)


def _cross_products(rows: list[Array]) -> Array:
    return jnp.asarray(sum(row[:, None] * row[None] for row in rows))
