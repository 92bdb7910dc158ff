"""The optimiser, on functions whose maxima are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpost as jp
from jaxpost.inference.diagnostics import modes
from jaxpost_kernels.newton import maximise
from tests.support.analytic import Analytic
from tests.support.checks import close


def of_normals(means, precisions):
    def objective(points, lanes):
        gaps = points - means[:, None, lanes]
        return -np.einsum("ikl,lij,jkl->kl", gaps, precisions[lanes], gaps) / 2

    size, count = means.shape
    factor = np.repeat(np.eye(size)[..., None], count, axis=-1)
    return maximise(objective, np.zeros((size, 1, count)), factor, 100, lambda *_: 1e-6)


@given(st.integers(1, 11), st.integers(0, 2**32 - 1))
def test_a_normal_of_any_place_and_scale_is_found(size, seed):
    random = np.random.default_rng(seed)
    scales = 10 ** random.uniform(-4, 4, (3, size, 1))
    roots = scales * (np.eye(size) + random.normal(0, 0.3 / size**0.5, (3, size, size)))
    covariances, means = (
        roots @ roots.swapaxes(1, 2),
        (scales[..., 0] * random.normal(0, 50, size)).T,
    )
    best = of_normals(means, np.linalg.inv(covariances))
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    assert best.converged.all()
    close((best.point - means).T / sds, 0, 0, 1e-3)
    found = np.einsum("ikl,jkl->lij", best.factor, best.factor)
    close((found - covariances) / sds[:, None] / sds[..., None], 0, 0, 1e-3)


def test_a_lane_does_not_depend_on_its_neighbours():
    means, precisions = np.array([[1.0, 1e9], [2, -1e5]]), np.array([np.eye(2), 1e-9 * np.eye(2)])
    alone, together = of_normals(means[:, :1], precisions[:1]), of_normals(means, precisions)
    np.testing.assert_array_equal(alone.point[:, 0], together.point[:, 0])


@pytest.mark.parametrize(
    ("function", "place", "width"),
    [
        (lambda x: -abs(x - 7) / 0.01, 7, 0.01),
        (lambda x: 400 * x - np.exp(x), np.log(400), 0.05),
        (lambda x: -np.log1p((x - 3e4) ** 2), 3e4, 1),
        (lambda x: np.where(x > -2, -5 * x, -np.inf), -2, 0.2),
    ],
    ids=["kink", "exponential wall", "far and heavy", "edge"],
)
def test_awkward_shapes(function, place, width):
    mode, converged = Analytic(function).search()
    assert converged[0]
    close(mode.point[0, 0], place, 0, 2 * width)
    assert width / 5 < mode.sds[0, 0] < 5 * width


def test_polishing_drops_the_jacobian_and_reaches_an_edge():
    gamma = Analytic(lambda u: 5 * u - 2 * np.exp(u), jp.positive)
    close(np.exp(modes.polish(gamma, gamma.search().mode).point), 4 / 2, 1e-6)
    edge = Analytic(lambda x: np.where(x > -2, -5 * x, -np.inf))
    close(modes.polish(edge, edge.search().mode).point, -2, 1e-6)


def test_no_convergence_is_claimed_without_a_maximum_or_amid_noise():
    assert not Analytic(lambda x: x).search().converged[0]
    assert not Analytic(lambda x: np.nan * x).search().converged[0]
    assert not Analytic(lambda x: -x * x / 2 + np.sin(1e9 * x) / 2).search().converged[0]
