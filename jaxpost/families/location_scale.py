"""What the models share in which y, or its log, is location + scale times a standard variable."""

import functools
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.workers import in_float64
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Values
from jaxpost.core.status import Cause
from jaxpost.families.base import Facts, Family, Free, Theorem, relative_change
from jaxpost_kernels.streams import Source

SCALE_POWERS = {"flat": 0, "independence": 1, "reference": 1, "jeffreys": 2}
"""Each named prior is scale to minus this power, when the location is free too."""

_REACH, _CELLS = 9.0, 2304  # the table of information runs over sinh(±_REACH)


class LocationScale(Family):
    """A subclass describes the standard variable z."""

    tail_degrees: ClassVar[float] = np.inf
    """The power at which the tail areas of z fall."""

    @abstractmethod
    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        """At scale 1: on the location, between it and the scale, and on the scale."""

    @abstractmethod
    def standard_log_density(self, z: Array, values: Values) -> Array:
        """Elementwise."""

    @abstractmethod
    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        """log P(Z <= z) and log P(Z > z)."""

    @abstractmethod
    def standard_draws(self, source: Source, values: Values) -> Array:
        """(draws,)."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"loc": domains.real, "scale": domains.positive}

    def support(self, values: Values) -> Domain:
        return domains.real

    def standardised(self, y: Array, values: Values) -> tuple[Array, Array]:
        """z, and log dz/dy."""
        return (y - values["loc"]) * values["scale"] ** -1, -jnp.log(values["scale"])

    def standardised_at(self, y: Array, free: Array) -> tuple[Array, Array]:
        """z at unbounded coordinates, and the log of Jeffreys' prior without censoring there."""
        return (y - free[:1]) * jnp.exp(-free[1:]), -2 * free[1]

    def standard_changes(self, truth: Values, values: Values) -> tuple[Array, Array]:
        """Of the location and of the scale, in units of the scale."""
        shift = (values["loc"] - truth["loc"]) / truth["scale"]
        return shift, relative_change(truth, values, "scale")

    def divergence(self, truth: Values, values: Values) -> Array:
        shift, stretch = self.standard_changes(truth, values)
        of_shift, between, of_stretch = self.standard_information(truth)
        return (of_shift * shift**2 + of_stretch * stretch**2) / 2 + between * shift * stretch

    def log_density(self, y: Array, values: Values) -> Array:
        z, log_slope = self.standardised(y, values)
        return self.standard_log_density(z, values) + log_slope

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array]:
        return self.standard_log_tails(self.standardised(y, values)[0], values)

    def simulate(self, source: Source, values: Values) -> Array:
        return values["loc"] + values["scale"] * self.standard_draws(source, values)

    def log_prior(self, name: str, free: Free, values: Values) -> Array | None:
        if "scale" not in free:
            return jnp.zeros(())
        return -(SCALE_POWERS[name] if "loc" in free else 1) * jnp.log(values["scale"])

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        if len(free) < 2 or (facts.censored.any() and self.tail_degrees < np.inf):
            return None
        return scale_theorem(SCALE_POWERS[name], facts, self.tail_degrees, free)

    def has_design_prior(self, *, censored: bool) -> bool:
        return censored

    def jeffreys_for_design(self, free: Array, rows: Values, weights: Array) -> Array:
        (cut_offs,) = rows.values()
        z, uncensored = self.standardised_at(cut_offs[:, None], free)
        log_total, mean, log_variance = _interpolated(_censored_information(self), z)
        shares = weights[:, None] * jnp.exp(log_total)
        total = shares.sum(axis=0)
        overall = (shares * mean).sum(axis=0) / total
        spread = (shares * (jnp.exp(log_variance) + (mean - overall[None]) ** 2)).sum(axis=0)
        return uncensored + (jnp.log(total) + jnp.log(spread)) / 2


def scale_theorem(power: int, facts: Facts, degrees: Any, names: Free) -> Theorem:
    """Under the prior scale^-power, for a location and a scale of these names.

    With r values seen, the scale's marginal falls as scale^(1 - r - power). At 0, near k tied
    values, it goes as scale^((r - k) degrees + 1 - k - power).
    """
    seen, ties = facts.seen.count, facts.seen.ties
    index, others = (
        seen + power - 2,
        seen - ties + (facts.last_censored > facts.seen.quartiles[:, -1]),
    )
    causes = np.select(
        [
            (index <= 0) | (seen == 0),
            (others == 0) & (seen == 1),
            others == 0,
            others * degrees + 2 - ties - power <= 0,
        ],
        [
            Cause.TOO_FEW,
            Cause.TOO_FEW,
            Cause.NO_SPREAD,
            np.where(ties > 1, Cause.TIES, Cause.TOO_FEW),
        ],
    )
    return Theorem(causes, {names[0]: (index, index), names[1]: (np.inf, index)})


@functools.cache
def _censored_information(family: LocationScale) -> np.ndarray:
    """(3, nodes): the standard variable's information when it is censored at each node.

    It is ∫ f a aᵀ up to the cut-off, where a = (1, z + 1/s) s and s is the slope of the log-hazard
    (Efron and Johnstone 1990). It is kept as the log of its first entry, and the mean and log
    variance of z + 1/s, from which a determinant follows without cancellation.
    """
    edges = np.sinh(np.linspace(-_REACH, _REACH, _CELLS + 1))
    nodes, weights = np.polynomial.legendre.leggauss(6)
    widths = np.diff(edges)[:, None] / 2
    z = edges[:-1, None] + widths * (nodes + 1)

    def log_hazard(z: Array) -> Array:
        return family.standard_log_density(z, {}) - family.standard_log_tails(z, {})[1]

    def at(z: Array) -> tuple[Array, Array]:
        return family.standard_log_density(z, {}), jax.jvp(log_hazard, (z,), (jnp.ones_like(z),))[1]

    logs, slopes = in_float64(lambda: jax.tree.map(np.asarray, jax.jit(at)(z)))
    with np.errstate(all="ignore"):
        mass = np.exp(logs) * widths * weights
        pairs = (slopes**2, slopes * (1 + z * slopes), (1 + z * slopes) ** 2)
        first, cross, second = (
            np.cumsum(np.where(mass > 0, mass * p, 0).sum(axis=1)) for p in pairs
        )
        table = np.array(
            [np.log(first), cross / first, np.log(second / first - (cross / first) ** 2)]
        )
    # Where the density underflows, the first usable node stands in.
    usable = np.isfinite(table).all(axis=0) & (first > 1e-250)
    return table[:, np.maximum(np.arange(-1, _CELLS), np.flatnonzero(~usable).max(initial=-1) + 1)]


def _interpolated(table: np.ndarray, z: Array) -> list[Array]:
    place = jnp.clip((jnp.arcsinh(z) / _REACH + 1) * _CELLS / 2, 1, _CELLS - 2)
    cell = jnp.nan_to_num(place).astype(int)
    t = place - cell
    cubic = (
        -t * (t - 1) * (t - 2) / 6,
        (t * t - 1) * (t - 2) / 2,
        -t * (t + 1) * (t - 2) / 2,
        t * (t * t - 1) / 6,
    )
    return [sum(w * jnp.asarray(row)[cell + k - 1] for k, w in enumerate(cubic)) for row in table]  # type: ignore[misc]
