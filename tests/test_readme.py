import re
import runpy
from pathlib import Path

from tests.support.checks import close

ROOT = Path(__file__).resolve().parents[1]


def test_readme_example_runs():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S):
        exec(block, names)
    close(names["post"].mean()["mu"], names["y"].mean(axis=1))


def test_demo_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "many_datasets.py"))
    assert "10,000 OK" in capsys.readouterr().out
