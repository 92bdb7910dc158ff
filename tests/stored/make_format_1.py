"""The calls behind the files in format_1/. Only commit 45936e0 may write those.

There, `python - FOLDER < make_format_1.py` writes them. A pickle that holds a function opens only
in the minor version of Python that made it, so those are made once with each version.
"""

import pickle
import sys
from pathlib import Path

import jax.numpy as jnp
import pandas as pd

import jaxpost as jp

TESTS = pd.DataFrame(
    {"test": [20, 20, 10, 10, 30, 30], "arm": list("AB") * 3, "wins": [1, 2, 3, 4, 5, 6]}
)
CALL = dict(y="wins", trials=10, by=["test", "arm"])
HOURS, FAILED = [3.0, 8, 12, 20, 7], [1, 1, 0, 1, 0]
ROBUST = jp.priors.Mixture([jp.priors.Gamma(3000, 30000), jp.priors.Gamma(1, 1)], [0.8, 0.2])
RATE = 2.0


def without_functions():
    found = jp.sweep(jp.Binomial(), TESTS, **CALL, priors=["flat", jp.priors.Beta([1, 2], 3)])
    mixture = jp.priors.Mixture([jp.priors.Beta(2, 8), jp.priors.Beta(1, 1)], [0.5, 0.5])
    return {
        "selection": jp.fit(jp.Binomial(), TESTS, **CALL)[20],
        "sweep": found,
        "one_prior": found["a=2"],
        "mixture": jp.fit(jp.Binomial(), y=[3], trials=10, prior=mixture),
        "formula": jp.fit(jp.LinearRegression(), TESTS, formula="wins ~ C(arm) + center(test)"),
        "updated": jp.fit(jp.Binomial(), TESTS, **CALL).update(TESTS[:2]),
        "censored": jp.fit(jp.Exponential(), y=HOURS, event=FAILED),
    }


def with_functions():
    @jp.model(support=jp.positive, rate=jp.positive)
    def waiting(y, rate):
        return jnp.log(rate) - rate * y

    def in_means(subject):
        return jp.reparameterise(subject, lambda mean: {"rate": 1 / mean}, mean=jp.positive)

    by_mean = in_means(waiting)
    return {
        "derived": jp.fit(jp.Binomial(), TESTS, **CALL)[20].derive(odds=lambda p: p / (1 - p)),
        "custom": jp.fit(waiting, y=HOURS, prior=lambda rate: -RATE * rate),
        "bound_prior": jp.fit(waiting, y=HOURS, prior=jp.reference(waiting, order=["rate"])),
        "reparameterised": jp.fit(by_mean, y=HOURS, prior=jp.priors.InverseGamma(3, 2)),
        "moved_rule": jp.fit(by_mean, y=HOURS, prior=in_means(jp.jeffreys(waiting))),
        "moved_function": jp.fit(by_mean, y=HOURS, prior=in_means(jp.prior(waiting, shrinking))),
    }


def coverage(folder):
    study = dict(truth={"rate": [1, 2]}, n=3, reps=500, seed=0, checkpoint=folder)
    return jp.coverage(jp.Exponential(), **study)


def sweep(folder):
    priors = jp.priors.Beta([1, 2], 3)
    return jp.sweep(jp.Binomial(), TESTS, **CALL, priors=priors, checkpoint=folder).mean()


def mixture_sweep(folder):
    data = dict(y=[20.1, 20.1], event=[0, 0])
    return jp.sweep(jp.Exponential(), **data, priors=ROBUST, checkpoint=folder).mean()


def shrinking(rate):
    return -RATE * rate


def function_sweep(folder):
    return jp.sweep(jp.Exponential(), y=HOURS, priors=shrinking, checkpoint=folder).mean()


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name, result in without_functions().items():
        (root / f"{name}.pickle").write_bytes(pickle.dumps(result))
    for name, result in with_functions().items():
        # A function's code names its file. Another name of the same length keeps the pickle valid.
        checkout = bytes(Path(jp.__file__).parents[1])
        stored = pickle.dumps(result).replace(checkout, b"." * len(checkout))
        (root / f"{name}.py3{sys.version_info.minor}.pickle").write_bytes(stored)
    RATE = 50.0
    function_sweep(None)  # which left that commit with a stale answer to store
    RATE = 2.0
    for study in (coverage, sweep, mixture_sweep, function_sweep):
        print(study(root / study.__name__))
