"""The diagnostics of the samplers, and the step from importance sampling to MCMC."""

import jax
import numpy as np
import pytest
from blackjax.diagnostics import psis_weights
from scipy import signal, stats

import jaxpost as jp
from jaxpost.inference.integrators import importance, mcmc
from jaxpost.inference.numerical import refinement
from tests.support.checks import close, quietly, within_tolerance


@pytest.mark.portability
def test_pareto_smoothing_of_the_largest_weights_is_that_of_them_all(x64):
    smooth, logs = (
        jax.jit(importance.pareto_smoothed),
        np.random.default_rng(0).exponential(0.7, 2**14),
    )
    (smoothed, shape), (expected, expected_shape) = smooth(logs), jax.jit(psis_weights)(logs)
    close(jax.nn.log_softmax(smoothed), expected, 1e-9)
    close(shape, expected_shape)
    close(shape, 0.7, 0, 0.2)
    assert smooth(1e-3 * np.expm1(logs).clip(0, 500))[1] == 0  # heavy in shape, but all but equal


@pytest.mark.portability
def test_chains_that_stick_or_drift_have_not_mixed(x64):
    has_mixed, draws = jax.jit(mcmc.has_mixed), np.random.default_rng(0).normal(size=(2, 64, 20))
    assert has_mixed(draws)
    assert has_mixed(signal.lfilter([1], [1, -0.4], draws))
    assert not has_mixed(draws + 3 * (np.arange(64) < 16)[:, None])
    assert not has_mixed(draws + np.linspace(0, 3, 20))


def test_auto_goes_on_to_mcmc_where_importance_sampling_fails(monkeypatch):
    @jp.model(support=jp.real, a=jp.real, b=jp.real)
    def banana(y, a, b):
        return -(a**2) / 2 - (b - a**2) ** 2 / 0.5 + 0 * y

    monkeypatch.setattr(refinement, "MOST_FOR_QUADRATURE", 1)  # more parameters compile for long
    post = quietly(jp.fit, banana, y=[0.0], prior="flat", tol=0.05)
    assert post.method == "mcmc"
    assert post.status == "OK"
    row = post.summary()[["mean", "sd", "median", "lower", "upper"]].iloc[0]
    within_tolerance(row, [0, 1, *stats.norm.ppf([0.5, 0.025, 0.975])], 0.05)
    close([post.mean()["b"], post.sd()["b"]], [1, 1.5], 0, 0.05 * 1.5)
