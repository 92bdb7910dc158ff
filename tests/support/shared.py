"""Real data and reference values, read in place from a `shared` folder beside the checkout."""

import json
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared"


def path(relative):
    if not (ROOT / relative).exists():
        # Beside a folder that is there, a missing file is a mistake that a skip would hide.
        assert not ROOT.exists(), f"shared/{relative} is missing"
        pytest.skip(f"there is no shared/{relative} beside this checkout")
    return ROOT / relative


def table(name):
    return pd.read_csv(path(f"data/{name}.csv"))


def reference(name):
    return json.loads(path(f"reference/{name}.json").read_text())


def posterior_case(name):
    return next(case for case in reference("posteriors")["cases"] if case["id"] == name)
