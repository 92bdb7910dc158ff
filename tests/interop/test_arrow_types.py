"""One table gives one answer, whether pandas, Arrow, polars or Parquet holds it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import jaxpost as jp
from jaxpost.data import streaming
from tests.support.checks import close

RANDOM = np.random.default_rng(0)
SIZES, BIG = ["small", "unused", "medium", "large"], 2**60


def drawn(values):
    return [[*values, None][i] for i in RANDOM.integers(0, len(values) + 1, 120)]


ROWS = pd.DataFrame(
    {
        "size": pd.Categorical(drawn(["small", "medium", "large"]), SIZES, ordered=True),
        "arm": pd.Categorical(drawn(["control", "b", "a"]), ["control", "b", "a"]),
        "dose": pd.Categorical(drawn([10, 2, 1]), [1, 2, 10]),
        "stage": pd.Categorical(drawn([3, 1, 2]), [1, 2, 3], ordered=True),
        "serial": pd.Categorical(drawn([BIG, BIG + 1]), [BIG, BIG + 1]),
        "code": drawn(["10", "01", "02", "03"]),
        "count": RANDOM.poisson(5, 120),
        "y": RANDOM.normal(size=120),
    }
)


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(streaming, "PIECE_VALUES", 30)


def in_form(form, rows, folder):
    table, path = pa.Table.from_pandas(rows), folder / "rows.parquet"
    if form == "arrow-backed":
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    if form == "parquet":
        parquet.write_table(table, path, row_group_size=7)
    if form == "folder":
        path.mkdir()
        for start in range(0, len(rows), 10):
            rows[start : start + 10].to_parquet(path / f"part.{start}.parquet", index=False)
    return {"pandas": rows, "arrow": table}.get(form, path)


def plain(labels):
    return [[None if pd.isna(v) else v for v in row] for row in labels.to_frame().to_numpy(object)]


def assert_counts(post, rows, by):
    groups = rows.groupby(by, observed=True, dropna=False)["count"]
    close(np.sort(post.mean()["rate"]), np.sort((groups.sum() + 0.5) / groups.size()))
    wanted = jp.fit(jp.Poisson(), rows, y="count", by=by)
    assert plain(post.labels) == plain(wanted.labels)
    close(post.mean()["rate"], wanted.mean()["rate"])


def assert_coding(data, rows, name, levels):
    post = jp.fit(jp.LinearRegression(), data, formula=f"y ~ {name}")
    means = np.array([rows.y[rows[name] == level].mean() for level in levels])
    assert list(post.summary().parameter[1:-1]) == [f"{name}[T.{level}]" for level in levels[1:]]
    close(post.mean()["beta"], [means[0], *(means[1:] - means[0])])
    assert post.dropped == rows[name].isna().sum()


FORMS = ["pandas", "arrow", "arrow-backed", "parquet", "folder"]


@pytest.mark.parametrize("form", FORMS)
def test_categories_give_the_same_datasets(form, tmp_path):
    data = in_form(form, ROWS, tmp_path)
    for by in ("size", "arm", "dose", "stage", "serial", "code", ["size", "dose"]):
        assert_counts(jp.fit(jp.Poisson(), data, y="count", by=by), ROWS, by)
    labels = jp.fit(jp.Poisson(), data, y="count", by="size").labels
    assert plain(labels) == [["small"], ["medium"], ["large"], [None]]


@pytest.mark.parametrize("form", FORMS)
def test_categories_give_the_same_coding(form, tmp_path):
    data = in_form(form, ROWS, tmp_path)
    assert_coding(data, ROWS, "size", ["small", "medium", "large"])
    assert_coding(data, ROWS, "arm", ["control", "b", "a"])
    assert_coding(data, ROWS, "dose", [1, 2, 10])
    assert_coding(data, ROWS, "stage", [1, 2, 3])
    assert_coding(data, ROWS, "code", ["01", "02", "03", "10"])


def test_plain_text_in_parquet_is_read_as_in_any_file(tmp_path):
    pd.DataFrame({"g": ["10", " 2", "2"], "k": [1, 2, 3]}).to_parquet(tmp_path / "t.parquet")
    post = jp.fit(jp.Poisson(), tmp_path / "t.parquet", y="k", by="g")
    assert list(post.labels) == ["2", "10"]
    close(post.mean()["rate"], [5.5 / 2, 1.5])


@pytest.mark.parametrize("form", ["frame", "lazy", "string_view", "parquet", "partitioned"])
def test_polars_enums_categoricals_and_strings(form, tmp_path):
    if form == "string_view":
        pytest.importorskip("pyarrow", minversion="18")
    rows = ROWS.assign(arm=ROWS.arm.cat.reorder_categories(["a", "b", "control"]))
    frame = pl.from_pandas(rows.drop(columns=["dose", "stage", "serial"]))
    frame = frame.with_columns(pl.col("size").cast(pl.String).cast(pl.Enum(SIZES)))
    partition = "size" if form == "partitioned" else None
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=7, partition_by=partition)
    data = {"frame": frame, "lazy": frame.lazy(), "string_view": pa.table(frame)}.get(form, path)
    for by in ("size", "code", ["arm", "size"]):
        assert_counts(jp.fit(jp.Poisson(), data, y="count", by=by), rows, by)
    assert_coding(data, rows, "size", ["small", "medium", "large"])
    assert_coding(data, rows, "arm", ["a", "b", "control"])


def chunks(*dictionaries, ordered=False):
    indices = pa.array([0, None, 1], pa.int8())
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(indices, each, ordered=ordered) for each in dictionaries]
    )


@pytest.mark.parametrize("form", ["table", "dict", "arrays", "parquet"])
def test_chunks_with_different_dictionaries(form, tmp_path):
    columns = {
        "g": chunks(["mid", "high"], ["low", "mid"], ordered=True),
        "y": chunks([1, 20], [300, 4000]),
    }
    parquet.write_table(pa.table(columns), path := tmp_path / "t.parquet", row_group_size=3)
    data = {"table": pa.table(columns), "dict": columns, "parquet": path}.get(form)
    call = dict(y=columns["y"], by=columns["g"]) if data is None else dict(y="y", by="g")
    post = jp.fit(jp.Poisson(), data, **call, prior=jp.priors.Gamma(1, 1))
    assert plain(post.labels) == [["low"], ["mid"], ["high"], [None]]
    close(post.mean()["rate"], [301 / 2, 4002 / 3, 21 / 2, 1])
    assert list(post.dropped) == [0, 0, 0, 2]


def test_a_null_or_a_repeat_within_a_dictionary():
    table = pa.table({"g": chunks(["b", None], ["a", "a"]), "y": [1, 2, 3, 4, 5, 6]})
    post = jp.fit(jp.Poisson(), table, y="y", by="g")
    close(post.mean()["rate"], [10.5 / 2, 1.5, 10.5 / 3])


def test_an_encoded_outcome_is_a_number_in_a_formula():
    table = pa.table({"y": chunks([1.0, 2.0], [4.0, 9.0])})
    close(jp.fit(jp.LinearRegression(), table, formula="y ~ 1").mean()["beta"], [4])


def test_a_streamed_order_is_that_of_the_whole_file(tmp_path):
    for i, levels in enumerate([["mid", "high"], ["low", "mid"], ["mid", "top"]]):
        column = pd.Categorical(levels * 10, levels, ordered=True)
        pd.DataFrame({"g": column, "y": RANDOM.poisson(5 + i, 20)}).to_parquet(tmp_path / f"{i}.pq")
    call = dict(y="y", by="g", prior=jp.priors.Gamma(1, 1))
    post = jp.fit(jp.Poisson(), tmp_path, **call)
    rows = pd.concat(pd.read_parquet(part).astype({"g": str}) for part in tmp_path.iterdir())
    assert list(post.labels) == ["low", "mid", "high", "top"]
    close(post.log_evidence(), jp.fit(jp.Poisson(), rows, **call)[list(post.labels)].log_evidence())


@pytest.mark.parametrize("form", ["polars", "arrow", "pandas", "parquet"])
@pytest.mark.parametrize("kind", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_lists_as_outcomes_and_covariates(form, kind, tmp_path):
    x, y = RANDOM.normal(size=(40, 2)), RANDOM.normal(size=42)
    gap = [None, None] if form == "parquet" and kind == pl.Array else None  # for older Arrow
    lists = pl.Series([*x.tolist(), gap, [1.0, None]], dtype=kind)
    frame = pl.DataFrame({"x": lists, "y": y})
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=8)
    data = {"polars": frame, "arrow": frame.to_arrow(), "pandas": frame.to_pandas()}.get(form, path)
    post = jp.fit(jp.LinearRegression(), data, y="y", x="x")
    close(post.mean()["beta"], np.linalg.lstsq(np.c_[np.ones(40), x], y[:40])[0])
    post = jp.fit(jp.MultivariateNormal(), data, y="x")
    close(post.mean()["mu"], x.mean(axis=0))
    assert post.dropped == 2


def test_lists_of_unequal_length_are_refused(tmp_path):
    frame = pl.DataFrame({"y": [[1, 2]] * 40 + [[1, 2, 3]] * 40})
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=40)
    for data, place in ((frame, "position 40"), (path, "Row 41")):
        with pytest.raises(ValueError, match=f"{place}.*differs in length"):
            jp.fit(jp.Multinomial(), data, y="y")


def test_nulls_of_a_dictionary_stay_missing_in_a_table_or_a_list_of_columns():
    column = pa.chunked_array([pa.array([1, None, 30, 1]).dictionary_encode()])
    close(jp.fit(jp.Poisson(), y=[column, column]).mean()["rate"], 32.5 / 3)
    post = jp.fit(jp.LinearRegression(), y=[2, 5, 60, 2], x=pa.table({"x": column}), sigma=1)
    close(post.mean()["beta"], [0, 2], 0, 1e-9)
