"""What is on an axis called density is a density, and the rest is shown as relative."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxpost as jp
from tests.support.checks import close


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


def curves(figure, label):
    axes = [each for each in figure.axes if each.get_ylabel().startswith(label)]
    return [[np.array(line.get_data()) for line in each.lines] for each in axes]


def relative(values):
    return values / values.max()


@pytest.mark.portability
def test_only_the_posterior_is_drawn_as_a_density():
    figure = jp.fit(jp.Binomial(), y=[3], trials=20, prior=jp.priors.Beta(20, 20)).plot()
    [[(x, density)]] = curves(figure, "density")
    [[likelihood, prior]] = curves(figure, "relative")
    close(density, stats.beta.pdf(x, 23, 37), 1e-3)
    close(likelihood[1], relative(stats.binom.pmf(3, 20, x)), 1e-6)
    close(prior[1], relative(stats.beta.pdf(x, 20, 20)), 1e-6)


def test_a_slice_stays_on_the_simplex():
    counts = [3, 5, 9]
    figure = jp.fit(jp.Multinomial(), y=[counts]).plot()
    for count, ((x, likelihood), _) in zip(counts, curves(figure, "relative"), strict=True):
        close(likelihood, relative(stats.binom.pmf(count, 17, x)), 1e-6)
    assert "prior (slice)" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_discrete_parameter_gets_probabilities_at_its_own_values():
    values = np.array([0.1, 0.2, 0.5])

    @jp.model(support=jp.real, mu=jp.choices(values))
    def shifted(y, mu):
        return -((y - mu) ** 2) / 2 - jnp.log(2 * jnp.pi) / 2

    figure = jp.fit(shifted, y=[1.0], prior="flat").plot()
    weights = stats.norm.pdf(1, values)
    close(curves(figure, "probability")[0][0], [values, weights / weights.sum()], 1e-6)
    assert curves(figure, "density") == []


def test_a_flagged_posterior_says_so_and_absent_curves_get_no_axis():
    table = pd.DataFrame({"parameter": "odds", "x": [1, 2], "posterior": 1.0})
    figure = jp.plots.densities(table.assign(prior=np.nan, likelihood=np.nan, status="INACCURATE"))
    assert [each.get_title() for each in figure.axes] == ["INACCURATE"]
