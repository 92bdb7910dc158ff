"""Draws from a mixture of solutions: a component by its weight, then a draw from that one."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxpost.batch.draws import Sampler, Sources, taken, values_held
from jaxpost.core.status import has_numbers
from jaxpost.core.trees import pytree, take
from jaxpost.inference.combined.subset import subset
from jaxpost.inference.integrators.importance import Importance
from jaxpost.inference.integrators.mcmc import Hamiltonian
from jaxpost.inference.numerical.samplers import Fixed, missing
from jaxpost.inference.solution import FarPoints, Solution
from jaxpost_kernels.streams import Source

_BLOCK_VALUES = 2**23  # in the samplers of all components together
_UNROLLED = 4


@pytree
class Choice:
    """Components whose samplers are alike are stacked, so that their code is compiled once."""

    stacks: tuple[Sampler, ...]
    """The leaves of each lead with its components."""
    numbers: tuple[Any, ...]
    """The places of each stack's components among all."""
    areas: Any
    """The running sum of the components' weights."""

    def draw(self, sources: Sources) -> dict[str, Array]:
        """All components, and any prior without components, draw from the same first numbers."""
        source = sources(0)
        start, furthest = dict(source.used), Counter(source.used)

        def from_the_start(_: Any) -> Source:
            source.used = dict(start)
            return source

        for stack in self.stacks:
            jax.eval_shape(lambda one: one.draw(from_the_start), take(stack, 0))
            furthest |= Counter(source.used)
        source.used.update(furthest)
        chosen = jnp.searchsorted(self.areas[:-1], ndtr(source.normal()), method="compare_all")
        end, drawn = source.used, dict[str, Array]()
        for stack, numbers in zip(self.stacks, self.numbers, strict=True):
            drawn = _overlaid(drawn, stack, numbers, chosen, from_the_start)
        source.used = end
        return drawn


def mixed_samplers(
    parts: Sequence[Solution], weights: np.ndarray, draws: int
) -> Iterator[tuple[np.ndarray, Sampler]]:
    """The samplers of a mixture with these weights (components, datasets), a block at a time."""
    solved = np.flatnonzero(~np.isnan(weights).any(axis=0))
    methods = {method for part in parts for method in part.method.split(", ")}
    pooled = bool(methods & {Importance.method, Hamiltonian.method})
    start, length = 0, len(solved) if methods == {"exact"} else 1
    while start < len(solved):
        block, held = solved[start : start + length], 1
        for places, sampler in _of_block(parts, weights[:, block], block, draws):
            held = max(held, values_held(sampler))
            yield block[places], sampler
        # The size of a pool follows the weights, and must not depend on a dataset's neighbours.
        start, length = start + length, 1 if pooled else max(1, _BLOCK_VALUES // held)
    if len(failed := np.flatnonzero(np.isnan(weights).any(axis=0))):
        yield failed, missing(len(failed), parts[0].shapes)


def mixed_far_points(
    parts: Sequence[Solution], weights: np.ndarray, positions: np.ndarray
) -> FarPoints | None:
    """The paths of all components together, for datasets that weight a sampler."""
    points: list[Any] = []
    paths = []
    for part, weight in zip(parts, weights[:, positions], strict=True):
        far = part.far_points(positions) if has_numbers(part.causes[positions[0]]) else None
        if far is not None and far.paths is not None:
            points.append(far.points)
            paths.append(far.paths._replace(closed=far.paths.closed | (weight == 0)[:, None]))
    if not paths:
        return None
    joined = Fixed(np.concatenate([each.points for each in points], axis=-1), points[0].shapes)
    return FarPoints(joined, jax.tree.map(lambda *each: np.concatenate(each, axis=1), *paths))


def _of_block(
    parts: Sequence[Solution], weights: np.ndarray, block: np.ndarray, draws: int
) -> Iterator[tuple[np.ndarray, Sampler]]:
    """A sampler for each set of datasets that lie in one sampler of every component."""
    pieces = list[list[Sampler]]()
    owners, places = np.zeros((2, *weights.shape), int)
    for k, part in enumerate(parts):
        # A pool of points need only be as large as the component's weight of the draws.
        own = list(subset(part, block).samplers(max(1, math.ceil(draws * weights[k].max()))))
        for number, (positions, _) in enumerate(own):
            owners[k, positions], places[k, positions] = number, np.arange(len(positions))
        pieces.append([sampler for _, sampler in own])
    patterns, groups = np.unique(owners.T, axis=0, return_inverse=True)
    for group, pattern in enumerate(patterns):
        members = np.flatnonzero(groups.ravel() == group)
        samplers = [taken(pieces[k][own], places[k, members]) for k, own in enumerate(pattern)]
        yield members, _stacked(samplers, weights[:, members].T)


def _stacked(samplers: Sequence[Sampler], weights: np.ndarray) -> Choice:
    alike: dict[Any, list[int]] = {}
    for k, sampler in enumerate(samplers):
        leaves, structure = jax.tree.flatten(sampler)
        alike.setdefault((structure, *(leaf.shape for leaf in leaves)), []).append(k)
    stacks = tuple(
        jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *(samplers[k] for k in numbers))
        for numbers in alike.values()
    )
    numbers = tuple(np.broadcast_to(each, (len(weights), len(each))) for each in alike.values())
    return Choice(stacks, numbers, weights.cumsum(axis=1))


def _overlaid(
    drawn: dict[str, Array], stack: Sampler, numbers: Array, chosen: Array, sources: Sources
) -> dict[str, Array]:
    """The draws, with those of a stack's components wherever they were chosen."""
    if not drawn:
        drawn = take(stack, 0).draw(sources)
        stack, numbers = take((stack, numbers), slice(1, None))
    if not len(numbers):
        return drawn

    def overlay(chosen_draws: dict[str, Array], each: tuple[Sampler, Array]) -> tuple[Any, None]:
        own, wanted = each[0].draw(sources), chosen == each[1]
        return {
            n: jnp.where(jnp.broadcast_to(wanted, v.shape), own[n], v)
            for n, v in chosen_draws.items()
        }, None

    chosen_draws = lax.scan(overlay, drawn, (stack, numbers), unroll=len(numbers) <= _UNROLLED)[0]
    return {name: chosen_draws[name] for name in drawn}
