import datetime
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import jaxpost as jp
from jaxpost.data import streaming
from tests.support.checks import close

pytestmark = pytest.mark.portability

ROWS = pd.DataFrame(
    {
        "year": [9, 10] * 12,
        "site": ["007", "7", "a/b =é"] * 8,
        "day": [datetime.date(2020, 1, d) for d in (1, 2, 3, 4)] * 6,
        "dose": [0.5, 1.0, 1.0, 10.0] * 6,
        "flag": [True, True, False] * 8,
        "time": pd.to_datetime(["2020-01-01 06:30", "2020-01-02 00:00"] * 12),
        "y": np.arange(24),
    }
)


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path, store_schema=False)


@pytest.mark.parametrize("name", ["rows", "rows.parquet"])
@pytest.mark.parametrize("by", [["year", "site"], ["day", "flag"], ["dose", "time"]])
def test_partitions_are_columns(tmp_path, monkeypatch, name, by):
    monkeypatch.setattr(streaming, "PIECE_VALUES", 9)
    parquet.write_to_dataset(pa.Table.from_pandas(ROWS), folder := tmp_path / name, by)
    post = jp.fit(jp.Poisson(), folder, y="y", by=by)
    groups = ROWS.groupby(by).y
    assert isinstance(post._problem.parts[0], streaming.StreamedPart)
    assert list(post.labels) == list(groups.sum().index)
    close(post.mean()["rate"], (groups.sum() + 0.5) / groups.size())


def test_a_folder_as_spark_writes_it(tmp_path):
    write(tmp_path / "k=007/part-0.snappy.parquet", y=[1, 2])
    write(tmp_path / "k=7/part-0.snappy.parquet", y=[3.5], z=[1])
    write(tmp_path / "k=7/part-1.snappy.parquet", y=pa.array([], pa.int32()))
    write(tmp_path / "k=__HIVE_DEFAULT_PARTITION__/000000_0", y=[None])
    write(tmp_path / "_temporary/0/part-0.parquet", y=[99])
    for name in ("_SUCCESS", "._SUCCESS.crc", "k=7/.part-0.snappy.parquet.crc"):
        (tmp_path / name).write_text("x")
    table = pd.DataFrame(jp.File(tmp_path).read(["y", "z"], ["k"]))
    np.testing.assert_array_equal(table.y, [1, 2, 3.5, np.nan])
    np.testing.assert_array_equal(table.z, [np.nan, np.nan, 1, np.nan])
    assert list(table.k.dropna()) == ["007", "007", "7"]
    assert jp.File(tmp_path).read(labels=["k"])["k"].isna().tolist() == [False] * 3 + [True]


def test_parts_come_in_the_order_of_their_numbers(tmp_path):
    for i in range(12):
        write(tmp_path / f"part.{i}.parquet", y=[i])
    assert list(jp.File(tmp_path).read(["y"])["y"]) == list(range(12))


def test_the_stamp_follows_every_part(tmp_path):
    for name in ("k=1/a.parquet", "k=2/a.parquet"):
        write(tmp_path / name, y=[1])
    file = jp.File(tmp_path)
    stamps = [file.stamp]
    (tmp_path / "_SUCCESS").touch()
    assert file.stamp == stamps[0]
    for change in (
        lambda: os.utime(tmp_path / "k=1/a.parquet", (0, 0)),
        lambda: (tmp_path / "k=2").rename(tmp_path / "k=3"),
        lambda: write(tmp_path / "k=1/b.parquet", y=[1]),
        lambda: (tmp_path / "k=1/a.parquet").unlink(),
    ):
        change()
        stamps.append(file.stamp)
    assert len(set(stamps)) == 5


def test_an_output_never_joins_its_input(tmp_path):
    write(part := tmp_path / "rows/k=1/a.parquet", y=[1, 2])
    (tmp_path / "link").symlink_to(tmp_path / "rows")
    post = jp.fit(jp.Poisson(), tmp_path / "rows", y="y")
    for path in (part, tmp_path / "rows/out.csv", tmp_path / "link/k=1/out.parquet"):
        with pytest.raises(ValueError, match="inside an input"):
            post.save(path)
    post.save(tmp_path / "rows.csv")
    close(pd.read_csv(tmp_path / "rows.csv")["mean"], [1.75])


@pytest.mark.parametrize(
    ("name", "message"),
    [("more.csv", r"more\.csv is not a Parquet file"), ("_delta_log", "Delta Lake")],
)
def test_what_else_a_folder_holds_is_named(tmp_path, name, message):
    with pytest.raises(ValueError, match="no Parquet files"):
        jp.File(tmp_path).read(["y"])
    write(tmp_path / "a.parquet", y=[1])
    (tmp_path / name).write_text("y\n1\n")
    with pytest.raises(ValueError, match=message):
        jp.File(tmp_path).read(["y"])


def test_parts_that_disagree_on_a_type(tmp_path):
    write(tmp_path / "a.parquet", g=[1])
    write(tmp_path / "b.parquet", g=["1"])
    with pytest.raises(ValueError, match="'g' differs in type"):
        jp.File(tmp_path).read(labels=["g"])


def test_parts_as_a_script_writes_them(tmp_path):
    for dose, counts in ((1e-5, [1, 2]), (0.1, [7]), (2.0, [])):
        (part := tmp_path / f"dose={dose}").mkdir()
        rows = pd.DataFrame({"g": ["a"] * len(counts), "k": counts})
        rows.to_parquet(part / "0.parquet")
    post = jp.fit(jp.Poisson(), tmp_path, y="k", by=["dose", "g"])
    assert list(post.labels) == [(1e-5, "a"), (0.1, "a")]
    pd.DataFrame({"g": ["b"], "K": [3]}).to_parquet(part / "1.parquet")
    with pytest.raises(ValueError, match="spell one column 'k' and 'K'"):
        jp.fit(jp.Poisson(), tmp_path, y="k", by="g")
