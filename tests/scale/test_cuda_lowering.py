"""Each engine runs its accelerator code on the CPU, and what it compiles is lowered for CUDA."""

import re

import jax
import numpy as np
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost.batch.devices import Devices
from tests.support import models
from tests.support.checks import close

Y = np.random.default_rng(0).exponential(0.5, 100)
EXACT = stats.gamma(len(Y), scale=1 / Y.sum())


@pytest.fixture(scope="module")
def lowered():
    return {}


@pytest.fixture
def as_if_cuda(lowered):
    seen = set()

    def observe(compiled, *arguments):
        key = compiled, jax.tree.structure(arguments)
        seen.add(key)
        if key not in lowered:
            traced = compiled.trace(*arguments)
            lowered[key] = traced.lower(lowering_platforms=("cuda",)).as_text()
        return compiled(*arguments)

    yield Devices((jax.devices("cpu")[0],), accelerated=True, observer=observe)
    assert seen
    for code in map(lowered.get, seen):
        assert not re.search("callback|infeed|outfeed|lapack", code)  # none goes back to the host
        for product in re.findall(r"dot_general.*f32>", code):
            assert "HIGHEST" in product  # so never TF32
        for scatter in re.findall(r"stablehlo\.scatter.*?stablehlo\.return", code, re.S):
            adds_floats = re.search(r"stablehlo\.add.*<f(32|64)>", scatter)
            assert not adds_floats or "unique_indices = true" in scatter  # else its order varies


@pytest.mark.parametrize("method", ["exact", "quadrature", "importance", "mcmc", "laplace"])
def test_engine(method, as_if_cuda):
    tol = 0.2 if method == "laplace" else 0.03
    post = jp.fit(jp.Exponential(), y=Y, method=method, tol=tol, device=as_if_cuda)
    close(post.interval()["rate"], EXACT.interval(0.95), 0, tol * EXACT.std())
    if method in ("exact", "quadrature"):
        close(post.mode()["rate"], 99 / Y.sum(), 1e-6)
        close(post.sample(4000, seed=0)["rate"].mean(), EXACT.mean(), 0, 0.1 * EXACT.std())


def test_regressions(as_if_cuda):
    x = np.repeat([[0.0], [1.0]], 10, axis=0)
    y = np.isin(np.arange(20), [0, 1, 2, 10, 11, 12, 13, 14, 15])
    close(jp.fit(jp.LinearRegression(), y=y, x=x, device=as_if_cuda).mean()["beta"], [0.3, 0.3])
    post = jp.fit(jp.LogisticRegression(), y=y, x=x, prior="jeffreys", device=as_if_cuda)
    close(post.mode()["beta"].cumsum(), np.log([3.5 / 7.5, 6.5 / 4.5]), 1e-6)  # half a count each


def test_information_and_derived_quantities(as_if_cuda):
    found = jp.fisher(models.weibull, {"shape": 2.0, "scale": 1.0}, device=as_if_cuda)
    close(found.matrix[1, 1], 4, 1e-6)
    post = jp.fit(jp.Exponential(), y=Y, device=as_if_cuda).derive(mean=lambda rate: 1 / rate)
    close(post.mean()["mean"], Y.sum() / 99, 1e-3)
