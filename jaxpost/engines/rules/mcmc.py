"""BlackJAX's Hamiltonian Monte Carlo, on an ensemble of chains.

The chains share a step size and a dense preconditioner, which they learn together. They take
trajectories of one random length, so none waits for another, as under NUTS they would. Runs are
added until blocks of chains agree to the tolerance, or that is out of reach.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.core.trees import Tree
from jaxpost.engines.rules import histograms
from jaxpost.engines.rules.base import Estimate, Rule, Survey
from jaxpost.engines.rules.histograms import BINS, BLOCKS, POOL_VALUES, Pool
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.curves import Axis

_CHAINS, _RUN, _WARM_UP_RUNS, _MOST_RUNS = 256, 64, 5, 256
_ACCEPTANCE, _MOST_LEAPS = 0.85, 64
_DURATION = math.pi / 2  # a normal forgets where it was in a quarter of its period


class _Ensemble(NamedTuple):
    points: Array
    """(chains, coordinates)."""
    normal: Peak
    log_step: Array
    runs: Array


@dataclass(frozen=True)
class Hamiltonian(Rule):
    """It makes no use of tables."""

    method = "mcmc"
    turns = 100

    def nodes(self, size: int) -> int:
        return _CHAINS * _RUN * 8

    def estimate(self, target: Target, survey: Survey, tables: Tree, tolerance: Array) -> Estimate:
        size = len(survey.peak.point)
        State = tuple[_Ensemble, Axis, Array, Array, Estimate]

        def more(state: State) -> State:
            ensemble, axes, counts, flaws, _ = state
            warming = ensemble.runs < _WARM_UP_RUNS
            ensemble, free, log_mass, flaw = _run(target, ensemble)
            axes = jax.tree.map(
                lambda *pair: jnp.where(warming, *pair),
                histograms.axes_around(ensemble.normal),
                axes,
            )
            counts = ~warming * counts + histograms.binned(axes, free, jnp.int64(1))
            runs = jnp.maximum(ensemble.runs - _WARM_UP_RUNS + 1, 1)
            flaws = ~warming * flaws + jnp.append(flaw, log_mass)
            return ensemble, axes, counts, flaws, finished(axes, counts, flaws / runs)

        def finished(axes: Axis, counts: Array, means: Array) -> Estimate:
            curves, summary, error = histograms.summarised(
                target.space, axes, counts.sum(axis=0), counts, survey.lacking
            )
            # A trajectory that diverges marks a region which the chains cannot enter.
            return Estimate(curves, summary, means[2], error + 3 * means[0], 3 * means[1])

        def worthwhile(state: State) -> Array:
            runs, error = state[0].runs - _WARM_UP_RUNS, state[-1].error
            hopeful = (error * jnp.sqrt(runs / _MOST_RUNS) < 2 * tolerance) & (runs < _MOST_RUNS)
            return (runs < 4) | ((error > tolerance) & hopeful)

        axes, counts = histograms.axes_around(survey.peak), jnp.zeros((BLOCKS, size, BINS))
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(finished, axes, counts, jnp.zeros(3)))
        return lax.while_loop(
            worthwhile, more, (_start(survey.peak), axes, counts, jnp.zeros(3), blank)
        )[-1]

    def for_draws(self, count: int) -> tuple[Rule, int]:
        return self, 2 if 8 * count <= 2 * _CHAINS * _RUN else 48

    def draws(self, target: Target, survey: Survey, tables: Tree, count: int) -> Pool:
        size = len(survey.peak.point)
        runs = max(1, min(count, POOL_VALUES // (size * _CHAINS * _RUN)))
        _, free = lax.scan(
            lambda e, _: _run(target, e)[:2], _start(survey.peak), length=_WARM_UP_RUNS + runs
        )
        free = (
            free[_WARM_UP_RUNS:]
            .reshape(runs, size, _CHAINS, _RUN)
            .transpose(1, 2, 0, 3)
            .reshape(size, -1)
        )
        return Pool(free, jnp.arange(1, free.shape[1] + 1) / free.shape[1])


def _start(peak: Peak) -> _Ensemble:
    size = len(peak.point)
    scores = np.random.default_rng(0).normal(size=(_CHAINS, size)) / 2
    points = peak.point[None] + jnp.matmul(scores, peak.basis.T, precision="highest")
    return _Ensemble(points, peak, jnp.log(0.5 * size**-0.25), jnp.int32(0))


def _run(target: Target, ensemble: _Ensemble) -> tuple[_Ensemble, Array, Array, Array]:
    """The new ensemble; its draws (coordinates, draws), chain by chain; an estimate of the log
    mass; and the shares of trajectories that diverged and that met a NaN.
    """
    from blackjax.mcmc import hmc

    whole, kernel, normal = target.differentiable(), hmc.build_kernel(), ensemble.normal
    size, warming = len(normal.point), ensemble.runs < _WARM_UP_RUNS

    def log_density(z: Array) -> Array:
        return whole.heights(
            (normal.point + jnp.matmul(normal.basis, z, precision="highest"))[:, None]
        )[0]

    def move(state: tuple[Any, Array], key: Array) -> tuple[tuple[Any, Array], Tree]:
        chains, log_step = state
        keys, jitter = (
            jax.random.split(key, _CHAINS),
            jax.random.uniform(key, (2,), minval=0.5, maxval=1.5),
        )
        step = jnp.exp(log_step) * jnp.minimum(jitter[0], 1.0)
        leaps = jnp.minimum(jnp.ceil(jitter[1] * _DURATION / step), _MOST_LEAPS).astype(int)
        step = jnp.minimum(step, jitter[1] * _DURATION / leaps)
        chains, info = jax.vmap(
            lambda k, chain: kernel(k, chain, log_density, step, jnp.ones(size), leaps)
        )(keys, chains)
        log_step += warming * (info.acceptance_rate.mean() - _ACCEPTANCE)
        proposed = info.proposal.logdensity
        # Stepping over an edge of the support is a plain rejection.
        flaws = jnp.stack([info.is_divergent & (proposed > -1e250), jnp.isnan(proposed)]).mean(
            axis=1
        )
        return (chains, jnp.minimum(log_step, 0.2)), (chains.position, chains.logdensity, flaws)

    z = jax.scipy.linalg.solve_triangular(normal.basis, (ensemble.points - normal.point[None]).T).T
    chains = jax.vmap(lambda each: hmc.init(each, log_density))(z)
    # A chain that starts outside the support starts from the best one instead.
    usable = (chains.logdensity > -1e250) & jnp.isfinite(chains.logdensity_grad).all(axis=1)
    chains = jax.tree.map(
        lambda a: a[jnp.where(usable, np.arange(_CHAINS), jnp.argmax(usable))], chains
    )
    keys = jax.random.split(
        jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), ensemble.runs), _RUN
    )
    (_, log_step), (z, logs, flaws) = lax.scan(move, (chains, ensemble.log_step), keys)
    z, logs = z.transpose(2, 1, 0).reshape(size, -1), logs.T.ravel()
    free = normal.point[:, None] + jnp.matmul(normal.basis, z, precision="highest")

    fitted = Peak(
        *histograms.normal_fit(
            free, jnp.tile(np.arange(_RUN) >= _RUN // 2, _CHAINS) * 1.0, normal.basis
        ),
        normal.height,
    )
    adapting = ensemble.runs < _WARM_UP_RUNS - 1
    kept = jax.tree.map(lambda *pair: jnp.where(adapting, *pair), fitted, normal)
    new = _Ensemble(free[:, _RUN - 1 :: _RUN].T, kept, log_step, ensemble.runs + 1)
    return new, free, _log_mass(z, logs) + normal.log_volume, flaws.mean(axis=0)


def _log_mass(z: Array, logs: Array) -> Array:
    """By Gelfand and Dey's (1994) identity, with a normal cut off at its median radius."""
    from scipy.stats import chi2

    squares = (z * z).sum(axis=0)
    log_normal = math.log(2) - (squares + len(z) * math.log(2 * math.pi)) / 2
    inside = squares < chi2.median(len(z))
    return math.log(len(logs)) - jax.nn.logsumexp(jnp.where(inside, log_normal - logs, -jnp.inf))
