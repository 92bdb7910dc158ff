"""Deciding which datasets have a posterior, and into which components each falls."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.status import Cause, has_numbers
from jaxpost.core.trees import put, take
from jaxpost.data.outline import Outline
from jaxpost.families.base import Family
from jaxpost.families.glm import Glm
from jaxpost.inference.diagnostics import modes, scoring
from jaxpost.inference.diagnostics.components import Components, at_each_value, unflattened
from jaxpost.inference.diagnostics.profiles import nodes_at_once
from jaxpost.inference.diagnostics.tails import TailReport, check_tails
from jaxpost.inference.log_posterior.batch import COMPILES_FROM, LogPosterior
from jaxpost.inference.log_posterior.loading import Batch
from jaxpost.inference.log_posterior.mode import Mode


class Diagnosis(NamedTuple):
    """What is known of a batch of posteriors before they are integrated."""

    causes: np.ndarray
    groups: list[Components]
    """The posteriors that exist, by their number of components and their positions in the batch."""
    by_theorem: bool
    has_exact_modes: bool = False
    """Whether the modes are already those of the declared parameters, to full accuracy."""


def diagnose(batch: Batch, prior: Any, discrete: np.ndarray, *, is_proper: bool) -> Diagnosis:
    """Decide by a theorem where there is one for this prior, and otherwise by probing the tails.

    `discrete` has a row for each value of the discrete parameters. With `is_proper`, the posteriors
    are known to be, and only their moments are in question.
    """
    posterior, causes = batch.for_tails, batch.causes.copy()
    model, space = posterior.common.likelihood.model, posterior.common.likelihood.space
    theorem = None
    if isinstance(prior, str) and batch.suits_theorems and isinstance(model, Family):
        if isinstance(model, Glm) and prior != "reference" and posterior.rows.windows is None:
            return _by_scoring(batch, model, prior, discrete)
        theorem = model.theorem(prior, space.names, batch.facts)
    if theorem is not None:
        causes = np.where(causes > 0, causes, theorem.causes).astype(np.int8)
    wanted, groups = np.flatnonzero(causes == 0), list[Components]()
    if len(wanted):
        is_proper |= theorem is not None
        outline = take(batch.outline, wanted)
        causes[wanted], groups = _by_probing(posterior.take(wanted), outline, discrete, is_proper)
        groups = [dataclasses.replace(group, positions=wanted[group.positions]) for group in groups]
    if theorem is None:
        return Diagnosis(causes, groups, by_theorem=False)
    divergent = np.zeros((len(causes), space.size, 2, 2), bool)
    for name, indices in theorem.tail_indices.items():
        for side, index in enumerate(indices):
            divergent[:, space.owners.index(name), side] = np.reshape(index, (-1, 1)) <= [1, 2]
    groups = [dataclasses.replace(group, divergent=divergent[group.positions]) for group in groups]
    return Diagnosis(causes, groups, by_theorem=True)


def _by_scoring(batch: Batch, model: Glm, prior: str, discrete: np.ndarray) -> Diagnosis:
    """A built-in regression has a proper posterior with all moments, unless scoring fails."""
    mode, causes = scoring.modes(model, batch.blocks, is_penalised=prior != "flat")
    slow = np.flatnonzero((causes == Cause.LOST) & (batch.causes == 0))
    if len(slow):  # scoring can circle where a point has great leverage
        some = batch.posterior.take(slow)
        search = modes.quick_search(some, take(batch.outline, slow))
        put(mode, slow, modes.declared_modes(some, search.mode))
        causes[slow] = np.where(search.converged, Cause.NONE, Cause.LOST)
    causes = np.where(batch.causes > 0, batch.causes, causes)
    count, size = mode.point.shape
    every = Components(
        positions=np.arange(count),
        modes=unflattened(mode, count),
        has_mass=np.ones((count, 1), bool),
        divergent=np.zeros((count, size, 2, 2), bool),
        commonest=np.zeros(count),
        profiles=None,
        discrete=discrete,
    )
    return Diagnosis(causes, _group(every, causes == 0), by_theorem=True, has_exact_modes=True)


class _Findings(NamedTuple):
    """The leaves lead with the posteriors that were searched, or with the `hard` ones."""

    mode: Mode
    tails: TailReport
    causes: np.ndarray
    mode_counts: np.ndarray
    hard: np.ndarray
    """The positions of those that needed the thorough search."""
    hard_modes: Mode | None


def _by_probing(
    posterior: LogPosterior, outline: Outline, discrete: np.ndarray, is_proper: bool
) -> tuple[np.ndarray, list[Components]]:
    count, values = len(posterior), len(discrete)
    repeated = take(outline, np.arange(count).repeat(values))
    findings = _searched(at_each_value(posterior, discrete), repeated, is_proper)
    mode, tails, causes, mode_counts = unflattened(findings[:4], count)
    verdicts, has_mass = _verdicts(mode, causes, mode_counts)
    divergent = (tails.divergent & (causes == 0)[..., None, None, None]).any(axis=1)
    every = Components(
        np.arange(count), mode, has_mass, divergent, outline.commonest, tails.profiles, discrete
    )
    # The numbers of components are powers of two, so that few shapes are compiled.
    counts = mode_counts[:, 0].clip(1, thresholds.MOST_MODES if values == 1 else 1)
    widths, exists = 2 ** np.ceil(np.log2(counts)).astype(int), has_numbers(verdicts)
    groups = _group(every, exists & (widths == 1))
    for width in np.unique(widths[exists & (widths > 1)]):
        group = every.take(exists & (widths == width))
        places = np.searchsorted(findings.hard, group.positions)
        groups.append(
            dataclasses.replace(
                group,
                modes=take(findings.hard_modes, (places, slice(width))),
                has_mass=np.ones((len(places), width), bool),
                profiles=None,
                discrete=np.zeros((width, 0)),
            )
        )
    return verdicts, groups


def _searched(posterior: LogPosterior, outline: Outline, is_proper: bool) -> _Findings:
    """A quick search and a tail check for all, and a thorough search where either leaves doubt."""
    first = modes.quick_search(posterior, outline)
    mode, tails = first.mode, _checked(posterior, first.mode, outline)
    causes, counts = tails.cause * (not is_proper), np.ones(len(posterior), int)
    is_doubtful = ~first.converged | tails.rises_again | (causes == Cause.UNCLEAR_TAIL)
    is_doubtful |= modes.ran_away(posterior.space, mode) | modes.has_rival(posterior, outline, mode)
    hard = np.flatnonzero(is_doubtful & ~((causes == Cause.ENDLESS_TAIL) & first.converged))
    if not len(hard):
        return _Findings(mode, tails, causes, counts, hard, None)
    some, outline = posterior.take(hard), take(outline, hard)
    several, counts[hard], failures = modes.thorough_search(some, outline, take(first, hard))
    put(mode, hard, take(several, (slice(None), 0)))
    put(tails, hard, _checked(some, take(mode, hard), outline))
    if is_proper:
        causes[hard] = np.where(failures == Cause.NO_PEAK, Cause.LOST, failures)
    else:
        causes[hard] = np.where(failures > 0, failures, tails.cause[hard])
    return _Findings(mode, tails, causes, counts, hard, several)


def _checked(posterior: LogPosterior, mode: Mode, outline: Outline) -> TailReport:
    nodes = 2 * nodes_at_once(posterior.space.size)
    return posterior.map(
        check_tails,
        mode,
        outline.commonest,
        nodes=nodes,
        compiles_from=COMPILES_FROM,
        iterates=True,
    )


def _verdicts(mode: Mode, causes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (datasets, discrete values): each dataset's cause, and which of the values have mass."""
    log_mass = np.where(causes == 0, mode.log_density + mode.log_volume, -np.inf)
    least = log_mass.max(axis=1, keepdims=True) - thresholds.NEGLIGIBLE_COMPONENT
    has_mass = (causes == 0) & (log_mass > least)
    # A value that the data rule out has no mass, and is no fault.
    is_ruled_out = (causes == Cause.NOTHING_FINITE) & has_mass.any(axis=1, keepdims=True)
    verdicts = np.where((causes > 0) & ~is_ruled_out, causes, len(Cause)).min(axis=1) % len(Cause)
    most = thresholds.MOST_MODES if counts.shape[1] == 1 else 1
    is_crowded = (verdicts == 0) & (has_mass & (counts > most)).any(axis=1)
    return np.where(is_crowded, Cause.SEVERAL_PEAKS, verdicts).astype(np.int8), has_mass


def _group(every: Components, mask: np.ndarray) -> list[Components]:
    """The datasets under the mask as one group, or no group if there are none."""
    if not mask.any():
        return []
    return [every if mask.all() else every.take(mask)]
