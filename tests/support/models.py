"""Models written the way a user would write them, by the family names of the reference file."""

import jax
import jax.numpy as jnp
from jax.scipy import stats
from jax.scipy.special import betaln, gammaln, log_ndtr

import jaxpost as jp

LOCATION_SCALE = {"loc": jp.real, "scale": jp.positive}


@jp.model(support=jp.real, mu=jp.real, sigma=jp.positive)
def normal_sd(y, mu, sigma):
    return stats.norm.logpdf(y, mu, sigma)


@jp.model(support=jp.real, mu=jp.real, variance=jp.positive)
def normal_var(y, mu, variance):
    return -jnp.log(2 * jnp.pi * variance) / 2 - (y - mu) ** 2 / (2 * variance)


@jp.model(support=jp.real, mu=jp.real, log_sigma=jp.real)
def normal_logsd(y, mu, log_sigma):
    return stats.norm.logpdf(y, mu, jnp.exp(log_sigma))


@jp.model(support=jp.positive, rate=jp.positive)
def exponential_rate(y, rate):
    return jnp.log(rate) - rate * y


@jp.model(support=jp.positive, mean=jp.positive)
def exponential_mean(y, mean):
    return -jnp.log(mean) - y / mean


@jp.model(support=jp.positive, shape=jp.positive, rate=jp.positive)
def gamma(y, shape, rate):
    return shape * jnp.log(rate) - gammaln(shape) + (shape - 1) * jnp.log(y) - rate * y


@jp.model(support=jp.unit, a=jp.positive, b=jp.positive)
def beta(y, a, b):
    return (a - 1) * jnp.log(y) + (b - 1) * jnp.log(1 - y) - betaln(a, b)


@jp.model(support=jp.positive, shape=jp.positive, scale=jp.positive)
def weibull(y, shape, scale):
    z = shape * jnp.log(y / scale)
    return jnp.log(shape / y) + z - jnp.exp(z)


weibull_censored = jp.censored(weibull, right="c")


@jp.model(support=jp.real, **LOCATION_SCALE)
def cauchy(y, loc, scale):
    return -jnp.log(jnp.pi * scale) - jnp.log(1 + ((y - loc) / scale) ** 2)


@jp.model(support=jp.real, **LOCATION_SCALE, nu=jp.positive)
def student_t(y, loc, scale, nu):
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(nu * jnp.pi) / 2
    return constant - jnp.log(scale) - (nu + 1) / 2 * jnp.log1p(((y - loc) / scale) ** 2 / nu)


@jp.model(support=jp.real, **LOCATION_SCALE)
def logistic(y, loc, scale):
    z = (y - loc) / scale
    return -z - jnp.log(scale) - 2 * jnp.log(1 + jnp.exp(-z))


@jp.model(support=jp.real, **LOCATION_SCALE)
def laplace(y, loc, scale):
    return -jnp.log(2 * scale) - jnp.abs(y - loc) / scale


@jp.model(support=jp.real, **LOCATION_SCALE)
def gumbel(y, loc, scale):
    z = (y - loc) / scale
    return -jnp.log(scale) - z - jnp.exp(-z)


@jp.model(support=jp.real, **LOCATION_SCALE, xi=jp.real)
def gev(y, loc, scale, xi):
    w = 1 + xi * (y - loc) / scale
    return -jnp.log(scale) - (1 + 1 / xi) * jnp.log(w) - w ** (-1 / xi)


gev_nonregular = gev


@jp.model(support=lambda lower, upper: jp.interval(lower, upper), mu=jp.real, sigma=jp.positive)
def truncated_normal(y, mu, sigma, lower, upper):
    high, low = log_ndtr((upper - mu) / sigma), log_ndtr((lower - mu) / sigma)
    return stats.norm.logpdf(y, mu, sigma) - high - jnp.log1p(-jnp.exp(low - high))


@jp.model(
    support=jp.real, w=jp.unit, mu1=jp.real, sigma1=jp.positive, mu2=jp.real, sigma2=jp.positive
)
def normal_mixture(y, w, mu1, sigma1, mu2, sigma2):
    return jnp.log(w * stats.norm.pdf(y, mu1, sigma1) + (1 - w) * stats.norm.pdf(y, mu2, sigma2))


@jp.model(support=jp.counts, rate=jp.positive)
def poisson(y, rate):
    return stats.poisson.logpmf(y, rate)


@jp.model(support=jp.counts, size=jp.positive, p=jp.unit)
def negative_binomial_prob(y, size, p):
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return ways + size * jnp.log(p) + y * jnp.log1p(-p)


negative_binomial_stopping = negative_binomial_prob


@jp.model(support=jp.counts, size=jp.positive, mean=jp.positive)
def negative_binomial_mean(y, size, mean):
    return negative_binomial_prob(y, size, size / (size + mean))


@jp.model(support=lambda trials: jp.integers(0, trials), p=jp.unit)
def binomial(y, p, trials):
    return stats.binom.logpmf(y, trials, p)


@jp.model(support=jp.counts, p=jp.unit)
def geometric(y, p):
    return jnp.log(p) + y * jnp.log1p(-p)


@jp.model(support=lambda trials: jp.vector(jp.integers(0, trials), 2), p1=jp.unit, p2=jp.unit)
def multinomial(y, p1, p2, trials):
    counts, p = jnp.append(y, trials - y.sum()), jnp.stack([p1, p2, 1 - p1 - p2])
    return gammaln(trials + 1) + jnp.sum(counts * jnp.log(p) - gammaln(counts + 1))


@jp.model(
    support=jp.vector(jp.real, 2),
    mu1=jp.real,
    mu2=jp.real,
    sigma1=jp.positive,
    sigma2=jp.positive,
    rho=jp.interval(-1, 1),
)
def bivariate_normal(y, mu1, mu2, sigma1, sigma2, rho):
    given = mu2 + rho * sigma2 / sigma1 * (y[0] - mu1)
    second = stats.norm.logpdf(y[1], given, sigma2 * jnp.sqrt(1 - rho**2))
    return stats.norm.logpdf(y[0], mu1, sigma1) + second


@jp.model(support=lambda trials: jp.integers(0, trials), alpha=jp.real, beta=jp.real)
def logistic_regression(y, alpha, beta, x, trials):
    eta = alpha + beta * x
    ways = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
    return ways + y * jax.nn.log_sigmoid(eta) + (trials - y) * jax.nn.log_sigmoid(-eta)


@jp.model(support=jp.real, vmax=jp.positive, k=jp.positive, sigma=jp.positive)
def michaelis_menten(y, vmax, k, sigma, x):
    return stats.norm.logpdf(y, vmax * x / (k + x), sigma)


def _simulate_ar1(key, mu, phi, sigma):
    shocks = sigma * jax.random.normal(key, (10,))
    series = [shocks[0] / jnp.sqrt(1 - phi**2)]
    for shock in shocks[1:]:
        series.append(phi * series[-1] + shock)
    return mu + jnp.stack(series)


@jp.model(
    support=jp.vector(jp.real, 10),
    sample=_simulate_ar1,
    mu=jp.real,
    phi=jp.interval(-1, 1),
    sigma=jp.positive,
)
def ar1(y, mu, phi, sigma):
    first = stats.norm.logpdf(y[0], mu, sigma / jnp.sqrt(1 - phi**2))
    return first + stats.norm.logpdf(y[1:], mu + phi * (y[:-1] - mu), sigma).sum()


@jp.model(support=lambda theta: jp.interval(0, theta), theta=jp.positive)
def uniform_upper(y, theta):
    return -jnp.log(theta)


@jp.model(
    support=lambda loc: jp.interval(loc, jnp.inf), loc=jp.real, shape=jp.positive, scale=jp.positive
)
def weibull_threshold(y, loc, shape, scale):
    return weibull(y - loc, shape, scale)
