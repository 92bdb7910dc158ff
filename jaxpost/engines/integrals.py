"""Surveying and integrating the posteriors of a fit, a piece at a time."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxpost.core.space import Space
from jaxpost.core.status import Cause, Status, has_numbers, warn_of
from jaxpost.engines import ladder
from jaxpost.engines.ladder import Result
from jaxpost.engines.reweighting import reweighted
from jaxpost.engines.solution import SEE_PROBLEMS, improper_prior
from jaxpost.survey.components import Components, survey
from jaxpost.targets.planning import Attempt
from jaxpost.targets.source import Piece, Source, Targets
from jaxpost.targets.target import Target
from jaxpost_kernels.climb import FLOOR

MOST_COORDINATES = 100
_MOST_SETTINGS, _MOST_SETTINGS_ALONE = 1024, 2**20
_UNDEFINED = (Cause.UNDEFINED_DENSITY, Cause.NOTHING_FINITE)
_WORST_PRIOR_MASS = 0.05
_KEPT_CURVE_BYTES = 2**26


class Integrals:
    """Arrays lead with the posteriors.

    A built-in regression is integrated only by `finish`, since its mode needs no integral.
    """

    def __init__(self, source: Source, causes: np.ndarray, prior: Any, method: str) -> None:
        self.source, self._prior, size = source, prior, source.space.size
        self.settings = _settings(source.space, method)
        self.rules = ladder.rules_for(method, size, source.tolerance) if size else ()
        self.causes = np.where(causes > 0, causes, source.plan.cause).astype(np.int8)
        self.results: list[Result] = []
        self._curve_bytes = 0
        self.postponed: list[tuple[Attempt, Components]] = []
        self.peaks_are_modes, self.by_theorem = False, set[bool]()
        self.log_mass, self.error = np.full((2, len(causes)), np.nan)
        self.shares = np.full((len(causes), len(self.settings) * bool(self.settings.size)), np.nan)
        """Of each setting of the discrete parameters."""
        attempts = source.plan.attempts(lambda: self._mendable(thorough=False).any())
        for number, attempt in enumerate(attempts):
            wanted = self._mendable(thorough=attempt.thorough) if number else self.causes == 0
            self._forget(wanted)
            if not number and self.rules and not self.settings.size:
                for result in reweighted(source, attempt, self.rules[0], wanted.copy()):
                    self._keep(result)
                    self.by_theorem.add(False)
                    wanted[result.components.positions] = False
            for positions in source.pieces(np.flatnonzero(wanted), len(self.settings)):
                with np.errstate(all="ignore"):
                    (self._solve if size else self._sum)(
                        positions, source.piece(positions, attempt)
                    )

    def finish(self) -> "Integrals":
        """Integrate what was postponed, and warn of what that newly finds."""
        if not self.postponed:
            return self
        before = self.causes.copy()
        while self.postponed:
            attempt, group = self.postponed[-1]
            with np.errstate(all="ignore"):
                self._integrate(self.source.piece(group.positions, attempt).targets, group, attempt)
            self.postponed.pop()
        if (before != self.causes).any():
            warn_of(self.causes, "datasets", SEE_PROBLEMS)
        return self

    def keep_results(self, mask: np.ndarray) -> None:
        """Let go of the curves of all other posteriors."""
        kept = ((result, mask[result.components.positions]) for result in self.results)
        self.results = [result.take(keep) for result, keep in kept if keep.any()]

    def prior_log_mass(self) -> np.ndarray | float:
        """What normalises the prior: known, or computed as the evidence of no data."""
        source, solved = self.source, has_numbers(self.causes)
        if source.plan.log_mass:
            raise improper_prior()
        if source.plan.log_mass == 0 or not solved.any():
            return 0.0
        causes = np.where(solved, 0, self.causes)
        if not source.plan.inputs and not source.plan.laws:  # one prior serves all
            source, causes = (
                dataclasses.replace(source, owners=source.owners[solved][:1]),
                np.zeros(1),
            )
        prior = Integrals(dataclasses.replace(source, powers=(0.0, 1.0)), causes, None, "auto")
        found = prior.causes[causes == 0]
        if any(Cause(cause).status is Status.IMPROPER for cause in np.unique(found)):
            raise improper_prior()
        if not has_numbers(found).all() or (prior.error > _WORST_PRIOR_MASS).any():
            raise ValueError(
                "The prior's total mass could not be computed, so neither can the evidence. "
                "Use a proper prior from jp.priors."
            )
        return prior.log_mass

    def _mendable(self, *, thorough: bool) -> np.ndarray:
        """The datasets that another way to evaluate the prior or the windows may help."""
        causes = _UNDEFINED if thorough else (*_UNDEFINED, Cause.LOST, Cause.UNCLEAR_TAIL)
        return np.isin(self.causes, causes)

    def _forget(self, mask: np.ndarray) -> None:
        self.log_mass[mask] = self.error[mask] = self.shares[mask] = np.nan
        self.keep_results(~mask)

    def _solve(self, positions: np.ndarray, piece: Piece) -> None:
        source = self.source
        bounded = source.has_discrete_outcome or not source.powers[0]  # the likelihood is at most 1
        proper = bounded and source.plan.log_mass == 0 and source.powers[1] == 1
        found = survey(piece, self._prior, self.settings, surely_proper=proper)
        self.causes[positions], self.peaks_are_modes = found.causes, found.exact_modes
        self.by_theorem.add(found.by_theorem)
        for group in found.groups:
            placed = dataclasses.replace(group, positions=positions[group.positions])
            if found.exact_modes:
                self.postponed.append((piece.attempt, placed))
            elif len(group.positions) == len(positions):
                self._integrate(piece.targets, placed, piece.attempt)
            else:
                self._integrate(piece.targets.take(group.positions), placed, piece.attempt)

    def _integrate(self, targets: Targets, group: Components, attempt: Attempt) -> None:
        for result in ladder.integrate(targets, attempt, group, self.rules, self.source.tolerance):
            self._curve_bytes += result.marginals.curves.roots.nbytes
            if (
                self._curve_bytes > _KEPT_CURVE_BYTES
            ):  # a summary needs none, and the rest redo them
                result = result._replace(marginals=result.marginals._replace(curves=None))
            self._keep(result)

    def _keep(self, result: Result) -> None:
        at = result.components.positions
        self.causes[at] = np.where(self.causes[at] > 0, self.causes[at], result.causes)
        self.log_mass[at], self.error[at] = result.log_mass, result.error
        if self.settings.size:
            self.shares[at] = result.marginals.shares
        self.results.append(result)

    def _sum(self, positions: np.ndarray, piece: Piece) -> None:
        heights = piece.targets.map(
            _at_settings, nodes=len(self.settings), shared=(self.settings.T,)
        )
        lost = ~(heights.max(axis=1) > FLOOR)
        causes = np.where(piece.causes > 0, piece.causes, lost * Cause.NOTHING_FINITE)
        self.causes[positions], at, heights = causes, positions[causes == 0], heights[causes == 0]
        self.log_mass[at], self.error[at] = scipy.special.logsumexp(heights, axis=1), 0.0
        self.shares[at] = np.exp(heights - self.log_mass[at, None])


def _settings(space: Space, method: str) -> np.ndarray:
    """Every value of the discrete parameters. It raises if the method cannot take this space."""
    most = ladder.MOST_FOR_QUADRATURE if method == "quadrature" else MOST_COORDINATES
    if space.size > most:
        raise ValueError(
            f"method={method!r} takes up to {most} continuous parameter values, "
            f"and this model has {space.size} free."
        )
    most = _MOST_SETTINGS if space.size else _MOST_SETTINGS_ALONE
    settings = space.settings(most)
    if settings is None:
        raise ValueError(
            f"The posterior sums over every value of {', '.join(space.discrete.names)}, and there "
            f"are more than {most:,}. Bound them, as with jp.integers(low, high)."
        )
    return settings


def _at_settings(target: Target, settings: Array) -> Array:
    return target.heights(jnp.zeros((0, settings.shape[1])), settings)
