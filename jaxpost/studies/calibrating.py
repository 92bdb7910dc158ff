"""Simulation-based calibration (Cook, Gelman and Rubin 2006; Talts et al. 2018)."""

from typing import Any

import numpy as np
import pandas as pd

from jaxpost.batch.devices import using
from jaxpost.batch.draws import checked_seed, map_draws
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.space import element_names
from jaxpost.core.status import has_numbers
from jaxpost.inference.predictive import Predictive
from jaxpost.priors import grids
from jaxpost.results.calls import problem_of
from jaxpost.results.posterior import Posterior
from jaxpost.results.problem import DEFAULT_TOLERANCE, Problem
from jaxpost.results.solving import solve
from jaxpost.studies.replicates import Experiment


def calibration(
    model: Model,
    *,
    prior: Any,
    n: int | None = None,
    reps: int = 1000,
    seed: int | None = None,
    method: str = "auto",
    tol: float = DEFAULT_TOLERANCE,
    device: Any = None,
    inputs: Values | None = None,
    **known: Any,
) -> pd.DataFrame:
    """Draw parameters from a proper prior and data from them, fit, and rank the truth.

    If all is well, the posterior probability below the truth is uniform. Each parameter gets the
    Kolmogorov-Smirnov `distance` from that and its `p_value`, the `coverage` of 95% intervals, and
    the share of fits that `failed`. The other arguments are those of `coverage`.
    """
    sizes = (part.size for part in grids.objects(prior).values() if part.size)
    size = next(sizes, 1)
    at = {name: np.zeros((size,) * len(d.shape)) for name, d in model.parameters.items()}
    experiment = Experiment.of(model, known, inputs, at)
    with using(device):
        random = np.random.default_rng(checked_seed(seed))
        truth, posterior = _replicates(experiment, prior, n, reps, random, method, tol, size)
        return _ranks(experiment, truth, posterior, random)


def _replicates(
    experiment: Experiment,
    prior: Any,
    n: int | None,
    reps: int,
    random: np.random.Generator,
    method: str,
    tol: float,
    size: int,
) -> tuple[Values, Posterior]:
    """Draws from the prior, and the posteriors of data that are drawn from those."""
    (rows,), model = experiment.sizes(n), experiment.model

    def problem_for(y: np.ndarray, known: Values, method: str) -> Problem:
        return problem_of(model, None, y, None, {}, known, prior, method, tol)

    # The posterior of no data is the prior.
    nothing = np.zeros((1, 0, *(size,) * model.outcome_ndim))
    empty = problem_for(
        nothing, {name: c[:, :1] for name, c in experiment.for_fit().items()}, "auto"
    )
    source, shape = solve(empty)
    if shape != (1,) or not has_numbers(source.causes).all():
        raise ValueError("Calibration needs one proper prior, to draw the parameters from.")
    key, plain = int(random.integers(2**63)), model.uncensored()
    own = {
        k: np.broadcast_to(v, (1, rows, *v.shape[1:]))
        for k, v in experiment.known.items()
        if k in plain.inputs or k in plain.parameters
    }
    truth = map_draws(source.samplers, 1, reps, key, "float64")
    y = map_draws(
        lambda draws: [
            (at, Predictive(each, own, plain, rows)) for at, each in source.samplers(draws)
        ],
        1,
        reps,
        key,
        "float64",
    )

    return truth, Posterior.of(problem_for(y[OUTCOME][0], experiment.for_fit(), method))


def _ranks(
    experiment: Experiment, truth: Values, posterior: Posterior, random: np.random.Generator
) -> pd.DataFrame:
    from scipy import stats

    solved, found = has_numbers(posterior.causes), []
    for name, domain in experiment.space.items:
        values = truth[name][0]
        ranks = posterior.prob(name, below=values)
        if domain.discrete:  # a rank falls anywhere within its value's own probability
            under = posterior.prob(name, below=np.nextafter(values - 1e-9, -np.inf))
            ranks = under + random.random(ranks.shape) * (ranks - under)
        for element, own_ranks in zip(
            element_names(name, domain.shape), ranks.reshape(len(solved), -1)[solved].T, strict=True
        ):
            test = stats.kstest(own_ranks, "uniform")
            found.append(
                (
                    element,
                    test.statistic,
                    test.pvalue,
                    np.mean(abs(own_ranks - 0.5) < 0.475),
                    1 - solved.mean(),
                )
            )
    return pd.DataFrame(found, columns=["parameter", "distance", "p_value", "coverage", "failed"])
