"""BlackJAX's Hamiltonian Monte Carlo, on an ensemble of chains.

The chains share a step size, which BlackJAX's dual averaging adapts, and a dense preconditioner.
They take trajectories of one random length, so none waits for another, as under NUTS they would.
Runs are added until blocks of chains agree to the tolerance, or that is out of reach. BlackJAX's
R-hat and effective sample sizes must then confirm that the chains have mixed.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.core import thresholds
from jaxpost.core.trees import Tree
from jaxpost.inference.diagnostics.components import Shape
from jaxpost.inference.integrators import histograms
from jaxpost.inference.integrators.base import Integral, Integrator
from jaxpost.inference.integrators.histograms import BINS, BLOCKS, POOL_VALUES, Pool
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, matmul
from jaxpost_kernels.curves import Axis
from jaxpost_kernels.newton import FLOOR

_CHAINS, _RUN, _WARM_UP_RUNS, _LEAST_RUNS, _MOST_RUNS = 256, 64, 5, 4, 256
# The chains get the curved posteriors that importance sampling fails on, where the usual target
# of 0.8 leaves steps that diverge.
_ACCEPTANCE = 0.95
_MOST_LEAPS, _LONGEST_STEP = 64, 1.2
_DURATION = math.pi / 2  # a normal forgets where it was in a quarter of its period
_WATCHED_CHAINS, _WATCHED_DRAWS = 64, 4  # for the diagnostics: the draws of each run that are kept


class _Ensemble(NamedTuple):
    points: Array
    """(chains, coordinates)."""
    normal: Mode
    """The normal approximation that preconditions the chains."""
    step: Array
    runs: Array


class _Run(NamedTuple):
    points: Array
    """(coordinates, chains, draws)."""
    log_mass: Array
    divergent: Array
    """The part of the trajectories that diverged."""
    undefined: Array
    """The part that met a NaN."""


class _Progress(NamedTuple):
    ensemble: _Ensemble
    axes: Axis
    counts: Array
    """(blocks, coordinates, bins)."""
    sums: _Run
    """Totals over the runs since the warm-up, without the points."""
    watched: Array
    """(runs, coordinates, watched chains, watched draws)."""
    integral: Integral


@dataclass(frozen=True)
class Hamiltonian(Integrator):
    """Its pool of draws holds so many runs."""

    runs: int = 0

    method = "mcmc"
    compiles_from = 0

    def nodes(self, size: int) -> int:
        return _CHAINS * _RUN * max(8, self.runs)

    def for_draws(self, count: int) -> "Hamiltonian":
        return dataclasses.replace(self, runs=2 if 8 * count <= 2 * _CHAINS * _RUN else 48)

    def integral_of(
        self, posterior: LogPosterior, shape: Shape, tables: Tree, tolerance: Array
    ) -> Integral:
        return posterior.in_one_block().one_by_one(functools.partial(_integral, tolerance), shape)

    def draws_of(self, posterior: LogPosterior, shape: Shape, tables: Tree) -> Pool:
        size = posterior.space.size
        runs = max(1, min(self.runs, POOL_VALUES // (size * _CHAINS * _RUN)))

        def pool(one: LogPosterior, mode: Mode) -> Pool:
            _, each = lax.scan(lambda e, _: _run(one, e), _start(mode), length=_WARM_UP_RUNS + runs)
            points = each.points[_WARM_UP_RUNS:].transpose(1, 2, 0, 3).reshape(size, -1)
            return Pool(points, jnp.arange(1, points.shape[1] + 1) / points.shape[1])

        return posterior.in_one_block().one_by_one(pool, shape.mode)


def has_mixed(draws: Array) -> Array:
    """Whether chains (coordinates, chains, draws) pass the checks of Vehtari et al. (2021)."""
    from blackjax import diagnostics

    sizes = jnp.minimum(diagnostics.ess_bulk(draws, 1, 2), diagnostics.ess_tail(draws, 1, 2))
    agree = diagnostics.rhat(draws, 1, 2) < thresholds.LARGEST_R_HAT
    return (agree & (sizes > thresholds.LEAST_EFFECTIVE_PART * draws[0].size)).all()


def _integral(tolerance: Array, posterior: LogPosterior, shape: Shape) -> Integral:
    size = posterior.space.size

    def summarised(axes: Axis, counts: Array, means: _Run) -> Integral:
        curves, summary, error = histograms.summarised(
            posterior.space, axes, counts.sum(axis=0), counts, shape.divergent
        )
        # A trajectory that diverges marks a region which the chains cannot enter.
        error += thresholds.FLAW_FACTOR * means.divergent
        return Integral(
            curves, summary, means.log_mass, error, thresholds.FLAW_FACTOR * means.undefined
        )

    def one_more(before: _Progress) -> _Progress:
        # The last run of the warm-up already has the final preconditioner, and so it counts.
        goes_on = before.ensemble.runs >= _WARM_UP_RUNS
        ensemble, run = _run(posterior, before.ensemble)
        fresh, earlier = histograms.axes_around(ensemble.normal), (before.counts, before.sums)
        axes = jax.tree.map(functools.partial(jnp.where, goes_on), before.axes, fresh)
        added = histograms.binned(axes, run.points.reshape(size, -1), jnp.int64(1))
        counts, sums = jax.tree.map(
            lambda old, new: jnp.where(goes_on, old, 0) + new,
            earlier,
            (added, run._replace(points=None)),
        )
        counted = jnp.maximum(ensemble.runs - _WARM_UP_RUNS + 1, 1)
        some = run.points[:, :: _CHAINS // _WATCHED_CHAINS, :: _RUN // _WATCHED_DRAWS]
        watched = lax.dynamic_update_index_in_dim(before.watched, some, counted - 1, 0)
        integral = summarised(axes, counts, jax.tree.map(lambda total: total / counted, sums))
        return _Progress(ensemble, axes, counts, sums, watched, integral)

    def is_worthwhile(progress: _Progress) -> Array:
        runs, error = progress.ensemble.runs - _WARM_UP_RUNS, progress.integral.error
        is_hopeful = (error * jnp.sqrt(runs / _MOST_RUNS) < 2 * tolerance) & (runs < _MOST_RUNS)
        return (runs < _LEAST_RUNS) | ((error > tolerance) & is_hopeful)

    axes, counts = histograms.axes_around(shape.mode), jnp.zeros((BLOCKS, size, BINS))
    sums = _Run(None, *jnp.zeros(3))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(summarised, axes, counts, sums))
    watched = jnp.zeros((_MOST_RUNS + 1, size, _WATCHED_CHAINS, _WATCHED_DRAWS))
    start = _Progress(_start(shape.mode), axes, counts, sums, watched, blank)
    end = lax.while_loop(is_worthwhile, one_more, start)
    # The diagnostics take a fixed number of draws, so those are spread over all the runs.
    spread = np.arange(_LEAST_RUNS + 1) * (end.ensemble.runs - _WARM_UP_RUNS) // _LEAST_RUNS
    draws = end.watched[spread].transpose(1, 2, 0, 3).reshape(size, _WATCHED_CHAINS, -1)
    return end.integral._replace(error=histograms.distrusted(end.integral.error, ~has_mixed(draws)))


def _start(mode: Mode) -> _Ensemble:
    size = len(mode.point)
    scores = np.random.default_rng(0).normal(size=(_CHAINS, size))
    step = jnp.float64(0.5 * size**-0.25)
    return _Ensemble(mode.point + matmul(scores, mode.factor.T), mode, step, jnp.int32(0))


def _run(posterior: LogPosterior, ensemble: _Ensemble) -> tuple[_Ensemble, _Run]:
    """Move every chain `_RUN` times. During the warm-up, adapt the step and the preconditioner."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation
    from blackjax.mcmc import hmc

    kernel, normal, size = hmc.build_kernel(), ensemble.normal, posterior.space.size
    start_adapting, adapt, adapted_step = dual_averaging_adaptation(_ACCEPTANCE)
    is_adapting = ensemble.runs < _WARM_UP_RUNS - 1

    def log_density(z: Array) -> Array:
        return posterior((normal.point + matmul(normal.factor, z))[None, :, None])[0, 0]

    def move(state: tuple[Any, Any], key: Array) -> tuple[tuple[Any, Any], Tree]:
        chains, adaptation = state
        jitter = jax.random.uniform(key, (2,), minval=0.5, maxval=1.5)
        step = jnp.where(is_adapting, jnp.exp(adaptation.log_step_size), ensemble.step)
        step, duration = (
            jnp.minimum(step, _LONGEST_STEP) * jnp.minimum(jitter[0], 1),
            jitter[1] * _DURATION,
        )
        leaps = jnp.minimum(jnp.ceil(duration / step), _MOST_LEAPS).astype(int)
        step = jnp.minimum(step, duration / leaps)
        chains, info = jax.vmap(
            lambda key, chain: kernel(key, chain, log_density, step, jnp.ones(size), leaps)
        )(jax.random.split(key, _CHAINS), chains)
        # Stepping over an edge of the support is a plain rejection.
        proposed = info.proposal.logdensity
        flaws = (info.is_divergent & (proposed > FLOOR)).mean(), jnp.isnan(proposed).mean()
        adaptation = adapt(adaptation, info.acceptance_rate.mean())
        return (chains, adaptation), (chains.position, chains.logdensity, flaws)

    z = jax.scipy.linalg.solve_triangular(normal.factor, (ensemble.points - normal.point).T).T
    chains = jax.vmap(lambda each: hmc.init(each, log_density))(z)
    # A chain that starts outside the support starts from one within it instead.
    is_usable = (chains.logdensity > FLOOR) & jnp.isfinite(chains.logdensity_grad).all(axis=1)
    origins = jnp.where(is_usable, np.arange(_CHAINS), jnp.argmax(is_usable))
    chains = jax.tree.map(lambda leaf: leaf[origins], chains)
    key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), ensemble.runs)
    (_, adaptation), (z, logs, flaws) = lax.scan(
        move, (chains, start_adapting(ensemble.step)), jax.random.split(key, _RUN)
    )
    z, logs = z.transpose(2, 1, 0).reshape(size, -1), logs.T.ravel()
    points = normal.point[:, None] + matmul(normal.factor, z)

    second_half = np.tile(np.arange(_RUN) >= _RUN // 2, _CHAINS) * 1.0
    learnt = histograms.normal_fit(points, second_half, normal), adapted_step(adaptation)
    kept = jax.tree.map(functools.partial(jnp.where, is_adapting), learnt, (normal, ensemble.step))
    points, log_mass = points.reshape(size, _CHAINS, _RUN), _log_mass(z, logs) + normal.log_volume
    run = _Run(points, log_mass, *(jnp.mean(each, dtype=float) for each in flaws))
    return _Ensemble(points[..., -1].T, *kept, ensemble.runs + 1), run  # type: ignore[call-arg]


def _log_mass(z: Array, logs: Array) -> Array:
    """The log normalising constant by Gelfand and Dey (1994), with a normal cut at its median."""
    from scipy.special import gammaincinv

    squares = (z * z).sum(axis=0)
    log_normal = math.log(2) - (squares + len(z) * math.log(2 * math.pi)) / 2
    is_inside = squares < 2 * gammaincinv(len(z) / 2, 0.5)
    return math.log(len(logs)) - jax.nn.logsumexp(jnp.where(is_inside, log_normal - logs, -jnp.inf))
