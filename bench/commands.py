"""Each command as a whole process, beside importing JAX and pandas or beside a pandas script."""

import compileall
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

import jaxpost
from bench.harness import MILLION, Contest, relative_gap, row
from jaxpost.benchmark import workloads

_FOLDER = tempfile.TemporaryDirectory()
_AB = "rows.csv --model binomial --y wins --trials visits --by test --decision p>0.2"
_SCRIPT = """
import sys, numpy as np, pandas as pd
from scipy import special
found = pd.read_csv("rows.csv", engine="pyarrow").groupby("g").y.agg(["count", "mean", "std"])
n, mean, sd = found.to_numpy().T
t, levels = special.stdtrit(n - 1, 0.975) * sd / n**0.5, np.array([[0.025], [0.5], [0.975]])
sigma = sd * np.sqrt((n - 1) / 2 / special.gammainccinv((n - 1) / 2, levels))
found.assign(lower=mean - t, upper=mean + t, a=sigma[0], b=sigma[1], c=sigma[2]).to_csv(sys.stdout)
"""


def _python(*arguments: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=_FOLDER.name, capture_output=True, check=True
    ).stdout.decode()


def _beside_imports(line: str, table: pd.DataFrame | None = None) -> Contest:
    """The goal is at most three times as long. The tests check the answers."""
    compileall.compile_dir(
        Path(jaxpost.__file__).parent, quiet=1
    )  # as pip does, and the peers have
    if table is not None:
        table.to_csv(Path(_FOLDER.name, "rows.csv"), index=False)
    return Contest(
        lambda: _python("-m", "jaxpost", *line.split()),
        lambda: _python("-c", "import jax, pandas"),
        lambda *_: 0,
    )


def _normal_rows(random: Generator, count: int) -> pd.DataFrame:
    labels = np.array([f"site {i}" for i in range(max(1, count // 100))])
    return pd.DataFrame(
        {"g": random.choice(labels, count), "y": random.normal(5, 2, count).round(4)}
    )


def _tests(random: Generator, count: int) -> pd.DataFrame:
    wins, visits = workloads.experiments(random, count)
    return pd.DataFrame({"test": np.arange(count), "wins": wins, "visits": visits})


@row(1000, goal=1 / 3, in_process=False)
def first_call(random: Generator, count: int) -> Contest:
    """`jaxpost fit` with the normal model; the size is rows."""
    return _beside_imports("fit rows.csv --model normal --y y --by g", _normal_rows(random, count))


@row(10 * MILLION, in_process=False)
def fit_command(random: Generator, count: int) -> Contest:
    """The same with text labels, beside pandas with Arrow's reader, then SciPy."""

    def upper(output: str) -> np.ndarray:
        return pd.read_csv(io.StringIO(output)).groupby("g").upper.first().to_numpy()

    return Contest(
        first_call(random, count).ours,
        lambda: _python("-c", _SCRIPT),
        lambda ours, theirs: relative_gap(upper(ours), upper(theirs)),
    )


@row(1000, goal=1 / 3, in_process=False)
def sweep_command(random: Generator, count: int) -> Contest:
    """A ranking under three priors."""
    line = f"sweep {_AB} --prior Beta([1,2,4],8)"
    return _beside_imports(line, _tests(random, count))


@row(1000, goal=1 / 3, in_process=False)
def tipping_command(random: Generator, count: int) -> Contest:
    """Over the strength of a sceptical prior."""
    line = f"tipping {_AB} --prior Beta(0.2*m,0.8*m) --over m=0.5:500"
    return _beside_imports(line, _tests(random, count))


@row(1000, goal=1 / 3, in_process=False)
def coverage_command(_: Generator, count: int) -> Contest:
    """Binomial intervals; the size is true values."""
    return _beside_imports(f"coverage --model binomial --trials 20 --truth p=0.01:0.99:{count}")


@row(1000, goal=1 / 3, in_process=False)
def prior_command(_: Generator, count: int) -> Contest:
    """The gamma model's information and prior; the size is points."""
    return _beside_imports(f"prior --model gamma --at shape=0.1:100:{count}:log --at rate=1")
