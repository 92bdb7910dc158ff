"""Calls that are large enough to spread, and a process of a two-process run that makes them."""

import os
import sys

import jax
import numpy as np
import pytest

import jaxpost as jp


def answers(device):
    random = np.random.default_rng(0)
    trials = random.integers(5, 500, (40_001, 1))
    counts = dict(y=random.binomial(trials, 0.3), trials=trials, device=device)
    post = jp.fit(jp.Binomial(), **counts)
    priors = jp.priors.Beta([1, 2, 3], 4)
    shares = jp.coverage(
        jp.Exponential(), truth={"rate": 2.0}, n=3, reps=40_001, seed=0, device=device
    )
    x = random.normal(size=(1001, 30, 1))
    regressions = dict(y=random.random((1001, 30)) < 0.4, x=x, prior="jeffreys", device=device)
    return {
        "median": post.quantile(0.5)["p"],
        "draws": post.sample(50, seed=1)["p"],
        "sweep": jp.sweep(jp.Binomial(), **counts, priors=priors).mean()["p"],
        "coverage": shares[["coverage", "width"]].to_numpy(),
        "mode": jp.fit(jp.LogisticRegression(), **regressions).mode()["beta"],
    }


def one_of_two(number, port, folder):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=number,
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=30,
        shutdown_timeout_seconds=2,
    )
    post = jp.fit(jp.Poisson(), y=[[3.0], [4.0]], device="all")
    np.savez(f"{folder}/{number}.npz", **answers("all"), unseeded=post.sample(5)["rate"])
    with pytest.raises(ValueError, match="different work"):
        jp.fit(jp.Poisson(), y=[[3.0], [number]], device="all")
    if number:
        os._exit(9)  # as if its machine had failed
    post.mean()


if __name__ == "__main__":
    one_of_two(int(sys.argv[1]), *sys.argv[2:])
