import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxpost_kernels import count_samplers
from jaxpost_kernels.gamma_sampler import log_gamma, log_gamma_at_score
from jaxpost_kernels.sobol_keys import POINTS, sobol_keys
from jaxpost_kernels.streams import Stream, splitmix

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.portability]


def stream(draws, seed=0, dataset=0, lane=0):
    seed, dataset, lane = map(jnp.uint64, (seed, dataset, lane))
    return Stream(seed, dataset, jnp.arange(draws, dtype=jnp.uint64), lane)


def test_splitmix_gives_the_published_sequence():
    outputs = splitmix(jnp.uint64(1234567), jnp.arange(3, dtype=jnp.uint64))
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_normals_are_normal_and_streams_are_uncorrelated():
    count, first = 400_000, stream(400_000)
    rows = [first.normal(), *first.normal((2,))]
    rows += [stream(count, **{name: 1}).normal() for name in ("seed", "dataset", "lane")]
    rows = np.array([*rows, np.roll(rows[0], 1)])
    assert stats.kstest(rows[:-1].ravel(), "norm").pvalue > 1e-3
    for power in (1, 2):
        assert np.abs(np.corrcoef(rows**power) - np.eye(len(rows))).max() < 4.5 / count**0.5


@pytest.mark.parametrize("shape", [1, 1.2, 1.5, 2.5, 7, 40, 1e3, 1e5])
def test_gamma_polynomial_is_far_inside_what_1e8_draws_can_see(shape):
    z = np.linspace(-8.57, 8.57, 2001)
    draws = shape * np.exp(log_gamma_at_score(jnp.asarray(float(shape)), z))
    area = np.where(z < 0, special.gammainc(shape, draws), special.gammaincc(shape, draws))
    error = np.abs(area - special.ndtr(-np.abs(z)))
    assert error.max() < 2e-7  # 1e8 draws resolve 5e-5
    assert (error / special.ndtr(-np.abs(z)))[np.abs(z) < 6].max() < 1e-4
    assert (np.diff(draws) > 0).all()


def test_gamma_draws_from_tiny_to_huge_shapes():
    shapes = np.array([1e-3, 0.05, 0.5, 0.999, 1.0, 30.0, 1e9])
    draws = np.array(jax.jit(lambda a: log_gamma(stream(200_000), a))(shapes))
    for shape, logs in zip(shapes, draws + np.log(shapes)[:, None], strict=True):
        assert stats.kstest(logs, stats.loggamma(shape).cdf).pvalue > 1e-3


def test_counts_invert_the_cdf():
    random, size = np.random.default_rng(0), 20_000
    # Beyond four sds, SciPy's own Poisson quantile is wrong at large means.
    z, mean = random.uniform(-4, 4, size), 10 ** random.uniform(-4, 9, size)
    trials, p = np.round(10 ** random.uniform(-1, 9, size)), 10 ** random.uniform(-6, -0.31, size)
    u, binomial = special.ndtr(z), jax.jit(count_samplers.binomial)
    assert (jax.jit(count_samplers.poisson)(z, u, mean) == stats.poisson.ppf(u, mean)).all()
    assert (binomial(z, u, trials, p) == stats.binom.ppf(u, trials, p)).all()
    assert (binomial(z, u, trials, 1 - p) == trials - stats.binom.ppf(u, trials, 1 - (1 - p))).all()
    assert (binomial(z, u, trials, 0 * p) == 0).all()


@pytest.mark.parametrize("variance", [25, 40, 300, 1e6])
@pytest.mark.parametrize("p", [1e-9, 0.1, 0.5])
def test_count_series_is_far_inside_what_1e8_draws_can_see(variance, p):
    z, mean = np.linspace(-6, 8, 500), variance / (1 - p)
    x = np.array(count_samplers.continuous_count(z, mean, jnp.asarray(p)))
    inside = x > 0.5
    error = special.betaincc(x, mean / p - x + 1, p) - special.ndtr(z)
    assert np.abs(error[inside]).max() < 1e-8
    assert (np.diff(x) > 0).all()


def test_sobol_keys_stratify_each_call_and_keep_calls_independent():
    def draw(key):
        return jnp.stack([jax.random.uniform(k) for k in jax.random.split(key)])

    points = np.array(jax.jit(jax.vmap(draw))(sobol_keys(jnp.asarray(3))))
    assert (np.arange(POINTS) == np.sort((points * POINTS).astype(int), axis=0).T).all()
    assert abs(np.corrcoef(points.T)[0, 1]) < 4 / POINTS**0.5
