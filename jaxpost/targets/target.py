"""One dataset's log-posterior, at many nodes at once. Traceable."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpost.batch.devices import current
from jaxpost.core.domains import positive
from jaxpost.core.model import OUTCOME, Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static, take
from jaxpost.models.censoring import log_probability
from jaxpost.targets.factors import Factor, Nodes
from jaxpost.targets.rows import Blocks
from jaxpost.targets.separation import Form, separate
from jaxpost_kernels.linalg import invert_upper

VANISHING = -1e280
"""Stands for a likelihood of 0, which may be an overflow. Only the prior gives a height of -inf."""
WINDOW = "window of y"
"""The column that holds the range in which a censored outcome lies."""

_VALUES_AT_ONCE = 8  # in chunks; more nodes than this go through in turns
_SHARING_DEGREES = 8
_LARGEST_LOG = 1e11  # beyond this, a log-Jacobian swallows the digits of every other term


class Peak(NamedTuple):
    """A local maximum in unbounded coordinates, and the normal approximation around it."""

    point: Any
    basis: Any
    """Upper triangular; its columns are steps of one sd."""
    height: Any

    @property
    def log_volume(self) -> Array:
        """log det basis."""
        return jnp.log(jnp.diagonal(self.basis, axis1=-2, axis2=-1)).sum(axis=-1)

    @property
    def sds(self) -> Array:
        """Of each coordinate."""
        return jnp.sqrt((self.basis**2).sum(axis=-1))

    def squared_distances(self, free: Array) -> Array:
        """Of nodes (coordinates, nodes), in sds."""
        offsets = free - self.point[:, None]
        return (jnp.matmul(invert_upper(self.basis), offsets, precision="highest") ** 2).sum(axis=0)


@pytree
class Frame:
    """What the targets of a batch share."""

    model: Model
    """Without its censoring and truncation, which the windows carry."""
    space: Space = static()
    positive_outcome: bool = static()
    support_checked: bool = static()
    row_cost: int = static()
    """The working memory of one node, which sizes the chunks."""
    thorough: bool = static()
    """Whether integrals over the outcome may fall back on the adaptive rule."""
    factors: tuple[Factor, ...]
    slack: Any
    """The error allowed in those integrals."""


@pytree
class Target:
    """The log-density of the unbounded coordinates, given the values of discrete parameters."""

    frame: Frame
    seen: Blocks
    windows: Blocks | None
    """Ranges of outcomes: censored ones with their counts, and truncation with negative weights."""
    design: Blocks | None
    """The inputs on which the prior depends, unless `seen` serves."""
    own_factors: tuple[Factor, ...]
    setting: Any
    """The elements of the discrete parameters."""
    powers: Any
    """Of the likelihood and of the prior."""
    peaks: Peak | None = None
    """If the posterior is shared out among several: this target's first, then the others."""
    statistics: Any = None

    @property
    def space(self) -> Space:
        """The continuous parameters."""
        return self.frame.space.continuous

    @property
    def count(self) -> Array:
        """The number of observations."""
        return sum(jnp.abs(b.weights).sum() for b in (self.seen, self.windows) if b is not None)  # type: ignore[return-value]

    def reduced(self) -> "Target":
        """The same target, with sufficient statistics in place of rows if it has them."""
        free, first = jnp.zeros(self.space.size), take(self.seen.rows, (0, 0))
        if self._seen_form(free, self.setting, first).products is None:
            return self

        def factors(row: Values) -> Array:
            products = self._seen_form(free, self.setting, row).products or ()
            return jnp.stack([jnp.asarray(factor, float) for _, factor in products])

        return dataclasses.replace(self, statistics=self.seen.total(factors))

    def differentiable(self) -> "Target":
        """The same target without loops over rows."""
        windows = self.windows and self.windows.joined()
        return dataclasses.replace(self, seen=self.seen.joined(), windows=windows)

    def heights(self, free: Array, settings: Array | None = None) -> Array:
        """(nodes,) from (coordinates, nodes). NaN is where it cannot be computed."""
        nodes, most = (
            free.shape[1],
            max(8, _VALUES_AT_ONCE * current().chunk_elements // self.frame.row_cost),
        )
        if nodes <= most:
            return self._heights(free, settings)
        turns = -(-nodes // most)
        length = -(-nodes // turns)

        def in_turns(array: Array) -> Array:
            whole = jnp.pad(array, ((0, 0), (0, turns * length - nodes)), mode="edge")
            return whole.reshape(len(array), turns, length).swapaxes(0, 1)

        parts = jax.tree.map(in_turns, (free, settings))
        return lax.map(lambda part: self._heights(*part), parts).ravel()[:nodes]

    def log_jacobians(self, free: Array) -> Array:
        """What `heights` adds to the log-density in the declared parameters."""
        return jax.vmap(self.space.log_jacobian, 1)(free)

    def log_prior(self, free: Array, settings: Array | None = None) -> Array:
        """In the declared parameters."""
        frame = self.frame
        setting = self.setting if settings is None else settings
        nodes = Nodes(
            frame.space, free, setting, self.design or self.seen, frame.thorough, frame.slack
        )
        return sum(factor.at(nodes) for factor in (*frame.factors, *self.own_factors))  # type: ignore[return-value]

    def log_likelihood(self, free: Array, settings: Array | None = None) -> Array:
        """At least `VANISHING` for each row."""

        def each_node(function: Callable[[Array, Array], Any]) -> Array:
            if settings is None:
                return jax.vmap(function, (1, None))(free, self.setting)
            return jax.vmap(function, 1)(free, settings)

        def over_nodes(form: Callable[..., Form], row: Values) -> Array:
            return jnp.maximum(each_node(lambda *node: form(*node, row).value), VANISHING)

        def from_statistics(free: Array, setting: Array) -> Any:
            products = self._seen_form(free, setting, take(self.seen.rows, (0, 0))).products or ()
            return sum(factor * self.statistics[k] for k, (factor, _) in enumerate(products))

        if self.statistics is None:
            total = self.seen.for_nodes(free.shape[1]).total(
                functools.partial(over_nodes, self._seen_form)
            )
        else:
            total = jnp.maximum(each_node(from_statistics), VANISHING)
        if self.windows is None:
            return total
        bracketed = self.windows.total(functools.partial(over_nodes, self._window_form))
        # A truncation to a range of no probability leaves 0 / 0.
        return jnp.where(bracketed > -VANISHING / 2, jnp.nan, total + bracketed)

    @jax.jit  # so that each use of it is traced and batched once
    def _heights(self, free: Array, settings: Array | None) -> Array:
        prior = self.powers[1] * self.log_prior(free, settings) + self.log_jacobians(free)
        likelihood = jnp.where(
            self.powers[0] == 0, 0.0, self.powers[0] * self.log_likelihood(free, settings)
        )
        heights = jnp.where(likelihood < VANISHING / 1e10, VANISHING, likelihood + prior)
        heights = jnp.where(
            prior == -jnp.inf, prior, jnp.where(heights == jnp.inf, jnp.nan, heights)
        )
        for k in np.flatnonzero(~self.space.real_coordinates):
            heights = jnp.where(jnp.abs(free[k]) < _LARGEST_LOG, heights, jnp.nan)
        return heights if self.peaks is None else heights + _log_share(self.peaks, free)

    def _seen_form(self, free: Array, setting: Array, row: Values) -> Form:
        model = self.frame.model

        def log_density(parameters: Values, row: Values) -> Array:
            values = _values(parameters, row)
            found = model.log_density(row[OUTCOME], values)
            if self.frame.support_checked:
                return found
            return jnp.where(model.support(values).contains(row[OUTCOME]), found, -jnp.inf)

        return self._form(log_density, free, setting, row)

    def _window_form(self, free: Array, setting: Array, row: Values) -> Form:
        frame = self.frame

        def log_mass(parameters: Values, row: Values) -> Array:
            slack = None if frame.thorough else frame.slack
            return log_probability(frame.model, _values(parameters, row), row[WINDOW], slack)

        return self._form(log_mass, free, setting, row)

    def _form(
        self, function: Callable[..., Array], free: Array, setting: Array, row: Values
    ) -> Form:
        model, space = self.frame.model, self.frame.space
        positives = [name for name in _values({}, row) if model.domain_of(name) == positive]
        positives += [OUTCOME] * self.frame.positive_outcome
        return separate(function, space.values(free, setting), space.logs(free), row, positives)


def _values(parameters: Values, row: Values) -> Mapping[str, Any]:
    return {**{n: v for n, v in row.items() if n not in (OUTCOME, WINDOW)}, **parameters}


def _log_share(peaks: Peak, free: Array) -> Array:
    """The first peak's part in a partition of unity, by Student t kernels around each."""

    def log_kernel(peak: Peak) -> Array:
        spread = jnp.log1p(peak.squared_distances(free) / _SHARING_DEGREES)
        return peak.height - (_SHARING_DEGREES + len(free)) / 2 * spread

    kernels = jax.vmap(log_kernel)(peaks)
    return kernels[0] - jax.nn.logsumexp(kernels, axis=0)
