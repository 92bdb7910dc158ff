import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import jaxpost as jp
from jaxpost.core.trees import take
from jaxpost.priors import Beta, Gamma, Mixture
from jaxpost.studies import sweeps
from tests.support import models, shared
from tests.support.checks import close, quietly, within_tolerance

TESTS = pd.DataFrame({"test": ["a", "b", "c"], "wins": [0, 12, 400], "visits": [10, 30, 1000]})
COLUMNS = dict(y="wins", trials="visits", by="test")
SUMMARIES = ["mean", "sd", "median", "lower", "upper"]


def test_placenta_previa():
    case = shared.posterior_case("placenta-previa-sensitivity")
    mean, size = np.transpose(case["prior"]["mean_and_a_plus_b"])
    found = jp.sweep(
        jp.Binomial(), y=[437], trials=980, priors=Beta(mean * size, (1 - mean) * size)
    )
    close(found.quantile([0.025, 0.5, 0.975])["p"], case["recomputed"]["q2.5_q50_q97.5"])


@pytest.mark.portability
@pytest.mark.parametrize("block", [2**21, 3])
def test_mixed_priors_and_their_ranking(block, monkeypatch):
    monkeypatch.setattr(sweeps, "BLOCK_POSTERIORS", block)
    priors = {"jeffreys": "jeffreys", "haldane": Beta(0, 0), "sceptic": Beta([2, 20], [8, 80])}
    with pytest.warns(jp.JaxpostWarning, match="1 of 12"):
        found = jp.sweep(jp.Binomial(), TESTS, **COLUMNS, priors=priors)
    a, b = np.array([[0.5, 0, 2, 20], [0.5, 0, 8, 80]])[..., None]
    law = stats.beta(a + TESTS.wins.to_numpy(), b + (TESTS.visits - TESTS.wins).to_numpy())
    table = found.summary()
    assert list(table.prior[::3]) == [
        "jeffreys",
        "haldane",
        "sceptic: a=2, b=8",
        "sceptic: a=20, b=80",
    ]
    assert list(table.test) == list("abc") * 4
    close(table.upper, law.ppf(0.975).ravel())
    close(found.sample(4000, seed=0)["p"].mean(axis=-1), law.mean(), 0, 0.01)

    ranked = found.ranking().set_index("test")
    assert ranked["shift"].is_monotonic_decreasing
    close(
        ranked["shift"].sort_index(),
        (np.nanmax(law.mean(), 0) - np.nanmin(law.mean(), 0)) / np.nanmin(law.std(), 0),
    )
    decided = found.ranking(jp.Decision("p", above=0.2)).set_index("test").sort_index()
    close(decided.lowest, np.nanmin(law.sf(0.2), axis=0))
    assert list(decided.holds) == [False, False, True]
    assert list(decided.failed) == [1, 0, 0]


def test_choice_of_scale_and_the_flat_limit():
    y, model = [1.0, 2, 3, 4, 5, 7, 9], jp.Normal()
    found = jp.sweep(model, y=y, priors=jp.priors.scale_choices(model))
    assert found.method == "exact"
    close(found.quantile(0.3)["sigma"], np.sqrt(7 * np.var(y) / stats.chi2.isf(0.3, [5, 4, 6])))
    path = jp.sweep(jp.Poisson(), y=[3], priors=jp.priors.towards_flat(Gamma(11, 10), [1, 0.1]))
    close(path.mean()["rate"], [14 / 11, 5 / 2, 4])


def test_reweighted_priors_equal_their_own_fits():
    y = np.random.default_rng(0).exponential(size=(3, 12))
    # The last is so far from the others that it needs a fit of its own.
    prior = Gamma([0.5, 1, 2, 3, 4, 5, 6, 8, 900], [1, 1, 2, 3, 4, 5, 6, 7, 30])
    found, exact = (
        jp.sweep(m, y=y, priors=prior) for m in (models.exponential_rate, jp.Exponential())
    )
    within_tolerance(found.summary()[SUMMARIES], exact.summary()[SUMMARIES])
    close(found.log_evidence(), exact.log_evidence(), 0, 1e-3)
    close(found.mode()["rate"], exact.mode()["rate"], 1e-6)


def test_mixture_updates_exactly():
    weights, parts = np.array([0, 0.3, 1]), np.array([[40, 160], [1, 1]])
    found = jp.sweep(
        jp.Binomial(),
        y=[12],
        trials=30,
        priors=Mixture([Beta(*p) for p in parts], [weights, 1 - weights]),
    )
    joint = np.array([weights, 1 - weights]).T * stats.betabinom.pmf(12, 30, *parts.T)
    shares, laws = (
        joint / joint.sum(axis=1, keepdims=True),
        stats.beta(*(parts + np.array([12, 18])).T),
    )
    close(found.log_evidence(), np.log(joint.sum(axis=1)))
    close(found.mean()["p"], shares @ laws.mean())
    close(found.sd()["p"] ** 2, shares @ laws.moment(2) - (shares @ laws.mean()) ** 2)
    close((shares * laws.cdf(found.quantile(0.1)["p"][:, None])).sum(axis=1), 0.1)
    close((found.sample(20_000, seed=0)["p"] > 0.3).mean(axis=1), shares @ laws.sf(0.3), 0, 0.012)
    low, high = (shares[1] @ laws.pdf(end) for end in found.interval(0.9, "hdi")["p"][1])
    close(low, high, 1e-3)
    with pytest.raises(ValueError, match="evidence of each component"):
        jp.fit(jp.Binomial(), y=[1], trials=3, prior=Mixture([Beta(0, 0), Beta(1, 1)], [0.5, 0.5]))


def test_local_sensitivity():
    table = jp.sensitivity(jp.Poisson(), y=[3, 4], prior=Gamma(3, 2)).set_index("changed")
    # The mean is (1 + 2α + 7β) / (2α + 2β) under the powers α of the prior and β of the likelihood.
    close(table["mean"][["shape", "rate"]], [1 / 4, -10 / 16], 1e-6)
    close(table["mean"][["prior power", "likelihood power"]], [-12 / 16, 8 / 16], 2e-3)
    flat = jp.sensitivity(jp.Poisson(), y=[3, 4], prior="flat").set_index("changed")
    assert not flat.loc["prior power", SUMMARIES].any()
    limit = jp.sensitivity(jp.Poisson(), y=[3, 4], prior=Gamma(0, 0)).set_index("changed")
    close(limit["mean"][["shape", "rate", "prior power"]], [1 / 2, -7 / 4, -1 / 2], 2e-3)


@pytest.mark.parametrize(
    ("wins", "visits", "mean", "flips"),
    [(12, 30, 0.2, [19.4679]), (9, 20, 0.23, [25.3231, 363.088])],
)
def test_tipping_points(wins, visits, mean, flips):
    rule = jp.Decision("p", above=0.2, level=0.975)
    found = jp.tipping_points(
        jp.Binomial(),
        y=[[0], [wins]],
        trials=visits,
        decision=rule,
        prior=lambda m: Beta(mean * m, (1 - mean) * m),
        over=(0.5, 500),
    )
    close(found["at"], flips, 3e-6)
    assert list(found.direction) == ["go to stop", "stop to go"][: len(flips)]
    close(
        stats.beta.sf(0.2, wins + mean * found["at"], visits - wins + (1 - mean) * found["at"]),
        0.975,
    )


def test_two_flips_closer_than_the_scan():
    def probability(m):
        return stats.beta.sf(0.2, 9 + 0.23 * m, 11 + 0.77 * m)

    dip = optimize.minimize_scalar(probability, bounds=(25, 360))
    rule = jp.Decision("p", above=0.2, level=dip.fun + 1e-7)
    found = jp.tipping_points(
        jp.Binomial(),
        y=[9],
        trials=20,
        decision=rule,
        prior=lambda m: Beta(0.23 * m, 0.77 * m),
        over=(0.5, 500),
    )
    close(found["at"], [dip.x] * 2, 0.01)
    close(probability(found["at"]), rule.level)


ARMS = pd.DataFrame(
    {
        "test": list("xxyy"),
        "arm": list("ABBA"),
        "wins": [0, 4, 5200, 45],
        "visits": [9, 10, 10**4, 100],
    }
)
PAIRED = dict(y="wins", trials="visits", by=["test", "arm"])


def test_contrast_of_two_arms():
    post = jp.fit(jp.Binomial(), ARMS, **PAIRED)
    table = jp.contrast(post, "p", arms=("A", "B"))
    lifted = jp.Decision("p", above=0.1, arms=("A", "B"), lift=True).probability(post)
    for k, (a, b) in enumerate(
        [
            (stats.beta(0.5, 9.5), stats.beta(4.5, 6.5)),
            (stats.beta(45.5, 55.5), stats.beta(5200.5, 4800.5)),
        ]
    ):
        over_b = dict(lb=b.ppf(1e-14), ub=b.isf(1e-14))
        close(
            [table.probability[k], lifted[k]],
            [b.expect(lambda x, a=a, c=c: a.cdf(x / c), **over_b) for c in (1, 1.1)],
            1e-5,
        )
        loss = integrate.quad(
            lambda x, a=a, b=b: b.cdf(x) * a.sf(x), 0, 1, points=b.ppf([0.01, 0.99])
        )[0]
        close(
            [table.loss_b[k], table.loss_a[k] - table.loss_b[k]], [loss, b.mean() - a.mean()], 1e-6
        )


def test_tipping_point_of_a_contrast():
    rule = jp.Decision("p", above=0, level=0.9, arms=("A", "B"))
    found = jp.tipping_points(
        jp.Binomial(), ARMS, **PAIRED, decision=rule, prior=lambda m: Beta(m, m), over=(0.1, 1000)
    )
    assert list(found.test) == ["x", "y", "y"]
    for k, m in zip([0, 1, 1], found["at"], strict=True):
        close(rule.probability(jp.fit(jp.Binomial(), ARMS, **PAIRED, prior=Beta(m, m)))[k], 0.9)


def test_decision_on_a_derived_quantity():
    post = jp.fit(jp.Binomial(), TESTS, **COLUMNS)
    close(
        jp.Decision(lambda p: p / (1 - p), below=0.6).probability(post),
        post.prob("p", below=0.375),
        0,
        0.004,
    )


def test_pictures_keep_labels_as_text():
    import matplotlib.pyplot as plt

    post = quietly(
        jp.fit, jp.Binomial(), TESTS.assign(test=["$x^$", "b", "c"]), **COLUMNS, prior=Beta(0, 0)
    )
    forest, curves = post.plot(), post.plot("b")
    forest.canvas.draw()
    assert forest.axes[0].get_yticklabels()[0].get_text() == r"\$x^\$ (IMPROPER)"
    x, density = curves.axes[0].lines[0].get_data()
    close(density, stats.beta.pdf(x, 12, 18), 0, 1e-3)
    plt.close("all")


@pytest.mark.parametrize(
    ("model", "data", "prior"),
    [
        (jp.Binomial(), dict(y=[3], trials=9), Beta(2, 5)),
        (jp.Exponential(parameter="mean"), dict(y=[1, 2, 4, 1]), jp.priors.InverseGamma(3, 2)),
        (jp.Normal(), dict(y=[1, 2, 4, 1, 6, 3]), jp.priors.NormalInverseGamma(0, 2, 3, 2)),
        (jp.Normal(scale="variance"), dict(y=[1, 2, 4, 1, 6, 3]), "independence"),
        (
            jp.LinearRegression(intercept=False),
            dict(y=[1, 2, 4, 1], x=[[1], [2], [3], [1]]),
            "jeffreys",
        ),
    ],
)
def test_powers_of_a_conjugate_prior_and_likelihood(model, data, prior):
    problem = dataclasses.replace(jp.fit(model, **data, prior=prior)._problem, powers=(1.6, 0.7))
    exact = jp.Posterior.of(problem)
    assert exact.method == "exact"
    # The density of the result is that of the powers, up to a constant.
    points = exact.sample(6, seed=0)
    bound = jp.prior(problem.model, prior, **{n: v for n, v in data.items() if n != "y"})
    with jax.enable_x64(True):
        law, gaps = take(exact._solution._law, 0), []
        for at in (take(points, i) for i in range(6)):
            rows = {
                n: np.broadcast_to(v, (len(data["y"]), *np.shape(v)[1:])) for n, v in data.items()
            }
            terms = jax.vmap(lambda row, at=at: problem.model.log_density(row["y"], row | at))
            wanted = 1.6 * terms(jax.tree.map(np.float64, rows)).sum() + 0.7 * bound.log_prob(at)
            gaps.append(law.log_joint(*at.values()) - wanted)
    assert np.ptp(gaps) < 1e-6
