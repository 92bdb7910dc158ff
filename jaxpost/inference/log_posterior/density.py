"""The log-posterior as traced code: the one kernel in which a fit evaluates its model.

Points are unconstrained coordinates, shaped (lanes, coordinates, nodes). Each lane belongs to one
dataset, and several lanes may belong to the same one. The elements of the discrete parameters may
follow the coordinates, in place of the lanes' own. If there are integrals, their two sums come
last: that of the prior's terms, and that of the windows'.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.core.domains import positive
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static, take
from jaxpost.inference.log_posterior.mode import Mode
from jaxpost.inference.log_posterior.rows import Blocks, RowPool
from jaxpost.models.censoring import from_log_tails
from jaxpost.priors.densities import Density, Nodes
from jaxpost.simplify.forms import Form
from jaxpost.simplify.hoisting import hoisted
from jaxpost.simplify.interpreter import simplified
from jaxpost_kernels.arrays import Array, computed_once, logsumexp, xp
from jaxpost_kernels.linalg import invert_upper, product

VANISHING = -1e280
"""Stands for a likelihood of 0, which may be an overflow. Only the prior gives -inf."""
WINDOW = "window of y"
"""The column that holds the interval in which a censored outcome lies."""

_SHARING_DEGREES = 8
_LARGEST_LOG = 1e11  # beyond this, a log-Jacobian swallows the digits of every other term

_Node = tuple[Array, Array]
"""Unconstrained coordinates, and the elements of the discrete parameters."""


@pytree
class Likelihood:
    """A model and its free parameters, as terms for one row at one node."""

    model: Model
    """The model without its censoring and truncation, which the windows carry."""
    space: Space = static()
    positive_outcome: bool = static()
    support_checked: bool = static()
    """Whether the outcomes are known to lie in the support, whatever the parameters."""

    def of_outcome(self, node: _Node, row: Values) -> Form:
        """The log-density of an outcome that was seen."""

        def log_density(parameters: Values, row: Values) -> Array:
            values = _values(parameters, row)
            value = self.model.log_density(row[OUTCOME], values)
            if self.support_checked:
                return value
            return jnp.where(self.model.support(values).contains(row[OUTCOME]), value, -jnp.inf)

        return self._simplified(log_density, node, row)

    def of_window(self, node: _Node, row: Values) -> Form:
        """The log-probability of a censoring or truncation interval, by the model's formula."""

        def log_mass(parameters: Values, row: Values) -> Array:
            return from_log_tails(self.model, _values(parameters, row), row[WINDOW])

        return self._simplified(log_mass, node, row)

    def statistics(self, block: Blocks) -> Array:
        """The sufficient statistics of one block of rows, or None if the model has none."""
        node = np.zeros(self.space.size), np.zeros(len(self.space.discrete.basis))

        def factors(row: Values) -> Array:
            products = self.of_outcome(node, row).products
            return products and jnp.stack([jnp.asarray(factor, float) for _, factor in products])

        terms = jax.vmap(factors)(block.rows)
        return None if terms is None else (block.weights[:, None] * terms).sum(axis=0)

    def _simplified(self, function: Callable[..., Array], node: _Node, row: Values) -> Form:
        positives = [name for name in _values({}, row) if self.model.domain_of(name) == positive]
        positives += [OUTCOME] * self.positive_outcome
        values, logs = self.space.values(*node), self.space.logs(node[0])
        return simplified(function, values, row, logs, positives)


@pytree
class Common:
    """What the posteriors of a batch have in common."""

    likelihood: Likelihood
    prior: tuple[Density, ...]
    slack: Array
    """The error allowed in an integral over the outcome."""
    thorough: bool = static()
    """Whether such integrals may fall back on the adaptive rule."""
    integrates_windows: bool = static()
    """Whether there are windows, and the model has no formula for their probability."""

    @property
    def integrates(self) -> bool:
        """Whether the prior or the windows need integrals, which are taken outside the kernel."""
        return self.integrates_windows or any(factor.integrates for factor in self.prior)

    def nodes(self, each: "Individual", points: Array) -> Nodes:
        """The points of some lanes as a prior takes them."""
        size, by_node = self.likelihood.space.size, points.swapaxes(1, 2)
        discrete = by_node[..., size:]
        if not discrete.shape[-1]:
            discrete = xp.broadcast_to(
                each.discrete[:, None], (*by_node.shape[:2], each.discrete.shape[1])
            )
        return Nodes(by_node[..., :size], discrete, each.design, self.slack, self.thorough)


class Individual(NamedTuple):
    """What each posterior has of its own, besides its rows. The leaves lead with the posteriors."""

    prior: tuple[Density, ...]
    """The factors whose hyperparameters may differ."""
    design: Blocks | None
    """The inputs on which the prior depends."""
    statistics: tuple[Array, Values] | None
    """The sufficient statistics and any one row, if the model is an exponential family."""
    discrete: Array
    """The elements of the discrete parameters, which are held fixed."""
    exponents: Array
    """The tempering exponents of the likelihood and of the prior."""
    modes: Mode | None = None
    """If a posterior is shared out among several modes: this part's first, then the others."""


class Lanes(NamedTuple):
    """The posterior of each lane."""

    common: Common
    seen: RowPool | None
    windows: RowPool | None
    """Intervals of outcomes: censored ones with their counts, and truncation with minus them."""
    owners: Array
    """The dataset of each lane within the pools."""
    each: Individual

    def log_density(self, points: Array) -> Array:
        """(lanes, nodes), with NaN where it cannot be computed."""
        space = self.common.likelihood.space.continuous
        of_likelihood, of_prior = self.each.exponents.T[..., None]
        prior = of_prior * self.log_prior(points) + space.log_jacobian(self.nodes(points).free)
        likelihood = jnp.where(of_likelihood == 0, 0.0, of_likelihood * self.log_likelihood(points))
        total = jnp.where(likelihood < VANISHING / 1e10, VANISHING, likelihood + prior)
        total = jnp.where(prior == -jnp.inf, prior, jnp.where(total == jnp.inf, jnp.nan, total))
        for k in np.flatnonzero(~space.real_coordinates):
            total = jnp.where(jnp.abs(points[:, k]) < _LARGEST_LOG, total, jnp.nan)
        if self.each.modes is None:
            return total
        return total + jax.vmap(_log_share)(self.each.modes, points[:, : space.size])

    def log_prior(self, points: Array) -> Array:
        """The log-prior in the declared parameters."""
        nodes = self.nodes(points)

        def of_lane(factor: Density, free: Array, discrete: Array) -> Array:
            return factor.at_nodes(
                dataclasses.replace(nodes, free=free[None], discrete=discrete[None])
            )[0]

        terms = [factor.at_nodes(nodes) for factor in self.common.prior if not factor.integrates]
        terms += [jax.vmap(of_lane)(each, nodes.free, nodes.discrete) for each in self.each.prior]
        return sum(
            terms, points[:, -2] if self.common.integrates else jnp.zeros(nodes.free.shape[:2])
        )

    def log_likelihood(self, points: Array) -> Array:
        """The log-likelihood, to which each row adds at least `VANISHING`."""
        likelihood, each = self.common.likelihood, self.nodes(points)
        nodes, total = (each.free, each.discrete), jnp.zeros(each.free.shape[:2])
        if self.seen is not None:
            total = self._sum(likelihood.of_outcome, self.seen, nodes)
        elif self.each.statistics is not None:
            from_statistics = functools.partial(_from_statistics, likelihood)
            total = jax.vmap(jax.vmap(from_statistics, (0, None)))(nodes, self.each.statistics)
        if self.common.integrates_windows:
            windows = points[:, -1]
        elif self.windows is not None:
            windows = self._sum(likelihood.of_window, self.windows, nodes)
        else:
            return total
        # A truncation to an interval of no probability leaves 0 / 0.
        return jnp.where(windows > -VANISHING / 2, jnp.nan, total + windows)

    def nodes(self, points: Array) -> Nodes:
        """The points as a prior takes them."""
        return self.common.nodes(self.each, points[:, : -2 if self.common.integrates else None])

    def _sum(self, term: Callable[[_Node, Values], Form], pool: RowPool, nodes: _Node) -> Array:
        def floored(node: _Node, row: Values) -> Array:
            return jnp.maximum(term(node, row).value, VANISHING)

        node = tuple(jax.ShapeDtypeStruct(each.shape[2:], each.dtype) for each in nodes)
        outer, inner = hoisted(floored, node, pool.blank_row)
        kept = computed_once(jax.vmap(jax.vmap(outer))(nodes))
        return pool.total(inner, kept, self.owners, nodes[0].shape[1])


def _from_statistics(likelihood: Likelihood, node: _Node, held: tuple[Array, Values]) -> Array:
    statistics, row = held
    total = jnp.zeros(())
    for k, (factor, _) in enumerate(likelihood.of_outcome(node, row).products or ()):
        # The factor of a branch that no row takes may be infinite.
        total += jnp.where(statistics[k] == 0, 0.0, factor) * statistics[k]
    return jnp.maximum(total, VANISHING)


def _values(parameters: Values, row: Values) -> Values:
    return {**{n: v for n, v in row.items() if n not in (OUTCOME, WINDOW)}, **parameters}


def _log_share(modes: Mode, points: Array) -> Array:
    """The first mode's part in a partition of unity, by Student t kernels around each."""

    def log_kernel(mode: Mode) -> Array:
        scores = product(invert_upper(mode.factor), points - mode.point[:, None])
        spread = jnp.log1p((scores**2).sum(axis=0) / _SHARING_DEGREES)
        return mode.log_density - (_SHARING_DEGREES + len(points)) / 2 * spread

    kernels = jax.vmap(log_kernel)(modes)
    return take(kernels, 0) - logsumexp(kernels, axis=0)
