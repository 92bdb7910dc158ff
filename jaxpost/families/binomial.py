"""Successes and failures: the models whose conjugate prior is the beta."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Input, Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Totals
from jaxpost.distributions.base import Law
from jaxpost.distributions.beta import Beta
from jaxpost.families.base import Conjugate, Free, constant, relative_change
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost_kernels import count_samplers
from jaxpost_kernels.gamma_sampler import log_gamma
from jaxpost_kernels.special import log_binomial
from jaxpost_kernels.streams import Source


class _Trials(Conjugate):
    """A likelihood p^successes (1-p)^failures."""

    conjugate_to = "jp.priors.Beta"
    jeffreys: ClassVar[tuple[float, float]]

    @abstractmethod
    def tally(self, y: Any, values: Values) -> tuple[Any, Any]:
        """The successes and failures of an observation."""

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"p": domains.unit}

    def statistics(self, rows: Rows) -> Totals:
        return Totals.of(rows.grouping, *self.tally(rows.y, rows.known))

    def named_prior(self, name: str, free: Free) -> Law:
        return Beta(*map(constant, (1, 1) if name == "flat" else self.jeffreys))

    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        return isinstance(prior, priors.Beta)

    def update(self, prior: Beta, statistics: Totals) -> tuple[Law, Array]:
        successes, failures = statistics.sums
        law = Beta(prior.a + successes, prior.b + failures)
        return law, first_cause((~law.is_proper(), Cause.EMPTY_COUNT))


class _FixedTrials(_Trials):
    jeffreys = (0.5, 0.5)

    def support(self, values: Values) -> Domain:
        return domains.Integers(0, values.get("trials", 1))

    def tally(self, y: Any, values: Values) -> tuple[Any, Any]:
        return y, values.get("trials", 1) - y

    def log_density(self, y: Array, values: Values) -> Array:
        return log_binomial(*self.tally(y, values), values["p"])

    def divergence(self, truth: Values, values: Values) -> Array:
        p = truth["p"]
        return truth.get("trials", 1) * (values["p"] - p) ** 2 / (2 * p * (1 - p))


class _FixedSuccesses(_Trials):
    jeffreys = (0.0, 0.5)

    def support(self, values: Values) -> Domain:
        return domains.counts

    def tally(self, y: Any, values: Values) -> tuple[Any, Any]:
        return values.get("successes", 1) + 0 * y, y

    def log_density(self, y: Array, values: Values) -> Array:
        successes, failures = self.tally(y, values)
        return log_binomial(successes, failures, values["p"]) - jnp.log1p(failures / successes)

    def divergence(self, truth: Values, values: Values) -> Array:
        p = truth["p"]
        return truth.get("successes", 1) * relative_change(truth, values, "p") ** 2 / (2 * (1 - p))


@dataclass(frozen=True)
class Bernoulli(_FixedTrials):
    """y is 1 with probability `p`, and otherwise 0."""

    def simulate(self, source: Source, values: Values) -> Array:
        return jnp.heaviside(values["p"] - source.uniform(), 0.0)


@dataclass(frozen=True)
class Binomial(_FixedTrials):
    """y successes in the known `trials`, each with probability `p`.

    `trials` is bound in the call, or here when it is one number.
    """

    trials: float | None = None

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {"trials": Input(domains.counts, self.trials)}

    def simulate(self, source: Source, values: Values) -> Array:
        return count_samplers.binomial(
            source.normal(), source.uniform(), values["trials"], values["p"]
        )


@dataclass(frozen=True)
class Geometric(_FixedSuccesses):
    """y failures, from 0, before the first success of probability `p`."""

    def simulate(self, source: Source, values: Values) -> Array:
        return jnp.floor(jnp.log(source.uniform()) / jnp.log1p(-values["p"]))


@dataclass(frozen=True)
class NegativeBinomial(_FixedSuccesses):
    """y failures, from 0, before the known number of `successes`, each of probability `p`.

    `successes` is bound in the call, or here when it is one number.
    """

    successes: float | None = None

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {"successes": Input(domains.positive, self.successes)}

    def simulate(self, source: Source, values: Values) -> Array:
        successes, p = values["successes"][0], values["p"]
        mean = successes * jnp.exp(log_gamma(source, successes)) * (1 - p) / jnp.maximum(p, 1e-300)
        return count_samplers.poisson(source.normal(), source.uniform(), mean)
