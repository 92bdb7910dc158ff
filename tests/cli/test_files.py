import datetime
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import jaxpost as jp
from jaxpost.io.writing import write_text

pytestmark = pytest.mark.portability

LABELS = ["007", "NA", "Zürich", "a, b", "007"]
VALUES = [1234.5, -0.25, np.nan, 3, 1e-7]
CLEAN = 'site,log y\n007,1234.5\nNA,-0.25\nZürich,\n"a, b",3\n007,1e-7\n'
EUROPEAN = "site;log y\n007;1234,5\nNA;-0,25\nZürich;\na, b;3\n007;1E-07\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="f.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return jp.File(path, **options).read(["log y"], ["site"])

    return read


def assert_clean(table):
    assert list(table["site"]) == LABELS
    np.testing.assert_array_equal(table["log y"], VALUES)


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Survey, 2026, by site\n\n" + EUROPEAN,
    "padded title": "Survey,\n,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n"),
    "header in another case": CLEAN.replace("site,log y", ' SITE , "Log  Y"'),
    "comma in a name": EUROPEAN.replace("\n", ";\n").replace("y;", "y;size, kg", 1),
    "rows end in a delimiter": CLEAN.replace("\n", ",\n").replace("y,", "y", 1),
    "name over two lines": CLEAN.replace("log y", '"log\ny"'),
    "space before a quote": CLEAN.replace("007,1e-7", ' "007", "1e-7"'),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "typeset minus, missing as text": CLEAN.replace("-0", "\u22120").replace("ch,", "ch,#N/A"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_text_as_people_save_it(read, name):
    assert_clean(read(VARIANTS[name]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_never_guessed(read, encoding):
    with pytest.raises(ValueError, match=f"not UTF-8 text.*{encoding}"):
        read(CLEAN.encode(encoding))
    assert_clean(read(None, encoding=encoding))


def test_compressed_and_piped(read, monkeypatch):
    assert_clean(read(gzip.compress(CLEAN.encode()), "f [1].csv.gz"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EUROPEAN.encode())))
    assert_clean(jp.File("-").read(["log y"], ["site"]))


def test_parquet(read, tmp_path):
    table = pa.table({"Site": LABELS, "log y": pa.array(VALUES, from_pandas=True)})
    parquet.write_table(table, tmp_path / "f.parquet")
    assert_clean(read(None, "f.parquet"))


def test_workbook(read, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes"])
    rows = [[a, None if b != b else b] for a, b in zip(LABELS, VALUES, strict=True)]
    sheet = book.create_sheet("Data")
    for row in [["Survey"], [], ["Site ", "log y"], *rows[:2], [], *rows[2:]]:
        sheet.append([None, *row])
    book.save(tmp_path / "f.xlsx")
    assert_clean(read(None, "f.xlsx"))

    other = book.create_sheet("More")
    for row in [["site", "log y"], [7, 1], [datetime.date(2026, 3, 1), 2]]:
        other.append(row)
    other.append([None, 3])
    other.merge_cells("A3:A4")
    sheet["C8"] = "three"
    book.save(tmp_path / "f.xlsx")
    assert list(read(None, "f.xlsx", sheet="More")["site"]) == ["7", "2026-03-01", "2026-03-01"]
    with pytest.raises(ValueError, match="name one sheet"):
        read(None, "f.xlsx")
    with pytest.raises(ValueError, match="Row 8, column 'log y': 'three'"):
        read(None, "f.xlsx", sheet="Data")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Title\n\nsite,log y\n\n"a\nb",1\nb,<2\n', "Row 7, column 'log y': '<2' is not a number"),
        ('site,log y\na,"1,234"\n', "Row 2, column 'log y': '1,234' could be a fraction"),
        ("site;log y\na;12\na;1.234\n", "Row 3, column 'log y': '1.234' could be a fraction"),
        ("site;log y\na;1,5\na;2.5\n", "Row 3, column 'log y': '2.5' is not a number"),
        ("site,log y\na,1\nb,2,5\n", "Row 3 has 3 fields"),
        ("site,log y\na,1,\nb,2,5\n", "Row 3 has 3 fields"),
        ("site,log y\na,1\n\nSource: us\n", "Row 4 has 1 field"),
        ('site,log y,note\na,1,"5 inch\nb,2,\nc,3,\n', "Row 2 has a quotation mark"),
        ("site,log y\na,1\nb,2\nTotal,3\n,\n", "Row 4 holds the total"),
        ("site;log y\na;1,500\na;2.5\n", "Row 3, column 'log y': '2.5' is not a number"),
        ("site,logy\na,1\n", "Did you mean 'logy'"),
        ("site,Log y,LOG Y\na,1,2\n", "more than one column"),
        ("site,log y\n,\n", "no rows"),
        ("\n\n", "empty"),
    ],
)
def test_what_is_unclear_is_named_with_its_place(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_last_row_is_kept_unless_it_is_named_as_a_total(read):
    assert list(read("site,log y\na,1\nb,2\nSumter,3\n")["log y"]) == [1, 2, 3]


def test_numbers_in_a_workbook_have_no_decimal_mark(read, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["site", "log y"], [], ["a", "1,5"], [0.5, 1.234], ["c", -2.5e-20]]:
        book.active.append(row)
    book.active.merge_cells("B1:B2")
    book.save(tmp_path / "f.xlsx")
    table = read(None, "f.xlsx")
    assert (list(table["log y"]), table["site"][1]) == ([1.5, 1.234, -2.5e-20], "0.5")


def test_the_decimal_mark_can_be_named(read):
    for mark, value in ((",", 1.234), (".", 1234)):
        assert read('site,log y\na,"1,234"\n', decimal=mark)["log y"] == [value]


@pytest.mark.parametrize("name", ["f.xlsx", "f.parquet"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(ValueError, match="that can be read"):
        read(CLEAN, name)


@given(
    st.lists(st.text("a =+-@,;\"'\t\r\n7é", min_size=1), min_size=1, max_size=5),
    st.floats(allow_nan=False),
)
def test_what_is_written_reads_back_and_no_label_is_a_formula(labels, number):
    stream = io.BytesIO()
    write_text([pd.DataFrame({"label": labels, "number": number})], stream)
    stream.seek(0)
    back = pd.read_csv(stream, dtype=str, na_filter=False)
    assert list(map(float, back.number)) == [number] * len(labels)
    for label, written in zip(labels, back.label, strict=True):
        assert written in (label, f"'{label}")
        assert written.lstrip()[:1] not in tuple("=+-@") or written[1:].isdigit()


def test_an_output_never_replaces_its_input(tmp_path):
    (path := tmp_path / "f.csv").write_text(CLEAN, "utf-8")
    (link := tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(ValueError, match="is an input"):
        jp.fit(jp.Normal(), path, y="log y").save(link)
    assert path.read_text("utf-8") == CLEAN
