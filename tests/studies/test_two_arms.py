"""Comparing two arms, and designing studies in which the arms differ."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import jaxpost as jp
from jaxpost.priors import Beta, Gamma, Mixture
from tests.support.checks import close, quietly

RULE = jp.Decision("p", above=0, arms=("A", "B"))


@given(shift=st.floats(-50, 50), log_spread=st.floats(-8, 8), bound=st.floats(-3, 3))
def test_the_difference_of_two_cauchy_posteriors_is_cauchy(shift, log_spread, bound):
    half = np.exp(log_spread)
    post = jp.fit(jp.Normal(), y=[[-0.5, 0.5], [shift - half, shift + half]])
    difference, table = stats.cauchy(shift, 0.5 + half), jp.contrast(post, "mu")
    close(table.probability, difference.sf(0), 0, 1e-6)
    assert (table.status[0], table.loss_a[0], table.loss_b[0]) == ("OK", np.inf, np.inf)
    close(
        jp.Decision("mu", above=bound, arms=(0, 1)).probability(post), difference.sf(bound), 0, 1e-6
    )


@given(st.lists(st.floats(-2.5, 12), min_size=2, max_size=2), st.floats(-3, 3))
def test_two_gamma_posteriors_compare_by_the_beta_function(log_shapes, log_ratio):
    a, b = shapes = np.exp(log_shapes)
    rates = shapes * [1, np.exp(log_ratio / np.sqrt(shapes.min() + 1))]
    post = jp.fit(jp.Poisson(), y=np.zeros((2, 0)), prior=Gamma(shapes, rates))
    table, x = jp.contrast(post, "rate"), rates[0] / rates.sum()
    assert table.status[0] == "OK"
    close(table.probability, special.betainc(a, b, x), 0, 1e-6)
    means = shapes / rates
    loss = means[1] * special.betainc(a, b + 1, x) - means[0] * special.betainc(a + 1, b, x)
    close(table.loss_a, loss, 0, 1e-6 * (np.sqrt(shapes) / rates).max())


@pytest.mark.parametrize("shape", [1.05, 1.5, 3.0])
def test_losses_with_tails_that_barely_have_a_mean(shape):
    prior = jp.priors.InverseGamma([shape, 2.2], [1.0, 3.0])
    post = jp.fit(jp.Exponential(parameter="mean"), y=np.zeros((2, 0)), prior=prior)
    means, x = np.array([1 / (shape - 1), 3 / 1.2]), 3 / 4
    loss = means[1] * special.betainc(1.2, shape, x) - means[0] * special.betainc(2.2, shape - 1, x)
    table = jp.contrast(post, "mean")
    close([table.loss_a[0], table.loss_b[0]], [loss, loss + means[0] - means[1]], 1e-6)


def test_a_bound_that_meets_the_end_of_the_domain():
    post = jp.fit(jp.Binomial(), y=[[0], [0]], trials=[[3], [4]])
    a, b = stats.beta(0.5, 3.5), stats.beta(0.5, 4.5)
    wanted = integrate.quad(lambda u: a.cdf(b.ppf(u) - 0.01), b.cdf(0.01), 1, epsabs=1e-10)[0]
    close(jp.Decision("p", above=0.01, arms=(0, 1)).probability(post), wanted, 0, 1e-6)


def test_mass_that_float64_cannot_resolve_is_flagged():
    post = jp.fit(jp.Binomial(), y=[[5], [6]], trials=[[5], [6]], prior=Beta(0.01, 0.01))
    assert quietly(jp.contrast, post, "p").status[0] == "INACCURATE"


def test_a_tie_of_a_discrete_parameter_is_no_win():
    @jp.model(support=jp.real, k=jp.integers(0, 6))
    def near(y, k):
        return -((y - k) ** 2) / 2

    y, k = np.array([[2.2], [2.9]]), np.arange(7)
    joint = np.outer(*special.softmax(-((y - k) ** 2) / 2, axis=1))
    table = jp.contrast(jp.fit(near, y=y, prior="flat"), "k")
    close(table.probability, np.triu(joint, 1).sum())
    close(table.loss_a, (joint * np.maximum(k - k[:, None], 0)).sum())


def test_an_experiment_that_lacks_an_arm_gets_a_status():
    rows = pd.DataFrame(
        {"test": [1, 1, 2, 3, 3, 4], "arm": list("ABBABC"), "k": [0, 1, 1, 1, 0, 1]}
    )
    data = dict(data=rows, y="k", by=["test", "arm"])
    post = jp.fit(jp.Bernoulli(), **data, prior="flat")
    with pytest.warns(jp.JaxpostWarning, match="2 of 4 experiments.*no rows for one of the two"):
        table = jp.contrast(post, "p", arms=("A", "B"))
    assert list(table.test) == [1, 2, 3, 4]
    assert list(table.status) == ["OK", "INVALID_DATA", "OK", "INVALID_DATA"]
    close(table.probability, [5 / 6, np.nan, 1 / 6, np.nan], 1e-6)
    ranking = jp.sweep(jp.Bernoulli(), **data, priors=["flat", "jeffreys"]).ranking(RULE)
    assert ranking.set_index("test").failed.sort_index().tolist() == [0, 2, 0, 2]


def power(**design):
    return jp.operating_characteristics(jp.Binomial(), decision=RULE, **design)


def test_arms_of_different_sizes():
    by_trials = power(truth={"p": (0.3, 0.5)}, n=1, trials=jp.by_arm(B=60, A=30))
    by_rows = power(truth={"p": (0.3, 0.5)}, n=jp.by_arm(A=30, B=[60, 10]), trials=1)
    close([by_trials.probability[0], by_rows.probability[0]], 0.457, 0, 5e-4)
    assert by_rows[["n_a", "n_b"]].to_numpy().tolist() == [[30, 60], [30, 10]]


def test_borrowing_on_the_control_arm_alone():
    control = Mixture([Beta(12, 28), Beta(1, 1)], [0.8, 0.2])
    priors = {"borrowing": jp.by_arm(A=control, B=Beta(1, 1)), "none": "flat"}
    table = power(truth={"p": [(0.3, 0.3), (0.3, 0.5)]}, n=1, trials=60, priors=priors)
    assert list(table.prior) == ["borrowing", "none"] * 2
    close(table.probability[::2], [0.0198, 0.729], 3e-3)


def test_simulated_arms_with_their_own_inputs():
    rule = jp.Decision("mu", above=0, arms=("old", "new"))
    design = dict(n=jp.by_arm(old=4, new=9), sigma=jp.by_arm(old=1.0, new=3.0), reps=4000, seed=0)
    table = jp.operating_characteristics(jp.Normal(), truth={"mu": (0, 2)}, decision=rule, **design)
    close(table.probability, stats.norm.sf(1.959964 - 2 / 1.25**0.5), 0, 3.5 * table.mcse[0])


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (dict(trials=(30, 60)), r"trials=jp.by_arm\(A=30, B=60\)"),
        (dict(n=1, trials=np.array([30, 60])), r"trials=jp.by_arm\(A=30, B=60\)"),
        (dict(n=(30, 60), trials=1), r"n=jp.by_arm\(A=30, B=60\)"),
        (dict(n=1, trials=9, priors={"B": "flat", "A": Beta(3, 7)}), r"priors=jp.by_arm\(A="),
        (dict(n=1, trials=jp.by_arm(A=3, C=4)), "must name the arms"),
    ],
)
def test_what_looks_like_a_value_for_each_arm_is_not_read_otherwise(design, message):
    with pytest.raises(ValueError, match=message):
        power(truth={"p": (0.3, 0.5)}, **design)


def test_a_sweep_does_not_take_its_priors_for_the_arms():
    priors = {"A": Beta(3, 7), "B": "flat"}
    found = jp.sweep(jp.Binomial(), y=[3, 5], trials=9, by=["A", "B"], priors=priors)
    with pytest.raises(ValueError, match="labelled as the arms"):
        found.ranking(RULE)
