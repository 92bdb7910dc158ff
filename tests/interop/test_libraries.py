import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

import jaxpost as jp
from tests.support.checks import close

RANDOM = np.random.default_rng(0)
HOMES = pd.DataFrame(
    {
        "region": pd.Categorical(RANDOM.choice(["west", "east", "north"], 90)),
        "day": RANDOM.choice(pd.date_range("2026-01-01", periods=2), 90),
        "floor": pd.array([None, *RANDOM.integers(0, 2, 89)], "Int64"),
        "radon": RANDOM.lognormal(size=90),
    }
)
TABLES = {
    "pandas": lambda table: table,
    "arrow-backed": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda table: pytest.importorskip("polars").from_pandas(table),
    "pyarrow": pa.Table.from_pandas,
}
FORMULA = "np.log(radon) ~ floor + C(region)"
TERMS = ["Intercept", "floor", "C(region)[T.north]", "C(region)[T.west]"]


def least_squares(table):
    table = table.dropna()
    x = [np.ones(len(table)), table.floor, table.region == "north", table.region == "west"]
    return np.linalg.lstsq(np.array(x, float).T, np.log(table.radon))[0]


@pytest.mark.parametrize("library", TABLES)
def test_categorical_nullable_and_date_columns(library):
    post = jp.fit(jp.Bernoulli(), TABLES[library](HOMES), y="floor", by=["region", "day"])
    wanted = HOMES.groupby(["region", "day"], observed=True).floor.agg(["sum", "count"])
    close(post.mean()["p"], ((wanted["sum"] + 0.5) / (wanted["count"] + 1)).astype(float))
    assert list(post.labels) == list(wanted.index)
    assert post["north", pd.Timestamp("2026-01-02")].mean()["p"] == post.mean()["p"][3]


@pytest.mark.parametrize("library", [*TABLES, "file"])
def test_formula(library, tmp_path):
    HOMES.to_csv(path := tmp_path / "homes.csv", sep=";", decimal=",")
    data = path if library == "file" else TABLES[library](HOMES)
    post = jp.fit(jp.LinearRegression(), data, formula=FORMULA)
    assert list(post.summary().parameter) == [*TERMS, "sigma"]
    close(post.mean()["beta"], least_squares(HOMES))
    assert post.dropped == 1
    assert post.prob("floor", above=0) == post.prob("beta[1]", above=0)


def test_formula_keeps_its_coding_for_new_rows():
    gappy = HOMES.assign(region=HOMES.region.mask(HOMES.index == 5))
    late = (gappy.index > 40) & (gappy.region == "west")
    post = jp.fit(jp.LinearRegression(), gappy[~late], formula=FORMULA).update(gappy[late])
    close(post.mean()["beta"], beta := least_squares(gappy))
    new = post.predict(20_000, 0, x=pd.DataFrame({"floor": [1], "region": ["west"]}))
    close(new.mean(), beta[[0, 1, 3]].sum(), 0, 0.03)
    with pytest.raises(ValueError, match="south"):
        post.predict(1, x=pd.DataFrame({"floor": [1], "region": ["south"]}))


@pytest.mark.parametrize("first", ["category", "text", "file"])
def test_levels_match_whether_they_come_as_numbers_or_text(first, tmp_path):
    rows = pd.DataFrame({"k": [1, 1, 2, 2, 10, 10, 5], "y": [0, 0.1, 5, 5.1, 1, 1.1, np.nan]})
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    data = path if first == "file" else rows.astype({"k": str if first == "text" else first})
    formula = "center(y) ~ C(k)" if first == "file" else "center(y) ~ k"
    post = jp.fit(jp.LinearRegression(), data, formula=formula).update(rows[2:]).update(path)
    medians = np.median(post.predict(2000, 0, x={"k": [1, 2.0, 10]}), axis=0)
    close(medians + rows.y.mean(), [0.05, 5.05, 1.05], 0, 0.01)
    assert list(
        jp.fit(jp.Normal(), path, y="y", by="k", sigma=1, prior=jp.priors.Normal(0, 1))
        .update(rows)
        .labels
    ) == ["1", "2", "5", "10"]


@pytest.mark.parametrize("formula", ["y ~ C(k) + k:x", "y ~ v", "y ~ I(v == 'yes') + Q('x')"])
def test_a_formula_means_the_same_in_a_file(formula, tmp_path):
    rows = pd.DataFrame({"k": [1, 2, 10] * 4, "v": ["yes", "no", "none", "yes"] * 3})
    rows = rows.assign(x=RANDOM.normal(size=12), y=RANDOM.normal(size=12))
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    found, wanted = (jp.fit(jp.LinearRegression(), d, formula=formula) for d in (path, rows))
    pd.testing.assert_frame_equal(found.summary(), wanted.summary())


def test_a_term_that_depends_on_other_rows_is_not_applied_to_new_ones():
    post = jp.fit(jp.LinearRegression(), HOMES, formula="radon ~ I(floor - floor.mean())")
    for call in (lambda: post.update(HOMES), lambda: post.predict(1, x={"floor": [1]})):
        with pytest.raises(ValueError, match="depends on the other rows"):
            call()


@pytest.mark.parametrize(
    ("formula", "mean"),
    [
        ("radon ~ 1", lambda t: t.radon.mean()),
        ("radon ~ center(floor)", lambda t: t.radon[1:].mean()),
        ("radon ~ 0 + region", lambda t: t.radon[t.region == "east"].mean()),
        ("radon ~ center(`the floor`)", lambda t: t.radon[1:].mean()),
    ],
)
def test_first_coefficient_of_a_formula(formula, mean):
    post = jp.fit(
        jp.LinearRegression(), HOMES.assign(**{"the floor": HOMES.floor}), formula=formula
    )
    close(post.mean()["beta"][0], mean(HOMES))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("radon ~ flor", "Did you mean 'floor'"),
        ("radon + floor", "outcome ~"),
        ("radon ~ (floor", "cannot be read"),
        ("radon ~ lg(floor)", "lg"),
        ("region ~ floor", "real numbers"),
    ],
)
def test_a_mistake_in_a_formula(formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jp.fit(jp.LinearRegression(), HOMES, formula=formula)


@pytest.mark.parametrize(
    "options",
    [
        dict(prior=jp.priors.NormalInverseGamma(0, 1, 2, 3)),
        dict(sigma=2.0, prior=jp.priors.Normal(0, 1)),
        dict(mu=1.0),
        dict(prior="jeffreys", method="quadrature"),
    ],
)
def test_aggregated_rows_give_the_posterior_of_their_values(options):
    values = HOMES.assign(day=HOMES.day.mask(HOMES.index == 0, pd.Timestamp("2020")))
    rows = values.groupby(["region", "day"], observed=True).radon.agg(["count", "mean", "std"])
    call = dict(by="region", **options)
    post = jp.fit(jp.Normal(), rows.reset_index(), y="mean", n="count", sd="std", **call)
    whole = jp.fit(jp.Normal(), values, y="radon", **call | dict(method="exact"))
    exact = post.method == "exact"
    for name, limits in whole.interval().items():
        close(post.interval()[name], limits, 1e-9, 0 if exact else 0.01 * whole.sd()[name].min())
    if exact:
        close(post.predict(5, 0), whole.predict(5, 0))
    if exact and "prior" in options:
        close(post.log_evidence(), whole.log_evidence())


COUNTS = xr.DataArray(
    RANDOM.poisson(4, (5, 2, 3)),
    dims=["visit", "site", "year"],
    coords={"site": ["b", "a"], "year": [2024, 2025, 2026]},
)


def test_xarray_is_lined_up_by_name():
    exposure = xr.DataArray([1.0, 2.0], coords={"site": ["a", "b"]})
    post = jp.fit(jp.Poisson(), y=COUNTS, by=["year", "site"], exposure=exposure)
    wanted = ((COUNTS.sum("visit") + 0.5) / (5 * exposure)).transpose("year", "site")
    close(post.mean()["rate"], wanted)
    close(post.summary().set_index(["year", "site"])["mean"][2025, "a"], wanted.loc[2025, "a"])
    close(post[2026].mean()["rate"], wanted.loc[2026])
    assert post.to_arviz(7).posterior.rate.dims == ("chain", "draw", "year", "site")

    pooled = jp.fit(
        jp.Poisson(), xr.Dataset({"k": COUNTS, "t": exposure}), y="k", by="year", exposure="t"
    )
    close(pooled.mean()["rate"], (COUNTS.sum(["visit", "site"]) + 0.5) / 15)
    square = COUNTS[:3, 0]
    twice = jp.fit(jp.Poisson(), y=square).update(y=square.T)
    close(twice.mean()["rate"], (2 * square.sum("year") + 0.5) / 6)
    with pytest.raises(ValueError, match="coordinates along 'site'"):
        jp.fit(jp.Poisson(), y=COUNTS, exposure=exposure[:1])


def test_arviz_reads_datasets_as_datasets():
    az = pytest.importorskip("arviz", minversion="1.0")
    post = jp.fit(jp.LinearRegression(), HOMES, formula="radon ~ floor", by=["region", "day"])
    tree = post.to_arviz(20_000, seed=0)
    table = az.summary(tree, var_names="beta", kind="stats", round_to="none")
    assert table.index[1] == "beta[east, 2026-01-01 00:00:00, floor]"
    close(table["mean"], post.mean()["beta"].ravel(), 0, 0.05 * post.sd()["beta"].max())
    assert az.plot_forest(post.to_arviz(100), var_names="sigma", backend="none")

    found = jp.sweep(jp.Binomial(), y=[2], trials=8, priors=["flat", "jeffreys"])
    draws = found.to_arviz(2000, seed=0).posterior.p.sel(prior="flat")
    assert stats.kstest(draws[0], stats.beta(3, 7).cdf).pvalue > 1e-3
