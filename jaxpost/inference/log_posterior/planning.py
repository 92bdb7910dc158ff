"""Choosing, once for a fit, how its prior will be evaluated.

A built-in model has closed forms. Otherwise an objective prior is interpolated if it is the same
for every dataset, and integrated at every node if not. Datasets that stray from the table, or
whose quick integrals do not settle, get a further attempt.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpost.batch.devices import current, using
from jaxpost.core import thresholds
from jaxpost.core.model import Model
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, Status
from jaxpost.families.base import Family, Free
from jaxpost.inference.log_posterior.kept_plans import kept_on_disk
from jaxpost.inference.log_posterior.own_design import ByFormula, ByIntegration
from jaxpost.inference.log_posterior.prior_plan import Evaluator, PriorPlan
from jaxpost.information.integrate import Route
from jaxpost.information.probes import far_points, landmarks, near_points
from jaxpost.models.censoring import Observed
from jaxpost.priors.assembly import Setting, assemble
from jaxpost.priors.bound import Prior
from jaxpost.priors.continuation import continued, soars
from jaxpost.priors.densities import Density, Formula, OfLaw, Product
from jaxpost.priors.objective import Objective
from jaxpost.priors.table import Table

_PROBES = 24
_TILT = 3.0  # the log of the most by which a row's weight is changed


@dataclass(frozen=True)
class Sample:
    """Rows of known values that stand for all datasets. It is hashable, so plans can be kept."""

    items: tuple[tuple[str, tuple[int, ...], bytes], ...]
    shared: frozenset[str]
    """The names for which these rows are exactly those of every dataset."""

    @staticmethod
    def of(columns: Mapping[str, np.ndarray], shared: Iterable[str]) -> "Sample":
        """From float64 columns."""
        return Sample(
            tuple((n, c.shape, c.tobytes()) for n, c in columns.items()), frozenset(shared)
        )

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The rows by name."""
        return {name: np.frombuffer(data).reshape(shape) for name, shape, data in self.items}


def plan(
    model: Model, prior: Any, free: Free, sample: Callable[[], Sample], tolerance: float
) -> PriorPlan:
    """The plan for anything that `prior=` accepts."""
    rough = tolerance >= thresholds.ROUGH_TABLE_FROM
    with using(current().first):  # plans are kept, so another process may have this one already
        if isinstance(prior, str):
            chosen = _closed_form(model, prior, free) or _named(model, prior, sample(), rough)
        elif isinstance(prior, Prior):
            chosen = plan_for_density(prior.density, tolerance)
        else:
            rows = sample()
            chosen = _of_density(_assembled(model, prior, rows), rows, rough)
    if not isinstance(model, Observed):
        return chosen

    def thorough() -> Evaluator | None:  # for the probabilities of the windows
        first = next(chosen.evaluators(bool))
        return first._replace(thorough=True)

    return chosen._replace(ways=(*chosen.ways, thorough))


def plan_for_density(density: Density, tolerance: float) -> PriorPlan:
    """The plan for a prior that is bound to inputs of its own."""
    return _of_density(density, None, tolerance >= thresholds.ROUGH_TABLE_FROM)


def _closed_form(model: Model, name: str, free: Free) -> PriorPlan | None:
    if name == "flat":
        return PriorPlan.only(Evaluator(()))
    family = model.base if isinstance(model, Observed) else model
    if not isinstance(family, Family) or model.uncensored() != family:
        return None
    censoring_matters = model != family and name != "independence"
    if not censoring_matters and (function := family.closed_prior(name, free)):
        return PriorPlan.only(Evaluator((Formula(Space.of(family, free), function),)))
    if free != tuple(family.parameters) or name == "reference":
        return None
    if not family.has_design_prior(censored=censoring_matters):
        return None
    if not censoring_matters:
        return PriorPlan.only(Evaluator((ByFormula(family),)), tuple(family.inputs))
    if not (isinstance(model, Observed) and model.censored_on_right_only):
        return None
    inputs = (model.right,) if isinstance(model.right, str) else ()
    return PriorPlan.only(Evaluator((ByFormula(family, model.right),)), inputs)


def _named(model: Model, name: str, sample: Sample, rough: bool) -> PriorPlan:
    if name == "independence":  # so that new cut-offs find the plan that was kept
        unused = model.inputs.keys() - model.uncensored().inputs.keys()
        kept = {n: c for n, c in sample.columns.items() if n not in unused}
        model, sample = model.uncensored(), Sample.of(kept, sample.shared - unused)
    return _kept_plan(model, name, sample, rough)


@functools.lru_cache(maxsize=64)
def _kept_plan(model: Model, name: str, sample: Sample, rough: bool) -> PriorPlan:
    def make() -> PriorPlan:
        return _of_density(_assembled(model, name, sample), sample, rough)

    return kept_on_disk(make, model, name, sample, rough)


def _assembled(model: Model, prior: Any, sample: Sample) -> Density:
    return assemble(Setting(model, sample.columns), prior, batched=True)


def _of_density(density: Density, sample: Sample | None, rough: bool) -> PriorPlan:
    """The plan for a density. Without a sample, that is already bound to inputs of its own."""
    parts = density.factors if isinstance(density, Product) else (density,)
    laws = tuple(part for part in parts if isinstance(part, OfLaw) and sample)
    rest = [part for part in parts if part not in laws and not _is_flat(part)]
    by_design = [part for part in rest if isinstance(part, Objective) and sample]
    costly = [part for part in rest if part.integrates]

    def directly(part: Density) -> Density:
        return ByIntegration.of(part) if isinstance(part, Objective) and sample else part

    @functools.cache
    def tabulate(*, quick: bool) -> dict[Density, Table | None]:
        return {part: _table(part, sample, rough=rough, quick=quick) for part in costly}

    @functools.cache
    def by_tables(*, quick: bool) -> Evaluator | None:
        tables = tabulate(quick=quick)
        if not any(tables.values()):
            return None
        strict, bold = (
            tuple(continued(t, bold=bold) if (t := tables.get(p)) else directly(p) for p in rest)
            for bold in (False, True)
        )
        return Evaluator(strict, for_tails=bold)

    direct = tuple(map(directly, rest))
    integrates = any(
        not isinstance(p, Objective) or p.design.route is Route.QUADRATURE for p in costly
    )
    ways: list[Callable[[], Evaluator | None]] = [functools.partial(by_tables, quick=True)] * rough
    ways += [functools.partial(by_tables, quick=False)] * (integrates or not rough)
    tabulated = any(way() for way in ways)
    ways.append(lambda: Evaluator(direct))
    ways += [lambda: Evaluator(direct, thorough=True)] * integrates
    cause = Cause.NONE if tabulated else max(map(_why_undefined, costly), default=Cause.NONE)
    first = tabulate(quick=rough) if any(tabulate(quick=rough).values()) else tabulate(quick=False)
    if _any_soars(first) and _any_soars(tabulate(quick=False)):
        cause = Cause.SOARING_PRIOR
    inputs = tuple(dict.fromkeys(name for part in by_design for name in part.design.rows))
    return PriorPlan(tuple(ways), laws, inputs, density.known_log_mass, cause)


def _any_soars(tables: Mapping[Density, Table | None]) -> bool:
    return any(table and soars(table) for table in tables.values())


def _is_flat(density: Density) -> bool:
    return isinstance(density, Formula) and density.function is None


def _table(density: Density, sample: Sample | None, *, rough: bool, quick: bool) -> Table | None:
    """A table of the density, or None. With `quick` it does without the slower, adaptive rule."""
    if isinstance(density, Objective):
        density = dataclasses.replace(
            density, slack=np.float64(thresholds.ROUGH_TABLE) if quick else None
        )
        own = [n for n in density.design.rows if sample and n not in sample.shared]
        # An input that happens not to vary in the sample cannot be put to the test.
        unseen = sample and any(len(sample.columns[name]) == 1 for name in own)
        if own and (unseen or not _is_free_of_design(density)):
            return None
        table = density.tabulated(rough=rough)
    else:
        table = density if quick else density.tabulated()
    return table if isinstance(table, Table) else None


@np.errstate(all="ignore")
def _is_free_of_design(density: Objective) -> bool:
    """Whether giving the rows other weights changes the prior by a constant only."""
    design, space = density.design, density.space
    if design.route in (Route.SAMPLED, Route.GRID):
        return False
    points = np.concatenate(
        [near_points(space, _PROBES), far_points(space, _PROBES, landmarks(design))]
    )
    plain, random = density.at_points(points)[0], np.random.default_rng(0)
    for _ in range(2):
        weights = design.weights * np.exp(random.uniform(-_TILT, _TILT, design.weights.shape))
        tilted = dataclasses.replace(density, design=dataclasses.replace(design, weights=weights))
        gaps = tilted.at_points(points)[0] - plain
        gaps = gaps[np.isfinite(gaps)]
        if len(gaps) < _PROBES // 2 or np.ptp(gaps) > 10 * (density.slack or thresholds.FINE_TABLE):
            return False
    return True


def _why_undefined(density: Density) -> Cause:
    """The usual cause, if the model is not regular at any ordinary point."""
    space: Space = density.space
    causes = density.at_points(near_points(space, 8))[1]
    irregular = all(Cause(cause).status is Status.NOT_REGULAR for cause in causes)
    return list(Cause)[np.bincount(causes).argmax()] if irregular else Cause.NONE
