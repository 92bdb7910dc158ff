import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jaxpost as jp
from jaxpost.core.fingerprint import fingerprint
from jaxpost.data import datasets, grouping, streaming
from jaxpost.inference.combined import stacked
from jaxpost.inference.numerical import pipeline
from jaxpost.io import formats
from jaxpost.results import posterior, solving
from jaxpost.studies import repeated, replicates, sweeps, tipping
from tests.support.checks import close

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "g": np.sort(RANDOM.integers(0, 40, 3000))[::-1],
        "h": RANDOM.choice(["b", "a"], 3000),
        "x": RANDOM.normal(size=3000),
        "y": np.where(RANDOM.random(3000) < 0.01, np.nan, RANDOM.normal(1e7, 1, 3000)),
        "k": RANDOM.poisson(3, 3000),
    }
)
NUMBERS = ["mean", "sd", "median", "lower", "upper"]


@pytest.fixture(params=["rows.csv", "rows.parquet"])
def long_file(request, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "PIECE_VALUES", 400)
    monkeypatch.setattr(formats, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(formats, "_BATCH_ROWS", 100)
    path = tmp_path / request.param
    (ROWS.to_csv if path.suffix == ".csv" else ROWS.to_parquet)(path, index=False)
    return path


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (jp.Normal(), dict(y="y", by="g")),
        (jp.Normal(), dict(y="y", by=["g", "h"], sigma=2.0)),
        (jp.Normal(), dict(y="y")),
        (jp.LinearRegression(), dict(y="y", x="x", by="h")),
        (jp.Poisson(), dict(y="k", by=jp.each_row)),
    ],
)
def test_a_streamed_file_gives_the_posterior_of_its_table(long_file, model, columns):
    streamed, whole = (jp.fit(model, data, **columns) for data in (long_file, ROWS))
    assert isinstance(streamed._problem.parts[0], streaming.StreamedPart)
    found, wanted = streamed.summary(), whole.summary()
    close(found[NUMBERS], wanted[NUMBERS], 1e-9)
    assert found.drop(columns=NUMBERS).astype(str).equals(wanted.drop(columns=NUMBERS).astype(str))
    np.testing.assert_array_equal(streamed.dropped, whole.dropped)


def test_a_streamed_file_is_read_again_for_its_rows_unless_it_changed(long_file):
    call = dict(y="x", by="g", prior=jp.priors.NormalInverseGamma(0, 1, 2, 2))
    first, second = (jp.fit(jp.Normal(), long_file, **call) for _ in range(2))
    close(first.log_evidence(), jp.fit(jp.Normal(), ROWS, **call).log_evidence())
    long_file.write_bytes(long_file.read_bytes()[:-1])
    with pytest.raises(ValueError, match="has changed"):
        second.log_evidence()


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
def test_blocks_of_datasets_change_nothing_and_are_saved_in_pieces(name, tmp_path, monkeypatch):
    call = dict(y="k", by=["h", "g"], prior=jp.priors.Gamma(2, 1))
    whole = jp.fit(jp.Poisson(), ROWS, **call)
    monkeypatch.setattr(solving, "BLOCK_DATASETS", 17)
    monkeypatch.setattr(stacked, "_KEPT_POSTERIORS", 17)
    monkeypatch.setattr(posterior, "_PIECE_DATASETS", 5)
    post = jp.fit(jp.Poisson(), ROWS, **call)
    pd.testing.assert_frame_equal(post.summary(), whole.summary())
    close(post.log_evidence(), whole.log_evidence())
    np.testing.assert_array_equal(post[::-7].sample(9, 1)["rate"], whole.sample(9, 1)["rate"][::-7])

    post.save(path := tmp_path / name)
    separator = "\t" if "tsv" in name else ","
    saved = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator)
    wanted = whole.summary()
    close(saved[NUMBERS], wanted[NUMBERS], 1e-15)
    assert saved.drop(columns=NUMBERS).astype(str).equals(wanted.drop(columns=NUMBERS).astype(str))


def test_a_run_that_is_killed_while_writing_leaves_the_earlier_result(tmp_path):
    (path := tmp_path / "out.csv").write_text("earlier")
    script = """
import os, pathlib, pandas
from jaxpost.io.writing import save_tables
def pieces():
    yield pandas.DataFrame({"a": range(100_000)})
    os._exit(9)
save_tables(pieces(), pathlib.Path("out.csv"))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert path.read_text() == "earlier"


def coverage(folder, level=0.9):
    study = dict(truth={"rate": [1, 2]}, n=3, reps=500, seed=0, level=level)
    return jp.coverage(jp.Exponential(), **study, checkpoint=folder)


def sweep(folder, level=0.9):
    priors = jp.priors.Gamma([1, 2, 3, level], 1)
    return jp.sweep(jp.Poisson(), ROWS, y="k", by="g", priors=priors, checkpoint=folder).summary()


def flips(folder, level=0.9):
    study = dict(decision=jp.Decision("rate", above=2.5), over=(0.1, 500), checkpoint=folder)
    return jp.tipping_points(
        jp.Poisson(), ROWS, y="k", by="g", prior=lambda m: jp.priors.Gamma(level * m, m), **study
    )


@pytest.mark.parametrize(
    ("study", "module"), [(coverage, repeated), (sweep, sweeps), (flips, tipping)]
)
def test_a_study_resumes_and_refuses_other_settings(study, module, tmp_path, monkeypatch):
    monkeypatch.setattr(replicates, "_BLOCK_DATASETS", 200)
    monkeypatch.setattr(sweeps, "BLOCK_POSTERIORS", 40)
    solved, most = [], np.inf

    def counted(problem):
        if len(solved) == most:
            raise KeyboardInterrupt
        solved.append(problem)
        return solving.solve(problem)

    monkeypatch.setattr(module, "solve", counted)
    wanted, pieces = study(None), len(solved)
    solved, most = [], 2
    with pytest.raises(KeyboardInterrupt):
        study(tmp_path)
    most = np.inf
    pd.testing.assert_frame_equal(study(tmp_path), wanted)
    assert len(solved) == pieces > 3
    with pytest.raises(ValueError, match=r"these changed: (question|priors?)\."):
        study(tmp_path, level=0.8)


def test_a_checkpoint_knows_its_data_and_the_code_of_its_model(tmp_path):
    def sweep_of(y, body):
        names = {"__name__": "__main__"}
        exec(f"def helper(y, mu): return {body}\ndef density(y, mu): return helper(y, mu)", names)
        model = jp.model(support=jp.real, mu=jp.real)(names["density"])
        return jp.sweep(model, y=y, priors="flat", checkpoint=tmp_path)

    sweep_of([1, 2], "-(y - mu) ** 2")
    sweep_of([1, 2], "-(y - mu) ** 2")
    with pytest.raises(ValueError, match=r"changed: data\."):
        sweep_of([1, 3], "-(y - mu) ** 2")
    with pytest.raises(ValueError, match=r"changed: model\."):
        sweep_of([1, 2], "-(y - mu) ** 4")


@pytest.mark.parametrize(
    "holding",
    [
        lambda c: jax.vmap(lambda x: c * x),
        lambda c: jax.jit(lambda x: c * x),
        lambda c: np.vectorize(lambda x: c * x),
        lambda c: type("Settings", (), {"c": c})(),
        lambda c: pd.DataFrame({c: [1]}),
    ],
)
def test_a_fingerprint_sees_a_number_wherever_it_is_held(holding):
    assert fingerprint(holding(1)) == fingerprint(holding(1)) != fingerprint(holding(2))


def test_very_many_shuffled_groups_go_by_bands(monkeypatch):
    monkeypatch.setattr(grouping, "_BAND_BITS", 3)
    monkeypatch.setattr(grouping, "_LONGEST_RUN", 100)
    rows = ROWS.sample(frac=1, random_state=0)
    post = jp.fit(jp.Normal(), rows, y="y", by="g")
    close(post.mean()["mu"] - 1e7, (rows.y - 1e7).groupby(rows.g).mean(), 0, 1e-8)
    np.testing.assert_array_equal(post.observations, rows.groupby("g").y.count())


def test_a_huge_numerical_fit_keeps_neither_rows_nor_curves(monkeypatch):
    monkeypatch.setattr(datasets, "_MOST_COPIED", 0)
    monkeypatch.setattr(pipeline, "_KEPT_CURVE_BYTES", 0)
    y = np.array([[1.0, 2, 3, np.nan], [4, 5, 6, 7]])
    post, exact = (jp.fit(jp.Exponential(), y=y, method=m) for m in ("quadrature", "exact"))
    close(post.quantile(0.3)["rate"], exact.quantile(0.3)["rate"], 1e-3)
    close(post[1].prob("rate", above=0.2), exact.prob("rate", above=0.2)[1], 1e-3)
    y[1, 2] += 1e-9
    with pytest.raises(ValueError, match="changed in place"):
        post.quantile(0.3)
