"""The total mass of a prior. A prior is the posterior of no data, so the same engine finds it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.domains import Domain, real
from jaxpost.core.model import Model, Values
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, Status, has_numbers
from jaxpost.data.datasets import Part
from jaxpost.data.reading import read
from jaxpost.inference.log_posterior.loading import Loader
from jaxpost.inference.log_posterior.planning import plan_for_density
from jaxpost.inference.log_posterior.store import Store
from jaxpost.inference.numerical.pipeline import Fit, fit_numerically, is_within_limits
from jaxpost.inference.numerical.refinement import MOST_FOR_QUADRATURE
from jaxpost.inference.solution import improper_prior
from jaxpost.priors.densities import Density
from jaxpost.priors.propriety import Propriety
from jaxpost.priors.splitting import MOST_COMPONENTS, component_count, components
from jaxpost_kernels.arrays import Array, logsumexp

_GRID_TOLERANCE, _SAMPLING_TOLERANCE = 5e-4, 0.01


def propriety(density: Density) -> Propriety:
    """Whether a prior has finite mass, and how much."""
    if (known := density.known_log_mass) is not None:
        return Propriety(
            "improper" if known else "proper", "it is a standard distribution", known, 0.0
        )
    if not is_within_limits(density.space) or component_count(density) > MOST_COMPONENTS:
        return Propriety(
            "undetermined", "there are too many dimensions or values to integrate over"
        )
    parts, log_weights = zip(*components(density, 1.0), strict=True)
    each = [_verdict(_of_no_data(_loader(part), np.zeros(1)), np.True_) for part in parts]
    for verdict in ("improper", "undetermined"):
        if deciding := next((part for part in each if part.verdict == verdict), None):
            return deciding
    log_mass = logsumexp(np.add(log_weights, [part.log_normaliser for part in each]))
    return Propriety("proper", each[0].reason, float(log_mass), max(part.error for part in each))


def prior_log_mass(fit: Fit) -> np.ndarray | float:
    """The log of what normalises the prior of each posterior. It raises if nothing does."""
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
    priors = _of_no_data(loader, causes)
    verdict = _verdict(priors, causes == 0).verdict
    if verdict == "improper":
        raise improper_prior()
    if verdict == "undetermined":
        raise ValueError(
            "The prior's total mass could not be computed, so neither can the evidence. "
            "Use a proper prior from jp.priors."
        )
    return priors.log_mass


@dataclass(frozen=True)
class _Uninformative(Model):
    """A model whose observations say nothing of its parameters."""

    space: Space

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return dict(self.space.items)

    def support(self, values: Values) -> Domain:
        return real

    def log_density(self, y: Array, values: Values) -> Array:
        return jnp.zeros(())


def _loader(density: Density) -> Loader:
    space, model = density.space, _Uninformative(density.space)
    tolerance = _GRID_TOLERANCE if space.size <= MOST_FOR_QUADRATURE else _SAMPLING_TOLERANCE
    rows = Store(model, (Part(read(model, None, [0.0], None, {}), slice(None)),), np.ones(1, int))
    return Loader(rows, space, plan_for_density(density, tolerance), np.zeros(1, int), tolerance)


def _of_no_data(loader: Loader, causes: np.ndarray) -> Fit:
    return fit_numerically(dataclasses.replace(loader, exponents=(0.0, 1.0)), causes, None, "auto")


def _verdict(priors: Fit, wanted: np.ndarray) -> Propriety:
    """The worst verdict among the priors that are wanted, with the mass of the first."""
    causes, error = np.unique(priors.causes[wanted]), float(priors.error[wanted].max())
    if any(Cause(cause).status is Status.IMPROPER for cause in causes):
        return Propriety("improper", "its mass does not fall off along some tail", np.inf, 0.0)
    if not has_numbers(causes).all() or not error <= thresholds.WORST_PRIOR_MASS:
        return Propriety("undetermined", "its tails or its integral did not settle")
    reason = (
        "its tails fall off, and it was integrated"
        if priors.integrators
        else "it is on a finite set"
    )
    return Propriety("proper", reason, float(np.ravel(priors.log_mass[wanted])[0]), error)
