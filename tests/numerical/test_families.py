"""The closed forms of the built-in models, against SciPy and the general route."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxpost as jp
from jaxpost.information.outcomes import simulated
from jaxpost.simplify.interpreter import simplified
from jaxpost_kernels.streams import Stream
from tests.support import models
from tests.support.checks import close, quietly, within_tolerance

PLACE = dict(loc=0.7, scale=1.8)
LAWS = [
    (jp.Gamma(), dict(shape=0.6, rate=2.0), stats.gamma(0.6, scale=0.5)),
    (jp.Beta(), dict(a=0.7, b=30.0), stats.beta(0.7, 30)),
    (jp.Weibull(), dict(shape=1.4, scale=3.0), stats.weibull_min(1.4, scale=3)),
    (jp.LogNormal(), dict(mu=0.7, sigma=1.8), stats.lognorm(1.8, scale=np.exp(0.7))),
    (jp.Gumbel(), PLACE, stats.gumbel_r(0.7, 1.8)),
    (jp.Logistic(), PLACE, stats.logistic(0.7, 1.8)),
    (jp.Laplace(), PLACE, stats.laplace(0.7, 1.8)),
    (jp.Cauchy(), PLACE, stats.cauchy(0.7, 1.8)),
    (jp.StudentT(), dict(**PLACE, df=3.5), stats.t(3.5, 0.7, 1.8)),
    (jp.GammaPoisson(), dict(size=2.5, mean=4.0), stats.nbinom(2.5, 2.5 / 6.5)),
    (
        jp.LogisticRegression(size=2),
        dict(beta=[0.2, 0.5], x=[2.0], trials=9),
        stats.binom(9, special.expit(1.2)),
    ),
    (
        jp.ProbitRegression(size=2),
        dict(beta=[0.2, 0.5], x=[2.0], trials=9),
        stats.binom(9, special.ndtr(1.2)),
    ),
    (
        jp.PoissonRegression(size=2),
        dict(beta=[0.2, 0.5], x=[2.0], exposure=2),
        stats.poisson(2 * np.exp(1.2)),
    ),
]


@pytest.mark.parametrize(("model", "values", "law"), LAWS, ids=[each[0].name for each in LAWS])
def test_density_tails_and_draws(model, values, law, x64):
    values, y = (
        {n: jnp.asarray(v, float) for n, v in values.items()},
        law.ppf([1e-9, 0.1, 0.6, 1 - 1e-9]),
    )

    @jax.jit
    def everything(values):
        zero = jnp.uint64(0)
        source = Stream(zero, zero, jnp.arange(20_000, dtype=jnp.uint64), zero)
        drawn = simulated(model, source, {name: v[..., None] for name, v in values.items()})
        return jax.vmap(lambda y: (model.log_density(y, values), model.log_tails(y, values)))(
            y
        ), drawn

    (logs, tails), drawn = everything(values)
    close(logs, law.logpmf(y) if hasattr(law, "pmf") else law.logpdf(y), 1e-10)
    if tails is not None:
        close(tails, [law.logcdf(y), law.logsf(y)], 1e-6, 1e-12)
    close((drawn[:, None] <= y[None]).mean(axis=0), law.cdf(y), 0, 0.012)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (jp.Gamma(), "independence"),
        (jp.Beta(), "jeffreys"),
        (jp.StudentT(), "independence"),
        (jp.GammaPoisson(), "jeffreys"),
    ],
)
def test_closed_prior_equals_the_general_route(model, name, x64):
    random, free = np.random.default_rng(0), tuple(model.parameters)
    points = {each: 1 + np.exp(random.uniform(-2, 2.5, 6)) for each in free}
    closed = jax.jit(jax.vmap(lambda values: model.log_prior(name, free, values)))(points)
    assert np.ptp(closed - jp.prior(model, name).log_prob(points)) < 1e-5


@pytest.mark.parametrize(
    "model",
    [
        jp.Normal(),
        jp.Normal(scale="variance"),
        jp.LinearRegression(size=2),
        jp.Geometric(),
        jp.Exponential(parameter="mean"),
        jp.Gamma(),
        jp.Beta(),
        jp.Weibull(),
        jp.Gumbel(),
        jp.StudentT(),
    ],
    ids=lambda model: model.name,
)
def test_closed_jeffreys_prior_is_the_root_of_the_determinant(model, x64):
    random, names = np.random.default_rng(0), list(model.parameters)
    known = {"x": [[0.0], [1.0], [3.0]]} if "x" in model.inputs else {}
    for free in (c for n in range(len(names)) for c in itertools.combinations(names, n + 1)):
        points = {
            n: random.uniform(0.1, 0.9, (4 if n in free else 1, *d.shape)) + 3 * (n == "df")
            for n, d in model.parameters.items()
        }
        each = [{n: v[i % len(v)] for n, v in points.items()} for i in range(4)]
        if model.log_prior("jeffreys", free, each[0]) is None:
            assert len(free) < len(names)  # every model has the joint prior in closed form
            continue
        whole = jp.fisher(model, points, **known)
        own = [i for i, name in enumerate(whole.coordinates) if name.partition("[")[0] in free]
        wanted = np.linalg.slogdet(whole.matrix[:, own][:, :, own])[1] / 2
        assert np.ptp([model.log_prior("jeffreys", free, at) for at in each] - wanted) < 1e-9


@pytest.mark.parametrize(
    ("model", "law"), [(jp.Gumbel(), stats.gumbel_r), (jp.Cauchy(), stats.cauchy)]
)
def test_censored_jeffreys_prior_against_direct_integration(model, law, x64):
    cuts, weights, free = (
        np.array([0.5, 3, np.inf]),
        np.array([3, 1, 0.1]),
        np.array([[0, 2], [0, -0.4]]),
    )

    def information(loc, scale, cut):
        def score(log, y):
            return (
                np.array(
                    [
                        log(y, loc + a, scale + b) - log(y, loc - a, scale - b)
                        for a, b in 1e-5 * np.eye(2)
                    ]
                )
                / 2e-5
            )

        def term(log, y):
            return (
                np.exp(log(y, loc, scale)) * np.outer(score(log, y), score(log, y))
                if log(y, loc, scale) > -600
                else np.zeros((2, 2))
            )

        with np.errstate(over="ignore"):
            return integrate.quad_vec(lambda y: term(law.logpdf, y), -np.inf, cut, 1e-6, 1e-6)[
                0
            ] + term(law.logsf, cut)

    totals = [
        sum(w * information(loc, np.exp(log), c) for c, w in zip(cuts, weights, strict=True))
        for loc, log in free.T
    ]
    close(
        model.jeffreys_for_design(free, {"c": cuts}, weights),
        np.linalg.slogdet(totals)[1] / 2,
        0,
        2e-4,
    )


def test_poisson_regression_on_two_groups_is_two_gamma_posteriors():
    post = jp.fit(
        jp.PoissonRegression(),
        y=[3, 5, 20, 0],
        x=np.eye(2)[[0, 0, 1, 1]],
        exposure=[1, 2, 3, 1],
        intercept=False,
    )
    close(post.mode()["beta"], np.log([8.5 / 3, 20.5 / 4]), 1e-7)
    close(post.mean()["beta"], special.digamma([8.5, 20.5]) - np.log([3, 4]), 0, 1e-3)


def test_probit_mode_is_that_of_a_beta_posterior():
    # Jeffreys' prior is the same on every scale, so in η the density is beta's times φ(η).
    eta = np.linspace(-1, 0, 2_000_001)
    density = stats.beta.logpdf(special.ndtr(eta), 3.5, 7.5) + stats.norm.logpdf(eta)
    post = jp.fit(jp.ProbitRegression(), y=[3], trials=10, x=[[1.0]], intercept=False)
    close(post.mode()["beta"], eta[density.argmax()], 0, 1e-6)


def test_censoring_forms_and_a_missing_cut_off():
    # With the rate's default prior, the posterior is gamma(failures, time at risk).
    table = dict(
        lot=[0] * 4 + [1] * 2,
        y=[1, 2, np.nan, 3, 1, 9],
        failed=[1, 1, 0, 0, 1, 1],
        cut=[np.nan, 2, 5, 5, 5, 5],
    )
    call = dict(y="y", by="lot", event="failed", censor_at="cut")
    post, law = (
        quietly(jp.fit, models.exponential_rate, table, **call),
        stats.gamma(2, scale=1 / 11),
    )
    assert list(post.status) == ["OK", "INVALID_DATA"]
    assert not post.dropped.any()
    within_tolerance(
        post.summary().iloc[0, 2:7], [law.mean(), law.std(), *law.ppf([0.5, 0.025, 0.975])]
    )
    problems = quietly(jp.fit, jp.Weibull(), table, **call, prior="jeffreys").problems()
    assert "cut-off is missing" in problems.cause[0]


def test_intervals_and_truncation():
    model = jp.censored(jp.truncated(jp.Normal(), lower=-1), edges=[0, 1, 2])
    post = jp.fit(model, y=[-0.5, 0.5, 0.5, 1.5, 7], sigma=1, prior=jp.priors.Normal(0, 3))
    mu = np.linspace(-8, 8, 4001)
    cells = np.diff(special.ndtr(np.array([-1, 0, 1, 2, np.inf])[:, None] - mu), axis=0)
    mass = stats.norm.pdf(mu, 0, 3) * (cells / cells.sum(axis=0))[[0, 1, 1, 2, 3]].prod(axis=0)
    close(post.mean()["mu"], np.average(mu, weights=mass), 0, 1e-3)
    close(post.log_evidence(), np.log(np.trapezoid(mass, mu)), 0, 1e-3)


@pytest.mark.portability
@pytest.mark.parametrize(
    ("function", "is_sum_of_products"),
    [
        (lambda y, a, b: jnp.log(a / b) + (a - 1) * jnp.log(y / b) - (y / b) ** a, False),
        (lambda y, a, b: a * jnp.log(b) - jax.lax.lgamma(a) + (a - 1) * jnp.log(y) - b * y, True),
        (lambda y, a, b: jnp.log(jnp.sqrt(a * y**3) / b**2) - jnp.square(a / y), False),
        (lambda y, a, b: jnp.log((y - 9) / (a - 9)) + (y - b) ** 2, False),
        (
            lambda y, a, b: (
                jnp.where(y > 1, jax.nn.softplus(a * y), b) + jax.random.normal(jax.random.key(0))
            ),
            False,
        ),
    ],
)
def test_separation_keeps_the_value(function, is_sum_of_products, x64):
    for y, a, b in jnp.exp(np.random.default_rng(0).normal(size=(3, 3)) / 2):
        values, logs = dict(a=a, b=b), dict(a=jnp.log(a), b=jnp.log(b))
        form = simplified(lambda p, row: function(row["y"], **p), values, {"y": y}, logs, ["y"])
        close(form.value, function(y, a, b), 1e-12)
        assert (form.products is not None) == is_sum_of_products
        close(sum(p * r for p, r in form.products or [(form.value, 1)]), form.value, 1e-12)


def test_one_dataset_with_inputs_of_its_own_gets_its_own_prior():
    @jp.model(support=jp.integers(0, 1), beta=jp.real)
    def dose_response(y, dose, beta):
        return jax.nn.log_sigmoid((2 * y - 1) * beta * dose)

    dose, y = np.ones((200, 1)), np.tile([1, 1, 0], (200, 1))
    dose[1] = 5
    means = jp.fit(dose_response, y=y, dose=dose).mean()["beta"]
    close(means * dose[:, 0], special.digamma(2.5) - special.digamma(1.5), 0, 0.005)
