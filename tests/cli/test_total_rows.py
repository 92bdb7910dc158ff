import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxpost as jp
from jaxpost.io import formats
from jaxpost.io.header import Wanted

pytestmark = pytest.mark.portability

# Rows are split by bars, below the header g,y; then the row that is named in the refusal.
TOTALS = {
    "a note below": ("a,3|b,4|Total,7|Source: a survey,", 4),
    "a mean below": ("a,3|b,4|TOTAL:,7|Mean,3.5", 4),
    "blank rows": ("a,3|,|b,4|,| Total ,7", 6),
    "marks around it": ("a,3|b,4|** Total **,7|c,1", 4),
    "in brackets": ("a,3|b,4|X (TOTAL),7|c,1", 4),
    "one term": ("a,3|Total,3|Note,", 3),
    "rounded": ("a,3.33|b,3.33|c,3.33|Sum,9.995|Note,", 5),
    "negative terms": ("a,-3|b,|c,5|Total,2|d,1", 5),
    "subtotals": ("a,3|b,4|Total,7|c,1|d,2|Total,3|Grand Total,10", 4),
    "a subtotal of one": ("a,3|Subtotal,3|c,1|d,2|Subtotal,3", 3),
    "subtotals by name": ("a,3|b,4|East Total,7|c,1|d,2|West Total,3|e,9", 4),
    "subtotals first": ("Total East,7|a,3|b,4|Total West,3|c,1|d,2", 2),
    "subtotals together": ("a,3|c,1|b,4|d,2|Total East,7|Total West,3", 6),
    "subtotals with no name": ("a,3|b,4|,7|c,1|d,2|,3|Grand total,10", 8),
    "at the top": ("Total,12|a,3|b,4|c,5", 2),
    "at the top and in groups": ("Total,10|Subtotal,7|a,3|b,4|Subtotal,3|c,1|d,2", 3),
    "sorted among the others": ("Ohio,3|Texas,4|Total,12|Utah,5", 4),
    "all, sorted": ("Alabama,3|Alaska,4|All,14|Ohio,5|Utah,2", 4),
    "all": ("All regions,7|a,3|b,4", 2),
    "shares that round": ("a,33.3|b,33.3|c,33.3|Total,100", 5),
    "after a shop": ("a,3|Total Wine,10|b,4|Total,17|Note,", 5),
    "after shops": ("Total Wine,1|a,3|Total Wine,9|b,4|Total Wine,5|Total 2020,22", 7),
}
SUBTOTALS_OF_SOME_GROUPS = {
    "one group's": ("East,11|East,23|West,37|West,41|West Total,78|North,5", 6),
    "groups of one have none": ("A,7|E,11|E,23|E Total,34|N,5|W,37|W,41|W Total,78", 5),
    "a group that is scattered": ("E,11|W,23|E,37|W,41|N,7|Total E,48", 7),
}
DATA = [
    "a,3|b,4|Total Wine,8|c,1",
    "All,5|a,3|b,4",
    "a,600|b,400|All,1001",
    "a,5|Total Wine,5",
    "a,3|b,5|Total,4",
    "Abbey,1|Acorn,2|All Saints,3|Brook,4|Cedar,1",
    "BP,3|Esso,2|Shell,4|Total,5|Texaco,1",
    "a,1|b,1|Total Wine,2|a,2|b,1|Total Wine,3|a,1|b,3|Total Wine,1",
    "a,0|b,0|Total,0",
    "a,3|b,4|Allen,7|Totally,14|Summer,28",
    "a,1|b,2|All,3|a,4|b,5|All,2|a,3|b,3|All,1",
]


@pytest.fixture(params=["whole", "streamed", "workbook"])
def read(request, tmp_path, monkeypatch):
    def read(rows):
        lines = ["g,y", *rows.split("|")]
        (path := tmp_path / "f.csv").write_text("\n".join(lines) + "\n")
        if request.param == "streamed":
            monkeypatch.setattr(formats, "_BLOCK_BYTES", 20)
        if request.param == "workbook":
            book = openpyxl.Workbook()
            book.active.append(["g", "y"])
            for label, value in (line.split(",") for line in lines[1:]):
                book.active.append([label, float(value) if value else None])
            book.save(path := tmp_path / "f.xlsx")
        pieces = jp.File(path).pieces(Wanted(["y"]), 1 if request.param == "streamed" else np.inf)
        return np.concatenate([piece["y"] for piece in pieces])

    return read


@pytest.mark.parametrize("name", TOTALS)
def test_a_total_is_refused_wherever_it_stands(read, name):
    rows, number = TOTALS[name]
    with pytest.raises(ValueError, match=f"Row {number} holds the total"):
        read(rows)


@pytest.mark.parametrize("name", SUBTOTALS_OF_SOME_GROUPS)
@pytest.mark.parametrize("read", ["whole", "workbook"], indirect=True)
def test_a_subtotal_that_names_its_group_is_refused(read, name):
    rows, number = SUBTOTALS_OF_SOME_GROUPS[name]
    with pytest.raises(ValueError, match=f"Row {number} holds the total"):
        read(rows)


@pytest.mark.parametrize("rows", DATA)
def test_a_real_label_is_data(read, rows):
    assert list(read(rows)) == [float(row.split(",")[1]) for row in rows.split("|")]


@pytest.mark.parametrize("label", ["All", "Total Wine", "Total"])
@pytest.mark.parametrize("law", ["poisson", "binomial"])
def test_sums_by_chance_in_a_long_file_are_data(tmp_path, label, law):
    random = np.random.default_rng(0)
    y = random.poisson(1, 30_000) if law == "poisson" else random.binomial(1, 0.9, 30_000)
    for labels in (["a", label], ["a", "b", label]):
        rows = pd.DataFrame({"g": np.resize(labels, len(y)), "y": y})
        rows.to_csv(path := tmp_path / "f.csv", index=False)
        np.testing.assert_array_equal(jp.File(path).read(["y"])["y"], y)


def test_a_column_that_always_says_total_hides_no_other(tmp_path):
    (path := tmp_path / "f.csv").write_text("sex,g,y\nTotal,a,1\nTotal,b,2\nTotal,c,3\n")
    assert list(jp.File(path).read(["y"])["y"]) == [1, 2, 3]
    path.write_text(path.read_text() + "Total,All,6\nTotal,unknown,\n")
    with pytest.raises(ValueError, match="Row 5 holds the total"):
        jp.File(path).read(["y"])


def test_the_total_of_one_year_among_several(tmp_path):
    rows = "g,year,y|a,2021,11|a,2022,23|b,2021,37|b,2022,41|Total,2021,48"
    (path := tmp_path / "f.csv").write_text(rows.replace("|", "\n"))
    with pytest.raises(ValueError, match="Row 6 holds the total"):
        jp.File(path).read(["y"])


@pytest.mark.parametrize("kind", [str, "category"])
def test_a_total_in_parquet(tmp_path, kind):
    rows = pd.DataFrame({"g": ["Total", "a", None, "b"], "y": [9, 3, 2, 4]})
    rows.astype({"g": kind}).to_parquet(path := tmp_path / "f.parquet")
    with pytest.raises(ValueError, match="Row 1 holds the total of the rows below"):
        jp.File(path).read(["y"], ["g"])
