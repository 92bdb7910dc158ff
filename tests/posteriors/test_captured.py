"""A call means what its functions meant at that moment, whatever they read and however."""

import dataclasses
import functools
import importlib
import pickle
import sys
import types

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions
import pandas as pd
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost.core.program import Frozen
from tests.support.checks import close

HOURS = [3.0, 8, 12, 20, 7]  # under the prior exp(-k rate), the rate is Gamma(6, 50 + k)
BASE = jp.fit(jp.Exponential(), y=HOURS)  # Gamma(5, 50)

HOLDERS = {
    "global": ("k = 1.0\ndef f(x): return k * x", "k = 7.0"),
    "helper": ("k = 1.0\ndef g(x): return k * x\ndef f(x): return g(x)", "k = 7.0"),
    "new helper": ("def g(x): return x\ndef f(x): return g(x)", "def g(x): return 7 * x"),
    "array": ("k = np.ones(2)\ndef f(x): return (k * x).mean()", "k[:] = 7"),
    "dict": ("k = {'a': [1.0]}\ndef f(x): return k['a'][0] * x", "k['a'][0] = 7.0"),
    "table": ("k = pd.DataFrame({'a': [1.0]})\ndef f(x): return k.a[0] * x", "k.loc[0, 'a'] = 7"),
    "namespace": ("k = types.SimpleNamespace(a=1)\ndef f(x): return k.a * x", "k.a = 7"),
    "class": ("class K: a = 1\ndef f(x): return K.a * x", "K.a = 7"),
    "method": (
        "@dataclasses.dataclass\nclass K:\n a: float\n def m(self, x): return self.a * x\n"
        "k = K(1.0)\nf = k.m",
        "k.a = 7.0",
    ),
    "callable": (
        "k = 1\nclass A:\n def g(self): return k\n"
        "class B(A):\n def __call__(self, x): return super().g() * x\nf = B()",
        "k = 7",
    ),
    "partial": ("k = [1]\nf = functools.partial(lambda x, k: k[0] * x, k=k)", "k[0] = 7"),
    "jit": ("k = 1\n@jax.jit\ndef g(x): return k * x\ndef f(x): return g(x)", "k = 7"),
    "vmap": ("k = 1\ng = jax.vmap(lambda x: k * x)\ndef f(x): return g(x[None])[0]", "k = 7"),
    "loop": (
        "k = 1.0\ndef step(i, x): return k * x\ndef f(x): return jax.lax.fori_loop(0, 1, step, x)",
        "k = 7.0",
    ),
    "callback": (
        "k = 1.0\ndef g(x): return k * x\n"
        "def f(x): return jax.pure_callback(g, jax.ShapeDtypeStruct((), x.dtype), x)",
        "k = 7.0",
    ),
    "recursion": ("k = 1\ndef f(x, n=2): return f(x, n - 1) if n else k * x", "k = 7"),
}


def notebook(cell):
    modules = dataclasses, functools, jax, types
    names = {"__name__": "__main__", "np": np, "pd": pd, **{m.__name__: m for m in modules}}
    exec(cell, names)
    return names


@pytest.mark.portability
@pytest.mark.parametrize(("cell", "change"), HOLDERS.values(), ids=HOLDERS)
def test_a_program_holds_a_value_however_it_was_read(cell, change, x64):
    names = notebook(cell)
    before, same = (Frozen(names["f"]).program({"x": ()}) for _ in range(2))
    exec(change, names)
    after = Frozen(names["f"]).program({"x": ()})
    assert before == same != after
    run = jax.jit(lambda program: program(x=2.0))
    assert [run(before), run(after)] == [2, 14]
    assert pickle.loads(cloudpickle.dumps(before))(x=2.0) == 2


def test_a_derivative_rule_is_read_at_the_call(x64):
    names = notebook(
        "k = 1\n@jax.custom_jvp\ndef g(x): return x\n"
        "g.defjvp(lambda x, dx: (x[0], k * dx[0]))\ndef f(x): return g(x)"
    )
    before = Frozen(names["f"]).program({"x": ()})
    names["k"] = 7
    after = Frozen(names["f"]).program({"x": ()})
    slope = jax.jit(lambda program: jax.grad(lambda x: program(x=x))(2.0))
    assert [slope(before), slope(after)] == [1, 7]


def test_priors_made_in_a_loop_keep_their_values_and_compile_once(compilations):
    posts = {}
    for k in (1.0, 50.0, -20.0):
        posts[k] = jp.fit(jp.Exponential(), y=HOURS, prior=lambda rate: -k * rate)  # noqa: B023
        if len(posts) == 1:
            compilations.clear()
    assert not compilations
    for k, post in posts.items():
        for each in (post, pickle.loads(pickle.dumps(post))):
            close(each.mean()["rate"], 6 / (50 + k), 1e-4)
            close(each.mode()["rate"], 5 / (50 + k), 1e-4)
        close(post.update(y=[10]).mean()["rate"], 7 / (60 + k), 1e-4)


def test_a_model_is_read_at_each_call_and_compiles_once(compilations):
    @jp.model(support=jp.positive, rate=jp.positive)
    def erlang(y, rate):
        return jax.scipy.stats.gamma.logpdf(y, shape, scale=1 / rate)

    found = {}
    for shape in (2.0, 5.5):
        compilations.clear()
        found[shape] = jp.fit(erlang, y=HOURS), jp.jeffreys(erlang)
        close(jp.fisher(erlang, {"rate": 2.0}).matrix, [[shape / 4]], 1e-6)
    assert not compilations
    for own, (post, prior) in found.items():
        close(post.mode()["rate"], (5 * own - 1) / 50, 1e-4)
        close(prior.log_prob({"rate": 1.0}), np.log(own) / 2, 1e-6)
        close(pickle.loads(pickle.dumps(post)).mean()["rate"], 5 * own / 50, 1e-4)


def test_a_finished_model_predicts_with_its_own_values_and_new_inputs():
    @jp.model(mu=jp.real)
    def shifted(mu, offset=0.0):
        return numpyro.distributions.Normal(mu + offset, noise[0])

    noise = np.array([2.0])
    post = jp.fit(shifted, y=[1.0, 3, 5, 7], prior="flat")
    noise[0] = 100
    draws = post.predict(20_000, seed=0, offset=10)
    close([draws.mean(), draws.std()], [14, 5**0.5], 0.02)


def test_a_change_of_parameters_is_read_at_each_call():
    unit = 3.0
    model = jp.reparameterise(jp.Exponential(), lambda t: {"rate": unit * t}, t=jp.positive)
    found = {}
    for unit in (1.0, 60.0):
        found[unit] = jp.fit(model, y=HOURS, prior="flat")
    for own, post in found.items():
        close(post.mode()["t"], 0.1 / own, 1e-4)


def test_derived_quantities_and_decisions_follow_a_variable(compilations):
    def survival(rate):
        return jnp.exp(-rate * times).mean()

    rule, found = jp.Decision(survival, above=0.5), {}
    for t in (2.0, 10.0):
        compilations.clear()
        times = np.full(3, t)
        found[t] = BASE.derive(survival)
        close(rule.probability(BASE), stats.gamma(5, scale=1 / 50).cdf(np.log(2) / t), 0, 2e-3)
    assert not compilations
    for t, post in found.items():
        close(post.mean()["survival"], (50 / (50 + t)) ** 5, 1e-3)
        close(post.sample(9, 0)["survival"], np.exp(-t * BASE.sample(9, 0)["rate"]))


def test_a_sweep_that_is_solved_later_stores_the_answer_of_its_call(tmp_path):
    k = 10.0

    def sweep():
        return jp.sweep(jp.Exponential(), y=HOURS, priors=prior, checkpoint=tmp_path)

    def prior(rate):
        return -k * rate

    unsolved = sweep()
    k = 70.0
    close(unsolved.mean()["rate"], [6 / 60], 1e-4)
    with pytest.raises(ValueError, match="these changed: priors"):
        sweep()
    k = 10.0
    close(sweep().mean()["rate"], [6 / 60], 1e-4)


@pytest.mark.parametrize("use", ["own.prior", "lambda rate: own.prior(rate)", "own.Prior()"])
def test_a_pickle_holds_an_imported_prior_as_it_was(use, tmp_path, monkeypatch):
    def imported(k):
        (tmp_path / "own_priors.py").write_text(
            f"def helper(x): return -{k} * x\ndef prior(rate): return helper(rate)\n"
            "class Prior:\n def __call__(self, rate): return helper(rate)\n"
        )
        monkeypatch.delitem(sys.modules, "own_priors", raising=False)
        return importlib.import_module("own_priors")

    monkeypatch.syspath_prepend(tmp_path)
    prior = eval(use, {"__name__": "__main__", "own": imported(10)})
    stored = pickle.dumps(jp.fit(jp.Exponential(), y=HOURS, prior=prior))
    imported(5000)
    close(pickle.loads(stored).mean()["rate"], 6 / 60, 1e-4)


def test_a_result_that_could_not_be_made_again_is_not_stored():
    random = np.random.default_rng(0)
    post = BASE.derive(z=lambda rate: rate * random.random())
    with pytest.raises(ValueError, match="no longer computes what it did"):
        pickle.dumps(post)
