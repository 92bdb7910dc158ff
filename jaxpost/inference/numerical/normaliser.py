"""The total mass of a prior, which is the evidence of no data."""

import dataclasses

import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.status import Cause, Status, has_numbers
from jaxpost.inference.numerical.pipeline import Fit, fit_numerically
from jaxpost.inference.solution import improper_prior


def prior_log_mass(fit: Fit) -> np.ndarray | float:
    """The log of what normalises each posterior's prior. It raises if there is nothing that does."""
    loader, is_solved = fit.loader, has_numbers(fit.causes)
    if loader.plan.log_mass:
        raise improper_prior()
    if loader.plan.log_mass == 0 or not is_solved.any():
        return 0.0
    causes = np.where(is_solved, 0, fit.causes)
    if not loader.plan.inputs and not loader.plan.laws:  # one prior serves all
        loader, causes = (
            dataclasses.replace(loader, owners=loader.owners[is_solved][:1]),
            np.zeros(1),
        )
    prior = fit_numerically(dataclasses.replace(loader, exponents=(0.0, 1.0)), causes, None, "auto")
    verdicts = prior.causes[causes == 0]
    if any(Cause(cause).status is Status.IMPROPER for cause in np.unique(verdicts)):
        raise improper_prior()
    if not has_numbers(verdicts).all() or (prior.error > thresholds.WORST_PRIOR_MASS).any():
        raise ValueError(
            "The prior's total mass could not be computed, so neither can the evidence. "
            "Use a proper prior from jp.priors."
        )
    return prior.log_mass
