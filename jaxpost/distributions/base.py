"""The two interfaces: the joint law of one dataset's parameters, and the marginal of one number."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpost.core.trees import pytree, static
from jaxpost_kernels.roots import increasing_root
from jaxpost_kernels.streams import Source

_WIDEST_LOGIT = 40.0


class Marginal(ABC):
    """The law of one number. Leaves and arguments are arrays of one shape, taken elementwise."""

    cost: ClassVar[int] = 1
    """Working memory per element, which sizes the chunks."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """The mean and sd: inf where they diverge, NaN where they are undefined."""

    @abstractmethod
    def tails(self, x: Array) -> tuple[Array, Array]:
        """P(X <= x) and P(X > x)."""

    @abstractmethod
    def quantile(self, below: Array, above: Array) -> Array:
        """The point with these areas on its two sides; they add up to 1."""

    @abstractmethod
    def log_pdf(self, x: Array) -> Array:
        """The log-density."""

    def shortest_interval(self, level: Array) -> tuple[Array, Array]:
        """The shortest interval of that probability: for one mode, the highest-density one."""

        def ends(logit: Array) -> Array:
            left, right = (1 - level) / (1 + jnp.exp(-logit)), (1 - level) / (1 + jnp.exp(logit))
            return self.quantile(jnp.stack([left, left + level]), jnp.stack([right + level, right]))

        def imbalance(logit: Array) -> Array:
            low, high = self.log_pdf(ends(logit))
            return jnp.where(low == high, 0.0, low - high)

        pinned = self.pinned_side()
        widest = jnp.full_like(level, _WIDEST_LOGIT)
        start = jnp.where(pinned == 0, 0 * level, jnp.nan)
        found = increasing_root(imbalance, start, -widest, widest, 1e-9)
        low, high = ends(jnp.where(pinned == 0, found, pinned * jnp.inf))
        return low, high

    def standardised(self) -> "Standardised | None":
        """On the host: the marginal as offset + scale * a standard one, if it has that form."""
        return None

    def pinned_side(self) -> Array | float:
        """-1 or 1 where the shortest interval reaches that end of the support; else 0."""
        return 0.0


class Standardised(NamedTuple):
    """A location-scale family with one shape. Shapes repeat, as sample sizes do."""

    offset: Any
    scale: Any
    shape: Any
    standard: Callable[[Any], Marginal]
    """From an array of shapes to their standard marginals."""


@pytree
class Entries:
    """The marginals of some elements of a parameter."""

    marginal: Marginal
    """Its leaves are shaped (entries,)."""
    positions: tuple[tuple[int, ...], ...] | None = static(default=None)
    """The flat positions that the entries fill, once for each mirror image; None for all."""


class Law(ABC):
    """The joint law of one dataset's free parameters. Tuples follow their declared order."""

    @abstractmethod
    def marginals(self) -> tuple[tuple[Entries, ...], ...]:
        """For each parameter, the marginals of its elements."""

    @abstractmethod
    def mode(self) -> tuple[Array, ...]:
        """The joint mode; NaN where it is not unique."""

    @abstractmethod
    def centre(self) -> tuple[Array, ...]:
        """A typical point, strictly inside the support."""

    @abstractmethod
    def draw(self, source: Source) -> tuple[Array, ...]:
        """Joint draws, along a last axis."""

    @abstractmethod
    def log_joint(self, *values: Array) -> Array:
        """The normalised log-density, which only a proper law has."""

    def log_kernel(self, *values: Array) -> Array:
        """The log-density up to a constant, which an improper law has too."""
        raise NotImplementedError(f"An improper {type(self).__name__} has no log_prob.")

    def raised(self, exponent: float) -> "Law | None":
        """On the host: the law of a power of the density, if that is of the same kind."""
        return None

    @abstractmethod
    def is_proper(self) -> Array:
        """Whether the law has total mass 1."""
