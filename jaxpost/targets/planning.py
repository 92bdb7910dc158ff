"""Choosing, once for a fit, how its prior will be evaluated.

A built-in model has closed forms. Otherwise an objective prior is interpolated if it is the same
for every dataset, and integrated at every node if not. Datasets that stray from the table, or
whose quick integrals do not settle, get a further attempt.
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxpost.core.model import Model
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, Status
from jaxpost.families.base import Family
from jaxpost.information.integrate import Route
from jaxpost.information.probes import far_points, landmarks, near_points
from jaxpost.models.censoring import Observed
from jaxpost.priors.assembly import Setting, assemble
from jaxpost.priors.bound import Prior
from jaxpost.priors.densities import Density, Formula, OfLaw, Product
from jaxpost.priors.objective import Objective
from jaxpost.priors.table import TOLERANCE, Table
from jaxpost.targets import factors
from jaxpost.targets.factors import Factor
from jaxpost.targets.tabulated import OfTable, of_table

_PROBES = 24
_TILT = 3.0  # the log of the most by which a row's weight is changed


class Attempt(NamedTuple):
    """One way to evaluate the prior."""

    factors: tuple[Factor, ...]
    cost: int = 0
    """The working memory of one node, for each row of the design; 0 if it needs no design."""
    thorough: bool = False


@dataclass(frozen=True)
class Plan:
    """The ways to evaluate a prior, cheapest first."""

    attempts: tuple[Attempt, ...]
    laws: tuple[OfLaw, ...] = ()
    """Factors whose hyperparameters may differ from dataset to dataset."""
    inputs: tuple[str, ...] = ()
    """The known values that the prior needs."""
    log_mass: float | None = None
    """0 or inf, if it is known that the prior is normalised or improper."""
    cause: Cause = Cause.NONE
    """Why the prior does not exist at all."""


@dataclass(frozen=True)
class Sample:
    """Rows of known values that stand for all datasets. It is hashable, so plans can be kept."""

    items: tuple[tuple[str, tuple[int, ...], bytes], ...]
    shared: frozenset[str]
    """The names for which these rows are exactly those of every dataset."""

    @staticmethod
    def of(columns: Mapping[str, np.ndarray], shared: frozenset[str]) -> "Sample":
        """From float64 columns."""
        return Sample(tuple((n, c.shape, c.tobytes()) for n, c in columns.items()), shared)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The rows by name."""
        return {name: np.frombuffer(data).reshape(shape) for name, shape, data in self.items}


def plan(model: Model, prior: Any, sample: Sample) -> Plan:
    """The plan for anything that `prior=` accepts."""
    if isinstance(prior, str):
        return _closed_form(model, prior, sample) or _named(model, prior, sample)
    density = prior.density if isinstance(prior, Prior) else _assembled(model, prior, sample)
    return _of_density(density, None if isinstance(prior, Prior) else sample)


def _closed_form(model: Model, name: str, sample: Sample) -> Plan | None:
    if name == "flat":
        return Plan((Attempt(()),))
    family = model.base if isinstance(model, Observed) else model
    if not isinstance(family, Family) or model.uncensored() != family:
        return None
    free = family.free(sample.columns)
    censoring_matters = model != family and name != "independence"
    if not censoring_matters and (function := family.closed_prior(name, free)):
        return Plan((Attempt((factors.OfFunction(function),)),))
    if free != tuple(family.parameters) or name == "reference":
        return None
    right_only = isinstance(model, Observed) and model.censored_on_right_only
    if family.has_design_prior(censored=censoring_matters) and (
        right_only or not censoring_matters
    ):
        inputs = tuple(model.inputs if censoring_matters else family.inputs)
        return Plan((Attempt((factors.OfFamily(family),), cost=2),), inputs=inputs)
    return None


def _named(model: Model, name: str, sample: Sample) -> Plan:
    if name == "independence":  # so that new cut-offs find the plan that was kept
        unused = model.inputs.keys() - model.uncensored().inputs.keys()
        kept = {n: c for n, c in sample.columns.items() if n not in unused}
        model, sample = model.uncensored(), Sample.of(kept, sample.shared - unused)
    return _kept_plan(model, name, sample)


@functools.lru_cache(maxsize=64)
def _kept_plan(model: Model, name: str, sample: Sample) -> Plan:
    return _of_density(_assembled(model, name, sample), sample)


def _assembled(model: Model, prior: Any, sample: Sample) -> Density:
    return assemble(Setting(model, sample.columns), prior, batched=True)


def _of_density(density: Density, sample: Sample | None) -> Plan:
    """Without a sample, the density was bound to inputs of its own."""
    parts = density.factors if isinstance(density, Product) else (density,)
    laws = tuple(part for part in parts if isinstance(part, OfLaw) and sample)
    quick: list[Factor] = []
    direct: list[Factor] = []
    inputs: dict[str, None] = {}
    cause, cost, integrates = Cause.NONE, 0, False
    for part in (part for part in parts if part not in laws):
        if isinstance(part, Formula):
            direct += [factors.OfFunction(part.function)] if part.function else []
            quick += direct[-1:] if part.function else []
            continue
        integrates = True
        table = part.tabulated()
        if isinstance(part, Objective) and sample:
            inputs |= dict.fromkeys(part.design.rows)
            cost += part.cost * 16 // part.design.weights.shape[1]
            integrates = part.design.route is Route.QUADRATURE
            direct.append(factors.OfDesign(_without_rows(part)))
            if isinstance(table, Table) and not part.design.rows.keys() <= sample.shared:
                table = table if _is_free_of_design(part) else part
        else:
            direct.append(factors.OfDensity(part))
        if isinstance(table, Table):
            quick.append(of_table(table))
        else:
            quick.append(direct[-1])
            cause = cause or _why_undefined(part)
    attempts = [Attempt(tuple(direct), cost)]
    if any(isinstance(factor, OfTable) for factor in quick):
        needs_design = any(isinstance(factor, factors.OfDesign) for factor in quick)
        attempts.insert(0, Attempt(tuple(quick), cost * needs_design))
    if integrates:
        attempts.append(Attempt(tuple(direct), cost, thorough=True))
    return Plan(tuple(attempts), laws, tuple(inputs), density.known_log_mass, cause)


def _without_rows(density: Objective) -> Objective:
    """A template whose shape does not depend on the sample, so that it is compiled once."""
    design = density.design
    rows = {name: np.zeros(0) for name in design.rows}
    blank = dataclasses.replace(design, rows=rows, weights=np.zeros(0), cost=1)
    return dataclasses.replace(density, design=blank)


def _is_free_of_design(density: Objective) -> bool:
    """Whether giving the rows other weights changes the prior by a constant only."""
    design, space = density.design, density.space
    points = np.concatenate(
        [near_points(space, _PROBES), far_points(space, _PROBES, landmarks(design))]
    )
    plain, random = density.at_points(points)[0], np.random.default_rng(0)
    for _ in range(2):
        weights = design.weights * np.exp(random.uniform(-_TILT, _TILT, design.weights.shape))
        tilted = dataclasses.replace(density, design=dataclasses.replace(design, weights=weights))
        gaps = tilted.at_points(points)[0] - plain
        gaps = gaps[np.isfinite(gaps)]
        if len(gaps) < _PROBES // 2 or np.ptp(gaps) > 10 * TOLERANCE:
            return False
    return True


def _why_undefined(density: Density) -> Cause:
    """The usual cause, if the model is not regular at any ordinary point."""
    space: Space = density.space
    causes = density.at_points(near_points(space, 8))[1]
    irregular = all(Cause(cause).status is Status.NOT_REGULAR for cause in causes)
    return Cause(np.bincount(causes).argmax()) if irregular else Cause.NONE
