import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy import special

import jaxpost as jp
from tests.support import models
from tests.support.checks import close

A, B = np.array([0.3, 1.0, 2.5, 40.0]), np.array([2.0, 0.01, 7.0, 0.5])
P = np.array([0.01, 0.3, 0.5, 0.9])
X = np.array([0.02, 0.06, 0.11, 0.22, 0.56, 1.1])


def proportional(prior, values, log_density):
    assert np.ptp(prior.log_prob(values) - log_density) < 1e-6


BUILT_IN = [
    (jp.Bernoulli(), {}, {"p": P}),
    (jp.Binomial(), {"trials": 12}, {"p": P}),
    (jp.Geometric(), {}, {"p": P}),
    (jp.NegativeBinomial(), {"successes": 3}, {"p": P}),
    (jp.Poisson(), {"exposure": 2}, {"rate": A}),
    (jp.Exponential(), {}, {"rate": A}),
    (jp.Exponential("mean"), {}, {"mean": A}),
    (jp.Normal(), {"mu": 1.0}, {"sigma": A}),
    (jp.Normal("variance"), {"mu": 1.0}, {"variance": A}),
]


@pytest.mark.parametrize(("model", "known", "values"), BUILT_IN)
def test_autodiff_prior_is_the_one_that_the_conjugate_update_uses(model, known, values):
    law, _ = model.prior_law("jeffreys", tuple(values))
    with jax.enable_x64(True):
        closed_form = np.array([law.log_kernel(v) for v in next(iter(values.values()))])
    proportional(jp.jeffreys(model, **known), values, closed_form)


@pytest.mark.parametrize(
    ("name", "power"), [("jeffreys", 3), ("independence", 1), ("reference", 1)]
)
def test_linear_regression_priors(name, power):
    prior = jp.prior(jp.LinearRegression(), name, x=X[:, None])
    proportional(prior, {"beta": np.c_[B, A], "sigma": A}, -power * np.log(A))


@pytest.mark.parametrize(
    ("name", "power"), [("jeffreys", 2), ("independence", 1.5), ("reference", 1.5)]
)
def test_multivariate_normal_priors(name, power):
    cov = A[:, None, None] * np.eye(2) + B[:, None, None]
    prior = jp.prior(jp.MultivariateNormal(), name)
    proportional(prior, {"mu": np.c_[B, A], "cov": cov}, -power * np.linalg.slogdet(cov)[1])


def test_multinomial_prior_takes_its_size_from_the_values():
    prior = jp.jeffreys(jp.Multinomial(), trials=10)
    for p in ([0.2, 0.8], [0.2, 0.3, 0.5]):
        close(prior.log_prob({"p": p}), ((len(p) - 1) * np.log(10) - np.log(p).sum()) / 2)
    post = jp.fit(jp.Multinomial(), y=[1, 2, 0], prior=prior)
    close(post.mean()["p"], np.array([1.5, 2.5, 0.5]) / 4.5)


def test_jeffreys_is_flat_in_log_sigma():
    proportional(jp.jeffreys(models.normal_logsd, mu=0.0), {"log_sigma": np.log(A)}, 0)


def test_default_prior_of_hand_written_models():
    proportional(jp.independence(models.gumbel), {"loc": B, "scale": A}, -np.log(A))
    weibull = {"shape": A, "scale": B}
    proportional(jp.independence(models.weibull), weibull, -np.log(A * B))
    proportional(jp.independence(models.weibull_censored), weibull, -np.log(A * B))
    exact = np.log(special.polygamma(1, A) - 1 / A) / 2 - np.log(B)
    proportional(jp.independence(models.gamma), {"shape": A, "rate": B}, exact)


def test_nonlinear_regression():
    slopes = np.stack([X / (B[:, None] + X), -A[:, None] * X / (B[:, None] + X) ** 2], axis=-1)
    exact = np.linalg.slogdet(slopes.mT @ slopes)[1] / 2 - np.log(P)
    values = {"vmax": A, "k": B, "sigma": P}
    proportional(jp.independence(models.michaelis_menten, x=X), values, exact)
    blocks = [["vmax", "k"], "sigma"]
    proportional(jp.independence(models.michaelis_menten, x=X, blocks=blocks), values, exact)


def test_reference_prior_depends_on_the_order():
    values, trigamma = {"shape": A, "rate": B}, special.polygamma(1, A)
    proportional(jp.reference(models.gamma), values, np.log(trigamma - 1 / A) / 2 - np.log(B))
    swapped = jp.reference(models.gamma, order=["rate", "shape"])
    proportional(swapped, values, np.log(trigamma) / 2 - np.log(B))


def test_reference_prior_is_refused_where_the_information_does_not_factor():
    with pytest.raises(ValueError, match="does not factor"):
        jp.reference(models.logistic_regression, x=X, trials=2)
    with pytest.raises(ValueError, match="exactly once"):
        jp.reference(models.gamma, order=["rate"])


def test_named_prior_beside_a_proper_one():
    prior = jp.prior(
        jp.Normal("variance"), {"mu": "jeffreys", "variance": jp.priors.InverseGamma(2, 3)}
    )
    proportional(prior, {"mu": B, "variance": A}, -3 * np.log(A) - 3 / A)
    invariant = jp.prior(jp.Normal(), {"mu": jp.priors.Tilt(0.5), "sigma": jp.priors.Power(-2)})
    close(invariant.log_prob({"mu": B, "sigma": A}), 0.5 * B - 2 * np.log(A))
    function = jp.prior(jp.Normal(), lambda sigma: -sigma)
    close(function.log_prob({"mu": 0, "sigma": [2, -1]}), [-2, -np.inf])


def test_a_finite_set_gets_equal_weights():
    @jp.model(support=jp.real, mu=jp.real, width=jp.choices([1, 2, 5]))
    def model(y, mu, width):
        return stats.norm.logpdf(y, mu, width)

    proportional(jp.jeffreys(model), {"mu": A[:3], "width": [1, 2, 5]}, 0)
    alone = jp.jeffreys(model, mu=0.0)
    close(alone.log_prob({"width": [1, 5, 3]}), [0, 0, -np.inf])
    close(alone.propriety().log_normaliser, np.log(3))


def test_location_and_scale_are_reported():
    def report(model, **known):
        return jp.location_scale(model, **known).to_numpy().tolist()

    assert report(models.student_t) == [
        ["loc", "location", "y - loc", "1"],
        ["scale", "scale", "(y - loc) / scale", "1/scale"],
        ["nu", "other", "", ""],
    ]
    assert report(models.gamma)[1] == ["rate", "scale", "y * rate", "1/rate"]
    assert report(models.normal_logsd)[1][2:] == ["(y - mu) / exp(log_sigma)", "1"]
    assert report(models.uniform_upper) == [["theta", "scale", "y / theta", "1/theta"]]
    assert report(jp.Poisson())[0][1] == "other"
    assert report(models.truncated_normal, lower=-1, upper=2)[0][1] == "other"


def test_a_scale_that_differs_by_row_has_no_formula():
    @jp.model(support=jp.positive, a=jp.real, b=jp.real)
    def lifetime(y, a, b, x):
        return models.exponential_mean(y, jnp.exp(a + b * x))

    assert jp.location_scale(lifetime, x=X)["pivot"].tolist() == ["y / exp(a)", "y / scale(b)"]


def to_sigma(variance):
    return {"sigma": jnp.sqrt(variance)}


def test_flat_is_not_invariant_and_jeffreys_is():
    flat = jp.prior(jp.Normal(), "flat")
    on_variance = jp.reparameterise(flat, to_sigma, variance=jp.positive)
    proportional(on_variance, {"mu": B, "variance": A}, -np.log(A) / 2)
    assert not jp.check_invariance(flat, to_sigma, variance=jp.positive).invariant
    assert jp.check_invariance(jp.jeffreys(jp.Normal()), to_sigma, variance=jp.positive).invariant


def test_reparameterised_model():
    model = jp.reparameterise(
        models.gamma, lambda shape, mean: {"rate": shape / mean}, mean=jp.positive
    )
    exact = np.diag([special.polygamma(1, 2) - 0.5, 2 / 9])
    close(jp.fisher(model, {"shape": 2, "mean": 3}).matrix, exact, atol=1e-8)
    with pytest.raises(ValueError, match="one-to-one"):
        jp.reparameterise(models.gamma, lambda t: {"rate": (t - 3) ** 2}, t=jp.real)
    with pytest.raises(ValueError, match="leaves the domain"):
        jp.reparameterise(models.gamma, lambda t: {"rate": t}, t=jp.real)


@pytest.mark.parametrize(
    ("make", "verdict", "log_mass"),
    [
        (lambda: jp.jeffreys(jp.Bernoulli()), "proper", np.log(np.pi)),
        (lambda: jp.jeffreys(jp.Multinomial(4)), "proper", np.log(np.pi**2)),
        (lambda: jp.prior(jp.Normal(), jp.priors.NormalInverseGamma(0, 1, 2, 3)), "proper", 0),
        (
            lambda: jp.prior(jp.Normal(), lambda mu: -jnp.log1p(mu**2), sigma=1),
            "proper",
            np.log(np.pi),
        ),
        (lambda: jp.prior(jp.Poisson(), jp.priors.Gamma(1e-4, 1e-4)), "proper", 0),
        (
            lambda: jp.prior(jp.Normal(), lambda mu, sigma: stats.norm.logpdf(mu, 1000) - sigma),
            "proper",
            0,
        ),
        (
            lambda: jp.prior(jp.Poisson(), lambda rate: -0.9999 * jnp.log(rate) - rate),
            "proper",
            special.gammaln(1e-4),
        ),
        (lambda: jp.prior(jp.Normal(), "flat"), "improper", np.inf),
        (lambda: jp.prior(jp.Poisson(), jp.priors.Power(-1)), "improper", np.inf),
        (lambda: jp.prior(jp.Bernoulli(), jp.priors.Beta(0, 1)), "improper", np.inf),
        (lambda: jp.jeffreys(jp.Exponential()), "improper", np.inf),
        (
            lambda: jp.prior(jp.Poisson(), lambda rate: -1.02 * jnp.log1p(rate)),
            "proper",
            np.log(50),
        ),
        (
            lambda: jp.prior(jp.Normal(), lambda mu, sigma: -((mu - sigma) ** 2)),
            "improper",
            np.inf,
        ),
    ],
)
def test_propriety(make, verdict, log_mass):
    found = make().propriety()
    assert found.verdict == verdict
    assert found.error < 0.01
    close(found.log_normaliser, log_mass, 0, 2 * found.error + 1e-9)
