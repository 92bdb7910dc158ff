"""Surveying datasets: which have a posterior, and into which components it falls. On the host.

A component is one setting of the discrete parameters, or the share of one of several peaks.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpost.core.status import Cause, has_numbers
from jaxpost.core.trees import Tree, put, take
from jaxpost.data.outline import Outline
from jaxpost.families.base import Family
from jaxpost.families.glm import Glm
from jaxpost.survey import existence, peaks, ridges, scoring
from jaxpost.survey.existence import Probe
from jaxpost.survey.peaks import MOST_PEAKS, Search
from jaxpost.survey.ridges import Detail, Ridges
from jaxpost.targets.source import Piece, Targets
from jaxpost.targets.target import Peak, Target

_NEGLIGIBLE = 40.0


@dataclass(frozen=True)
class Components:
    """Datasets with the same number of components. Leaves lead with the datasets."""

    positions: np.ndarray
    peaks: Peak
    """(datasets, components, ...)."""
    alive: np.ndarray
    lacking: np.ndarray
    """(datasets, coordinates, sides, 2): whether the first and second moments diverge there."""
    commonest: np.ndarray
    ridges: Ridges | None
    settings: np.ndarray
    """(components, discrete elements). With no elements, several components are several peaks."""

    def take(self, index: Any) -> "Components":
        """Some of the datasets."""
        each = self.positions, self.peaks, self.alive, self.lacking, self.commonest, self.ridges
        return Components(*take(each, index), self.settings)  # type: ignore[call-arg]

    def by_dataset(self, tree: Tree) -> Tree:
        """Results for `members`, with an axis of datasets and one of components."""
        return _unflat(tree, len(self.positions))

    def members(
        self, targets: Targets, detail: Detail
    ) -> tuple[Targets, tuple[Peak, Any, Ridges | None]]:
        """A target for each component of each dataset, with its peak, moments and ridges."""
        parts = self.alive.shape[1]
        members, own = _with_settings(targets, self.settings), _flat(self.peaks)
        if parts > 1 and not self.settings.size:
            turns = (np.arange(parts)[:, None] + np.arange(parts)) % parts
            members = members.replace(peaks=_flat(take(self.peaks, (slice(None), turns))))
        if np.isnan(own.height).any():
            own = own._replace(height=members.map(_height, own, nodes=1))
        found, commonest = None, self.commonest.repeat(parts)
        if detail is Detail.DENSE:
            nodes = ridges.nodes_at_once(own.point.shape[1])
            found = members.map(_dense_ridges, own, commonest, nodes=8 * nodes, turns=50)
        elif detail is Detail.SPARSE:
            found = _flat(self.ridges) or _probed(members, own, commonest).ridges
        return members, (own, self.lacking.repeat(parts, axis=0), found)


class Surveyed(NamedTuple):
    """One piece of the datasets."""

    causes: np.ndarray
    by_theorem: bool
    exact_modes: bool
    """Whether the peaks are already the modes, to full accuracy."""
    groups: list[Components]
    """Their positions are within the piece."""


def survey(piece: Piece, prior: Any, settings: np.ndarray, *, surely_proper: bool) -> Surveyed:
    """Decide by theorem where there is one, and by probing otherwise."""
    targets, model = piece.for_survey, piece.targets.frame.model
    space, causes = targets.frame.space, piece.causes.copy()
    lacking, theorem = np.zeros((len(targets), space.size, 2, 2), bool), None
    known = isinstance(prior, str) and piece.plain
    if known and isinstance(model, Glm) and prior != "reference" and targets.each.windows is None:
        return _by_scoring(piece, causes, prior, settings)
    if known and isinstance(model, Family):
        theorem = model.theorem(prior, space.names, piece.facts)
    if theorem is not None:
        causes = np.where(causes > 0, causes, theorem.causes).astype(np.int8)
        for name, indices in theorem.tail_indices.items():
            for side, index in enumerate(indices):
                lacking[:, space.owners.index(name), side] = np.reshape(index, (-1, 1)) <= [1, 2]
    live, groups = np.flatnonzero(causes == 0), list[Components]()
    if len(live):
        trusted = theorem is not None or surely_proper
        causes[live], groups = _by_probing(
            targets.take(live), take(piece.outline, live), settings, trusted
        )
        groups = [dataclasses.replace(g, positions=live[g.positions]) for g in groups]
    if theorem is not None:
        groups = [dataclasses.replace(g, lacking=lacking[g.positions]) for g in groups]
    return Surveyed(causes, theorem is not None, False, groups)


def _by_scoring(piece: Piece, causes: np.ndarray, prior: str, settings: np.ndarray) -> Surveyed:
    targets = piece.targets
    penalty = np.float64(prior != "flat")
    found, why = targets.map(scoring.score, nodes=3, turns=50, shared=(penalty,))
    slow = np.flatnonzero((why == Cause.LOST) & (causes == 0))
    if len(slow):  # scoring can circle where a point has great leverage
        search = peaks.quick_search(targets.take(slow), take(piece.outline, slow))
        put(found, slow, peaks.modes(targets.take(slow), search.peak))
        why[slow] = np.where(search.settled, Cause.NONE, Cause.LOST)
    causes = np.where(causes > 0, causes, why)
    count, size = found.point.shape
    lacking = np.zeros((count, size, 2, 2), bool)
    whole = Components(
        np.arange(count),
        _unflat(found, count),
        np.ones((count, 1), bool),
        lacking,
        np.zeros(count),
        None,
        settings,
    )
    return Surveyed(causes, True, True, list(_nonempty(whole, causes == 0)))


class _Found(NamedTuple):
    """By target."""

    peak: Peak
    probe: Probe
    causes: np.ndarray
    counts: np.ndarray
    """Of separate peaks."""
    hard: np.ndarray
    """The targets that needed the thorough search."""
    several: Peak | None
    """For each of those, its peaks."""


def _by_probing(
    targets: Targets, outline: Outline, settings: np.ndarray, trusted: bool
) -> tuple[np.ndarray, list[Components]]:
    """With `trusted`, the posteriors are known to be proper."""
    count, parts = len(targets), len(settings)
    each = take(outline, np.arange(count).repeat(parts))
    found = _searched(_with_settings(targets, settings), each, trusted)
    peak, probe, causes, counts = _unflat(found[:4], count)
    verdict, alive = _verdicts(peak, causes, counts)
    lacking = (probe.lacking & (causes == 0)[..., None, None, None]).any(axis=1)
    whole = Components(
        np.arange(count), peak, alive, lacking, outline.commonest, probe.ridges, settings
    )
    # Powers of two, so that few shapes are compiled.
    widths = 2 ** np.ceil(np.log2(counts[:, 0].clip(1, MOST_PEAKS if parts == 1 else 1))).astype(
        int
    )
    solved = has_numbers(verdict)
    groups = list(_nonempty(whole, solved & (widths == 1)))
    for width in np.unique(widths[solved & (widths > 1)]):
        group = whole.take(solved & (widths == width))
        own = take(found.several, (np.searchsorted(found.hard, group.positions), slice(width)))
        every, no_settings = np.ones((len(group.positions), width), bool), np.zeros((width, 0))
        groups.append(
            dataclasses.replace(group, peaks=own, alive=every, ridges=None, settings=no_settings)
        )
    return verdict, groups


def _searched(targets: Targets, outline: Outline, trusted: bool) -> _Found:
    """A quick search and a probe for all, and a thorough search where either leaves a doubt."""
    first = peaks.quick_search(targets, outline)
    peak, probe = first.peak, _probed(targets, first.peak, outline.commonest)
    causes, counts = probe.cause * (not trusted), np.ones_like(probe.cause, int)
    doubtful = ~first.settled | probe.bumpy | (causes == Cause.UNCLEAR_TAIL)
    doubtful |= peaks.ran_away(targets, peak) | peaks.has_rival(targets, outline, peak)
    hard = np.flatnonzero(doubtful & ~((causes == Cause.ENDLESS_TAIL) & first.settled))
    if not len(hard):
        return _Found(peak, probe, causes, counts, hard, None)
    some = targets.take(hard)
    several, counts[hard], why = peaks.thorough_search(
        some, take(outline, hard), take(Search(*first), hard)
    )
    put(peak, hard, take(several, (slice(None), 0)))
    put(probe, hard, _probed(some, take(peak, hard), outline.commonest[hard]))
    if trusted:
        causes[hard] = np.where(why == Cause.NO_PEAK, Cause.LOST, why)
    else:
        causes[hard] = np.where(why > 0, why, probe.cause[hard])
    return _Found(peak, probe, causes, counts, hard, several)


def _verdicts(peak: Peak, causes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (datasets, settings): each dataset's cause, and which of its settings have mass."""
    log_volumes = np.log(np.diagonal(peak.basis, axis1=-2, axis2=-1)).sum(axis=-1)
    masses = np.where(causes == 0, peak.height + log_volumes, -np.inf)
    alive = (causes == 0) & (masses > masses.max(axis=1, keepdims=True) - _NEGLIGIBLE)
    # A setting that the data rule out has no mass, and is no fault.
    ruled_out = (causes == Cause.NOTHING_FINITE) & alive.any(axis=1, keepdims=True)
    verdict = np.where((causes > 0) & ~ruled_out, causes, len(Cause)).min(axis=1) % len(Cause)
    crowded = (alive & (counts > (MOST_PEAKS if counts.shape[1] == 1 else 1))).any(axis=1)
    return np.where((verdict == 0) & crowded, Cause.SEVERAL_PEAKS, verdict).astype(np.int8), alive


def _probed(targets: Targets, found: Peak, commonest: np.ndarray) -> Probe:
    return targets.map(
        existence.probe,
        found,
        commonest,
        nodes=2 * ridges.nodes_at_once(found.point.shape[1]),
        turns=20,
    )


def _dense_ridges(target: Target, peak: Peak, commonest: jax.Array) -> Ridges:
    return ridges.trace(target, peak, commonest, dense=True)


def _height(target: Target, peak: Peak) -> jax.Array:
    return target.heights(peak.point[:, None])[0]


def _with_settings(targets: Targets, settings: np.ndarray) -> Targets:
    if not settings.size and len(settings) == 1:
        return targets
    repeated = targets.take(np.arange(len(targets)).repeat(len(settings)))
    return repeated.replace(setting=np.tile(settings, (len(targets), 1)))


def _nonempty(whole: Components, mask: np.ndarray) -> Iterator[Components]:
    if mask.any():
        yield whole if mask.all() else whole.take(mask)


def _flat(tree: Tree) -> Tree:
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), tree)


def _unflat(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda a: a.reshape(count, len(a) // count, *a.shape[1:]), tree)
