"""Propriety and moments, by theorem and by probing, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpost as jp
from tests.support import models
from tests.support.checks import close, quietly, within_tolerance

LIFETIMES = np.random.default_rng(0).weibull(2, 23) * 80


def statuses(model, y, **call):
    return list(np.ravel(quietly(jp.fit, model, y=y, **call).status))


def test_custom_normal_on_any_scale():
    five = np.arange(1.0, 6)
    y = [[1.5], [0.1] * 7, [1, 2], five, 1e9 + five, 1e-12 * five]
    post = quietly(jp.fit, models.normal_var, y=y, prior=lambda variance: -jnp.log(variance))
    assert list(post.status) == ["IMPROPER"] * 2 + ["OK"] * 4
    assert "probing" in post.existence
    found = post.summary().query("parameter == 'mu'").iloc[:, 2:7].to_numpy()
    assert np.isnan(found[:2]).all()
    within_tolerance(found[2], [np.nan, np.nan, *stats.cauchy(1.5, 0.5).ppf([0.5, 0.025, 0.975])])
    for row, shift, unit in zip(found[3:], (0, 1e9, 0), (1, 1, 1e-12), strict=True):
        within_tolerance(
            (row - shift * np.array([1, 0, 1, 1, 1])) / unit, [3, 1, 3, 1.03676, 4.96324]
        )
    # The variance is inverse gamma(2, 5), whose own variance only just fails to exist.
    close([post.mean()["variance"][3], post.sd()["variance"][3]], [5, np.inf], 0.01)


def test_flat_priors_that_diverge_slowly_or_far_out():
    y = [[1, 2], [1, 2, 4], [1, 2, 4, 8]]
    assert statuses(models.normal_var, y, prior="flat") == ["IMPROPER", "IMPROPER", "OK"]
    for model in (models.weibull, jp.Weibull()):
        assert statuses(model, LIFETIMES, prior="flat") == ["IMPROPER"]


def test_cauchy_ties_by_theorem_and_by_probe():
    y = [[0, 1], [0, 0, 1, 2], [0, 0, 0, 1, 2]]
    assert statuses(jp.Cauchy(), y, prior="jeffreys") == ["IMPROPER"] * 3
    assert statuses(models.cauchy, y, prior=lambda scale: -2 * jnp.log(scale)) == ["IMPROPER"] * 3


def test_two_cauchy_values_under_the_default_prior():
    post = jp.fit(jp.Cauchy(), y=[0, 1])
    levels = [0.5, 0.025, 0.975]
    within_tolerance(
        post.summary().iloc[1, 1:6], [np.inf, np.inf, *stats.halfcauchy(0, 0.5).ppf(levels)]
    )


@pytest.mark.parametrize(
    ("model", "y", "call", "cause"),
    [
        (jp.Gamma(), [2], dict(prior="jeffreys"), "too few"),
        (jp.Beta(), [0.2, 0.2], {}, "no spread"),
        (jp.Weibull(), [2] * 5, dict(prior="jeffreys"), "no spread"),
        (jp.Gumbel(), [1, 2], dict(prior="flat"), "too few"),
        (jp.StudentT(), [1, 1, 1, 2, 3], {}, "tied"),
        (jp.StudentT(), [1, 2, 3, 4], dict(df=0.25, prior="jeffreys"), "too few"),
        (jp.StudentT(), [1, 2, 3, 4], dict(prior="flat"), "whatever the data"),
        (jp.GammaPoisson(), [0, 0, 0], {}, "never seen"),
        (jp.LogNormal(), [5, 5, 5], dict(event=[1, 0, 0]), "too few"),
        (
            jp.LogisticRegression(),
            [0, 0, 1, 1],
            dict(x=[[-2], [-1], [1], [2]], prior="flat"),
            "separated",
        ),
        (jp.ProbitRegression(), [0, 1, 0, 1], dict(x=[[2]] * 4), "collinear"),
        (
            jp.PoissonRegression(),
            [0, 0, 3, 1],
            dict(x=[[0], [0], [1], [1]], prior="flat"),
            "separated",
        ),
        (jp.Exponential(), [5, 5, 5], dict(event=0), "boundary|fall off"),
    ],
)
def test_improper_built_in(model, y, call, cause):
    with pytest.warns(jp.JaxpostWarning, match=cause):
        post = jp.fit(model, y=y, **call)
    assert post.status == "IMPROPER"
    assert all(
        np.isnan(v).all()
        for found in (post.mean(), post.mode(), post.sample(2))
        for v in found.values()
    )


def test_separated_outcomes_have_a_posterior_under_jeffreys_prior():
    x, slopes = np.array([-2, -1, -0.5, 0.5, 1, 2]), np.linspace(-10, 70, 801)
    post = jp.fit(jp.LogisticRegression(), y=x > 0, x=x[:, None])
    eta = np.linspace(-60, 60, 401)[:, None, None] + slopes[:, None] * x
    w = stats.logistic.pdf(eta)
    det = np.einsum("abi,abj,ij->ab", w, w, np.subtract.outer(x, x) ** 2)
    mass = (np.sqrt(det) * stats.logistic.cdf(eta * np.sign(x)).prod(axis=-1)).sum(axis=0)
    law = stats.rv_histogram((mass, np.append(slopes - 0.05, 70.05)), density=False)
    within_tolerance(
        post.summary().iloc[1, 1:6], [law.mean(), law.std(), *law.ppf([0.5, 0.025, 0.975])]
    )


def test_prior_with_an_edge_beside_another_parameter():
    y, prior = np.array([1.2, 0.7, 2.5, 3, 1.9, 0.4]), jp.priors.Gamma(2, 1)
    post = jp.fit(jp.Normal(), y=y, prior={"mu": prior, "sigma": prior})
    mu, sigma = np.meshgrid(*[np.linspace(0.01, 10, 500)] * 2)
    mass = (
        stats.norm.pdf(y[:, None, None], mu, sigma).prod(axis=0) * mu * sigma * np.exp(-mu - sigma)
    )
    close(list(post.mean().values()), [np.average(v, weights=mass) for v in (mu, sigma)], 0, 0.004)


def test_weibull_lots_under_jeffreys_prior_for_their_cut_off():
    lots = [[6] * 20, [2] + [6] * 19, [1, 2, 3, 4, 5] + [6] * 100]
    post = quietly(jp.fit, jp.Weibull(), y=lots, censor_at=6, prior="jeffreys")
    assert list(post.status) == ["IMPROPER", "OK", "OK"]
    assert "theorem" in post.existence
    close(
        post.summary().iloc[4][["median", "mean", "lower", "upper"]].astype(float),
        [1.139, 1.218, 0.399, 2.482],
        0,
        0.003,
    )
    assert np.isinf(post.mean()["scale"][1:]).all()


def test_edge_that_moves_has_no_jeffreys_prior_but_takes_another():
    y = np.linspace(0.1, 3, 200)
    assert statuses(models.uniform_upper, y) == ["NOT_REGULAR"]
    post, law = (
        jp.fit(models.uniform_upper, y=y, prior=jp.priors.Power(-1)),
        stats.pareto(200, scale=3),
    )
    within_tolerance(
        post.summary().iloc[0, 1:6], [law.mean(), law.std(), *law.ppf([0.5, 0.025, 0.975])]
    )
    close(post.mode()["theta"], 3, 1e-6)


def test_derived_mean_that_rests_on_the_far_tail_is_flagged():
    post = jp.fit(jp.Poisson(), y=[8], exposure=3, method="quadrature")
    derived = quietly(post.derive, growth=lambda rate: jnp.exp(2 * rate))
    assert derived.error < 1
    assert (
        abs(derived.mean()["growth"] - 3**8.5)
        < derived.error * np.ptp(derived.interval()["growth"]) / 4
    )


def test_density_that_is_undefined_amid_the_mass_is_flagged():
    @jp.model(support=jp.real, mu=jp.real)
    def holed(y, mu):
        return -((y - mu) ** 2) / 2 + 0 * jnp.log(mu + 1)

    post = quietly(jp.fit, holed, y=[0.0], prior="flat")
    assert post.status == "UNDETERMINED"
    assert np.isnan(post.mean()["mu"])


def test_every_way_to_state_the_cut_off_gives_one_posterior():
    y, call = np.array([1, 2, 3, 4, 5] + [6] * 100), dict(prior="jeffreys", tol=0.05)
    for post in (
        jp.fit(jp.censored(jp.Weibull(), right=6), y=y, **call),
        jp.fit(jp.Weibull(), y=y, event=y < 6, censor_at=6, **call),
    ):
        close(post.mean()["shape"], 1.218, 0, 0.01)


def test_more_modes_than_can_be_followed_are_flagged():
    @jp.model(support=jp.real, mu=jp.real, shift=jp.choices([0, 1]))
    def mirrored(y, mu, shift):
        return -((y - abs(mu) - shift) ** 2) / 0.5

    post = quietly(jp.fit, mirrored, y=[9.0, 10], prior="flat")
    assert post.status == "INACCURATE"
    assert "more separate peaks" in post.problems().to_string()


def test_a_symmetry_that_breaks_where_no_probe_looked_is_flagged():
    @jp.model(support=jp.real, mu=jp.real, sigma=jp.positive)
    def uneven(y, mu, sigma):
        width = sigma * (1 + jnp.maximum(0, 1 - (jnp.arcsinh(mu) - 2.8) ** 2 * 100) ** 3)
        return -jnp.log(width) - ((y - mu) / width) ** 2 / 2 - np.log(2 * np.pi) / 2

    statuses = jp.independence(uneven).status({"mu": [0, np.sinh(2.77)], "sigma": 1})
    assert statuses.tolist() == ["OK", "INACCURATE"]


def test_a_survival_function_gives_the_censored_posterior():
    @jp.model(support=jp.positive, log_survival=lambda y, rate: -rate * y, rate=jp.positive)
    def waiting(y, rate):
        return jnp.log(rate) - rate * y

    post, exact = (
        jp.fit(waiting, y=[1.0, 2, 4, 9], event=[1, 1, 1, 0]),
        stats.gamma(3, scale=1 / 16),
    )
    close(post.interval()["rate"], exact.interval(0.95), 0, 0.01 * exact.std())


@pytest.mark.parametrize("bound", [5, 100])
def test_a_likelihood_that_levels_off_at_a_bound_is_proper(bound):
    @jp.model(support=jp.real, loc=jp.interval(-bound, bound))
    def cauchy(y, loc):
        return -jnp.log(np.pi) - jnp.log1p((y - loc) ** 2)

    y, grid = np.random.default_rng(0).normal(size=(50, 20)), np.linspace(-5, 5, 2001)
    post = jp.fit(cauchy, y=y, prior="flat")
    weights = 1 / (1 + (y[..., None] - grid) ** 2).prod(axis=1)
    assert set(post.status) == {"OK"}
    close(post.mean()["loc"], weights @ grid / weights.sum(axis=1), 0, 0.002)


def test_a_tabulated_prior_on_the_verge_of_propriety_is_improper():
    """Jeffreys' prior goes as 1 / q, and outcomes of 0 say nothing of q."""

    @jp.model(support=jp.counts, p=jp.unit, q=jp.unit)
    def hurdle(y, p, q):
        return jnp.where(y > 0, jnp.log1p(-p) + jnp.log(q) + (y - 1) * jnp.log1p(-q), jnp.log(p))

    post = quietly(jp.fit, hurdle, y=[[0, 0, 0], [0, 2, 5]], prior="jeffreys")
    assert list(post.status) == ["IMPROPER", "OK"]
    geometric = jp.model(support=jp.counts, q=jp.unit)(lambda y, q: jnp.log(q) + y * jnp.log1p(-q))
    assert jp.jeffreys(geometric).propriety().verdict == "improper"
