"""`update` finds a label again, however a file and a table spell it."""

import decimal

import numpy as np
import pandas as pd
import pytest

import jaxpost as jp
from tests.support.checks import close

DAYS = pd.date_range("2020-01-12", periods=3)
BIG = 2**60


class Text(list):
    """The cells of a CSV file."""


# Three labels in two spellings. The first rows have the first two, and the new rows the last two.
SPELLINGS = {
    "dates": (Text(["2020-01-12", "2020-01-13", "2020-01-14"]), DAYS),
    "date objects": (Text(["2020-01-12 00:00:00", "2020/1/13", "14 Jan 2020"]), DAYS.date),
    "day first": (Text(["12/01/2020", "13/01/2020", "14/01/2020"]), DAYS),
    "dates and timestamps": (DAYS.date, DAYS),
    "units": (DAYS.as_unit("s"), DAYS.as_unit("ns")),
    "times": (Text(f"2020-01-{d}T06:30" for d in DAYS.day), DAYS + pd.Timedelta("390min")),
    "zones": (Text(f"2020-01-{d} 01:00+01:00" for d in DAYS.day), DAYS.tz_localize("UTC")),
    "two files": (Text(map(str, DAYS)), Text(map(str, DAYS.date))),
    "months": (
        Text(["2020-01", "2020-02", "2020-03"]),
        pd.period_range("2020-01", "2020-03", freq="M"),
    ),
    "durations": (Text(["00:01:00", "00:02:00", "00:03:00"]), pd.to_timedelta([1, 2, 3], "min")),
    "booleans": (Text(["false", "TRUE", ""]), [False, True, None]),
    "answers": (Text(["no", "Yes", ""]), pd.array([False, True, None])),
    "booleans and numbers": ([0, 1, None], [False, True, None]),
    "floats": (Text(["1.0", "1.50", "2e0"]), [1, 1.5, 2]),
    "decimal commas": (Text(["1,0", "1,50", "2"]), [1, 1.5, 2]),
    "float32": (Text(["0.1", "0.2", "0.3"]), np.float32([0.1, 0.2, 0.3])),
    "decimals": ([decimal.Decimal(f"0.{d}0") for d in "123"], [0.1, 0.2, 0.3]),
    "leading zeros": (Text(["001", "007", "010"]), [1, 7, 10]),
    "large integers": (Text(str(BIG + i) for i in range(3)), [BIG + i for i in range(3)]),
    "missing number": (Text(["1", "NA", "3"]), [1, np.nan, 3]),
    "padding": (Text(["a", " b", "c"]), ["a ", "b\t", " c"]),
    "blank": (Text(["a", "", "c"]), ["a", " ", "c"]),
    "accents": (Text(["a", "é", "ü"]), ["a", "e\u0301", "u\u0308"]),
    "integer categories": (Text(["01", "02", "03"]), pd.Categorical([1, 2, 3], ordered=True)),
}


@pytest.fixture
def table(tmp_path):
    def table(labels, y, rows=slice(None), **more):
        frame = pd.DataFrame({"g": labels[rows], "y": y, **more})
        if not isinstance(labels, Text):
            return frame
        frame.to_csv(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv", index=False)
        return path

    return table


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("by", ["g", ["h", "g"]])
def test_one_label_is_one_dataset(table, name, order, by):
    first, second = SPELLINGS[name][::order]
    post = jp.fit(jp.Poisson(), table(first, [1, 10], slice(2), h=5), y="y", by=by)
    post = post.update(table(second, [100, 1000], slice(1, 3), h=5))
    close(np.sort(post.mean()["rate"]), [1.5, 55.25, 1000.5])
    post = post.update(table(second, [0, 0, 0], h=5))
    close(np.sort(post.mean()["rate"]), [1.5 / 2, 110.5 / 3, 1000.5 / 2])


@pytest.mark.parametrize("order", [1, -1])
def test_either_spelling_selects_a_dataset(table, order):
    for name in ("dates", "floats", "leading zeros", "accents"):
        first, second = SPELLINGS[name][::order]
        post = jp.fit(jp.Poisson(), table(first, [1, 2, 3]), y="y", by="g")
        post = post.update(table(second, [1, 2, 3]))
        close([post[labels[1]].mean()["rate"] for labels in (first, second)], [2.25, 2.25])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (Text(["007", "7"]), [7, 8], "'007' and '7' are two labels"),
        (Text(["1.1", "1.10"]), [1.1, 2], "two labels"),
        (Text(["a", "b"]), ["a", "a "], "two labels"),
        (Text(["007", "1"]), Text(["7", "1"]), "one number or two codes"),
        (Text(["01/02/2020", "02/02/2020"]), DAYS[:2], "'01/02/2020' does not plainly name one"),
        (Text(["01/02/2020", "01/03/2020"]), Text(map(str, DAYS[:2])), "does not plainly"),
        (Text(["1,500", "2"]), [1500, 2], "may or may not mean 1500"),
        (Text(["5%", "6%"]), [0.05, 0.06], "may or may not mean"),
        (Text(["0.3", "1"]), [0.1 + 0.2, 1], "last digits"),
        (Text(["NA", "US"]), [None, "US"], "missing one"),
        (Text(["WAHR", "FALSCH"]), [True, False], "booleans"),
        (DAYS[:2], DAYS[:2].tz_localize("UTC"), "time zone"),
        (DAYS[:2], [20200112, 20200113], "dates"),
        ([BIG + 1, 1], [float(BIG), 2], "rounded"),
    ],
)
def test_what_is_unclear_is_refused(table, one, other, cause, order):
    first, second = (table(labels, [1, 2]) for labels in (one, other)[::order])
    post = jp.fit(jp.Poisson(), first, y="y", by="g")
    with pytest.raises(ValueError, match=f"labels in 'g' cannot be matched.*{cause}"):
        post.update(second)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("one", "other", "means"),
    [
        (Text(["007", "7"]), Text(["7", "x"]), [1.5, 6.25, 20.5]),
        (Text(["007", "7"]), ["7", "x"], [1.5, 6.25, 20.5]),
        (Text(["007", "7"]), [1, 2], [1.5, 2.5, 10.5, 20.5]),
        (Text(["other", "1"]), [1, 2], [1.5, 6.25, 20.5]),
        (Text(["a", "b"]), ["A", "B"], [1.5, 2.5, 10.5, 20.5]),
        (Text(["a", "b"]), ["c", "c "], [1.5, 2.5, 10.5, 20.5]),
        (["a", "b"], ["a ", "c"], [1.5, 2.5, 10.5, 20.5]),
        ([BIG, BIG + 1], [0.5, np.nan], [1.5, 2.5, 10.5, 20.5]),
        (DAYS.date[:2], DAYS[:2] + pd.Timedelta("1h"), [1.5, 2.5, 10.5, 20.5]),
    ],
)
def test_distinct_labels_stay_apart(table, one, other, means, order):
    first, second = (table(one, [1, 2]), table(other, [10, 20]))[::order]
    post = jp.fit(jp.Poisson(), first, y="y", by="g").update(second)
    close(np.sort(post.mean()["rate"]), means)


def test_an_update_keeps_the_first_type_and_order(table):
    sizes = pd.Categorical(["small", "large"], ["small", "medium", "large"], ordered=True)
    post = jp.fit(jp.Poisson(), table(sizes, [1, 2]), y="y", by="g")
    post = post.update(table(Text(["huge", "medium"]), [3, 4]))
    assert list(post.labels) == ["small", "medium", "large", "huge"]

    prior = jp.priors.Gamma([1, 2, 3], 1)
    post = jp.fit(jp.Poisson(), table(DAYS, [1, 2, 3]), y="y", by="g", prior=prior)
    post = post.update(table(Text(["2020-01-13"]), [5]))
    assert post.labels.equals(DAYS)
    close(post.mean()["rate"], [1, 3, 3])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "name", ["dates", "date objects", "booleans", "floats", "leading zeros", "padding", "accents"]
)
def test_new_rows_have_the_levels_of_a_formula(table, name, order):
    first, second = SPELLINGS[name][::order]
    twice = type(first)([*first[:2]] * 2) if isinstance(first, list) else [*first[:2]] * 2
    post = jp.fit(jp.LinearRegression(), table(twice, [1, 10, 2, 20]), formula="y ~ 0 + C(g)")
    post = post.update(table(second, [3, 30], slice(2)))
    close(np.sort(post.mean()["beta"]), [2, 20])


def test_dates_that_mean_other_days_in_the_two_tables_are_refused(tmp_path):
    (first := tmp_path / "first.csv").write_text("g,y\n31/01/2020,1\n01/02/2020,2\n")
    (second := tmp_path / "second.csv").write_text("g,y\n01/31/2020,1\n01/02/2020,200\n")
    with pytest.raises(ValueError, match="the day of a date first"):
        jp.fit(jp.Poisson(), first, y="y", by="g").update(second)
    with pytest.raises(ValueError, match="cannot be matched"):
        jp.fit(jp.Poisson(), {"g": [20200131], "y": [1]}, y="y", by="g").update(first)
