"""The normal approximation at the peak, in unbounded coordinates."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.trees import Tree, pytree
from jaxpost.engines.rules.base import Estimate, Rule, Survey, summary_of
from jaxpost.targets.target import Peak, Target
from jaxpost_kernels.climb import climb
from jaxpost_kernels.curves import Axis, Curve
from jaxpost_kernels.streams import Source

_PAIRS, _NODES, _SPAN = 24, 49, 0.02


@dataclass(frozen=True)
class Laplace(Rule):
    """Its error is how far the density departs from the normal at a few typical points."""

    method = "laplace"

    def nodes(self, size: int) -> int:
        return 4 * _PAIRS + size * size

    def estimate(self, target: Target, survey: Survey, tables: Tree, tolerance: Array) -> Estimate:
        peak, size = _polished(target, survey.peak), len(survey.peak.point)
        scores = 1.3 * np.random.default_rng(0).normal(size=(size, _PAIRS))
        scores = np.hstack([scores, -scores])
        heights = target.heights(
            peak.point[:, None] + jnp.matmul(peak.basis, scores, precision="highest")
        )
        gaps = heights - peak.height + (scores**2).sum(axis=0) / 2
        ends = jnp.full(size, math.asinh(8 / 4))
        axes = Axis(peak.point, 4 * peak.sds, -ends, ends)
        nodes, slopes = jax.vmap(lambda axis: axis.position(np.linspace(0, 1, _NODES)))(axes)
        z = (nodes - peak.point[:, None]) / peak.sds[:, None]
        curves = Curve.of(axes, jnp.log(slopes) - z * z / 2)
        log_mass = peak.height + peak.log_volume + size * math.log(2 * math.pi) / 2
        error = jnp.clip(jnp.nan_to_num(gaps, nan=10.0), -10, 10).std()
        return Estimate(
            curves, summary_of(target.space, curves, survey.lacking), log_mass, error, jnp.zeros(())
        )

    def draws(self, target: Target, survey: Survey, tables: Tree, count: int) -> "Gaussian":
        return Gaussian(_polished(target, survey.peak))


@pytree
class Gaussian:
    """Normal draws around a peak."""

    peak: Peak

    def free(self, source: Source) -> Array:
        z = source.normal(self.peak.point.shape)
        return self.peak.point[:, None] + jnp.matmul(self.peak.basis, z, precision="highest")


def _polished(target: Target, peak: Peak) -> Peak:
    """With the Hessian in place of the curvature across one sd, unless a kink spoils it."""
    found = climb(target.heights, peak.point[:, None], peak.basis, 20, lambda _: 1e-8, span=_SPAN)
    sharp = Peak(*found[:3])
    sound = found.settled & (jnp.abs(sharp.log_volume - peak.log_volume) < 0.5 * len(peak.point))
    return jax.tree.map(
        lambda *pair: jnp.where(sound, *pair), sharp, peak._replace(height=found.height)
    )
