"""Student's t."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core import domains
from jaxpost.core.domains import Domain
from jaxpost.core.model import Input, Model, Values
from jaxpost.families.base import Facts, Free, Theorem
from jaxpost.families.location_scale import SCALE_POWERS, LocationScale, scale_theorem
from jaxpost_kernels import gamma_sampler, log_f
from jaxpost_kernels.polynomial import polynomial
from jaxpost_kernels.special import LOG_TWO_PI, log_gamma_ratio, trigamma_excess
from jaxpost_kernels.streams import Source

_SERIES_FROM = 100.0
_SERIES = (6, -12, 14, -12, 22, -60, 30)  # of df⁴ times the information on df, in powers of 1/df


@dataclass(frozen=True)
class StudentT(LocationScale):
    """Student t outcomes, with `loc`, `scale` and the degrees of freedom `df`.

    A known `df` is given here or in the call. Otherwise it is estimated, above 1: unrestricted,
    the posterior is improper under Jeffreys' rule always, and under the default with any tie.
    """

    df: float | None = None
    df_is_input: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    @property
    def parameters(self) -> Mapping[str, Domain]:
        shape = {} if self.inputs else {"df": domains.Interval(1.0, math.inf)}
        return {**super().parameters, **shape}

    @property
    def inputs(self) -> Mapping[str, Input]:
        known = self.df_is_input or self.df is not None
        return {"df": Input(domains.positive, self.df)} if known else {}

    def configured(self, keywords: dict[str, Any]) -> Model:
        return dataclasses.replace(self, df_is_input=True) if "df" in keywords else self

    def standard_information(self, values: Values) -> tuple[Any, Any, Any]:
        return (values["df"] + 1) / (values["df"] + 3), 0, 2 * values["df"] / (values["df"] + 3)

    def divergence(self, truth: Values, values: Values) -> Array:
        """The entries for df are those of Lange, Little and Taylor (1989)."""
        df, change = truth["df"], values["df"] - truth["df"]
        between = -2 / ((df + 1) * (df + 3))
        on_df = jnp.exp(_log_information(df)) / 4 + between**2 * (df + 3) / (2 * df)
        stretch = self.standard_changes(truth, values)[1]
        return super().divergence(truth, values) + change * (on_df * change / 2 + between * stretch)

    def standard_log_density(self, z: Array, values: Values) -> Array:
        df = values["df"]
        return log_gamma_ratio(df / 2, 0.5) - LOG_TWO_PI / 2 - (df + 1) / 2 * jnp.log1p(z * z / df)

    def standard_log_tails(self, z: Array, values: Values) -> tuple[Array, Array]:
        law = log_f.LogF.of(jnp.asarray(0.5), jnp.minimum(values["df"] / 2, log_f.INFINITE_SHAPE))
        outer = log_f.log_tails(law, jnp.log(z * z + 1e-300))[1] - math.log(2)
        inner = jnp.log1p(-jnp.exp(outer))
        return jnp.where(z < 0, outer, inner), jnp.where(z < 0, inner, outer)

    def standard_draws(self, source: Source, values: Values) -> Array:
        z = source.normal()
        half = jnp.broadcast_to(jnp.minimum(values["df"] / 2, log_f.INFINITE_SHAPE), z.shape)
        return z * jnp.exp(-gamma_sampler.log_gamma_each(source, half) / 2)

    def log_prior(self, name: str, free: Free, values: Values) -> Array | None:
        """With df unknown, those of Fonseca, Ferreira and Migon (2008)."""
        if "df" not in free:
            return super().log_prior(name, free, values)
        if len(free) < 3 or name == "reference":
            return None
        df, joint = values["df"], name == "jeffreys"
        factors = df / (df + 3) * ((df + 1) / (df + 3)) ** joint
        return (jnp.log(factors) + _log_information(df)) / 2 - (1 + joint) * jnp.log(
            values["scale"]
        )

    def has_design_prior(self, *, censored: bool) -> bool:
        return False

    def theorem(self, name: str, free: Free, facts: Facts) -> Theorem | None:
        if free[:2] != ("loc", "scale") or facts.censored.any():
            return None
        if "df" not in free:
            df = facts.rows["df"].reshape(len(facts.censored), -1)
            same = (df == df[:, :1]).all()
            return scale_theorem(SCALE_POWERS[name], facts, df[:, 0], free) if same else None
        if name in ("flat", "reference"):
            return Theorem.never_proper(facts) if name == "flat" else None
        # The heaviest tails that are allowed decide, and the prior on df falls as df⁻².
        causes, indices = scale_theorem(SCALE_POWERS[name], facts, 1.0, free)
        return Theorem(causes, {**indices, "df": (np.inf, 1)})


def _log_information(df: Array) -> Array:
    """log(ψ′(df/2) - ψ′((df+1)/2) - 2(df+3) / (df (df+1)²)), by a series where it cancels."""
    near = jnp.minimum(df, _SERIES_FROM)
    direct = (
        trigamma_excess(near / 2) - trigamma_excess((near + 1) / 2) - 4 / (near * (near + 1) ** 2)
    )
    series = jnp.log(polynomial(_SERIES, 1 / jnp.maximum(df, _SERIES_FROM))) - 4 * jnp.log(df)
    return jnp.where(df < _SERIES_FROM, jnp.log(direct), series)
