"""From targets to estimates: a cheap pass for all, and more work for those that need it.

The control is on the host, which sees each dataset a handful of times. All iteration is compiled.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxpost.batch.chunks import map_datasets
from jaxpost.core.status import Cause
from jaxpost.core.trees import Static, Tree, take
from jaxpost.engines import marginals
from jaxpost.engines.marginals import Marginals
from jaxpost.engines.rules import quadrature
from jaxpost.engines.rules.base import Estimate, Rule, Survey
from jaxpost.engines.rules.importance import Importance
from jaxpost.engines.rules.laplace import Laplace
from jaxpost.engines.rules.mcmc import Hamiltonian
from jaxpost.survey.components import Components
from jaxpost.targets.planning import Attempt
from jaxpost.targets.source import Targets
from jaxpost.targets.target import Target

MOST_FOR_QUADRATURE = max(quadrature.LADDERS)
_MOST_WORK = 3e10  # values of rows at nodes for one dataset, or about a minute of a core


class Result(NamedTuple):
    """Datasets that ended on one rule. Arrays lead with them."""

    components: Components
    attempt: Attempt
    rule: Rule
    marginals: Marginals
    summary: np.ndarray
    log_mass: np.ndarray
    error: np.ndarray
    causes: np.ndarray

    def take(self, index: Any) -> "Result":
        """Some of the datasets."""
        return Result(self.components.take(index), self.attempt, self.rule, *take(self[3:], index))


@dataclass(frozen=True)
class Call:
    """A rule's method with its last arguments, as a hashable function."""

    rule: Rule
    method: str
    last: tuple[Any, ...] = ()

    def __call__(self, target: Target, *arguments: Tree) -> Tree:
        return getattr(self.rule, self.method)(target, *arguments, *self.last)


def rules_for(method: str, size: int, tolerance: float) -> Sequence[Rule]:
    """The rules to try in turn."""
    if method == "quadrature" or (method == "auto" and size <= MOST_FOR_QUADRATURE):
        grids = quadrature.LADDERS[size]
        return grids[(tolerance < 1e-3) + (tolerance < 2e-5 and size > 1) :]
    sampling = Importance(heavy=False), Importance(heavy=True)
    return {
        "auto": (*sampling, Hamiltonian()),
        "importance": sampling,
        "mcmc": (Hamiltonian(),),
        "laplace": (Laplace(),),
    }[method]


def integrate(
    targets: Targets, attempt: Attempt, found: Components, rules: Sequence[Rule], tolerance: float
) -> Iterator[Result]:
    """Every dataset ends on the first rule that meets the tolerance, or on the last one tried.

    `targets` has one for each dataset of `found`.
    """
    for rule, following in zip(rules, [*rules[1:], None], strict=True):
        estimate = estimated(targets, found, rule, tolerance)
        log_masses = np.where(found.alive, estimate.log_mass, -np.inf)
        log_mass = scipy.special.logsumexp(log_masses, axis=1)
        shares = np.exp(log_masses - log_mass[:, None])
        error, undefined = (
            np.where(shares > 0, shares * e, 0).sum(axis=1)
            for e in (estimate.error, estimate.undefined)
        )
        error = np.where(np.isfinite(log_mass) & ~np.isnan(error), error, np.inf)
        causes = np.select(
            [undefined > tolerance / 2, error > tolerance],
            [Cause.UNDEFINED_DENSITY, Cause.TOLERANCE_MISSED],
        )
        # A finer grid cannot mend a density that is not there.
        done = (error <= tolerance) | (undefined > tolerance * (30 if rule is rules[0] else 1))
        if following is None or _work(targets, following) * shares.shape[1] > _MOST_WORK:
            done[:] = True
        if done.any():
            keep = slice(None) if done.all() else done
            mixture, kept = take(Marginals(estimate.curves, shares), keep), found.take(keep)
            summary = estimate.summary[keep, 0]
            if shares.shape[1] > 1:
                shared_space = Static(targets.frame.space.continuous)
                summary = map_datasets(
                    marginals.summary,
                    mixture,
                    kept.lacking,
                    shared=shared_space,
                    cost=mixture.curves.roots[0].size,
                )
            yield Result(
                dataclasses.replace(kept, ridges=None),
                attempt,
                rule,
                mixture,
                summary,
                log_mass[keep],
                error[keep],
                causes[keep],
            )
        if done.all():
            return
        targets, found = targets.take(~done), found.take(~done)


def estimated(targets: Targets, found: Components, rule: Rule, tolerance: float) -> Estimate:
    """By dataset and component."""
    (members, survey), size = found.members(targets, rule.detail), targets.frame.space.size
    shared = rule.tables(size), np.float64(tolerance)
    call, nodes = Call(rule, "estimate"), rule.nodes(size)
    return found.by_dataset(
        members.map(call, Survey(*survey), nodes=nodes, turns=rule.turns, shared=shared)
    )


def _work(targets: Targets, rule: Rule) -> float:
    return rule.nodes(targets.frame.space.size) * (
        targets.each.seen.weights[0].size + 16 * targets.frame.row_cost
    )
