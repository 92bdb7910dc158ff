"""What a fit compiles, and that its algorithms give one answer in NumPy and when traced."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as densities
from scipy import special, stats

import jaxpost as jp
from jaxpost.batch import compiling
from jaxpost.batch.workers import in_float64
from jaxpost.inference.diagnostics import diagnosis
from jaxpost.inference.integrators.quadrature import Grid
from jaxpost.information import fisher, integrate
from jaxpost.information.sites import Sites
from jaxpost.results import prediction
from tests.support import models
from tests.support.checks import close, matrix_error

NUMBERS = ["mean", "sd", "median", "lower", "upper"]


@pytest.fixture
def programs(monkeypatch):
    """The names of the programs that are traced, whether or not the disk has their code."""
    names, lowered = [], compiling._Executable._lowered

    def record(self, leaves):
        names.append(self._function.__name__)
        return lowered(self, leaves)

    monkeypatch.setattr(compiling._Executable, "_lowered", record)
    return names


def test_a_model_compiles_three_kernels_whatever_the_data(programs, compilations):
    @jp.model(support=jp.real, centre=jp.real, width=jp.positive)
    def sech(y, centre, width):
        return -jnp.logaddexp((y - centre) / width, (centre - y) / width) - jnp.log(
            width * np.pi / 2
        )

    random = np.random.default_rng(0)
    jp.fit(sech, y=random.normal(size=30))
    assert sorted(programs) == ["_log_densities", "_scores", "log_posterior"]
    programs.clear()
    compilations.clear()
    for shape in [(3,), (9,), (40,), (7, 64), (25, 17)]:
        post = jp.fit(sech, y=random.normal(size=shape))
        post.summary(), post.mode(), post.interval(0.8, "hdi"), post.prob("centre", above=0)
    assert not programs
    assert not compilations


def test_traced_stages_agree_with_numpy(monkeypatch):
    y = np.random.default_rng(1).weibull(1.3, (20, 25))
    in_numpy = jp.fit(models.weibull, y=y).summary()[NUMBERS]
    monkeypatch.setattr(diagnosis, "COMPILES_FROM", 10)
    monkeypatch.setattr(Grid, "compiles_from", 10)
    close(jp.fit(models.weibull, y=y).summary()[NUMBERS], in_numpy, 1e-9)


def test_traced_information_agrees_with_numpy(monkeypatch):
    points = {"loc": [0.0, 40], "scale": [1, 0.01]}
    model = jp.model(support=jp.real, loc=jp.real, scale=jp.positive)(
        lambda y, loc, scale: densities.laplace.logpdf(y, loc, scale)
    )
    expected = [np.eye(2), 1e4 * np.eye(2)]
    for limit in (np.inf, 0):
        monkeypatch.setattr(fisher, "_COMPILES_FROM", limit)
        assert max(map(matrix_error, jp.fisher(model, points).matrix, expected)) < 1e-6


@pytest.mark.parametrize(("size", "mean"), [(2, 20), (0.3, 50), (0.8, 900)])
def test_a_long_tailed_count_needs_no_adaptive_rule_for_its_prior(size, mean):
    model = jp.model(support=jp.counts, size=jp.positive, p=jp.unit)(
        lambda y, size, p: densities.nbinom.logpmf(y, size, p)
    ).sized({})
    p, y = size / (size + mean), np.arange(200_000)
    scores = special.digamma(y + size) - special.digamma(size) + np.log(p), size / p - y / (1 - p)
    expected = np.array(scores) * stats.nbinom.pmf(y, size, p) @ np.transpose(scores)
    values = {"size": np.array([size], float), "p": np.array([p])}
    sums = in_float64(lambda: integrate.first_sums(Sites.of(model, values, values), None))
    error = matrix_error(np.exp(sums.log_scale[0]) * sums.moments[0, 1:, 1:], expected)
    assert error < sums.error[0] < 2e-4


def test_predictions_do_not_depend_on_where_the_density_is_inverted(monkeypatch):
    post = jp.fit(models.weibull, y=np.random.default_rng(2).weibull(2, (2, 20)))
    in_numpy = post.predict(50, seed=3)
    monkeypatch.setattr(prediction, "_MOST_INVERTED_IN_NUMPY", 0)
    close(post.predict(50, seed=3), in_numpy, 1e-9)
