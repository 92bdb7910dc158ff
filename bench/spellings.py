"""Ten models as users write them: by hand, with `jax.scipy.stats`, and with NumPyro."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, sigmoid
from jax.scipy import stats
from jax.scipy.special import gammaln
from numpy.random import Generator

import jaxpost as jp

SPELLINGS = ("hand", "jax.scipy", "numpyro")
ROWS = 30
_DOSES = np.resize(np.linspace(-2, 2, 6), ROWS)


class Case(NamedTuple):
    """A model in each spelling, and data for it."""

    domains: dict[str, Any]
    by_hand: Callable[..., Any]
    by_scipy: Callable[..., Any]
    by_numpyro: Callable[[Any], Callable[..., Any]]
    """From `numpyro.distributions` to a function that returns one of them."""
    simulate: Callable[[Generator, tuple[int, int]], np.ndarray]
    inputs: dict[str, Any] = {}  # noqa: RUF012
    builtin: Any = None

    def model(self, spelling: str) -> jp.Model:
        """The model in one of the `SPELLINGS`, or its built-in twin."""
        if spelling == "built-in":
            return self.builtin
        if spelling == "numpyro":
            import numpyro.distributions

            return jp.model(**self.domains)(self.by_numpyro(numpyro.distributions))
        return jp.model(**self.domains)(self.by_hand if spelling == "hand" else self.by_scipy)


def _log_beta(a: Any, b: Any) -> Any:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _log_choose(n: Any, k: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _student(y: Any, loc: Any, scale: Any, df: Any) -> Any:
    constant = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(df * jnp.pi) / 2
    return constant - jnp.log(scale) - (df + 1) / 2 * jnp.log1p(((y - loc) / scale) ** 2 / df)


def _negative_binomial(y: Any, mean: Any, size: Any) -> Any:
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return ways - size * jnp.log1p(mean / size) - y * jnp.log1p(size / mean)


_LOCATION_SCALE = {"support": jp.real, "loc": jp.real, "scale": jp.positive}

CASES = {
    "gamma": Case(
        {"support": jp.positive, "shape": jp.positive, "rate": jp.positive},
        lambda y, shape, rate: shape * jnp.log(rate * y) - gammaln(shape) - jnp.log(y) - rate * y,
        lambda y, shape, rate: stats.gamma.logpdf(y, shape, scale=1 / rate),
        lambda d: lambda shape, rate: d.Gamma(shape, rate),
        lambda random, size: random.gamma(2.5, 40, size),
        builtin=jp.Gamma(),
    ),
    "beta": Case(
        {"support": jp.unit, "a": jp.positive, "b": jp.positive},
        lambda y, a, b: (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - _log_beta(a, b),
        lambda y, a, b: stats.beta.logpdf(y, a, b),
        lambda d: lambda a, b: d.Beta(a, b),
        lambda random, size: random.beta(3, 7, size),
        builtin=jp.Beta(),
    ),
    "student-t": Case(
        {**_LOCATION_SCALE, "df": jp.interval(1, np.inf)},
        _student,
        lambda y, loc, scale, df: stats.t.logpdf(y, df, loc, scale),
        lambda d: lambda loc, scale, df: d.StudentT(df, loc, scale),
        lambda random, size: 10 + 2 * random.standard_t(3, size),
        builtin=jp.StudentT(),
    ),
    "laplace": Case(
        _LOCATION_SCALE,
        lambda y, loc, scale: -jnp.abs(y - loc) / scale - jnp.log(2 * scale),
        lambda y, loc, scale: stats.laplace.logpdf(y, loc, scale),
        lambda d: lambda loc, scale: d.Laplace(loc, scale),
        lambda random, size: random.laplace(-3, 0.2, size),
        builtin=jp.Laplace(),
    ),
    "gumbel": Case(
        _LOCATION_SCALE,
        lambda y, loc, scale: (loc - y) / scale - jnp.exp((loc - y) / scale) - jnp.log(scale),
        lambda y, loc, scale: stats.gumbel_r.logpdf(y, loc, scale),
        lambda d: lambda loc, scale: d.Gumbel(loc, scale),
        lambda random, size: random.gumbel(300, 45, size),
        builtin=jp.Gumbel(),
    ),
    "pareto": Case(
        {"support": jp.interval(1, np.inf), "index": jp.positive},
        lambda y, index: jnp.log(index) - (index + 1) * jnp.log(y),
        lambda y, index: stats.pareto.logpdf(y, index),
        lambda d: lambda index: d.Pareto(1.0, index),
        lambda random, size: 1 + random.pareto(1.7, size),
    ),
    "negative-binomial": Case(
        {"support": jp.counts, "mean": jp.positive, "size": jp.positive},
        _negative_binomial,
        lambda y, mean, size: stats.nbinom.logpmf(y, size, size / (size + mean)),
        lambda d: lambda mean, size: d.NegativeBinomial2(mean, size),
        lambda random, size: random.negative_binomial(1.5, 0.1, size),
        builtin=jp.GammaPoisson(),
    ),
    "beta-binomial": Case(
        {"support": jp.integers(0, 20), "a": jp.positive, "b": jp.positive},
        lambda y, a, b: _log_choose(20.0, y) + _log_beta(y + a, 20 - y + b) - _log_beta(a, b),
        lambda y, a, b: stats.betabinom.logpmf(y, 20, a, b),
        lambda d: lambda a, b: d.BetaBinomial(a, b, 20),
        lambda random, size: random.binomial(20, random.beta(1.5, 3, size)),
    ),
    "poisson-trend": Case(
        {"support": jp.counts, "level": jp.real, "slope": jp.real},
        lambda y, level, slope, x: (
            y * (level + slope * x) - jnp.exp(level + slope * x) - gammaln(y + 1)
        ),
        lambda y, level, slope, x: stats.poisson.logpmf(y, jnp.exp(level + slope * x)),
        lambda d: lambda level, slope, x: d.Poisson(jnp.exp(level + slope * x)),
        lambda random, size: random.poisson(np.exp(1 + 0.4 * _DOSES), size),
        {"x": _DOSES[None]},
    ),
    "dose-response": Case(
        {"support": jp.integers(0, 10), "middle": jp.real, "slope": jp.real},
        lambda y, middle, slope, x: (
            _log_choose(10.0, y) + y * (middle + slope * x) + 10 * log_sigmoid(-middle - slope * x)
        ),
        lambda y, middle, slope, x: stats.binom.logpmf(y, 10, sigmoid(middle + slope * x)),
        lambda d: lambda middle, slope, x: d.Binomial(10, logits=middle + slope * x),
        lambda random, size: random.binomial(10, 1 / (1 + np.exp(-0.3 - _DOSES)), size),
        {"x": _DOSES[None]},
    ),
}
