"""Importance sampling from a multivariate t, on Sobol points.

The proposal's marginals are known exactly, so only the mean weight within each bin is estimated.
The noise then shrinks with the spread of the weights. Rounds of the same points, each rotated
afresh, are added until the tolerance is met or is out of reach.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.batch.workers import in_float64
from jaxpost.core import thresholds
from jaxpost.inference.diagnostics.components import Shape
from jaxpost.inference.integrators import histograms
from jaxpost.inference.integrators.base import Integral, Integrator
from jaxpost.inference.integrators.histograms import BINS, BLOCKS, POOL_VALUES, Pool
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, matmul
from jaxpost_kernels.curves import Axis
from jaxpost_kernels.sobol import sobol

_POINTS, _PILOT_POINTS, _PILOTS = 2**15, 2**12, 3
_MOST_ROUNDS = 64
_COUNT_BITS, _WEIGHT_BITS = 13, 36  # a block's count and its weights share one integer
_SPARSE_BIN = 8.0  # points: with far fewer in a bin, its own weights are trusted over their mean


class _Tables(NamedTuple):
    scores: Array
    """(coordinates, points) from a standard multivariate t."""
    log_densities: Array
    rotations: Array
    degrees: Array


class _Sums(NamedTuple):
    """Totals over the rounds so far."""

    counts: Array
    weights: Array
    """(blocks, coordinates, bins), as multiples of exp(log_scale)."""
    log_scale: Array
    pareto_shape: Array
    undefined: Array
    rounds: Array


@dataclass(frozen=True)
class Importance(Integrator):
    """Its proposal is nearly normal, or `heavy`. Its pool of draws holds so many rounds."""

    heavy: bool
    rounds: int = 1

    method = "importance"
    compiles_from = 0

    def nodes(self, size: int) -> int:
        return _POINTS * self.rounds

    def tables(self, size: int) -> _Tables:
        return _tables(size, 4.0 if self.heavy else 12.0 + 5 * size)

    def for_draws(self, count: int) -> "Importance":
        rounds = next((rounds for rounds in (1, 4) if 8 * count <= rounds * _POINTS), 16)
        return dataclasses.replace(self, rounds=rounds)

    def integral_of(
        self, posterior: LogPosterior, shape: Shape, tables: _Tables, tolerance: Array
    ) -> Integral:
        return posterior.one_by_one(functools.partial(_integral, tables, tolerance), shape)

    def draws_of(self, posterior: LogPosterior, shape: Shape, tables: _Tables) -> Pool:
        size = posterior.space.size
        rounds = np.arange(max(1, min(self.rounds, POOL_VALUES // (size * _POINTS))))

        def pool(one: LogPosterior, mode: Mode) -> Pool:
            def one_round(turn: Array) -> tuple[Array, Array]:
                free, logs = _weighted(one, proposal, tables, turn)
                return free, pareto_smoothed(jnp.fmax(logs, -jnp.inf))[0]

            proposal = _proposal(one, mode, tables)
            free, logs = lax.map(one_round, rounds)
            free = free.reshape(len(rounds), size, BLOCKS, -1).transpose(1, 2, 0, 3)
            logs = logs.reshape(len(rounds), BLOCKS, -1).swapaxes(0, 1).ravel()
            return Pool(free.reshape(size, -1), jnp.cumsum(jax.nn.softmax(logs)))

        return posterior.one_by_one(pool, shape.mode)


def pareto_smoothed(logs: Array) -> tuple[Array, Array]:
    """Log-weights after BlackJAX's Pareto smoothing, and the shape of their tail.

    Sorting is slow on a CPU, so BlackJAX gets only the largest few times as many as it smooths.
    """
    from blackjax.diagnostics import psis_weights

    count = min(len(logs), 16 * math.isqrt(len(logs)))
    places = lax.top_k((logs - logs.max()).astype(jnp.float32), count)[1]
    largest = logs[places]
    smoothed, shape = psis_weights(largest, r_eff=count / len(logs))
    smoothed += largest[-1] - smoothed[-1]  # it has normalised them
    is_heavy = largest[0] > jax.nn.logsumexp(logs) + math.log(thresholds.HEAVY_WEIGHT / len(logs))
    kept = jnp.where(is_heavy & jnp.isfinite(smoothed).all(), smoothed, largest)
    shape = jnp.where(is_heavy, jnp.nan_to_num(shape, nan=1.0), 0.0)
    return logs.at[places].set(kept, unique_indices=True), shape


def _integral(tables: _Tables, tolerance: Array, posterior: LogPosterior, shape: Shape) -> Integral:
    proposal = _proposal(posterior, shape.mode, tables)
    axes = histograms.axes_around(proposal)
    expected = _bin_probabilities(axes, proposal, tables.degrees) * (_POINTS / BLOCKS)
    summarised = functools.partial(_summarised, posterior, shape, axes, expected)

    def one_more(state: tuple[_Sums, Integral]) -> tuple[_Sums, Integral]:
        sums = state[0]
        free, raw = _weighted(posterior, proposal, tables, sums.rounds)
        logs, pareto_shape = pareto_smoothed(jnp.fmax(raw, -jnp.inf))
        log_scale = jnp.maximum(sums.log_scale, logs.max())
        weights = (jnp.exp(logs - log_scale) * 2.0**_WEIGHT_BITS).astype(jnp.int64)
        packed = histograms.binned(axes, free, (weights << _COUNT_BITS) + 1)
        rescaled = sums.weights * jnp.exp(sums.log_scale - log_scale)
        sums = _Sums(
            sums.counts + (packed & (2**_COUNT_BITS - 1)),
            rescaled + (packed >> _COUNT_BITS) / 2.0**_WEIGHT_BITS,
            log_scale,
            sums.pareto_shape + pareto_shape,
            sums.undefined + jnp.isnan(raw).mean(),
            sums.rounds + 1,
        )
        return sums, summarised(sums)

    def is_worthwhile(state: tuple[_Sums, Integral]) -> Array:
        rounds, error = state[0].rounds, state[1].error
        is_hopeful = error * jnp.sqrt(rounds / _MOST_ROUNDS) < 1.5 * tolerance
        return (rounds == 0) | ((error > tolerance) & is_hopeful & (rounds < _MOST_ROUNDS))

    bins, zero = jnp.zeros((BLOCKS, len(proposal.point), BINS)), jnp.zeros(())
    empty = _Sums(bins, bins, zero - jnp.inf, zero, zero, jnp.int32(0))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(summarised, empty))
    return lax.while_loop(is_worthwhile, one_more, (empty, blank))[1]


@functools.lru_cache(maxsize=4)
def _tables(size: int, degrees: float) -> _Tables:
    from scipy import stats

    points = sobol(size + 1, _POINTS)
    scores = stats.norm.ppf(points[1:]) / np.sqrt(stats.chi2.ppf(points[0], degrees) / degrees)
    log_densities = stats.multivariate_t(shape=np.eye(size), df=degrees).logpdf(scores.T)
    rotations = np.linalg.qr(np.random.default_rng(0).normal(size=(_MOST_ROUNDS, size, size)))[0]
    rotations[:, :, 0] *= np.resize([1, -1], _MOST_ROUNDS)[:, None]
    rotations[0] = np.eye(size)
    return in_float64(
        lambda: jax.device_put(_Tables(scores, log_densities, rotations, np.float64(degrees)))
    )


def _weighted(
    posterior: LogPosterior, proposal: Mode, tables: _Tables, turn: Array, count: int = _POINTS
) -> tuple[Array, Array]:
    """Points (coordinates, points) and their log-weights."""
    factor = matmul(proposal.factor, tables.rotations[turn])
    free = proposal.point[:, None] + matmul(factor, tables.scores[:, :count])
    return free, posterior(free[None])[0] + proposal.log_volume - tables.log_densities[:count]


def _proposal(posterior: LogPosterior, mode: Mode, tables: _Tables) -> Mode:
    """The normal approximation, moved to the posterior's own mean and covariance by pilot runs."""

    def adapt(turn: Array, proposal: Mode) -> Mode:
        free, logs = _weighted(posterior, proposal, tables, _MOST_ROUNDS - 1 - turn, _PILOT_POINTS)
        logs = jnp.fmax(logs, -jnp.inf)
        weights = jnp.exp(logs - logs.max())
        # Truncated weights (Ionides 2008), so that one point cannot carry the proposal off.
        weights = jnp.minimum(weights, weights.mean() * math.sqrt(_PILOT_POINTS))
        return histograms.normal_fit(free, weights, proposal)

    return lax.fori_loop(0, _PILOTS, adapt, mode)


def _bin_probabilities(axes: Axis, proposal: Mode, degrees: Array) -> Array:
    nodes, slopes = axes.position(np.linspace(0, 1, BINS))
    z = (nodes - proposal.point[:, None]) / proposal.sds[:, None]
    masses = slopes * jnp.exp(-(degrees + 1) / 2 * jnp.log1p(z * z / degrees))
    return masses / masses.sum(axis=1, keepdims=True)


def _summarised(
    posterior: LogPosterior, shape: Shape, axes: Axis, expected: Array, sums: _Sums
) -> Integral:
    def masses(weights: Array, counts: Array, expected: Array) -> Array:
        return weights * (expected + _SPARSE_BIN) / (counts + _SPARSE_BIN)

    expected, weights = expected * sums.rounds, sums.weights.sum(axis=0)
    whole = masses(weights, sums.counts.sum(axis=0), BLOCKS * expected)
    blocks = masses(sums.weights, sums.counts, expected)
    curves, summary, error = histograms.summarised(
        posterior.space, axes, whole, blocks, shape.divergent
    )
    log_mass = sums.log_scale + jnp.log(weights[0].sum() / (_POINTS * sums.rounds))
    lacks_variance = sums.pareto_shape / sums.rounds > thresholds.HEAVIEST_WEIGHT_TAIL
    undefined = thresholds.FLAW_FACTOR * sums.undefined / sums.rounds
    error = histograms.distrusted(error, lacks_variance) + undefined
    return Integral(curves, summary, log_mass, error, undefined)
