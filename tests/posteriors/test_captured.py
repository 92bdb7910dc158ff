"""A call means what its functions meant at that moment, whatever they read and however."""

import abc
import argparse
import collections
import dataclasses
import functools
import importlib
import pickle
import sys
import types
import typing

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions
import pandas as pd
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost.core.frozen import Frozen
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
    "static jit": (
        "k = 1\n@functools.partial(jax.jit, static_argnums=1)\n"
        "def g(x, n): return sum(k * x for _ in range(n))\ndef f(x): return g(x, 1) + g(0.0, 2)",
        "k = 7",
    ),
    "inline jit": ("k = 1\nf = jax.jit(lambda x: k * x, inline=True)", "k = 7"),
    "jit of a float": (
        "k = 1.0\ng = jax.jit(lambda w: w.sum())\ndef f(x): return g(k) * x",
        "k = 7.0",
    ),
    "jit of an array": ("k = np.ones(2)\nf = jax.jit(lambda x: (k * x).mean())", "k[:] = 7"),
    "jitted method": (
        "k = 1\nclass K:\n @functools.partial(jax.jit, static_argnums=0)\n"
        " def m(self, x): return k * x\nf = K().m",
        "k = 7",
    ),
    "attribute hook": (
        "class K:\n def __init__(self): self.d = {'a': 1}\n"
        " def __getattr__(self, name): return self.d[name]\nk = K()\ndef f(x): return k.a * x",
        "k.d['a'] = 7",
    ),
    "jax's partial": ("k = 1\nf = jax.tree_util.Partial(jax.jit(lambda x: k * x))", "k = 7"),
    "abstract class": (
        "k = 1\ng = jax.jit(lambda x: k * x)\n"
        "class K(abc.ABC):\n def __call__(self, x): return g(x)\nf = K()",
        "k = 7",
    ),
    "named tuple": (
        "k = 1\nclass K(typing.NamedTuple):\n a: float\n def m(self, x): return k * self.a * x\n"
        "f = K(1.0).m",
        "k = 7",
    ),
    "slots": (
        "@dataclasses.dataclass(slots=True)\nclass K:\n a: float\n"
        "k = K(1.0)\ndef f(x): return k.a * x",
        "k.a = 7.0",
    ),
    "options": ("k = argparse.Namespace(a=1)\ndef f(x): return k.a * x", "k.a = 7"),
    "class as key": (
        "class K: pass\nk, table = K(), {K: 1}\ndef f(x): return table.get(type(k), 0) * x",
        "table[K] = 7",
    ),
    "function as key": (
        "def g(): pass\ntable = {g: 1}\ndef f(x): return table.get(g, 0) * x",
        "table[g] = 7",
    ),
    "eval": ("k = 1\ndef f(x): return eval('k * x')", "k = 7"),
    "globals": ("k = 1\ndef f(x): return globals().get('k', 0) * x", "k = 7"),
    "query": (
        "k, rows = 1, pd.DataFrame({'a': [1, 7]})\n"
        "def f(x): return rows.query('a == @k').a.sum() * x",
        "k = 7",
    ),
    "recursion": ("k = 1\ndef f(x, n=2): return f(x, n - 1) if n else k * x", "k = 7"),
}


# Code that no copy can stand in for, or that reaches JAX's caches through such code.
UNCOPIED = {
    "dispatch": (
        "class K: a = 1\ng = functools.singledispatch(lambda k: 0)\ng.register(K, lambda k: k.a)\n"
        "k = K()\ndef f(x): return g(k) * x",
        "K.a = 7",
    ),
    "library's container": (
        "class K: a = 1\nheld = collections.deque([K()])\n"
        "def f(x): return isinstance(held[0], K) * K.a * x",
        "K.a = 7",
    ),
    "jit in a container": (
        "k = 1\nheld = collections.deque([jax.jit(lambda x: k * x)])\ndef f(x): return held[0](x)",
        "k = 7",
    ),
    "pytree": (
        "k = 1\n@jax.tree_util.register_dataclass\n@dataclasses.dataclass(frozen=True)\n"
        "class K:\n a: float\n @jax.jit\n def __call__(self, x): return k * self.a * x\nf = K(1.0)",
        "k = 7",
    ),
    "branch in a hooked class": (
        "k = 1.0\ndef g(x): return k * x\nclass A:\n def __init_subclass__(cls): pass\n"
        "class K(A):\n def __call__(self, x): return jax.lax.cond(x > 0, g, g, x)\nf = K()",
        "k = 7.0",
    ),
}


def notebook(cell):
    modules = abc, argparse, collections, dataclasses, functools, jax, types, typing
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


@pytest.mark.portability
@pytest.mark.parametrize(("cell", "change"), UNCOPIED.values(), ids=UNCOPIED)
def test_what_cannot_be_copied_is_still_read_at_the_call(cell, change, x64):
    names = notebook(cell)
    before = Frozen(names["f"]).program({"x": ()})
    assert before.origin.program({"x": (), "unused": ()})(x=2.0, unused=0) == 2
    exec(change, names)
    after = Frozen(names["f"]).program({"x": ()})
    assert [before(x=2.0), after(x=2.0)] == [2, 14]
    for later in (lambda: pickle.dumps(before), lambda: before.origin.program({"x": (1,)})):
        with pytest.raises(ValueError, match="no longer computes what it did"):
            later()


@pytest.mark.portability
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("use", ["lambda x: (k + x).min()", "g"])
def test_an_array_that_jax_has_read_in_float32_keeps_its_digits(shape, use):
    names = notebook(
        f"k = np.full({shape}, 1700000001.0)\ng = jax.jit(lambda x: (k + x).min())\ng(1.0)"
    )
    with jax.enable_x64(True):
        assert float(Frozen(eval(use, names)).program({"x": ()})(x=0.0)) == 1700000001


def test_a_number_in_a_jitted_helper_is_data():
    names = notebook("k = 1.5\ng = jax.jit(lambda x: k * x)\ndef f(x): return g(x) + g(-x)")
    before = Frozen(names["f"]).program({"x": ()})
    names["k"] = 2.5
    assert jax.tree.structure(Frozen(names["f"]).program({"x": ()})) == jax.tree.structure(before)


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


def test_a_model_that_cannot_be_copied_still_draws_with_its_own_values(x64):
    class Noisy(numpyro.distributions.Normal):
        def __init__(self, loc):
            super().__init__(loc, noise)

    noise = 2.0
    at_call = jp.model(mu=jp.real)(lambda mu: Noisy(mu)).sized({})
    noise, key = 100.0, jax.random.key(0)
    close(at_call.for_draws({}).sampler(key, {"mu": 1.0}), 1 + 2 * jax.random.normal(key))


def test_a_function_that_logs_its_arguments_can_be_stored():
    seen = []
    post = BASE.derive(z=lambda rate: seen.append(rate) or 2 * rate)
    close(pickle.loads(pickle.dumps(post)).mean()["z"], 0.2, 1e-3)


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


def test_loading_tells_when_a_module_that_a_function_imports_has_changed(tmp_path, monkeypatch):
    (tmp_path / "own_settings.py").write_text("k = 10.0")
    monkeypatch.syspath_prepend(tmp_path)
    settings = importlib.import_module("own_settings")
    names = notebook("def f(x):\n import own_settings\n return own_settings.k * x")
    stored = cloudpickle.dumps(Frozen(names["f"]).program({"x": ()}))
    with jax.enable_x64(True):
        assert pickle.loads(stored)(x=2.0) == 20
    settings.k = 11.0
    with pytest.warns(jp.JaxpostWarning, match="does not compute what it did when it was saved"):
        pickle.loads(stored)


def test_a_result_that_could_not_be_made_again_is_not_stored():
    random = np.random.default_rng(0)
    post = BASE.derive(z=lambda rate: rate * random.random())
    with pytest.raises(ValueError, match="no longer computes what it did"):
        pickle.dumps(post)
