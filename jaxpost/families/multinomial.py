"""Counts in several categories."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import OUTCOME, Input, Model, Shapes, Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Totals
from jaxpost.distributions.base import Law
from jaxpost.distributions.beta import Dirichlet
from jaxpost.families.base import Conjugate, Free, constant
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost_kernels import count_samplers
from jaxpost_kernels.special import log_poisson
from jaxpost_kernels.streams import Source


@dataclass(frozen=True)
class Multinomial(Conjugate):
    """y holds the counts of k categories, whose probabilities are `p`.

    The data set `size`, and each row's total; `predict` needs that total as `trials`.
    """

    size: int = 0
    conjugate_to = "jp.priors.Dirichlet"

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"p": domains.Simplex(self.size)}

    @property
    def inputs(self) -> Mapping[str, Input]:
        return {"trials": Input(domains.counts, required=False)}

    @property
    def outcome_ndim(self) -> int:
        return 1

    def sized(self, shapes: Shapes) -> Model:
        (size,) = shapes.get(OUTCOME) or shapes.get("p") or (self.size,)
        if size < 2:
            raise ValueError("Multinomial needs the counts of two or more categories in each row.")
        return Multinomial(size)

    def support(self, values: Values) -> Domain:
        return domains.Vector(domains.counts, self.size)

    def outcome_faults(self, y: np.ndarray, known: Values) -> Iterator[tuple[np.ndarray, Cause]]:
        yield from super().outcome_faults(y, known)
        if "trials" in known:
            yield y.sum(axis=-1) != known["trials"], Cause.WRONG_TOTAL

    def log_density(self, y: Array, values: Values) -> Array:
        total = y.sum()
        return log_poisson(y, total * values["p"]).sum() - log_poisson(total, total)

    def divergence(self, truth: Values, values: Values) -> Array:
        return -truth.get("trials", 1) * jnp.sum(truth["p"] * jnp.log(values["p"]))

    def statistics(self, rows: Rows) -> Totals:
        return Totals.of(rows.grouping, rows.y)

    def named_prior(self, name: str, free: Free) -> Law:
        return Dirichlet(constant([1 if name == "flat" else 0.5] * self.size))

    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        return isinstance(prior, priors.Dirichlet)

    def update(self, prior: Dirichlet, statistics: Totals) -> tuple[Law, Array]:
        law = Dirichlet(prior.concentration + statistics.sums[0])
        return law, first_cause((~law.is_proper(), Cause.EMPTY_COUNT))

    def simulate(self, source: Source, values: Values) -> Array:
        p, others = values["p"], (self.size - 1,)
        normals, uniforms = source.normal(others), source.uniform(others)
        remaining = lax.cumsum(p, reverse=True)
        shares = jnp.where(remaining == 0, 0.0, p / remaining)[:-1]

        def allot(left: Array, category: tuple[Array, ...]) -> tuple[Array, Array]:
            count = count_samplers.binomial(category[0], category[1], left, category[2])
            return left - count, count

        trials = jnp.broadcast_to(values["trials"], uniforms.shape[1:])
        last, counts = lax.scan(allot, trials, (normals, uniforms, shares))
        return jnp.concatenate([counts, last[None]])
