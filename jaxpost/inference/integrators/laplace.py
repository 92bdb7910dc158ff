"""The normal approximation at the mode, in unconstrained coordinates."""

import math
from dataclasses import dataclass

import jax
import numpy as np

from jaxpost.core.trees import Tree, pytree
from jaxpost.inference.diagnostics.components import Shape
from jaxpost.inference.integrators.base import Integral, Integrator, summary_of
from jaxpost.inference.log_posterior.batch import LogDensity, objective_of
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost_kernels.arrays import Array, matmul, xp
from jaxpost_kernels.curves import Axis, Curve
from jaxpost_kernels.newton import maximise
from jaxpost_kernels.streams import Source

_PAIRS, _NODES = 24, 49
_SPAN, _CORE, _REACH = 0.02, 4.0, 8.0  # in sds: of the Hessian's stencil, and of a marginal's axis


@dataclass(frozen=True)
class Laplace(Integrator):
    """Its error is how far the density departs from the normal at a few typical points."""

    method = "laplace"

    def nodes(self, size: int) -> int:
        return size * (4 * _PAIRS + size * size)

    def integral_of(
        self, posterior: LogDensity, shape: Shape, tables: Tree, tolerance: Array
    ) -> Integral:
        mode, size = _with_hessian(posterior, shape.mode), posterior.space.size
        scores = 1.3 * np.random.default_rng(0).normal(size=(size, _PAIRS))
        scores = np.hstack([scores, -scores])
        logs = posterior(mode.point[..., None] + matmul(mode.factor, scores))
        gaps = logs - mode.log_density[:, None] + (scores**2).sum(axis=0) / 2
        error = xp.clip(xp.nan_to_num(gaps, nan=10.0), -10, 10).std(axis=-1)

        ends = xp.full_like(mode.point, math.asinh(_REACH / _CORE))
        axes = Axis(mode.point, _CORE * mode.sds, -ends, ends)
        nodes, slopes = axes.position(np.linspace(0, 1, _NODES))
        z = (nodes - mode.point[..., None]) / mode.sds[..., None]
        curves = Curve.of(axes, xp.log(slopes) - z * z / 2)
        summary = summary_of(posterior.space, curves, shape.divergent)
        log_mass = mode.log_density + mode.log_volume + size * math.log(2 * math.pi) / 2
        return Integral(curves, summary, log_mass, error, xp.zeros_like(error))

    def draws_of(self, posterior: LogDensity, shape: Shape, tables: Tree) -> "NormalDraws":
        return NormalDraws(_with_hessian(posterior, shape.mode))


@pytree
class NormalDraws:
    """Normal draws around a mode."""

    mode: Mode

    def free(self, source: Source) -> Array:
        return self.mode.point[:, None] + matmul(
            self.mode.factor, source.normal(self.mode.point.shape)
        )


def _with_hessian(log_density: LogDensity, mode: Mode) -> Mode:
    """The mode with its Hessian, not the curvature across one sd, unless a kink spoils it."""
    objective = objective_of(log_density, np.arange(len(mode.point)))
    factor = xp.moveaxis(mode.factor, 0, -1)
    best = maximise(objective, mode.point.T[:, None], factor, 20, lambda *_: 1e-8, span=_SPAN)
    sharp = Mode.of(best)
    is_sound = best.converged & (xp.abs(sharp.log_volume - mode.log_volume) < len(factor) / 2)

    def choose(new: Array, old: Array) -> Array:
        return xp.where(is_sound.reshape(-1, *(1,) * (new.ndim - 1)), new, old)

    return jax.tree.map(choose, sharp, mode._replace(log_density=best.value))
