"""Regressions of counts: logistic, probit and Poisson."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, ndtr

from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import OUTCOME, Input, Values
from jaxpost.families.covariates import Regression
from jaxpost_kernels import count_samplers
from jaxpost_kernels.gamma_function import log_gamma
from jaxpost_kernels.linalg import log_det_by_node
from jaxpost_kernels.special import LOG_TWO_PI
from jaxpost_kernels.streams import Source


@dataclass(frozen=True)
class Glm(Regression):
    """The outcome depends on `beta` through the predictor η alone.

    Jeffreys' prior is sqrt(det XᵀWX). The posterior under it is proper, with all of its moments,
    if the design has full rank (Ibrahim and Laud 1991; Chen, Ibrahim and Kim 2008). Under the flat
    prior that holds just when the likelihood has a maximum (Chen and Shao 2001).
    """

    @abstractmethod
    def working(self, y: Any, eta: Array, known: Values) -> tuple[Array, Array, Array]:
        """Elementwise: the score in η, its variance w, and d log w / dη."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"beta": self.coefficients}

    def divergence(self, truth: Values, values: Values) -> Array:
        eta = self.predictor(truth)
        return self.working(0.0, eta, truth)[1] * (self.predictor(values) - eta) ** 2 / 2

    def has_design_prior(self, *, censored: bool) -> bool:
        return not censored

    def jeffreys_for_design(self, free: Array, rows: Values, weights: Array) -> Array:
        known = {name: value[:, None] for name, value in rows.items() if name != "x"}
        eta = jnp.matmul(self.columns(rows["x"], 0.0).T, free, precision="highest")
        variances = self.working(0.0, eta, known)[1]
        x = self.columns(rows["x"], self.centre(rows["x"], weights))
        upper, lower = np.triu_indices(self.size)
        sums = jnp.matmul(x[upper] * x[lower] * weights[None], variances, precision="highest")
        place = np.zeros((self.size, self.size), int)
        place[upper, lower] = place[lower, upper] = np.arange(len(upper))
        return log_det_by_node(sums[place]) / 2

    def first_intercept(self, rows: Values, weights: Array) -> Array | float:
        """Where scoring starts."""
        return 0.0

    def centre(self, x: Array, weights: Array) -> Array:
        """What to take off the covariates: with an intercept, no determinant depends on it."""
        mean = jnp.matmul(weights, x, precision="highest") / jnp.maximum(weights.sum(), 1)
        return mean * self.intercept

    def columns(self, x: Array, centre: Any) -> Array:
        """(coefficients, rows): the design, transposed."""
        ones = jnp.ones((int(self.intercept), len(x)))
        return jnp.concatenate([ones, x.T - jnp.reshape(centre, (-1, 1))])


@dataclass(frozen=True)
class _Binary(Glm):
    @property
    def inputs(self) -> Mapping[str, Input]:
        return {**super().inputs, "trials": Input(domains.counts, default=1.0)}

    def support(self, values: Values) -> Domain:
        return domains.Integers(0, values["trials"])

    def _log_ways(self, y: Array, trials: Array) -> Array:
        return log_gamma(trials + 1) - log_gamma(y + 1) - log_gamma(trials - y + 1)

    def _successes(self, source: Source, values: Values, p: Array) -> Array:
        return count_samplers.binomial(source.normal(), source.uniform(), values["trials"], p)


@dataclass(frozen=True)
class LogisticRegression(_Binary):
    """y successes in `trials`, 1 by default, whose log-odds are the known `x` times `beta`.

    The mode under Jeffreys' prior, which is the default, is Firth's (1993) estimate.
    """

    def log_density(self, y: Array, values: Values) -> Array:
        eta, trials = self.predictor(values), values["trials"]
        return y * eta - trials * jnp.logaddexp(eta, 0.0) + self._log_ways(y, trials)

    def working(self, y: Any, eta: Array, known: Values) -> tuple[Array, Array, Array]:
        odds, trials = jnp.exp(-jnp.abs(eta)), known["trials"]
        likely = 1 / (1 + odds)
        rare = odds * likely
        score = jnp.where(eta < 0, y - trials * rare, y - trials + trials * rare)
        return score, trials * rare * likely, jnp.sign(eta) * (rare - likely)

    def simulate(self, source: Source, values: Values) -> Array:
        return self._successes(source, values, 1 / (1 + jnp.exp(-self.predictor(values))))


@dataclass(frozen=True)
class ProbitRegression(_Binary):
    """y successes in `trials`, 1 by default, each with probability Φ(`x` times `beta`)."""

    def log_density(self, y: Array, values: Values) -> Array:
        eta, trials = self.predictor(values), values["trials"]
        return y * log_ndtr(eta) + (trials - y) * log_ndtr(-eta) + self._log_ways(y, trials)

    def working(self, y: Any, eta: Array, known: Values) -> tuple[Array, Array, Array]:
        log_pdf, trials = -(eta * eta + LOG_TWO_PI) / 2, known["trials"]
        up, down = jnp.exp(log_pdf - log_ndtr(eta)), jnp.exp(log_pdf - log_ndtr(-eta))
        return y * up - (trials - y) * down, trials * up * down, down - up - 2 * eta

    def simulate(self, source: Source, values: Values) -> Array:
        return self._successes(source, values, ndtr(self.predictor(values)))


@dataclass(frozen=True)
class PoissonRegression(Glm):
    """y events at the rate exp(`x` times `beta`) per unit of `exposure`, which is 1 by default."""

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {**super().inputs, "exposure": Input(domains.positive, default=1.0)}

    def support(self, values: Values) -> Domain:
        return domains.counts

    def log_density(self, y: Array, values: Values) -> Array:
        log_mean = self.predictor(values) + jnp.log(values["exposure"])
        return y * log_mean - jnp.exp(log_mean) - log_gamma(y + 1)

    def working(self, y: Any, eta: Array, known: Values) -> tuple[Array, Array, Array]:
        mean = known["exposure"] * jnp.exp(eta)
        return y - mean, mean, jnp.ones_like(mean)

    def first_intercept(self, rows: Values, weights: Array) -> Array:
        events, exposure = ((weights * rows[name]).sum() for name in (OUTCOME, "exposure"))
        return jnp.where(exposure > 0, jnp.log((events + 0.5) / exposure), 0.0)

    def simulate(self, source: Source, values: Values) -> Array:
        mean = values["exposure"] * jnp.exp(self.predictor(values))
        return count_samplers.poisson(source.normal(), source.uniform(), mean)
