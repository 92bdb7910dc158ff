"""A table on a terminal keeps every number whole, at any width."""

import os
import re
import sys

import pandas as pd
import pytest
from rich.cells import cell_len

from jaxpost.io.terminal import emit

pytestmark = pytest.mark.portability

NUMBERS = {f"column {k}": [3.1e-15 * (k + 1), -1.23456e100 * (k + 2)] for k in range(9)}
TABLE = pd.DataFrame(
    {
        "site": ["東京 north", "a/very/long/name/with/no/spaces/Beta(0.125,2.5e-07)/" * 2],
        "n": [1234567890, 5],
        **NUMBERS,
        "rate": ["4.25e+07 draws/s", "12.5%"],
        "status": ["OK", "INACCURATE"],
    }
)


@pytest.fixture
def shown(monkeypatch, capsys):
    def shown(table, width):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", str(width))
        emit(table, None)
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return shown


def test_no_width_breaks_a_number(shown):
    numbers = {f"{value:.6g}" for values in NUMBERS.values() for value in values}
    numbers |= {"1234567890", "4.25e+07", "12.5%"}
    for width in [*range(13, 45), *range(45, 300, 17)]:
        out = shown(TABLE, width)
        assert max(map(cell_len, out.splitlines())) <= width
        assert numbers <= set(out.split()), width
        assert min(out.count("0.125"), out.count("2.5e-07")) >= 2, width


def test_a_terminal_narrower_than_a_number_gets_none(shown):
    assert " ".join(shown(TABLE, 12).split()).startswith("This terminal is too narrow")


def test_each_block_names_its_rows_and_their_status(shown):
    blocks = shown(TABLE.assign(site=["north", "south"]), 80).strip().split("\n\n")
    assert len(blocks) > 1
    for block in blocks:
        assert re.search(r"^north .* OK *\nsouth .* INACCURATE$", block, re.M)


def test_a_summary_is_one_block_at_80_columns(shown):
    limits = dict.fromkeys(["mean", "sd", "median", "lower", "upper"], (-0.123456,))
    table = pd.DataFrame({"county": "Beltrami", "parameter": "sigma", **limits, "status": "OK"})
    assert len(shown(table, 80).strip().splitlines()) == 3


def test_a_stale_width_does_not_widen_the_table(shown, monkeypatch):
    monkeypatch.setattr(sys.stdout, "fileno", lambda: 1)
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((40, 24)))
    assert max(map(cell_len, shown(TABLE, 200).splitlines())) <= 40


def test_long_and_empty_tables(shown):
    out = shown([pd.DataFrame({"k": range(start, start + 150)}) for start in (0, 150)], 80)
    assert out.split()[2:202] == [str(k) for k in range(200)]
    assert "The first 200 of 300 rows" in out
    assert "rate" in shown(TABLE.head(0), 40)
