import numpy as np
import pytest
from scipy import stats

import jaxpost as jp
from tests.support import models
from tests.support.checks import assert_binomial, close

RULE = jp.Decision("p", above=0.2, level=0.975)


def test_exact_coverage_counts_improper_fits():
    with pytest.warns(jp.JaxpostWarning, match="81.79%"):
        table = jp.coverage(
            jp.Binomial(),
            truth={"p": 0.01},
            n=2,
            trials=10,
            priors=["jeffreys", "flat", jp.priors.Beta(0, 0)],
        )
    close(table.coverage[:2], [0.983141, 0.817907], 0, 1e-6)
    close(table.failed, [0, 0, 0.99**20])
    close(table.coverage + table.below + table.above + table.failed, 1)
    close(table.bias[:2], [0.7 / 21 - 0.01, 1.2 / 22 - 0.01])
    assert not table.mcse.any()


@pytest.mark.parametrize(
    ("model", "custom", "truth", "prior"),
    [
        (jp.Poisson(), models.poisson, {"rate": 0.7}, jp.priors.Gamma(0.5, 0)),
        (jp.Geometric(), models.geometric, {"p": 0.3}, jp.priors.Beta(0, 0.5)),
    ],
)
def test_exact_sums_agree_with_simulation(model, custom, truth, prior):
    exact = jp.coverage(model, truth=truth, n=4)
    drawn = jp.coverage(custom, truth=truth, n=4, reps=4000, seed=0, priors=prior)
    close(drawn.coverage, exact.coverage, 0, 3.5 * drawn.mcse[0])
    close(drawn.width, exact.width, 0.03)


@pytest.mark.portability
def test_coverage_of_a_normal_mean():
    table = jp.coverage(
        jp.Normal(),
        truth={"mu": 3, "sigma": [1, 20]},
        n=5,
        priors=["independence", "jeffreys"],
        reps=100_000,
        seed=0,
    ).query("parameter == 'mu'")
    close(table.coverage, [0.95, 0.916988] * 2, 0, 0.003)
    # Both priors see the same datasets, and have the same median.
    close(table.median_bias[::2], table.median_bias[1::2])


def test_coverage_of_a_custom_weibull_shape():
    table = jp.coverage(
        models.weibull,
        truth={"shape": 0.8, "scale": 1},
        n=5,
        priors=["independence", "jeffreys"],
        reps=3000,
        seed=0,
    ).query("parameter == 'shape'")
    expected = [[0.95, 0.025, 0.025], [0.921, 0.069, 0.01]]
    assert_binomial(table[["coverage", "below", "above"]], expected, 3000)


def test_coverage_of_a_regression_with_its_design():
    table = jp.coverage(
        jp.LinearRegression(), truth={"beta": [1, 2], "sigma": 3}, x=np.arange(6.0)[:, None], seed=0
    )
    assert list(table.parameter) == ["beta[0]", "beta[1]", "sigma"]
    close(table.coverage, 0.95, 0, 0.008)


def test_operating_characteristics():
    table = jp.operating_characteristics(
        jp.Binomial(), truth={"p": [0.2, 0.4]}, n=1, trials=30, decision=RULE
    )
    close(table.probability, [0.025616, 0.708528], 0, 1e-6)


def test_power_of_two_arms():
    rule = jp.Decision("mu", above=0, arms=("control", "treated"))
    table = jp.operating_characteristics(
        jp.Normal(), truth={"mu": [(0, 0), (0, 1)]}, sigma=1, n=8, decision=rule, reps=4000, seed=0
    )
    assert_binomial(table.probability, stats.norm.sf(1.959964, [0, 2]), 4000)
    rule = jp.Decision("p", above=0, level=0.8, arms=(0, 1))
    exact = jp.operating_characteristics(
        jp.Bernoulli(), truth={"p": (0.2, 0.6)}, n=1, decision=rule
    )
    close(exact.probability, 0.8 * 0.6)


def test_calibration_passes_and_can_fail():
    prior = jp.priors.NormalInverseGamma(0, 1, 3, 2)
    assert (jp.calibration(jp.Normal(), prior=prior, n=4, seed=0).p_value > 0.01).all()
    with pytest.warns(jp.JaxpostWarning):
        crude = jp.calibration(jp.Normal(), prior=prior, n=1, seed=0, reps=3000, method="laplace")
    assert crude.p_value.min() < 1e-4
    with pytest.raises(ValueError, match="proper prior"):
        jp.calibration(jp.Normal(), prior="flat", n=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (dict(truth={"mu": 0}, n=3), "needs a value of sigma"),
        (dict(truth={"mu": 0, "sigma": -1}, n=3), "outside its domain"),
        (dict(truth={"mu": 0, "sigma": 1}), "Give `n`"),
        (dict(truth={"mu": 0}, sigma=[1, 2], n=3), "2. rows"),
    ],
)
def test_mistake_in_a_study(call, message):
    with pytest.raises(ValueError, match=message):
        jp.coverage(jp.Normal(), **call)
