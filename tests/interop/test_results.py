import copy
import math
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxpost as jp
from tests.support.checks import close

TESTS = pd.DataFrame(
    {"test": [20, 20, 10, 10, 30, 30], "arm": list("AB") * 3, "wins": [1, 2, 3, 4, 5, 6]}
)
CALL = dict(y="wins", trials=10, by=["test", "arm"])


@pytest.mark.parametrize(
    ("key", "positions"),
    [
        ((20, "B"), 3),
        (30, [4, 5]),
        ([(30, "A"), (10, "B")], [4, 1]),
        (slice(1, 3), [1, 2]),
        (np.arange(6) % 3 == 0, [0, 3]),
    ],
)
def test_a_selection_has_the_numbers_and_draws_of_the_whole(key, positions):
    post = jp.fit(jp.Binomial(), TESTS, **CALL, prior=jp.priors.Beta(np.arange(1, 7), 2))
    for ask in (
        lambda p: p.interval()["p"],
        lambda p: p.prob("p", above=0.3),
        lambda p: p.sample(4, seed=1)["p"],
        lambda p: p.predict(4, seed=1),
        lambda p: p.log_evidence(),
    ):
        close(ask(post[key]), ask(post)[positions], 1e-14)


def test_selections_keep_their_labels():
    post = jp.fit(jp.Binomial(), TESTS, **CALL)
    assert list(post[30].summary().arm) == ["A", "B"]
    assert post[30]["B"].sample(3, 0)["p"].tolist() == post.sample(3, 0)["p"][5].tolist()
    with pytest.raises(KeyError, match="Choices: 'A', 'B'"):
        post[30, "C"]
    plain = jp.fit(jp.Poisson(), y=np.arange(24).reshape(3, 4, 2))
    close(plain[-1, 1:3].mean()["rate"], plain.mean()["rate"][-1, 1:3])
    assert list(plain[-1, 1:3].summary().dataset_1) == [1, 2]

    found = jp.sweep(jp.Binomial(), TESTS, **CALL, priors=["flat", "jeffreys"])
    pd.testing.assert_frame_equal(found["jeffreys"].summary(), post.summary())
    assert found["flat"].prior == "flat"
    assert list(found[10].summary().prior) == ["flat", "flat", "jeffreys", "jeffreys"]
    assert set(found[10].ranking().arm) == {"A", "B"}


def test_results_pickle():
    @jp.model(support=jp.positive, rate=jp.positive)
    def waiting(y, rate):
        return jnp.log(rate) - rate * y

    post = jp.fit(jp.Binomial(), TESTS, **CALL)
    for result in (
        post,
        post[20].derive(odds=lambda p: p / (1 - p)),
        jp.sweep(jp.Binomial(), TESTS, **CALL, priors=jp.priors.Beta([1, 2], 3))["a=2"],
        jp.fit(jp.LinearRegression(), TESTS, formula="wins ~ C(arm) + center(test)"),
        jp.fit(waiting, y=[1, 2, 3], prior=jp.prior(waiting, lambda rate: -rate)),
    ):
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(result)).summary(), result.summary()
        )
    assert copy.deepcopy(post).update(TESTS).observations.tolist() == [2] * 6


def test_notebook_display_is_short_and_keeps_labels_as_text():
    labels = ["<script>", *map(str, range(99))]
    shown = jp.fit(jp.Poisson(), y=np.ones(100), by=np.array(labels))[::-1]._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown
    assert shown.count("<tr>") == 5


def with_numpy(y, rate):
    return np.log(rate) - rate * y


def with_math(y, rate):
    return math.log(rate) - rate * y


def with_if(y, rate):
    return jnp.log(rate) - rate * y if y > 0 else -jnp.inf


def with_a_typo(y, rate):
    return jnp.lg(rate) - rate * y


def with_two_values(y, rate):
    return jnp.stack([jnp.log(rate), -rate * y])


def without_return(y, rate):
    jnp.log(rate) - rate * y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (with_numpy, r"test_results.py, line \d+: `return np.log.*jax.numpy"),
        (with_math, r"`return math.log.*jax.numpy"),
        (with_if, r"if y > 0.*jnp.where"),
        (with_a_typo, r"`return jnp.lg.*AttributeError"),
        (with_two_values, r"one number.*shape \(2,\)"),
        (without_return, "returns None"),
    ],
)
def test_a_mistake_in_a_log_density_is_shown_in_the_users_code(function, message):
    model = jp.model(support=jp.positive, rate=jp.positive)(function)
    for call in (lambda: jp.fit(model, y=[1, 2]), lambda: jp.fisher(model, {"rate": 1})):
        with pytest.raises((TypeError, ValueError), match=f"{function.__name__}.*{message}") as got:
            call()
        assert got.value.__cause__ is None
        assert "racer" not in str(got.value)
        assert not any("/jax/" in str(entry.path) for entry in got.traceback)
