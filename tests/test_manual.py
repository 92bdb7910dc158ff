"""Every example in the README, the manual and examples/ runs, among the sample files."""

import re
import runpy
import shlex
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pandas as pd
import pytest

import jaxpost as jp
from jaxpost.benchmark import running
from jaxpost.cli.main import main
from tests.support.checks import close

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def _sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.distributed, "initialize", lambda: None)  # there is no cluster here
    monkeypatch.setattr(running, "in_fresh_process", lambda function, *given: function(*given))
    runpy.run_path(str(ROOT / "examples/sample_files.py"))
    yield
    plt.close("all")


def run_commands(text):
    for line in text.replace("\\\n", "").splitlines():
        if line.startswith("jaxpost "):
            with pytest.raises(SystemExit) as stopped:
                main(shlex.split(line, comments=True)[1:])
            assert stopped.value.code == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__", "jp": jp}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "sh":
            run_commands(block)
        elif saved_as := re.match(r"# (\w+\.py)\n", block):
            Path(saved_as[1]).write_text(block, "utf-8")
        else:
            exec(block, names)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    if page.stem == "studies":
        close(names["flips"]["at"], 19.4679, 1e-5)
    if page.stem == "api":
        assert [name for name in jp.__all__ if not re.search(rf"`(jp\.)?{name}\b", text)] == []


def test_demo(capsys):
    runpy.run_path(str(ROOT / "examples/many_datasets.py"))
    assert "10,000 OK" in capsys.readouterr().out


def test_b10_life():
    runpy.run_path(str(ROOT / "examples/b10_life.py"))
    table = pd.read_csv("b10.csv", dtype={"lot": str})
    assert (table.lot[7], len(table), set(table.status)) == ("007", 200, {"OK"})
    assert Path("b10.png").stat().st_size > 1000


def test_ab_tipping():
    run_commands((ROOT / "examples/ab_tipping.sh").read_text())
    flips = pd.read_csv("flips.csv")
    assert len(flips) > 50
    assert flips["at"].between(1, 10_000).all()
    assert Path("flips.png").stat().st_size > 1000


def test_jeffreys_coverage():
    runpy.run_path(str(ROOT / "examples/jeffreys_coverage.py"))
    table = pd.read_csv("coverage.csv")
    assert len(table) == 8
    assert table.coverage.between(0.9, 0.97).all()
    assert Path("coverage.png").stat().st_size > 1000
