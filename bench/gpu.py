"""Draws that stay on a GPU, beside CuPy and PyTorch. Each peer starts from the statistics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from bench.harness import Contest, row
from jaxpost.benchmark import workloads

_MANY_DRAWS = 100_000


def _beside(random: Generator, count: int, draw: Callable[..., Any]) -> Contest:
    job = workloads.draws(random, count, dtype="float64", on_device=True, each=_MANY_DRAWS)
    posterior = job.fit()
    n, mean, variance = np.array([[len(y), y.mean(), y.var()] for y in job.inputs]).T[..., None]
    return Contest(
        lambda: job.ask(posterior),
        lambda: draw((n - 1) / 2, n * variance / 2, mean, n**-0.5),
        lambda ours, _: job.error(ours),
    )


@row(4000, goal=2)
def cupy_draws(random: Generator, count: int) -> Contest:
    """Normal datasets; 100,000 joint draws each."""
    import cupy

    generator = cupy.random.default_rng(0)

    def draw(*statistics: np.ndarray) -> Any:
        shape, rate, mean, factor = map(cupy.asarray, statistics)
        sigma = cupy.sqrt(rate / generator.standard_gamma(shape, (count, _MANY_DRAWS)))
        mu = generator.standard_normal(sigma.shape)
        mu *= sigma
        mu *= factor
        mu += mean
        cupy.cuda.Device().synchronize()

    return _beside(random, count, draw)


@row(4000, goal=2)
def torch_draws(random: Generator, count: int) -> Contest:
    """The same."""
    import torch

    def draw(*statistics: np.ndarray) -> Any:
        shape, rate, mean, factor = (torch.as_tensor(a, device="cuda") for a in statistics)
        gamma = torch.distributions.Gamma(shape[:, 0], rate[:, 0], validate_args=False)
        sigma = gamma.sample((_MANY_DRAWS,)).rsqrt_()
        torch.randn_like(sigma).mul_(sigma).mul_(factor.T).add_(mean.T)
        torch.cuda.synchronize()

    return _beside(random, count, draw)
