"""What the first release stored still opens, with the right numbers."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import jaxpost as jp
from jaxpost.studies import repeated, sweeps
from tests.stored import make_format_1 as made
from tests.support.checks import close

FOLDER = Path(__file__).with_name("format_1")
WINS = np.array([3.0, 4, 1, 2, 5, 6])  # in the order of the labels, out of 10 each


def opened(name):
    (path,) = [*FOLDER.glob(f"{name}.pickle"), *FOLDER.glob(f"{name}.py3{sys.version_info[1]}.*")]
    if b"StringDtype" in path.read_bytes():
        pytest.importorskip("pandas", "3", reason="pandas 3 stored the labels")
    return pickle.loads(path.read_bytes())


@pytest.mark.portability
@pytest.mark.parametrize(
    ("name", "quantity", "mean"),
    [
        ("normal", "mu", [2, 5]),
        ("selection", "p", (WINS[2:4] + 0.5) / 11),
        ("sweep", "p", [(WINS + 1) / 12, (WINS + 1) / 14, (WINS + 2) / 15]),
        ("one_prior", "p", (WINS + 2) / 15),
        ("updated", "p", [3.5 / 11, 4.5 / 11, 2.5 / 21, 4.5 / 21, 5.5 / 11, 6.5 / 11]),
        ("formula", "beta", [3, 1, 0.1]),
    ],
)
def test_a_closed_form_opens(name, quantity, mean):
    close(opened(name).mean()[quantity], mean)


def test_an_opened_posterior_can_be_updated_and_stored_again():
    post = pickle.loads(pickle.dumps(opened("normal")))
    close(post.update(y=[[6], [9]]).mean()["mu"], [3, 6])


def test_a_mixture_opens():
    shares = special.softmax([special.betaln(5, 15) - special.betaln(2, 8), special.betaln(4, 8)])
    close(opened("mixture").mean()["p"], shares @ [5 / 20, 4 / 12])


@pytest.mark.skipif(sys.version_info[1] > 12, reason="bytecode needs the Python that stored it")
@pytest.mark.parametrize(
    ("name", "quantity", "mean"),
    [
        ("censored", "rate", 3 / 50),
        ("derived", "odds", (WINS[2:4] + 0.5) / (9.5 - WINS[2:4])),
        ("custom", "rate", 6 / 52),
        ("bound_prior", "rate", 5 / 50),
        ("reparameterised", "mean", 52 / 7),
        ("moved_rule", "mean", 50 / 4),
        ("moved_function", "mean", 52 / 5),
    ],
)
def test_a_numerical_posterior_opens_and_can_be_stored_again(name, quantity, mean):
    post = pickle.loads(pickle.dumps(opened(name)))
    assert np.all(post.status == "OK")
    close(post.mean()[quantity], mean, 2e-3)


@pytest.fixture
def checkpoint(tmp_path):
    return lambda name: shutil.copytree(FOLDER / name, tmp_path / name)


def test_a_checkpoint_that_no_fix_has_changed_computes_nothing(checkpoint, monkeypatch):
    wanted = made.coverage(None)
    for module in (repeated, sweeps):
        monkeypatch.delattr(module, "solve")
    close(made.coverage(checkpoint("coverage")).width, wanted.width)
    close(made.sweep(checkpoint("sweep"))["p"], [(WINS + 1) / 14, (WINS + 2) / 15])


def test_a_checkpoint_recomputes_the_lost_component_of_a_mixture(checkpoint):
    a, b = np.array([3000.0, 1]), np.array([30000.0, 1])
    shares = special.softmax(np.log([0.8, 0.2]) + a * np.log(b / (b + 40.2)))
    close(made.mixture_sweep(checkpoint("mixture_sweep"))["rate"], shares @ (a / (b + 40.2)), 1e-3)


@pytest.mark.skipif(sys.version_info[1] != 12, reason="a manifest knows a function by its bytecode")
def test_a_checkpoint_recomputes_the_answer_of_a_stale_function(checkpoint):
    folder = checkpoint("function_sweep")
    close(made.function_sweep(folder)["rate"], 6 / 52, 1e-3)
    with pytest.raises(ValueError, match="these changed: priors"):
        jp.sweep(jp.Exponential(), y=made.HOURS, priors=lambda rate: -rate, checkpoint=folder)
