import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import stats as st

import jaxpost as jp
from tests.support import models
from tests.support.checks import close, matrix_error, quietly

X = np.random.default_rng(0).normal(size=(30, 2))
DESIGN = np.column_stack([np.ones(30), X])


@pytest.mark.portability
def test_small_cases():
    found = jp.fisher(models.weibull, {"shape": 2, "scale": 1})
    assert (found.status, found.cause, found.coordinates) == (jp.Status.OK, "", ("shape", "scale"))
    close(found.matrix, [[0.45592, -0.42278], [-0.42278, 4]], 2e-5)
    close(jp.fisher(models.laplace, {"loc": 0}, scale=1).matrix, [[1]], 1e-6)
    assert jp.observed_information(models.laplace, {"loc": 0}, y=[1, -2], scale=1) == 0


def test_any_point_of_a_smooth_family():
    random = np.random.default_rng(1)
    shape, scale = np.exp(random.uniform(-1, 3, 300)), np.exp(random.uniform(-20, 20, 300))
    matrices = jp.fisher(models.weibull, {"shape": shape, "scale": scale}).matrix
    close(np.linalg.det(matrices), np.pi**2 / 6 / scale**2, 1e-6)


def test_rows_of_inputs_add_up(compilations):
    def information(x):
        return jp.fisher(jp.LinearRegression(), {"beta": [1, 2, 3], "sigma": 2}, x=x).matrix

    close(information(X)[:3, :3], DESIGN.T @ DESIGN / 4, 1e-8)
    compilations.clear()
    close(information(np.vstack([X, X[::-1]]) + 1)[3, 3], 2 * 60 / 4, 1e-8)
    assert not compilations


def test_built_in_vector_outcomes():
    p, cov = np.array([0.2, 0.3, 0.5]), np.array([[2.0, 1], [1, 3]])
    close(jp.fisher(jp.Multinomial(), {"p": p}, trials=10).matrix, 10 * (np.diag(1 / p[:2]) + 2))
    found = jp.fisher(jp.MultivariateNormal(), {"mu": [0, 0], "cov": cov})
    assert found.coordinates[2:] == ("cov[0,0]", "cov[1,0]", "cov[1,1]")
    close(found.matrix[:2, :2], np.linalg.inv(cov))
    close(np.linalg.det(found.matrix[2:, 2:]), np.linalg.det(cov) ** -3 / 2**2)


@jp.model(support=jp.real, mu=jp.real)
def unnormalised(y, mu):
    return -((y - mu) ** 2) / 2


@jp.model(support=jp.real, a=jp.real, b=jp.real)
def redundant(y, a, b):
    return stats.norm.logpdf(y, a + 3 * b)


@jp.model(support=lambda mu: jp.interval(mu - 1, mu + 1), mu=jp.real)
def sliding_window(y, mu):
    return stats.norm.logpdf(y, mu) - np.log(2 * st.norm.cdf(1) - 1)


@jp.model(support=jp.real, mu=jp.real)
def hidden_window(y, mu):
    return stats.uniform.logpdf(y, mu - 1, 2)


@jp.model(support=jp.real, mu=jp.real)
def stepped(y, mu):
    core = 2 * st.norm.cdf(1) - 1
    height = jnp.where(jnp.abs(y - mu) < 1, 1.3, (1 - 1.3 * core) / (1 - core))
    return stats.norm.logpdf(y, mu) + jnp.log(height)


@pytest.mark.parametrize(
    ("model", "point", "status", "cause"),
    [
        (stepped, {"mu": 3}, "NOT_REGULAR", "moves"),
        (unnormalised, {"mu": 0}, "NOT_REGULAR", "total mass"),
        (redundant, {"a": 0.1, "b": 2}, "SINGULAR", "combination"),
        (models.uniform_upper, {"theta": 2}, "NOT_REGULAR", "moves"),
        (sliding_window, {"mu": 3}, "NOT_REGULAR", "moves"),
        (hidden_window, {"mu": 3000}, "NOT_REGULAR", "moves"),
        (models.weibull, {"shape": -1, "scale": 1}, "INVALID_DATA", "domain"),
    ],
)
def test_refusals_name_their_cause(model, point, status, cause):
    with pytest.warns(jp.JaxpostWarning, match=status):
        found = jp.fisher(model, point)
    assert found.status == status
    assert cause in found.cause


def test_rounding_in_the_users_density_is_flagged():
    found = quietly(jp.fisher, models.poisson, {"rate": [1e3, 1e13]})
    assert found.status.tolist()[0] is jp.Status.OK
    assert found.status.tolist()[1] is not jp.Status.OK


def test_a_jump_that_stays_put_is_regular():
    @jp.model(support=jp.interval(0, 3), p=jp.unit)
    def histogram(y, p):
        return jnp.log(jnp.where(y < 1, p, (1 - p) / 2))

    close(jp.fisher(histogram, {"p": 0.2}).matrix, [[1 / 0.16]], 1e-6)


def test_right_censoring_and_left_truncation():
    model = jp.censored(jp.truncated(models.exponential_rate, lower="entry"), right="exit")
    entry, leave = np.array([0, 1, 30, 2.0]), np.array([0.5, np.inf, 31, 2.001])
    found = jp.fisher(model, {"rate": 2.0}, entry=entry, exit=leave)
    close(found.matrix, [[-np.expm1(-2 * (leave - entry)).sum() / 4]], 1e-6)
    y = np.array([0.2, 7, 31, 2.0])
    close(
        jp.observed_information(model, {"rate": 2.0}, y=y, entry=entry, exit=leave), [[3 / 4]], 1e-5
    )


def test_left_and_interval_censoring():
    density, area = st.norm.pdf(0.5), st.norm.cdf(0.5)
    found = jp.fisher(jp.censored(jp.Normal(), left=0.5), {"mu": 0}, sigma=1)
    close(found.matrix, [[1 - area + 0.5 * density + density**2 / area]], 1e-6)
    edges = np.array([-np.inf, -1, 0.2, 3, np.inf])
    found = jp.fisher(jp.censored(jp.Normal(), edges=edges[1:-1]), {"mu": 0}, sigma=1)
    close(
        found.matrix,
        [[(np.diff(st.norm.pdf(edges)) ** 2 / np.diff(st.norm.cdf(edges))).sum()]],
        1e-6,
    )


def test_limits_on_counts_include_their_ends():
    rate, k = 2.0, np.arange(60)
    mass, score = st.poisson.pmf(k, rate), k / rate - 1
    found = jp.fisher(jp.censored(jp.truncated(jp.Poisson(), lower=1), right=4), {"rate": rate})
    cells = np.r_[mass[1:4], mass[4:].sum()] / mass[1:].sum()
    scores = np.r_[score[1:4], mass[4:] @ score[4:] / mass[4:].sum()]
    close(found.matrix, [[cells @ scores**2 - (cells @ scores) ** 2]], 1e-8)


def test_truncation_far_in_the_tail():
    model = jp.truncated(jp.Normal(), lower=-1, upper=2)
    points = {"mu": [0.0, 8, 0.5, 60], "sigma": [1.0, 1, 20, 1]}
    by_hand = quietly(jp.fisher, models.truncated_normal, points, lower=-1, upper=2)
    for matrix, expected in zip(jp.fisher(model, points).matrix, by_hand.matrix, strict=True):
        assert matrix_error(matrix, expected) < 1e-6


def test_numpyro_distributions_are_models():
    import numpyro.distributions as dist

    @jp.model(loc=jp.real, scale=jp.positive)
    def cauchy(loc, scale):
        return dist.Cauchy(loc, scale)

    @jp.model(logit=jp.real)
    def binomial(logit):
        return dist.Binomial(10, logits=logit)

    @jp.model(mean=jp.vector(jp.real, 4))
    def spherical(mean):
        return dist.Normal(mean, 2.0).to_event(1)

    close(jp.fisher(cauchy, {"loc": 1, "scale": 2}).matrix, np.eye(2) / 8, atol=1e-8)
    found = quietly(jp.fisher, binomial, {"logit": [1e-9, 0.0]})
    close(found.matrix[0], 2.5)
    # At exactly 0 NumPyro's formula has a kink, where autodiff may give a wrong score.
    close(found.matrix[1], 2.5 if found.status[1] is jp.Status.OK else np.nan)
    found = jp.fisher(spherical, {"mean": np.arange(4.0)})
    assert matrix_error(found.matrix, np.eye(4) / 4) < found.error < 1e-3


@pytest.mark.portability
def test_a_distribution_without_a_support_attribute_as_in_distrax():
    class Shifted:
        def __init__(self, mean):
            self.mean = mean

        def log_prob(self, y):
            return stats.norm.logpdf(y, self.mean).sum()

        def sample(self, *, seed):
            return self.mean + jax.random.normal(seed, (4,))

    model = jp.model(support=jp.vector(jp.real, 4), mean=jp.real)(lambda mean: Shifted(mean))
    found = jp.fisher(model, {"mean": 1.0})
    assert abs(found.matrix[0, 0] / 4 - 1) < found.error < 1e-3


def test_poisson_sampler_falls_back_to_plain_draws():
    @jp.model(
        support=jp.vector(jp.counts, 5),
        sample=lambda key, rate: jax.random.poisson(key, rate, (5,)),
        rate=jp.positive,
    )
    def five(y, rate):
        return stats.poisson.logpmf(y, rate).sum()

    found = jp.fisher(five, {"rate": 2.0})
    assert abs(found.matrix[0, 0] / 2.5 - 1) < found.error < 0.02


@pytest.mark.portability
def test_captured_constants_keep_float64():
    centres = np.array([1700000001.0, 1700000002.0])
    live = jax.jit(lambda x: x + centres)
    live(1.0)

    @jp.model(support=jp.real, b=jp.real)
    def model(y, b):
        return stats.norm.logpdf(y, b * (jnp.asarray(centres)[1] - jnp.asarray(centres)[0]))

    close(jp.fisher(model, {"b": 1.0}).matrix, [[1]], 1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda y, a: np.log(y * a), "jax.numpy"), (lambda y, a: jnp.ones(2) * a, "one number")],
)
def test_faulty_log_density_gets_a_message_about_itself(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jp.fisher(jp.model(support=jp.real, a=jp.real)(function), {"a": 1.0})


def test_many_dimensions_need_a_sampler():
    model = jp.model(support=jp.vector(jp.real, 6), a=jp.real)(
        lambda y, a: stats.norm.logpdf(y, a).sum()
    )
    with pytest.raises(ValueError, match="sampler"):
        jp.fisher(model, {"a": 1.0})
