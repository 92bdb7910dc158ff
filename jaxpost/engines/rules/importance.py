"""Importance sampling from a multivariate t, on Sobol points.

The proposal's marginals are known exactly, so only the mean weight within each bin is estimated.
The noise then shrinks with the spread of the weights. Rounds of the same points, each rotated
afresh, are added until the tolerance is met or is out of reach.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.workers import in_float64
from jaxpost.engines.rules import histograms
from jaxpost.engines.rules.base import Estimate, Rule, Survey
from jaxpost.engines.rules.histograms import BINS, BLOCKS, POOL_VALUES, Pool
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.curves import Axis
from jaxpost_kernels.sobol import sobol

_POINTS, _PILOT_POINTS, _PILOTS = 2**15, 2**12, 3
_MOST_ROUNDS = 64
_COUNT_BITS, _WEIGHT_BITS = 13, 36  # a block's count and its weights share one integer
_SPARSE_BIN = 8.0
_TAIL_GROUP, _TAIL_POINTS, _HEAVIEST_TAIL = 64, 48, 0.5


class _Tables(NamedTuple):
    scores: Any
    log_densities: Any
    rotations: Any
    degrees: Any


class _Sums(NamedTuple):
    counts: Array
    weights: Array
    log_scale: Array
    tail: Array
    unknown: Array
    rounds: Array


@dataclass(frozen=True)
class Importance(Rule):
    """With a proposal that is nearly normal, or `heavy`."""

    heavy: bool

    method = "importance"
    turns = 8

    def nodes(self, size: int) -> int:
        return _POINTS

    def tables(self, size: int) -> _Tables:
        return _tables(size, 4.0 if self.heavy else 12.0 + 5 * size)

    def estimate(
        self, target: Target, survey: Survey, tables: _Tables, tolerance: Array
    ) -> Estimate:
        proposal = _proposal(target, survey.peak, tables)
        axes = histograms.axes_around(proposal)
        expected = _bin_shares(axes, proposal, tables.degrees) * (_POINTS / BLOCKS)

        def more(state: tuple[_Sums, Estimate]) -> tuple[_Sums, Estimate]:
            sums = state[0]
            free, logs = _weighted(target, proposal, tables, sums.rounds)
            unknown, logs = jnp.isnan(logs), jnp.nan_to_num(logs, nan=-jnp.inf, neginf=-jnp.inf)
            log_scale = jnp.maximum(sums.log_scale, logs.max())
            weights = jnp.exp(logs - log_scale)
            packed = histograms.binned(
                axes, free, ((weights * 2.0**_WEIGHT_BITS).astype(jnp.int64) << _COUNT_BITS) + 1
            )
            sums = _Sums(
                sums.counts + (packed & (2**_COUNT_BITS - 1)),
                sums.weights * jnp.exp(sums.log_scale - log_scale)
                + (packed >> _COUNT_BITS) / 2.0**_WEIGHT_BITS,
                log_scale,
                sums.tail + _tail_shape(logs),
                sums.unknown + unknown.mean(),
                sums.rounds + 1,
            )
            return sums, _estimate(target, survey, axes, sums, expected)

        def worthwhile(state: tuple[_Sums, Estimate]) -> Array:
            rounds, error = state[0].rounds, state[1].error
            hopeful = (error * jnp.sqrt(rounds / _MOST_ROUNDS) < 1.5 * tolerance) & (
                rounds < _MOST_ROUNDS
            )
            return (rounds == 0) | ((error > tolerance) & hopeful)

        bins, zero = jnp.zeros((BLOCKS, len(proposal.point), BINS)), jnp.zeros(())
        empty = _Sums(bins, bins, zero - jnp.inf, zero, zero, jnp.int32(0))
        blank = jax.tree.map(
            jnp.zeros_like, jax.eval_shape(lambda: _estimate(target, survey, axes, empty, expected))
        )
        return lax.while_loop(worthwhile, more, (empty, blank))[1]

    def for_draws(self, count: int) -> tuple[Rule, int]:
        return self, next((rounds for rounds in (1, 4) if 8 * count <= rounds * _POINTS), 16)

    def draws(self, target: Target, survey: Survey, tables: _Tables, count: int) -> Pool:
        proposal, size = _proposal(target, survey.peak, tables), len(survey.peak.point)
        rounds = np.arange(max(1, min(count, POOL_VALUES // (size * _POINTS))))
        free, logs = lax.map(functools.partial(_weighted, target, proposal, tables), rounds)
        free = free.reshape(len(rounds), size, BLOCKS, -1).transpose(1, 2, 0, 3).reshape(size, -1)
        logs = logs.reshape(len(rounds), BLOCKS, -1).swapaxes(0, 1).ravel()
        return Pool(free, jnp.cumsum(jax.nn.softmax(jnp.nan_to_num(logs, nan=-jnp.inf))))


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
    target: Target, proposal: Peak, tables: _Tables, turn: Any, count: int = _POINTS
) -> tuple[Array, Array]:
    """Points (coordinates, points) and their log-weights."""
    basis = jnp.matmul(proposal.basis, tables.rotations[turn], precision="highest")
    free = proposal.point[:, None] + jnp.matmul(
        basis, tables.scores[:, :count], precision="highest"
    )
    return free, target.heights(free) + proposal.log_volume - tables.log_densities[:count]


def _proposal(target: Target, peak: Peak, tables: _Tables) -> Peak:
    """The normal approximation, moved to the posterior's own mean and covariance by pilot runs."""

    def adapt(turn: Array, proposal: Peak) -> Peak:
        free, logs = _weighted(target, proposal, tables, _MOST_ROUNDS - 1 - turn, _PILOT_POINTS)
        logs = jnp.nan_to_num(logs, nan=-jnp.inf)
        weights = jnp.exp(logs - logs.max())
        # Truncated weights (Ionides 2008), so that one point cannot carry the proposal off.
        weights = jnp.minimum(weights, weights.mean() * math.sqrt(_PILOT_POINTS))
        return Peak(*histograms.normal_fit(free, weights, proposal.basis), peak.height)

    return lax.fori_loop(0, _PILOTS, adapt, peak)


def _bin_shares(axes: Axis, proposal: Peak, degrees: Array) -> Array:
    nodes, slopes = jax.vmap(lambda axis: axis.position(np.linspace(0, 1, BINS)))(axes)
    z = (nodes - proposal.point[:, None]) / proposal.sds[:, None]
    shares = slopes * jnp.exp(-(degrees + 1) / 2 * jnp.log1p(z * z / degrees))
    return shares / shares.sum(axis=1, keepdims=True)


def _tail_shape(logs: Array) -> Array:
    """Hill's estimate of the Pareto shape of the weights. Above 1/2 they have no variance."""
    largest = lax.top_k(logs.reshape(_TAIL_GROUP, -1).max(axis=0), _TAIL_POINTS)[0]
    return (largest - largest[-1]).mean()


def _estimate(target: Target, survey: Survey, axes: Axis, sums: _Sums, expected: Array) -> Estimate:
    def masses(weights: Array, counts: Array, expected: Array) -> Array:
        return weights * (expected + _SPARSE_BIN) / (counts + _SPARSE_BIN)

    expected, weights = expected * sums.rounds, sums.weights.sum(axis=0)
    whole = masses(weights, sums.counts.sum(axis=0), BLOCKS * expected)
    blocks = masses(sums.weights, sums.counts, expected[None])
    curves, summary, error = histograms.summarised(
        target.space, axes, whole, blocks, survey.lacking
    )
    log_mass = sums.log_scale + jnp.log(weights[0].sum() / (_POINTS * sums.rounds))
    # With weights of infinite variance, the blocks can agree and all be wrong.
    error = jnp.where(sums.tail / sums.rounds > _HEAVIEST_TAIL, jnp.maximum(10 * error, 0.1), error)
    undefined = 3 * sums.unknown / sums.rounds
    return Estimate(curves, summary, log_mass, error + undefined, undefined)
