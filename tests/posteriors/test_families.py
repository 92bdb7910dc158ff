"""One table of fits, each with its exact marginals from SciPy, drives every contract test."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize, stats

import jaxpost as jp
from tests.support.checks import close

pytestmark = pytest.mark.portability

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(3, 2, 12)
N, MEAN, SQUARES = len(Y), Y.mean(), ((Y - Y.mean()) ** 2).sum()
SIGMAS = RANDOM.uniform(0.5, 2, N)
X = RANDOM.normal(size=(N, 2))
DESIGN = np.column_stack([np.ones(N), X])
GRAM_INVERSE = np.linalg.inv(DESIGN.T @ DESIGN)
BETA, (RSS,), *_ = np.linalg.lstsq(DESIGN, Y)
SCATTER = (X - X.mean(0)).T @ (X - X.mean(0))
COUNTS, TIMES = np.array([3, 0, 7, 2]), np.array([0.5, 2.0, 1.5, 4.0])


class Case(NamedTuple):
    model: jp.Model
    arguments: dict
    marginals: dict


def inverse_chi2(df, squares):
    return stats.invgamma(df / 2, scale=squares / 2)


def root_inverse_chi2(df, squares):
    return stats.gengamma(df / 2, -2, scale=np.sqrt(squares / 2))


def normal(prior, df):
    mu = stats.t(df, MEAN, np.sqrt(SQUARES / df / N))
    return Case(
        jp.Normal(), dict(y=Y, prior=prior), dict(mu=mu, sigma=root_inverse_chi2(df, SQUARES))
    )


def regression(prior, df):
    slope = stats.t(df, BETA[1], np.sqrt(RSS / df * GRAM_INVERSE[1, 1]))
    marginals = {"beta[1]": slope, "sigma": root_inverse_chi2(df, RSS)}
    return Case(jp.LinearRegression(), dict(y=Y, x=X, prior=prior), marginals)


def multivariate(prior, df):
    mu = stats.t(df, X[:, 1].mean(), np.sqrt(SCATTER[1, 1] / df / N))
    marginals = {"mu[1]": mu, "cov[1,1]": inverse_chi2(df, SCATTER[1, 1])}
    return Case(jp.MultivariateNormal(), dict(y=X, prior=prior), marginals)


def conjugate_regression():
    mean, precision = np.array([1.0, 0, -1]), np.diag([2.0, 3, 4]) + 0.5
    after = precision + DESIGN.T @ DESIGN
    centre = np.linalg.solve(after, precision @ mean + DESIGN.T @ Y)
    squares = 2 * 5 + Y @ Y + mean @ precision @ mean - centre @ after @ centre
    slope = stats.t(N + 6, centre[2], np.sqrt(squares / (N + 6) * np.linalg.inv(after)[2, 2]))
    prior = jp.priors.MultivariateNormalInverseGamma(mean, precision, 3, 5)
    marginals = {"beta[2]": slope, "sigma": root_inverse_chi2(N + 6, squares)}
    return Case(jp.LinearRegression(), dict(y=Y, x=X, prior=prior), marginals)


def conjugate_multivariate():
    centre = (2 * 1.0 + N * X[:, 0].mean()) / (N + 2)
    squares = 3 + SCATTER[0, 0] + 2 * N / (N + 2) * (X[:, 0].mean() - 1) ** 2
    df = 5 + N - 1
    marginals = {
        "mu[0]": stats.t(df, centre, np.sqrt(squares / df / (N + 2))),
        "cov[0,0]": inverse_chi2(df, squares),
    }
    prior = jp.priors.NormalInverseWishart([1.0, 0], 2, 5, [[3.0, 1], [1, 2]])
    return Case(jp.MultivariateNormal(), dict(y=X, prior=prior), marginals)


PRECISION = (SIGMAS**-2).sum() + 1 / 9
WEIGHTED = DESIGN / SIGMAS[:, None]
NIG_SQUARES = 8 + SQUARES + 2 * N / (N + 2) * (MEAN - 1) ** 2

CASES = {
    "bernoulli": Case(jp.Bernoulli(), dict(y=[1, 0, 1, 1]), dict(p=stats.beta(3.5, 1.5))),
    "binomial flat": Case(
        jp.Binomial(), dict(y=COUNTS, trials=10, prior="flat"), dict(p=stats.beta(13, 29))
    ),
    "binomial beta": Case(
        jp.Binomial(10), dict(y=COUNTS, prior=jp.priors.Beta(2, 8)), dict(p=stats.beta(14, 36))
    ),
    "geometric": Case(
        jp.Geometric(), dict(y=COUNTS, prior="reference"), dict(p=stats.beta(4, 12.5))
    ),
    "negative binomial": Case(
        jp.NegativeBinomial(), dict(y=COUNTS, successes=3), dict(p=stats.beta(12, 12.5))
    ),
    "multinomial": Case(
        jp.Multinomial(), dict(y=[[1, 2, 3], [4, 0, 1]]), {"p[1]": stats.beta(2.5, 10)}
    ),
    "dirichlet": Case(
        jp.Multinomial(),
        dict(y=[[1, 2, 3], [4, 0, 1]], prior=jp.priors.Dirichlet([1, 2, 3])),
        {"p[2]": stats.beta(7, 10)},
    ),
    "poisson": Case(
        jp.Poisson(), dict(y=COUNTS, exposure=TIMES), dict(rate=stats.gamma(12.5, scale=1 / 8))
    ),
    "poisson flat": Case(
        jp.Poisson(), dict(y=COUNTS, prior="flat"), dict(rate=stats.gamma(13, scale=1 / 4))
    ),
    "exponential gamma": Case(
        jp.Exponential(),
        dict(y=TIMES, prior=jp.priors.Gamma(2, 3)),
        dict(rate=stats.gamma(6, scale=1 / 11)),
    ),
    "exponential mean": Case(
        jp.Exponential("mean"), dict(y=TIMES), dict(mean=stats.invgamma(4, scale=8))
    ),
    "exponential mean flat": Case(
        jp.Exponential("mean"), dict(y=TIMES, prior="flat"), dict(mean=stats.invgamma(3, scale=8))
    ),
    "normal": normal("independence", N - 1),
    "normal reference": normal("reference", N - 1),
    "normal jeffreys": normal("jeffreys", N),
    "normal flat": normal("flat", N - 2),
    "normal by parameter": normal({"mu": "jeffreys", "sigma": "jeffreys"}, N - 1),
    "normal conjugate": Case(
        jp.Normal(),
        dict(y=Y, prior=jp.priors.NormalInverseGamma(1, 2, 3, 4)),
        dict(
            mu=stats.t(N + 6, (2 + N * MEAN) / (N + 2), np.sqrt(NIG_SQUARES / (N + 6) / (N + 2))),
            sigma=root_inverse_chi2(N + 6, NIG_SQUARES),
        ),
    ),
    "variance flat": Case(
        jp.Normal("variance"), dict(y=Y, prior="flat"), dict(variance=inverse_chi2(N - 3, SQUARES))
    ),
    "variance inverse gamma": Case(
        jp.Normal("variance"),
        dict(y=[1, 2, 3, 4, 5], prior={"mu": "jeffreys", "variance": jp.priors.InverseGamma(2, 3)}),
        dict(variance=stats.invgamma(4, scale=8)),
    ),
    "known sigma": Case(jp.Normal(), dict(y=Y, sigma=2.0), dict(mu=stats.norm(MEAN, 2 / N**0.5))),
    "known sigma by row": Case(
        jp.Normal(),
        dict(y=Y, sigma=SIGMAS, prior=jp.priors.Normal(1, 3)),
        dict(mu=stats.norm((Y @ SIGMAS**-2 + 1 / 9) / PRECISION, PRECISION**-0.5)),
    ),
    "known mu": Case(
        jp.Normal(), dict(y=Y, mu=1.0), dict(sigma=root_inverse_chi2(N, ((Y - 1) ** 2).sum()))
    ),
    "regression": regression("independence", N - 3),
    "regression reference": regression("reference", N - 3),
    "regression jeffreys": regression("jeffreys", N),
    "regression flat": regression("flat", N - 4),
    "regression conjugate": conjugate_regression(),
    "regression known sigma": Case(
        jp.LinearRegression(),
        dict(y=Y, x=DESIGN, intercept=False, sigma=SIGMAS),
        {
            "beta[1]": stats.norm(
                np.linalg.lstsq(WEIGHTED, Y / SIGMAS)[0][1],
                np.linalg.inv(WEIGHTED.T @ WEIGHTED)[1, 1] ** 0.5,
            )
        },
    ),
    "regression known beta": Case(
        jp.LinearRegression(), dict(y=Y, x=X, beta=BETA), dict(sigma=root_inverse_chi2(N, RSS))
    ),
    "multivariate": multivariate("independence", N - 2),
    "multivariate jeffreys": multivariate("jeffreys", N - 1),
    "multivariate flat": multivariate("flat", N - 5),
    "multivariate conjugate": conjugate_multivariate(),
    "known cov": Case(
        jp.MultivariateNormal(),
        dict(y=X, cov=[[2.0, 1], [1, 3]]),
        {"mu[1]": stats.norm(X[:, 1].mean(), np.sqrt(3 / N))},
    ),
    "known mean vector": Case(
        jp.MultivariateNormal(),
        dict(y=X, mu=[0.0, 0]),
        {"cov[1,1]": inverse_chi2(N - 1, X[:, 1] @ X[:, 1])},
    ),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def pick(values, element):
    name, _, index = element.rstrip("]").partition("[")
    return values[name][(..., *map(int, index.split(",") if index else ()))]


@every_case
def test_marginals_match_scipy(case):
    post = jp.fit(case.model, **case.arguments)
    assert post.status is jp.Status.OK
    levels = np.array([1e-6, 0.025, 0.5, 0.975, 1 - 1e-6])
    for element, exact in case.marginals.items():
        close(pick(post.mean(), element), exact.mean())
        close(pick(post.sd(), element), exact.std())
        close(pick(post.quantile(levels), element), exact.ppf(levels))
        close(post.prob(element, below=exact.ppf(levels)), levels, 1e-8)
        close(post.prob(element, above=exact.isf(1e-6)), 1e-6, 1e-8)
        close(post.prob(element, above=exact.ppf(0.1), below=exact.ppf(0.7)), 0.6)


@every_case
def test_draws_follow_the_marginals(case):
    draws = jp.fit(case.model, **case.arguments).sample(100_000, seed=1)
    for element, exact in case.marginals.items():
        assert stats.kstest(pick(draws, element), exact.cdf).pvalue > 1e-4


@every_case
def test_update_equals_one_fit(case):
    rows = len(case.arguments["y"])
    by_row = [n for n in ("y", "x", "exposure", "sigma") if np.ndim(case.arguments.get(n)) > 0]

    def part(span):
        return {name: np.asarray(case.arguments[name])[span] for name in by_row}

    first = jp.fit(case.model, **{**case.arguments, **part(slice(rows - 1))})
    both, whole = first.update(**part(slice(rows - 1, None))), jp.fit(case.model, **case.arguments)
    for name in whole.parameters:
        close(both.mean()[name], whole.mean()[name], 1e-11)
        close(both.sd()[name], whole.sd()[name], 1e-11)


@pytest.mark.parametrize("name", ["binomial flat", "poisson", "exponential mean", "normal"])
def test_highest_density_interval_has_equal_densities(name):
    case = CASES[name]
    found = jp.fit(case.model, **case.arguments).interval(0.9, "hdi")
    for element, exact in case.marginals.items():

        def gap(t, exact=exact):
            return np.diff(exact.logpdf(exact.ppf([t, t + 0.9])))[0]

        below = optimize.brentq(gap, 1e-9, 0.1 - 1e-9, xtol=1e-15)
        close(found[element], exact.ppf([below, below + 0.9]), 1e-8)


def test_highest_density_interval_of_a_monotone_density_reaches_the_boundary():
    post = jp.fit(jp.Binomial(), y=[[0], [10]], trials=10)
    end = stats.beta.ppf(0.95, 0.5, 10.5)
    close(post.interval(0.95, "hdi")["p"], [[0, end], [1 - end, 1]])
    close(
        jp.fit(jp.Poisson(), y=[0]).interval(0.95, "hdi")["rate"], [0, stats.gamma.ppf(0.95, 0.5)]
    )


def test_joint_modes():
    def mode(name):
        return jp.fit(CASES[name].model, **CASES[name].arguments).mode()

    close(mode("binomial flat")["p"], 12 / 40)
    close(mode("multinomial")["p"], np.array([4.5, 1.5, 3.5]) / 9.5)
    close(mode("poisson")["rate"], 11.5 / 8)
    close(mode("exponential mean")["mean"], 8 / 5)
    close(mode("normal")["sigma"], np.sqrt(SQUARES / (N + 1)))
    close(mode("normal flat")["sigma"], np.sqrt(SQUARES / N))
    close(mode("variance flat")["variance"], SQUARES / N)
    close(mode("regression flat")["sigma"], np.sqrt(RSS / N))
    close(mode("regression")["beta"], BETA)
    close(mode("multivariate flat")["cov"], SCATTER / N)
    edges = jp.fit(jp.Binomial(), y=[[0], [5], [0]], trials=[[5], [5], [0]]).mode()["p"]
    close(edges, [0, 1, np.nan])


def test_joint_draws_have_the_right_dependence():
    draws = jp.fit(jp.LinearRegression(), y=Y, x=X).sample(100_000, seed=2)
    scores = (draws["beta"] - BETA) @ DESIGN.T / draws["sigma"][:, None]
    assert stats.kstest((scores**2).sum(1), stats.chi2(3).cdf).pvalue > 1e-3
    draws = jp.fit(jp.MultivariateNormal(), y=X).sample(100_000, seed=2)
    gap = draws["mu"] - X.mean(0)
    distance = N * np.einsum("di,dij,dj->d", gap, np.linalg.inv(draws["cov"]), gap)
    assert stats.kstest(distance, stats.chi2(2).cdf).pvalue > 1e-3
    exact = stats.invwishart(N - 1, SCATTER).rvs(100_000, random_state=0)
    assert stats.ks_2samp(draws["cov"][:, 0, 1], exact[:, 0, 1]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("rows", "correlation"), [(3, 0.3), (12, -0.9999), (5000, 0.02), (60, 0.8)]
)
def test_covariance_marginal_against_direct_integration(rows, correlation):
    from scipy import integrate

    y = np.random.default_rng(rows).multivariate_normal(
        [0, 0], [[1, correlation], [correlation, 1]], rows
    )
    post, df, scatter = jp.fit(jp.MultivariateNormal(), y=y), rows - 1, np.cov(y.T) * (rows - 1)
    # Conditioning on the other variance than jaxpost does.
    slope = stats.t(
        df, scatter[0, 1] / scatter[1, 1], np.sqrt(np.linalg.det(scatter) / df) / scatter[1, 1]
    )
    precision, levels = stats.chi2(df - 1, scale=1 / scatter[1, 1]), [1e-5, 0.025, 0.5, 0.975]
    for level, x in zip(levels, post.quantile(levels)["cov"][:, 1, 0], strict=True):
        ends = np.log([precision.ppf(1e-14), precision.isf(1e-14)])
        marks = np.r_[np.linspace(*ends, 30), np.log(abs(slope.ppf([0.01, 0.5, 0.99]) / x))]

        def integrand(u, x=x):
            return slope.cdf(x * np.exp(u)) * precision.pdf(np.exp(u)) * np.exp(u)

        exact = integrate.quad(
            integrand, *ends, points=np.clip(marks, *ends), limit=400, epsabs=1e-13
        )
        close(level, exact[0], 1e-6)
    if rows > 6:
        exact = stats.invwishart(df, scatter)
        close(post.mean()["cov"], exact.mean())
        close(post.sd()["cov"], np.sqrt(exact.var()))
