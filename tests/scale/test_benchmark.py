import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from jaxpost.benchmark import running
from jaxpost.benchmark.workloads import WORKLOADS
from jaxpost.cli.main import main


def spoilt(leaf):
    if isinstance(leaf, pd.DataFrame):
        return leaf.assign(upper=leaf.upper * 1.05)
    return np.asarray(leaf) * 1.05


@pytest.mark.parametrize("name", [n for n in WORKLOADS if n != "custom-giant-group"])
def test_a_workload_passes_its_oracle_and_a_wrong_answer_does_not(name):
    workload = WORKLOADS[name]
    job = workload.job(seed=1, size=12)
    found = job.run()
    assert job.error(found) <= workload.tolerance < job.error(jax.tree.map(spoilt, found))


def test_bench_writes_a_record_that_compare_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, capsys.readouterr().out

    monkeypatch.setattr(running, "in_fresh_process", lambda function, *given: function(*given))
    line = "bench --quick --workload draws --size 12 --device cpu:0 -o"
    assert run(f"{line} a.json")[0] == 0
    record = json.loads(Path("a.json").read_text())
    assert record["versions"]["jax"] == jax.__version__
    assert [row["dtype"] for row in record["results"]] == ["float64", "float32"]
    assert all(row["rate"] == 12_000 / row["steady_s"] for row in record["results"])

    monkeypatch.setattr("jaxpost.benchmark.oracles.of_normal_draws", lambda *_: np.inf)
    assert run(f"{line} wrong.json")[0] == 3
    assert run("bench compare a.json a.json")[1].count(",1,right") == 2
    assert Path("a-vs-a.png").stat().st_size > 1000
    assert run("bench compare a.json wrong.json")[1].count(",,WRONG") == 2
    assert run("bench compare a.json a-vs-a.png")[0] == 2
