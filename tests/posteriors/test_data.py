import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxpost as jp
from jaxpost.data import grouping
from tests.support.checks import close, quietly

RANDOM = np.random.default_rng(0)
GROUPS = {name: RANDOM.normal(5, 2, n) for name, n in zip("abcd", [2, 3, 50, 5000], strict=True)}
LONG = pd.DataFrame(
    [(name, y) for name, ys in GROUPS.items() for y in ys], columns=["g", "y"]
).sample(frac=1, random_state=0)


def mu_interval(*args, **kwargs):
    return jp.fit(jp.Normal(), *args, **kwargs).interval()["mu"]


@pytest.mark.parametrize(
    "table",
    [
        LONG,
        LONG.convert_dtypes(),
        LONG.astype({"g": pd.CategoricalDtype(list("dzcba"))}),
        lambda: pytest.importorskip("polars").from_pandas(LONG),
        pa.Table.from_pandas(LONG),
        {name: LONG[name].tolist() for name in LONG},
    ],
    ids=["pandas", "nullable", "categorical", "polars", "pyarrow", "dict"],
)
def test_each_group_equals_its_own_fit(table):
    post = jp.fit(jp.Normal(), table() if callable(table) else table, y="y", by="g")
    assert post.labels.tolist() == list("abcd")
    close(post.interval()["mu"], [mu_interval(y=ys) for ys in GROUPS.values()], 1e-12)


def test_other_ways_to_group():
    expected = mu_interval(LONG, y="y", by="g")
    close(mu_interval(y=list(GROUPS.values())), expected, 1e-12)
    close(mu_interval(y=LONG.y, by=LONG.g.tolist()), expected, 1e-12)
    for codes in ([0, 1, 2, 3], [-7, 0, 3, 9], [5, 10**12, 10**13, 10**14]):
        post = jp.fit(jp.Normal(), y=LONG.y, by=LONG.g.map(dict(zip("abcd", codes, strict=True))))
        assert post.labels.tolist() == codes
        close(post.interval()["mu"], expected, 1e-12)


def test_several_by_columns_and_missing_labels():
    table = {"a": ["x", "x", None, "w"], "mean": [2, 1, 1, 2], "y": [1, 2, 3, 4]}
    summary = jp.fit(jp.Poisson(), table, y="y", by=["a", "mean"]).summary()
    assert summary.a.fillna("none").tolist() == ["w", "x", "x", "none"]
    assert summary.mean_label.tolist() == [2, 1, 2, 1]
    close(summary["mean"], [4.5, 2.5, 1.5, 3.5])


def test_shapes_of_results():
    post = jp.fit(
        jp.LinearRegression(), y=RANDOM.normal(size=(2, 3, 9)), x=RANDOM.normal(size=(9, 2))
    )
    assert post.status.shape == (2, 3)
    assert post.mean()["beta"].shape == (2, 3, 3)
    assert post.quantile([0.1, 0.2, 0.3, 0.4])["beta"].shape == (2, 3, 4, 3)
    assert post.sample(7, seed=0)["beta"].shape == (2, 3, 7, 3)
    assert post.prob("beta", above=0).shape == (2, 3, 3)
    assert post.predict(7, seed=0, x=np.ones((5, 2))).shape == (2, 3, 7, 5)
    assert post.predict(7, seed=0, x=[1, 1]).shape == (2, 3, 7)
    assert list(post.summary())[:3] == ["dataset_0", "dataset_1", "parameter"]
    single = jp.fit(jp.Normal(), y=[1, 2, 3])
    assert single.mean()["mu"].shape == ()
    assert " ".join(single.summary()) == "parameter mean sd median lower upper status"


def test_array_hyperparameters_broadcast():
    a = np.array([1.0, 2, 3])
    each = jp.fit(jp.Binomial(), y=[1, 2, 3], trials=5, by=jp.each_row, prior=jp.priors.Beta(a, 1))
    close(each.mean()["p"], (a + a) / (a + 6))
    grid = jp.fit(
        jp.Binomial(), y=[1, 4], trials=5, by=["u", "v"], prior=jp.priors.Beta(a[:, None], 1)
    )
    close(grid.mean()["p"], (a[:, None] + [1, 4]) / (a[:, None] + 6))
    close(grid.log_evidence(), stats.betabinom.logpmf([1, 4], 5, a[:, None], 1))
    assert grid.summary().dataset.tolist() == ["u", "v"] * 3


def test_missing_values_are_left_out_and_counted():
    table = pd.DataFrame({"y": [1, None, 2, 3], "n": [5, 5, None, 5], "unused": None})
    post = jp.fit(jp.Binomial(), table.convert_dtypes(), y="y", trials="n")
    assert (post.observations, post.dropped) == (2, 2)
    assert "2 rows" in repr(post)
    close(post.mean()["p"], 4.5 / 11)
    masked = np.ma.array([1, 2, 99, 3], mask=[0, 0, 1, 0])
    for second in (masked, masked[:2]):
        close(mu_interval(y=[masked, second])[0], mu_interval(y=[1, 2, 3]))


def test_small_integer_types_do_not_wrap():
    close(jp.fit(jp.Poisson(), y=np.full(200, 100, np.int8)).mean()["rate"], 20000.5 / 200)


def test_inputs_of_ragged_data():
    y = [[1, 2], [3]]
    for trials, totals in [(5, [10, 5]), ([[4], [6]], [8, 6]), ([[2, 3], [4]], [5, 4])]:
        close(jp.fit(jp.Binomial(), y=y, trials=trials).mean()["p"], 3.5 / (np.array(totals) + 1))


def test_pieces_merge_to_the_same_answer(monkeypatch):
    table = LONG.assign(x=RANDOM.normal(size=len(LONG))).query("g > 'b'")
    sorted_groups = [part for _, part in table.groupby("g")]

    def fits():
        yield jp.fit(jp.Normal(), table, y="y", by="g")
        yield jp.fit(jp.LinearRegression(), table, y="y", x="x", by="g")
        ys, xs = [g.y for g in sorted_groups], [g[["x"]] for g in sorted_groups]
        yield jp.fit(jp.LinearRegression(), y=ys, x=xs)

    whole = [post.summary().upper for post in fits()]
    monkeypatch.setattr(grouping, "_PIECE_ROWS", 64)
    monkeypatch.setattr(grouping, "_LONGEST_RUN", 700)
    for expected, post in zip(whole, fits(), strict=True):
        close(post.summary().upper, expected, 1e-11)


def test_update_matches_labels_and_revives_improper_groups():
    first, rest = LONG.query("g != 'b'").drop_duplicates("g"), LONG.query("g != 'a'")
    prior = jp.priors.NormalInverseGamma(0, 1, 2, 2)
    for chosen in ("independence", prior):
        post = quietly(
            quietly(jp.fit, jp.Normal(), first, y="y", by="g", prior=chosen).update, rest
        )
        whole = quietly(jp.fit, jp.Normal(), pd.concat([first, rest]), y="y", by="g", prior=chosen)
        pd.testing.assert_frame_equal(post.summary(), whole.summary(), rtol=1e-11)
    close(post.log_evidence(), whole.log_evidence())


def test_update_keeps_each_prior_with_its_label():
    order = ["low", "mid", "high"]
    table = pd.DataFrame({"g": pd.Categorical(order, order, ordered=True), "y": 0})
    post = jp.fit(jp.Bernoulli(), table, y="y", by="g", prior=jp.priors.Beta([1, 10, 100], 10))
    assert post.update(table).labels.tolist() == order
    close(post.update(table).mean()["p"], [1 / 13, 10 / 22, 100 / 112])
    with pytest.raises(ValueError, match="cannot add labels"):
        post.update({"g": ["extreme"], "y": [1]})
    shuffled = jp.priors.Beta(pd.Series({"high": 100, "low": 1, "mid": 10}), 10)
    with pytest.raises(ValueError, match="Reindex"):
        jp.fit(jp.Bernoulli(), table, y="y", by="g", prior=shuffled)


def test_later_calls_match_columns_by_name():
    table = pd.DataFrame(RANDOM.normal(size=(9, 3)), columns=["y", "a", "b"])
    post = jp.fit(jp.LinearRegression(), table, y="y", x=["a", "b"])
    close(post.update(table, x=["b", "a"]).mean()["beta"], post.mean()["beta"])
    close(post.predict(7, 0, x=table[["b", "a"]]), post.predict(7, 0, x=table[["a", "b"]].values))


def test_large_integer_labels_stay_apart_beside_a_missing_one():
    pl = pytest.importorskip("polars")
    columns = {"g": [2**60 + 1, 2**60 + 2, None], "y": [0, 1, 1]}
    for table in (columns, pl.LazyFrame(columns), pa.table(columns)):
        labels = jp.fit(jp.Bernoulli(), table, y="y", by="g").labels
        assert labels[:2].tolist() == columns["g"][:2]


@pytest.mark.parametrize("known", [{}, {"sigma": 0.5}])
def test_a_large_offset_costs_no_digits_even_across_updates(known):
    x, y, offset = np.arange(30.0)[:, None], RANDOM.integers(0, 9, 30) / 8, 2.0**40
    plain = jp.fit(jp.LinearRegression(), y=y, x=x, **known)
    moved = jp.fit(jp.LinearRegression(), y=y[:15] + offset, x=x[:15], **known)
    close(
        moved.update(y[15:] + offset, x=x[15:]).interval()["beta"][:, 1],
        plain.interval()["beta"][:, 1],
    )
    moved = jp.fit(jp.Normal(), y=y[:7] + offset).update(y[7:] + offset)
    close(moved.mean()["sigma"], jp.fit(jp.Normal(), y=y).mean()["sigma"])


@given(
    st.lists(st.integers(-1000, 1000), min_size=3, max_size=30, unique=True),
    st.sampled_from([0, 1e6, -1e12]),
    st.integers(-40, 40),
)
def test_normal_posterior_follows_a_change_of_units(values, shift, exponent):
    y, scale = np.array(values, float), 2.0**exponent
    plain, moved = jp.fit(jp.Normal(), y=y), jp.fit(jp.Normal(), y=(y + shift) * scale)
    close(moved.interval()["sigma"], plain.interval()["sigma"] * scale, 1e-11)
    close(moved.mean()["mu"], (y.mean() + shift) * scale, 1e-14, 1e-12 * scale)


def test_many_regressions_equal_least_squares():
    x = RANDOM.normal(size=(10_000, 50, 2))
    y = x.sum(-1) + RANDOM.normal(size=(10_000, 50))
    design = np.concatenate([np.ones((10_000, 50, 1)), x], axis=-1)
    inverse = np.linalg.inv(design.mT @ design)
    beta = (inverse @ design.mT @ y[..., None])[..., 0]
    variance = ((y - (design @ beta[..., None])[..., 0]) ** 2).sum(1) / 47
    upper = beta + stats.t.ppf(0.975, 47) * np.sqrt(variance[:, None] * inverse.diagonal(0, 1, 2))
    close(jp.fit(jp.LinearRegression(), y=y, x=x).interval()["beta"][:, 1], upper, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.fit(jp.Normal, y=[1, 2]), "parentheses"),
        (lambda: jp.fit(jp.Normal(), LONG, y="Y"), "Did you mean 'y'"),
        (lambda: jp.fit(jp.Normal(), LONG, y="g"), "real numbers"),
        (lambda: jp.fit(jp.Normal(), y="y"), "no table"),
        (lambda: jp.fit(jp.Poisson(), pd.DataFrame([[3, 4]]), y=1), "data or column names"),
        (lambda: jp.fit(jp.Normal(), y=[1, 2], prior="jefreys"), "'jeffreys'"),
        (lambda: jp.fit(jp.Normal(), y=[1, 2], sigm=1), "'sigma'"),
        (lambda: jp.fit(jp.Normal(), y=[1, 2], sigma=-1), "outside its domain"),
        (lambda: jp.fit(jp.Normal(), y=[1, 2], mu=0, sigma=1), "at least one free"),
        (lambda: jp.fit(jp.Normal(), y=[1, 2], prior={"mu": "flat"}), "sigma"),
        (lambda: jp.fit(jp.Normal(), y=[1, 2], by=[1]), "one label for each"),
        (lambda: jp.fit(jp.Binomial(), y=[1, 2]), "needs `trials`"),
        (lambda: jp.fit(jp.Binomial(), y=np.ones((3, 3)), trials=[4, 5, 6]), r"\(3, 1\)"),
        (lambda: jp.fit(jp.LinearRegression(), y=[1, 2, 3], x=[1, 2, 3]), "one covariate"),
        (
            lambda: jp.fit(jp.Poisson(), y=np.ones((3, 1)), prior=jp.priors.Gamma([1, 2], 1)),
            "broadcast",
        ),
        (
            lambda: jp.fit(jp.Multinomial(), y=[[1, 2]], prior=jp.priors.Dirichlet([1, 1, 1])),
            "size",
        ),
        (lambda: jp.priors.Beta(-1, 1), "not negative"),
        (lambda: jp.priors.InverseWishart(3, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: jp.fit(jp.Poisson(), y=[1]).quantile(97.5), "between 0 and 1"),
        (lambda: jp.fit(jp.Poisson(), y=[1]).interval(95), "between 0 and 1"),
        (lambda: jp.fit(jp.Poisson(), y=[1]).sample(10, seed=1.5), "seed"),
        (lambda: jp.fit(jp.Poisson(), y=[1]).prob("rat", above=1), "'rate'"),
        (lambda: jp.fit(jp.Poisson(), y=[1]).update(y=[[1], [2]]), "grouped like the first"),
        (lambda: jp.fit(jp.Binomial(), y=[1, 2], trials=[3, 4]).predict(5), "needs `trials`"),
    ],
)
def test_mistakes_in_the_call_say_how_to_mend_them(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
