import re
import runpy
from pathlib import Path

from tests.support.checks import close

ROOT = Path(__file__).resolve().parents[1]


def run_blocks(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        exec(block, names)
    return names


def test_readme_example_runs():
    names = run_blocks("README.md")
    close(names["post"].mean()["mu"], names["y"].mean(axis=1))


def test_demo_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "many_datasets.py"))
    assert "10,000 OK" in capsys.readouterr().out


def test_worked_study_runs_from_a_csv_to_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trials.csv").write_text("site,wins,visits\nnorth,12,30\nsouth,90,200\n")
    names = run_blocks("docs/studies.md")
    close(names["flips"]["at"], 19.4679, 1e-5)
    assert Path("flips.png").stat().st_size > 1000
