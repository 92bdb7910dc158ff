"""One cheap use of each dependency that no other test on the oldest versions reaches."""

import pickle
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxpost as jp
from jaxpost.batch import progress
from jaxpost.benchmark.meters import watched
from jaxpost.inference.diagnostics import modes
from tests.support.checks import close

pytestmark = pytest.mark.portability

TABLE = pd.DataFrame({"g": list("aaabbb"), "y": [1.0, 2, 3, 5, 6, 10]})


def test_a_formula_on_an_arrow_table_survives_a_pickle():
    post = jp.fit(jp.LinearRegression(), pa.Table.from_pandas(TABLE), formula="y ~ C(g)")
    close(pickle.loads(pickle.dumps(post)).mean()["beta"], [2, 5])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_each_kind_of_table_is_written_and_read(suffix, tmp_path):
    jp.fit(jp.Poisson(), TABLE, y="y", by="g").save(path := tmp_path / f"summary.{suffix}")
    close(jp.File(path).read(["mean"])["mean"], [6.5 / 3, 21.5 / 3])


def test_resident_memory_is_measured():
    _, array, rise = watched(lambda: np.ones(2**26, np.uint8))
    assert rise > array.nbytes / 2


def test_blackjax_samples_from_the_mode_that_optax_finds(monkeypatch):
    @jp.model(support=jp.positive, rate=jp.positive)
    def waiting(y, rate):
        return jnp.log(rate) - rate * y

    monkeypatch.setattr(modes, "_LBFGS_FROM", 1)  # a model large enough compiles for long
    post = jp.fit(waiting, y=TABLE.y, prior=jp.priors.Gamma(2, 3), method="mcmc", tol=0.1)
    close(post.mean()["rate"], 8 / 30, 0, 0.1 * 8**0.5 / 30)


def test_long_work_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.tracked([1, 2], "Counting")) == [1, 2]
    assert "Counting" in capsys.readouterr().err
