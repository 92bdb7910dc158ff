"""The multivariate normal model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost import priors
from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import OUTCOME, Model, Shapes, Values
from jaxpost.core.status import Cause, first_cause
from jaxpost.data.datasets import Rows
from jaxpost.data.statistics import Triangle
from jaxpost.distributions.base import Law
from jaxpost.distributions.normal import Flat
from jaxpost.distributions.wishart import InverseWishart, NormalInverseWishart, log_multi_normal
from jaxpost.families import least_squares
from jaxpost.families.base import Conjugate, Free, constant
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost_kernels.streams import Source

MOST_DIMENSIONS = 200

_PRIORS = {
    ("mu",): priors.MultivariateNormal,
    ("cov",): priors.InverseWishart,
    ("mu", "cov"): priors.NormalInverseWishart,
}


@dataclass(frozen=True)
class MultivariateNormal(Conjugate):
    """Vector outcomes with mean `mu` and covariance `cov`. The data set `size`."""

    size: int = 0
    conjugate_to = (
        "jp.priors.NormalInverseWishart; jp.priors.MultivariateNormal on mu when cov is fixed; "
        "and jp.priors.InverseWishart on cov beside a fixed or flat mu"
    )

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return {"mu": domains.Vector(domains.real, self.size), "cov": domains.Covariance(self.size)}

    @property
    def outcome_ndim(self) -> int:
        return 1

    def sized(self, shapes: Shapes) -> Model:
        size = next((shapes[name][0] for name in (OUTCOME, "mu", "cov") if shapes.get(name)), 0)
        if not 0 < (size or self.size) <= MOST_DIMENSIONS:
            raise ValueError(
                f"The outcome has {size} dimensions, and from 1 to {MOST_DIMENSIONS} are allowed. "
                "The axes of y are (..., observations, k)."
            )
        return MultivariateNormal(size or self.size)

    def support(self, values: Values) -> Domain:
        return self.parameters["mu"]

    def log_density(self, y: Array, values: Values) -> Array:
        return log_multi_normal(y, values["mu"], values["cov"])

    def divergence(self, truth: Values, values: Values) -> Array:
        spread = jnp.trace(jnp.linalg.solve(values["cov"], truth["cov"]))
        return spread / 2 - self.log_density(truth["mu"], values)

    def simulate(self, source: Source, values: Values) -> Array:
        # Cholesky's columns one at a time, since LAPACK would be called once for every draw.
        y, rest = values["mu"], values["cov"]
        for i, score in enumerate(source.normal((self.size,))):
            column = rest[i] / jnp.sqrt(jnp.maximum(rest[i, i], 1e-300))[None]
            y, rest = y + column * score[None], rest - column[:, None] * column[None]
        return y

    def statistics(self, rows: Rows) -> Triangle:
        if "cov" not in rows.known:
            centred = rows.y - rows.known.get("mu", 0.0)
            return Triangle.of(rows.grouping, centred, intercept="mu" not in rows.known)
        # With cov known, each outcome is k rows of a regression on the whitening matrix.
        cov = rows.known["cov"]
        whitening = np.linalg.inv(np.linalg.cholesky(cov[:1] if cov.strides[0] == 0 else cov))
        stacks = [np.broadcast_to(whitening, cov.shape), whitening @ rows.y[..., None]]
        return Triangle.of(rows.grouping, *stacks, intercept=False)

    def named_prior(self, name: str, free: Free) -> Any:
        if "cov" not in free:
            return Flat((self.size,))
        df = -(self.size + 1) if name == "flat" else 0
        wishart = InverseWishart(constant(df), constant(np.zeros((self.size, self.size))))
        if "mu" not in free:
            return wishart
        # A normal given cov keeps a factor det(cov)^(-1/2) as it flattens; so does Jeffreys' rule.
        return self._with_flat_mean(wishart, lost_df=0 if name == "jeffreys" else 1)

    def accepts(self, prior: ConjugatePrior, free: Free) -> bool:
        return isinstance(prior, _PRIORS[free])

    def prior_law(self, prior: Any, free: Free) -> tuple[Law, tuple[int, ...]] | None:
        if not isinstance(prior, Mapping):
            return super().prior_law(prior, free)
        found = self.prior_law(prior["cov"], ("cov",)) if isinstance(prior["mu"], str) else None
        return found and (self._with_flat_mean(found[0], lost_df=1), found[1])

    def update(self, prior: Any, statistics: Triangle) -> tuple[Law, Array]:
        if not isinstance(prior, InverseWishart | NormalInverseWishart):
            mean, _, cause = least_squares.solve(prior, statistics, intercept=False)
            return mean, cause
        both = isinstance(prior, NormalInverseWishart)
        wishart = prior.wishart if isinstance(prior, NormalInverseWishart) else prior
        rows = wishart.root
        if isinstance(prior, NormalInverseWishart):
            first = jnp.sqrt(prior.count) * jnp.append(1.0, prior.mean)
            rows = jnp.vstack([first, jnp.pad(rows, ((0, 0), (1, 0)))])
        root = statistics.plain_root(rows)
        spread = InverseWishart(wishart.df + statistics.rows, root[-self.size :, -self.size :])
        no_scale = (wishart.root == 0).all()
        too_few = (spread.marginal_df <= 0) | (no_scale & (statistics.rows < len(root)))
        cause = least_squares.conditioning(root, intercept=both, may_be_singular=no_scale)
        cause = first_cause((too_few | (root[0, 0] == 0) & both, Cause.TOO_FEW), (True, cause))
        if not isinstance(prior, NormalInverseWishart):
            return spread, cause
        count = prior.count + statistics.rows
        return NormalInverseWishart(root[0, 1:] / root[0, 0], count, spread), cause

    def _with_flat_mean(self, wishart: Any, lost_df: int) -> Law:
        batch = wishart.df.shape
        lowered = InverseWishart(constant(wishart.df - lost_df), wishart.root)
        mean, count = constant(np.zeros((*batch, self.size))), constant(np.zeros(batch))
        return NormalInverseWishart(mean, count, lowered)
