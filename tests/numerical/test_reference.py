"""Published and independently computed posteriors, and improper ones beside proper controls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln

import jaxpost as jp
from tests.support import models, shared
from tests.support.checks import close, quietly, within_tolerance

LOGISTIC = jp.LogisticRegression()
BIOASSAY = dict(y="deaths", trials="animals", x=["log_dose"])
ENDOMETRIAL = dict(y="HG", x=["NV", "PI", "EH"])
CASES = {
    "gamma-aircondit": (jp.Gamma(), dict(y="hours", prior="jeffreys")),
    "weibull-ball-bearings-jeffreys": (
        models.weibull,
        dict(y="million_revolutions", prior="jeffreys"),
    ),
    "weibull-ball-bearings-reference": (jp.Weibull(), dict(y="million_revolutions", tol=1e-6)),
    "weibull-genfan-reference": (jp.Weibull(), dict(y="hours", event="failed")),
    "cauchy-darwin7-jeffreys": (jp.Cauchy(), dict(y="difference", prior="jeffreys")),
    "bioassay-flat": (LOGISTIC, dict(**BIOASSAY, prior="flat")),
    "bioassay-jeffreys": (LOGISTIC, dict(**BIOASSAY, prior="jeffreys")),
    "negative-binomial-horse-kicks": (jp.GammaPoisson(), dict(y="deaths", prior="jeffreys")),
}


@pytest.mark.parametrize("name", CASES)
def test_reference_posterior(name):
    case, (model, call) = shared.posterior_case(name), CASES[name]
    table = shared.table(case["data"]["file"][5:-4])
    post = jp.fit(model, table[: 7 if "darwin7" in name else None], **call)
    names = {"beta[0]": "alpha", "beta[1]": "beta"}
    for row in post.summary().itertuples():
        known = case["quantities"][names.get(row.parameter, row.parameter)]
        # The mean of a negative binomial has no moments under this prior: a grid's are not true.
        moments = [
            np.inf if known[k] is None or row.parameter == "mean" else known[k]
            for k in ("mean", "sd")
        ]
        expected = [*moments, known["q50"], known["q2.5"], known["q97.5"]]
        within_tolerance(
            [row.mean, row.sd, row.median, row.lower, row.upper], expected, call.get("tol", 0.01)
        )
    if "mode" in case:
        close(post.mode()["beta"], case["mode"], 1e-6)


def test_firth_estimate_of_separated_data():
    table, case = shared.table("endometrial"), shared.posterior_case("endometrial-jeffreys-mode")
    close(
        jp.fit(LOGISTIC, table, **ENDOMETRIAL).mode()["beta"], case["recomputed"]["mode"], 0, 1e-6
    )
    assert quietly(jp.fit, LOGISTIC, table, **ENDOMETRIAL, prior="flat").status == "IMPROPER"


def test_separation_in_a_custom_regression():
    @jp.model(support=jp.integers(0, 1), beta=jp.vector(jp.real, 4))
    def logit(y, x, beta):
        return jax.nn.log_sigmoid((2 * y - 1) * (beta[0] + x @ beta[1:]))

    table = shared.table("endometrial")
    post = quietly(jp.fit, logit, y=table.HG, x=table[ENDOMETRIAL["x"]].to_numpy(), prior="flat")
    assert post.status == "IMPROPER"


def test_improper_only_far_from_the_mode():
    y = shared.table("darwin").difference
    assert quietly(jp.fit, models.student_t, y=y, prior="jeffreys").status == "IMPROPER"


def test_prior_that_outgrows_the_likelihood():
    y = shared.table("port_pirie").sea_level_m
    assert quietly(jp.fit, models.gev, y=y, prior="jeffreys").status == "UNDETERMINED"


def test_mixture_with_improper_components():
    y = shared.table("newcomb").y
    post = quietly(
        jp.fit, models.normal_mixture, y=y, prior=lambda sigma1, sigma2: -jnp.log(sigma1 * sigma2)
    )
    assert post.status == "IMPROPER"


def test_likelihood_that_levels_off_along_a_ridge():
    @jp.model(support=lambda rats: jp.integers(0, rats), a=jp.positive, b=jp.positive)
    def beta_binomial(y, rats, a, b):
        ways = gammaln(rats + 1) - gammaln(y + 1) - gammaln(rats - y + 1)
        after = gammaln(a + y) + gammaln(b + rats - y) - gammaln(a + b + rats)
        return ways + after + gammaln(a + b) - gammaln(a) - gammaln(b)

    table = shared.table("rat_tumours")
    vague = dict.fromkeys("ab", jp.priors.Gamma([0.0, 0.0], [0.0, 0.01]))
    post = quietly(jp.fit, beta_binomial, table, y="tumours", rats="rats", prior=vague)
    assert list(post.status) == ["IMPROPER", "OK"]


def test_the_return_level_of_port_pirie():
    @jp.model(support=jp.real, mu=jp.real, sigma=jp.positive, xi=jp.real)
    def gev(y, mu, sigma, xi):
        z = 1 + xi * (y - mu) / sigma
        log_z = jnp.log(jnp.where(z > 0, z, 1.0))
        log_density = -jnp.log(sigma) - (1 + 1 / xi) * log_z - jnp.exp(-log_z / xi)
        return jnp.where(z > 0, log_density, -jnp.inf)

    prior = dict(mu="flat", sigma=jp.priors.Power(-1), xi=jp.priors.Normal(0, 0.25))
    post = jp.fit(gev, y=shared.table("port_pirie").iloc[:, -1], prior=prior)
    found = post.derive(
        level=lambda mu, sigma, xi: mu + sigma / xi * ((-np.log(0.99)) ** -xi - 1), xi=lambda xi: xi
    )
    (case,) = (c for c in shared.reference("reported")["cases"] if c["id"] == "return-level")
    table, titles = found.summary().set_index("parameter"), {"q2.5": "lower", "q50": "median"}
    assert found.status == "OK"
    for name, right in case["right"].items():
        own = table.loc[name, [titles.get(title, title) for title in right]]
        close(own.astype(float), list(right.values()), 0, 0.01 * table.sd[name])


def test_a_dose_curve_with_five_parameters_and_doses_of_zero():
    @jp.model(
        support=jp.real,
        **dict.fromkeys(["top", "bottom"], jp.real),
        **dict.fromkeys(["ec50", "hill", "sigma"], jp.positive),
    )
    def curve(y, top, bottom, ec50, hill, sigma, dose):
        mean = bottom + (top - bottom) / (1 + (dose / ec50) ** hill)
        return jax.scipy.stats.norm.logpdf(y, mean, sigma)

    def prior(top, bottom, ec50, hill, sigma):
        normals = ((top / 1e6) ** 2 + (bottom / 1e6) ** 2 + ((jnp.log(ec50) - 2) / 3) ** 2) / 2
        return jnp.log(hill) - 2 * hill - jnp.log(ec50) - jnp.log(sigma) - normals

    (case,) = (c for c in shared.reference("reported")["cases"] if c["id"] == "dose-response")
    post = jp.fit(curve, **case["data"], prior=prior)
    table = post.summary().set_index("parameter")[["lower", "median", "upper", "sd"]]
    assert post.status == "OK"
    for name, right in case["right"].items():
        expected = [right[title] for title in ("q2.5", "q50", "q97.5", "sd")]
        close(table.loc[name], expected, 0, 0.01 * right["sd"])
