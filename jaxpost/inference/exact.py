"""Closed-form posteriors of the conjugate families."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxpost.batch.chunks import map_datasets, map_elements
from jaxpost.batch.draws import Samplers, Sources
from jaxpost.batch.memory import allocate
from jaxpost.batch.workers import side_by_side
from jaxpost.core.status import Cause, first_cause, has_numbers
from jaxpost.core.trees import Static, Tree, pytree, static, take
from jaxpost.data.datasets import Reduced
from jaxpost.distributions.base import Entries, Law, Marginal
from jaxpost.families.base import Conjugate, Free
from jaxpost.inference.combined.subset import among
from jaxpost.inference.solution import ByName, Solution, improper_prior

LogLikelihood = Callable[[ByName], np.ndarray]
"""From one parameter point per dataset to each dataset's log-likelihood there."""


class ExactSolution(Solution):
    """One conjugate distribution per dataset; its numbers are NaN where there is no posterior."""

    method = "exact"
    existence = "propriety and moments by theorem"
    worth_keeping = False

    def __init__(
        self, family: Conjugate, free: Free, prior: Law, data: Reduced, likelihood: LogLikelihood
    ) -> None:
        self._free, self._prior, self._log_likelihood = free, prior, likelihood
        self.shapes = {name: family.parameters[name].shape for name in free}
        # An update is so little work that its chunks must be long to outweigh the cost of a call.
        self._cost = max(4, sum(leaf[0].size for leaf in jax.tree.leaves(data.statistics))) / 20
        self._law, self.causes = map_datasets(
            _update, prior, data.statistics, data.causes, shared=Static(family), cost=self._cost
        )

    @property
    def error(self) -> np.ndarray:
        """Zero, or NaN where the status is not `OK`."""
        return np.where(self.causes == Cause.NONE, 0.0, np.nan)

    def narrowed(self, index: np.ndarray) -> tuple[Solution, np.ndarray]:
        some = copy.copy(self)
        vars(some).pop("_marginals", None)
        some._prior, some._law, some.causes = take((self._prior, self._law, self.causes), index)
        some._log_likelihood = restricted(self._log_likelihood, index, len(self.causes))
        return some, np.arange(len(index))

    def moments(self) -> tuple[ByName, ByName]:
        both = self._each_parameter(_moments)
        return {n: v[0][:, 0] for n, v in both.items()}, {n: v[1][:, 0] for n, v in both.items()}

    def mode(self) -> ByName:
        return dict(zip(self._free, map_datasets(_mode, self._law, cost=self._cost), strict=True))

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> ByName:
        areas = below[:, None], above[:, None]
        return {
            name: answers[0] for name, answers in self._each_parameter(_quantile, *areas).items()
        }

    def shortest_interval(self, level: float) -> ByName:
        ends = self._each_parameter(_shortest, np.float64(level))
        return {name: np.concatenate(answers, axis=1) for name, answers in ends.items()}

    def tails(self, name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = x.reshape(*x.shape[:2], -1)
        below, above = allocate(flat.shape), allocate(flat.shape)
        for entries in self._marginals[name]:
            for at in entries.positions or [slice(None)]:
                below[..., at], above[..., at] = _apply(_tails, entries, flat[..., at])
        return below.reshape(x.shape), above.reshape(x.shape)

    def samplers(self, draws: int) -> Samplers:
        return [(np.arange(len(self.causes)), _Composition(self._law, self._free))]

    def log_evidence(self) -> np.ndarray:
        """Likelihood times prior over posterior, at a typical point.

        Unlike a ratio of normalising constants, these three do not cancel at large counts.
        """
        if not map_datasets(_is_proper, self._prior, self.causes, cost=self._cost).all():
            raise improper_prior()
        point, log_ratio = map_datasets(_log_ratio, self._prior, self._law, cost=self._cost)
        return log_ratio + self._log_likelihood(dict(zip(self._free, point, strict=True)))

    @functools.cached_property
    def _marginals(self) -> dict[str, Sequence[Entries]]:
        if isinstance(self._law, Marginal):  # it is its own marginal, with nothing to compile
            return {self._free[0]: [Entries(self._law)]}
        marginals = map_datasets(_marginals, self._law, cost=self._cost)
        return dict(zip(self._free, marginals, strict=True))

    def _each_parameter(
        self, function: Callable[..., Tree], *args: Any
    ) -> dict[str, list[np.ndarray]]:
        """`_each_entry` for every parameter, side by side so that their kernels compile at once."""
        names = list(self._marginals)
        answers = side_by_side(lambda name: self._each_entry(name, function, *args), names)
        return dict(zip(names, answers, strict=True))

    def _each_entry(self, name: str, function: Callable[..., Tree], *args: Any) -> list[np.ndarray]:
        """The outputs of `function` on all elements of a parameter: (datasets, points, ...)."""
        parts = [(e.positions, _apply(function, e, *args)) for e in self._marginals[name]]
        positions, outputs = parts[0]
        leading, shape = outputs[0].shape[:2], self.shapes[name]
        if positions is not None:
            outputs = [allocate((*leading, math.prod(shape))) for _ in outputs]
            for positions, values in parts:
                for output, value in zip(outputs, values, strict=True):
                    output[..., np.array(positions)] = value[..., None, :]
        return [output.reshape(leading + shape) for output in outputs]


def restricted(likelihood: LogLikelihood, index: np.ndarray | slice, count: int) -> LogLikelihood:
    """The log-likelihood of some among `count` datasets."""
    return lambda point: likelihood({n: among(v, index, count) for n, v in point.items()})[index]


@pytree
class _Composition:
    law: Law
    names: Free = static()

    def draw(self, sources: Sources) -> dict[str, Array]:
        return dict(zip(self.names, self.law.draw(sources(0)), strict=True))


def _apply(function: Callable[..., Tree], entries: Entries, *args: Any) -> Tree:
    marginal = jax.tree.map(lambda leaf: leaf.reshape(len(leaf), 1, -1), entries.marginal)
    family = marginal.standardised() if function in _SHIFTS else None
    if family is None:
        return map_elements(function, marginal, *args, cost=marginal.cost)
    # Solve once for each distinct shape.
    alike = bool((family.shape == family.shape.flat[0]).all())
    codes, shapes = (
        (None, family.shape.flat[:1])
        if alike
        else pd.factorize(family.shape.ravel(), use_na_sentinel=False)
    )
    answers = map_elements(function, family.standard(shapes[:, None, None]), *args)

    def placed(standard: np.ndarray, shifts: bool) -> np.ndarray:
        # The points come first in memory, so that NumPy's loops are long ones.
        by_point = standard[..., 0].T
        spread = by_point if alike else by_point.take(codes, axis=1)
        values = spread * family.scale.ravel()
        if shifts:
            values += np.ravel(family.offset)
        return values.reshape(len(values), len(family.scale), -1).swapaxes(0, 1)

    return list(map(placed, answers, _SHIFTS[function]))


def _update(family: Static, prior: Law, statistics: Tree, data_cause: Array) -> tuple[Law, Array]:
    law, cause = family.value.update(prior, statistics)
    overflowed = ~_all_finite(statistics) | (has_numbers(cause) & ~_all_finite(law))
    cause = first_cause(
        (data_cause > 0, data_cause), (overflowed, Cause.OUT_OF_RANGE), (True, cause)
    )
    return jax.tree.map(lambda leaf: jnp.where(has_numbers(cause), leaf, jnp.nan), law), cause


def _all_finite(tree: Tree) -> Array:
    return functools.reduce(jnp.logical_and, [jnp.isfinite(a).all() for a in jax.tree.leaves(tree)])


def _marginals(_: None, law: Law) -> Tree:
    return law.marginals()


def _mode(_: None, law: Law) -> Tree:
    return law.mode()


def _is_proper(_: None, prior: Law, _cause: Array) -> Array:
    return prior.is_proper()


def _log_ratio(_: None, prior: Law, posterior: Law) -> Tree:
    point = posterior.centre()
    return point, prior.log_joint(*point) - posterior.log_joint(*point)


def _moments(marginal: Marginal) -> Tree:
    return marginal.moments()


def _quantile(marginal: Marginal, below: Array, above: Array) -> Tree:
    return (marginal.quantile(below, above),)


def _shortest(marginal: Marginal, level: Array) -> Tree:
    return marginal.shortest_interval(level)


def _tails(marginal: Marginal, x: Array) -> Tree:
    return marginal.tails(x)


_SHIFTS: dict[Any, tuple[bool, ...]] = {
    _moments: (True, False),
    _quantile: (True,),
    _shortest: (True, True),
}
"""For the questions that scale with a marginal: whether each output moves with its offset too."""
