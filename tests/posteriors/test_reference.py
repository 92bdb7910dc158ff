"""Real data against published and independently computed posteriors."""

import numpy as np
import pytest

import jaxpost as jp
from tests.support import shared
from tests.support.checks import close, quietly

VARIANCE = jp.Normal(scale="variance")
COLUMNS = {"mean": "mean", "sd": "sd", "q2.5": "lower", "q50": "median", "q97.5": "upper"}


def check(row, expected):
    for key, column in COLUMNS.items():
        if expected[key] is None:
            assert not np.isfinite(row[column])
        else:
            close(row[column], expected[key])


def quantities(name):
    return shared.posterior_case(name)["quantities"]


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("newcomb-independence-jeffreys", "independence"),
        ("newcomb-joint-jeffreys", "jeffreys"),
        ("newcomb-flat-variance", "flat"),
        ("newcomb-conjugate", jp.priors.NormalInverseGamma(33, 5, 2, 50)),
    ],
)
def test_newcomb(name, prior):
    summary = jp.fit(VARIANCE, shared.table("newcomb"), y="y", prior=prior).summary()
    check(summary.iloc[0], quantities(name)["mu"])
    check(summary.iloc[1], quantities(name)["sigma2"])


def test_radon():
    case = shared.posterior_case("radon-by-county")
    post = quietly(jp.fit, VARIANCE, shared.table("radon"), y="log_radon", by="county")
    assert post.problems().county.tolist() == list(case["improper_groups"])
    assert (post.status == jp.Status.OK).sum() == 82
    summary = post.summary().set_index(["county", "parameter"])
    for county, expected in case["quantities"].items():
        check(summary.loc[county, "mu"], expected["mu"])
        check(summary.loc[county, "variance"], expected["sigma2"])


def test_batting():
    case, table = shared.posterior_case("postseason-batting"), shared.table("postseason_batting")
    arguments = dict(y="hits", trials="at_bats", by="player")
    summary = jp.fit(jp.Binomial(), table, **arguments).summary().set_index("player")
    assert len(summary) == 5569
    check(summary.mean(numeric_only=True), case["quantities"]["average_over_players"])
    for player, expected in case["quantities"]["every_250th_player"].items():
        check(summary.loc[player], expected)
    haldane = quietly(jp.fit, jp.Binomial(), table, **arguments, prior=jp.priors.Beta(0, 0))
    assert len(haldane.problems()) == case["players_improper_under_haldane"]


def test_counts():
    rats = jp.fit(
        jp.Binomial(), shared.table("rat_tumours"), y="tumours", trials="rats", by=jp.each_row
    )
    sevens = jp.fit(jp.Binomial(), y=np.arange(5), trials=7, by=jp.each_row)
    for post, name in ((rats, "rat-tumours-separate"), (sevens, "binomial-n7")):
        for (_, row), expected in zip(
            post.summary().iterrows(), quantities(name)["p"], strict=True
        ):
            check(row, expected)
    for post, name in (
        (jp.fit(jp.Binomial(), y=3, trials=12), "stopping-binomial"),
        (jp.fit(jp.NegativeBinomial(), y=9, successes=3), "stopping-negative-binomial"),
        (jp.fit(jp.Poisson(), shared.table("horse_kicks"), y="deaths"), "horse-kicks-poisson"),
    ):
        check(post.summary().iloc[0], quantities(name)[post.parameters[0]])


def test_published_intervals():
    exact = quantities("poisson-jeffreys-interval")["interval_95"]
    close(jp.fit(jp.Poisson(), y=15, exposure=400).interval()["rate"], exact, 0, 1e-13)
    case = shared.posterior_case("jeffreys-interval-n200")
    post = jp.fit(jp.Binomial(), y=case["data"]["inline"]["successes"], trials=200, by=jp.each_row)
    close(post.interval()["p"], case["quantities"]["interval_95"], 0, 1e-7)
    case = shared.posterior_case("placenta-previa-sensitivity")
    mean, size = np.array(case["prior"]["mean_and_a_plus_b"]).T
    post = jp.fit(
        jp.Binomial(), y=437, trials=980, prior=jp.priors.Beta(mean * size, (1 - mean) * size)
    )
    close(post.quantile([0.025, 0.5, 0.975])["p"], case["quantities"]["q2.5_q50_q97.5"], 0, 0.00055)


def certified(name):
    return shared.table("nist_certified").query("dataset == @name").set_index("quantity").value


@pytest.mark.parametrize(
    ("name", "degree", "rtol"), [("longley", 0, 1e-10), ("norris", 1, 1e-10), ("filip", 10, 1e-6)]
)
def test_nist_regressions(name, degree, rtol):
    table, values = shared.table(f"nist_{name}"), certified(name)
    x = (
        table.x.to_numpy()[:, None] ** np.arange(1, degree + 1)
        if degree
        else table.drop(columns="y")
    )
    post = jp.fit(jp.LinearRegression(), y=table.y, x=x)
    size = x.shape[1] + 1
    df = len(table) - size
    close(post.mean()["beta"], values[[f"b{j}" for j in range(size)]], rtol)
    close(
        post.sd()["beta"] * np.sqrt((df - 2) / df), values[[f"se_b{j}" for j in range(size)]], rtol
    )


@pytest.mark.parametrize(
    ("name", "rtol"), [("michelso", 1e-10), ("numacc3", 1e-9), ("numacc4", 1e-8)]
)
def test_nist_means(name, rtol):
    y, values = shared.table(f"nist_{name}").y, certified(name)
    post = jp.fit(VARIANCE, y=y[:40]).update(y[40:])
    close(post.mean()["mu"], values["mean"], 1e-15)
    close(np.sqrt(post.mean()["variance"] * (len(y) - 3) / (len(y) - 1)), values["sd"], rtol)


def test_exact_polynomial_is_improper():
    table = shared.table("nist_wampler1")
    x = table.x.to_numpy()[:, None] ** np.arange(1, 6)
    assert quietly(jp.fit, jp.LinearRegression(), y=table.y, x=x).status is jp.Status.IMPROPER
