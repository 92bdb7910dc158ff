"""Values are paired as they were meant: Series by index, and draws with no other dataset's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxpost as jp
from jaxpost.priors import Beta, Gamma, Mixture, Normal
from tests.support.checks import close

ROWS = pd.DataFrame(
    {"k": [1, 2, 40, 90], "t": [1.0, 3, 2, 8], "g": list("aabb")}, index=[7, 3, 9, 5]
)
SHUFFLED = ROWS.iloc[[2, 0, 3, 1]]
RATES = [3.5 / 4, 130.5 / 10]


@pytest.mark.parametrize(
    "call",
    [
        dict(y=ROWS.k, exposure=SHUFFLED.t, by=ROWS.g),
        dict(y=SHUFFLED.k, exposure=ROWS.t, by=ROWS[["g"]]),
        dict(data=ROWS, y="k", exposure=SHUFFLED.t, by=SHUFFLED.g),
        dict(data=ROWS, y=SHUFFLED.k, exposure="t", by="g"),
        dict(data={"k": ROWS.k, "t": SHUFFLED.t, "g": SHUFFLED.g}, y="k", exposure="t", by="g"),
        dict(y=[ROWS.k[:2], ROWS.k[2:]], exposure=[ROWS.t[1::-1], ROWS.t[:1:-1]]),
    ],
)
def test_series_are_paired_by_their_indexes(call):
    close(jp.fit(jp.Poisson(), **call).mean()["rate"], RATES)


def test_covariates_points_and_new_rows_are_paired_by_their_indexes():
    line = jp.fit(jp.LinearRegression(), y=ROWS.k, x=SHUFFLED[["t"]])
    close(line.mean()["beta"], np.polyfit(ROWS.t, ROWS.k, 1)[::-1])
    points = {"shape": ROWS.t, "rate": SHUFFLED.k}
    close(jp.fisher(jp.Gamma(), points).matrix[:, 1, 1], ROWS.t / ROWS.k**2)
    twice = jp.fit(jp.Poisson(), ROWS, y="k", exposure="t", by="g").update(ROWS, by=SHUFFLED.g)
    close(twice.mean()["rate"], [6.5 / 8, 260.5 / 20])


def test_a_bound_is_paired_with_the_labels():
    post = jp.fit(jp.Poisson(), ROWS, y="k", exposure="t", by="g")
    wanted = stats.gamma([3.5, 130.5], scale=[1 / 4, 1 / 10]).sf([1, 13])
    close(post.prob("rate", above=pd.Series({"b": 13, "a": 1})), wanted)


def test_a_bound_from_a_frame_is_paired_with_the_labels_of_a_file(tmp_path):
    rows = ROWS.assign(g=[10, 10, 2, 2])
    rows.to_csv(tmp_path / "rows.csv")
    post = jp.fit(jp.Poisson(), tmp_path / "rows.csv", y="k", exposure="t", by="g")
    wanted = stats.gamma([130.5, 3.5], scale=[1 / 10, 1 / 4]).sf([13, 1])
    close(post.prob("rate", above=pd.Series({10: 1, 2: 13})), wanted)
    with pytest.raises(ValueError, match="index of the bound"):
        post.prob("rate", above=pd.Series({10: 1}))


@pytest.mark.parametrize("rows", [ROWS, ROWS.reset_index(drop=True)[::-1]])
def test_where_each_row_is_a_dataset_its_index_is_its_label(rows):
    post = jp.fit(jp.Poisson(), rows, y="k", by=jp.each_row)
    for bound in (rows.k, rows.k[::-1], rows.k.sort_index()):
        close(post.prob("rate", above=bound), stats.gamma(rows.k + 0.5).sf(rows.k))
    with pytest.raises(ValueError, match="index of the new rows"):
        post.update(rows[::-1])


def test_a_frame_with_a_dataset_in_each_row():
    slopes, x = np.array([1.0, 2, 3]), pd.DataFrame({"x": [0.0, 1, 3]})
    wide = pd.DataFrame(slopes[:, None] * x.x.to_numpy())
    for y, design in ((wide[::-1], x), (wide[::-1], x[::-1]), (list(wide.T.items()), x[::-1])):
        y = [series for _, series in y[::-1]] if isinstance(y, list) else y
        post = jp.fit(jp.LinearRegression(), y=y, x=design, sigma=1)
        close(post.mean()["beta"][:, 1], slopes[::-1])
    weights = 1 / (wide + 1) ** 2
    post = jp.fit(jp.Normal(), y=wide, sigma=(wide + 1).iloc[::-1, ::-1])
    close(post.mean()["mu"], (weights * wide).sum(axis=1) / weights.sum(axis=1))


def test_levels_and_elements_go_by_their_names():
    rows = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "k": [1, 20, 300, 4000]})
    y, exposure = (rows.groupby(by).k.sum() for by in (["a", "b"], ["b", "a"]))
    post = jp.fit(jp.Poisson(), y=y, exposure=exposure, by=jp.each_row)
    close(post.mean()["rate"], 1 + 0.5 / rows.k)
    prior = jp.priors.Dirichlet(pd.Series({"b": 100, "a": 1}))
    with pytest.raises(ValueError, match="columns in another order"):
        jp.fit(jp.Multinomial(), rows, y=["a", "b"], prior=prior)


PER_ROW = dict(y=ROWS.k, by=jp.each_row)
WEIGHTS = pd.Series({"b": 0.1, "a": 0.9})


@pytest.mark.parametrize(
    "call",
    [
        dict(y=ROWS.k.reset_index(drop=True), by=ROWS.g),
        dict(y=ROWS.k.set_axis([1, 1, 2, 2]), by=ROWS.g.set_axis([2, 2, 1, 1])),
        dict(**PER_ROW, prior=Gamma(SHUFFLED.t, 1)),
        dict(
            y=ROWS.k, by=ROWS.g, prior=Mixture([Gamma(1, 1), Gamma(9, 1)], [WEIGHTS, 1 - WEIGHTS])
        ),
    ],
)
def test_indexes_that_disagree_are_refused(call):
    with pytest.raises(ValueError, match="index"):
        jp.fit(jp.Poisson(), **call)


def test_two_hyperparameters_are_paired_by_their_indexes():
    post = jp.fit(jp.Poisson(), **PER_ROW, prior=Gamma(ROWS.t, SHUFFLED.t))
    close(post.mean()["rate"], (ROWS.k + ROWS.t) / (1 + ROWS.t))


@pytest.mark.parametrize("datasets", [(), (2,), (3,)])
def test_a_value_for_each_coefficient_is_not_given_to_the_datasets(datasets):
    y, x = np.broadcast_to([0, 1, 0, 1], (*datasets, 4)), ROWS[["t"]].to_numpy()
    with pytest.raises(ValueError, match=r"as many values as beta.*MultivariateNormal"):
        jp.fit(jp.LogisticRegression(), y=y, x=x, prior=Normal(0, [10, 0.01]))


NOISE = np.random.default_rng(0).normal(size=(2, 12))
X = np.arange(12.0)[:, None]


@pytest.mark.parametrize(
    ("model", "arms", "known"),
    [
        (jp.Binomial(), [[10**9 + 30], [10**9 + 31]], dict(trials=3 * 10**9)),
        (jp.Normal(), [[1.0, 2, 3, 4, 5], [2.0, 3, 4, 5, 6]], {}),
        (jp.LinearRegression(), [NOISE[0], NOISE[0] + 1], dict(x=X)),
        (jp.Exponential(), [[1.0, 2, 3], [1.5, 1.5, 3]], dict(event=1)),
    ],
)
def test_two_fits_with_one_seed_have_independent_draws(model, arms, known):
    a, b = (jp.fit(model, y=y, **known).sample(4000, seed=0) for y in arms)
    for name in a:
        ranks = stats.spearmanr(*(each[name].reshape(4000, -1)[:, 0] for each in (a, b)))
        assert abs(ranks.statistic) < 4 / np.sqrt(4000)


@pytest.mark.parametrize(("model", "known"), [(jp.Normal(), {}), (jp.Exponential(), {"event": 1})])
def test_draws_do_not_depend_on_the_order_of_rows_or_on_other_datasets(model, known):
    y = np.exp(NOISE)
    whole = jp.fit(model, y=y, **known).sample(5, seed=1)
    other = np.stack([y[0, ::-1], 2 * y[1]])
    pieces = jp.fit(model, y=other[:, :7], **known).update(y=other[:, 7:]).sample(5, seed=1)
    for name in whole:
        close(pieces[name][0], whole[name][0], 1e-6)


def test_a_sweep_draws_common_random_numbers_across_its_priors():
    data = dict(y=[[30], [30]], trials=100)
    found = jp.sweep(jp.Binomial(), **data, priors={"flat": "flat", "other": Beta(3, 4)})
    draws = found.sample(4000, seed=0)["p"]
    assert np.corrcoef(draws[0, 0], draws[1, 0])[0, 1] > 0.99
    assert abs(np.corrcoef(draws[0, 0], draws[0, 1])[0, 1]) < 4 / np.sqrt(4000)
    close(found["other"].sample(4000, seed=0)["p"], draws[1])
    close(jp.fit(jp.Binomial(), **data, prior="flat").sample(4000, seed=0)["p"], draws[0])
