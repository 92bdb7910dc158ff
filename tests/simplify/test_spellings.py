"""Every spelling of a density keeps its value and its digits, with or without the rewrites."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy import special, stats

import jaxpost as jp
from bench.spellings import CASES, SPELLINGS
from jaxpost.core.space import Space
from jaxpost.inference.log_posterior.density import Likelihood
from jaxpost.simplify import hoisting, interpreter
from jaxpost.simplify.hoisting import hoisted
from jaxpost.simplify.interpreter import simplified
from tests.support.checks import close

pytestmark = pytest.mark.usefixtures("x64")


def form_of(case, spelling, free, y):
    known = {name: np.float64(0.7) for name in case.inputs}
    model = case.model(spelling).sized(dict.fromkeys(known, ()))
    space, is_positive = Space.of(model, model.parameters), case.domains["support"] == jp.positive
    form = Likelihood(model, space, is_positive, True).of_outcome(
        (free, np.zeros(0)), known | {"y": y}
    )
    return form, model.log_density(y, known | space.values(free, np.zeros(0)))


@pytest.mark.parametrize("name", CASES)
def test_three_spellings_give_one_value(name):
    case, random = CASES[name], np.random.default_rng(0)
    free, y = random.normal(size=len(case.domains) - 1), 1.0 * case.simulate(random, (1, 30))[0, 0]
    pairs = [form_of(case, spelling, free, y) for spelling in SPELLINGS]
    close([form.value for form, _ in pairs], pairs[0][1], 1e-11)
    for form, plain in pairs:
        close(sum(p * r for p, r in form.products or [(form.value, 1)] if r), plain, 1e-7)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_exponential_family_is_found_in_every_spelling(spelling):
    assert form_of(CASES["gamma"], spelling, np.zeros(2), 1.0)[0].products
    assert form_of(CASES["gumbel"], spelling, np.zeros(2), 1.0)[0].products is None


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("log_size", [20.0, 40.0, 200.0])
def test_a_beta_binomial_tends_to_the_binomial(spelling, log_size):
    a, b = np.exp([log_size, log_size + 1])
    with mpmath.workdps(200):
        ratio = mpmath.beta(mpmath.mpf(a) + 6, mpmath.mpf(b) + 14) / mpmath.beta(a, b)
        expected = float(mpmath.log(mpmath.binomial(20, 6) * ratio))
    form, _ = form_of(CASES["beta-binomial"], spelling, np.log([a, b]), 6.0)
    close(form.value, expected, 1e-10)


def test_a_pair_is_found_through_repeated_products_and_constants():
    def function(values, row):
        size = values["mean"] * values["ratio"]
        return special.gammaln((row["y"] + values["mean"] * values["ratio"]) / 2) - special.gammaln(
            0.5 * size
        )

    value = jax.jit(
        lambda mean: simplified(function, {"mean": mean, "ratio": 1e20 / 3}, {"y": 6.0}).value
    )
    close(value(0.7), 3 * np.log(0.7e20 / 6), 1e-13)


def test_xlogy_keeps_its_limits_and_its_slope():
    def value(a, y):
        return simplified(lambda v, row: special.xlogy(v["a"], row["y"]), {"a": a}, {"y": y}).value

    close([value(0.0, 0.0), value(2.0, 0.0), jax.grad(value)(0.0, 3.0)], [0, -np.inf, np.log(3)])


def test_what_is_free_of_the_row_is_hoisted():
    outer, inner = hoisted(lambda a, y: jnp.sin(a) * jnp.cos(y) + jnp.tanh(a), 1.0, 2.0)
    close(inner(outer(0.3), 0.4), np.sin(0.3) * np.cos(0.4) + np.tanh(0.3))
    assert "sin" not in str(jax.make_jaxpr(inner)(outer(0.3), 0.4))


@pytest.mark.portability
def test_the_plain_function_serves_if_the_pass_breaks(monkeypatch):
    def broken(*_):
        raise AttributeError("as after a change within JAX")

    monkeypatch.setattr(interpreter, "jaxpr_of", broken)
    monkeypatch.setattr(interpreter, "_apply", broken)
    monkeypatch.setattr(hoisting, "jaxpr_of", broken)
    model = jp.model(support=jp.counts, expected=jp.positive)(
        lambda y, expected: stats.poisson.logpmf(y, expected)
    )
    close(jp.fit(model, y=[3, 5, 4, 0]).mean()["expected"], 12.5 / 4, 1e-3)


def mixture(y, mu, w):
    return jnp.log(w * stats.norm.pdf(y, mu) + (1 - w) * stats.norm.pdf(y, mu, 2))


def summed_mixture(y, mu, w):
    return jnp.log(jnp.sum(jnp.array([w, 1 - w]) * stats.norm.pdf(y, mu, np.array([1, 2.0]))))


def dotted_mixture(y, mu, w):
    sds = np.array([1, 2.0])
    densities = jnp.exp(-(((y - mu) / sds) ** 2) / 2) / (sds * np.sqrt(2 * np.pi))
    return jnp.log(jnp.array([w, 1 - w]) @ densities)


def exact_mixture(y, mu, w):
    return mpmath.log(w * mpmath.npdf(y, mu) + (1 - w) * mpmath.npdf(y, mu, 2))


@pytest.mark.parametrize(
    ("function", "exact", "y", "w"),
    [
        *(
            (each, exact_mixture, y, w)
            for each in (mixture, summed_mixture, dotted_mixture)
            for y, w in [(1, 0.9), (80, 0.9), (500, 1), (2, 0), (3, 1)]
        ),
        *(
            (
                lambda y, mu, w: jnp.log((jnp.exp(mu * y) - w) / (2 + jnp.exp(y))),
                lambda y, mu, w: mpmath.log((mpmath.exp(mu * y) - w) / (2 + mpmath.exp(y))),
                y,
                1,
            )
            for y in (0.1, 5000)
        ),
    ],
)
def test_the_log_of_a_sum_of_exponentials_neither_underflows_nor_overflows(function, exact, y, w):
    def value(point):
        return simplified(lambda p, row: function(**p, **row), point, {"y": np.float64(y)}).value

    found, slopes = jax.value_and_grad(value)({"mu": 0.5, "w": float(w)})
    with mpmath.workdps(40):
        close(found, float(exact(y, 0.5, w)), 1e-12)
        close(slopes["mu"], float(mpmath.diff(lambda mu: exact(y, mu, w), 0.5)), 1e-10)
        if y < 100:
            close(slopes["w"], float(mpmath.diff(lambda w: exact(y, 0.5, w), w)), 1e-10)
