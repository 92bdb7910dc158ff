"""Several parameters as one flat vector."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpost.core.domains import Domain, Interval, positive, real
from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Values
from jaxpost_kernels.arrays import Array, xp


@dataclass(frozen=True)
class Space:
    """Parameters in declared order.

    A point `theta` holds every element of each. The *coordinates* are fewer: a simplex loses its
    last element, a covariance its upper triangle, and a discrete parameter has none. Any axes
    before the last are a batch of points.
    """

    items: tuple[tuple[str, Domain], ...]

    @staticmethod
    def of(model: Model, names: Iterable[str]) -> "Space":
        """The space of those of a model's parameters that are named."""
        wanted = set(names)
        return Space(tuple(item for item in model.parameters.items() if item[0] in wanted))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return tuple(name for name, _ in self.items)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter."""
        return {name: domain.shape for name, domain in self.items}

    @property
    def continuous(self) -> "Space":
        """The parameters that have coordinates."""
        return Space(tuple(item for item in self.items if not item[1].discrete))

    @property
    def discrete(self) -> "Space":
        """The parameters that have none."""
        return Space(tuple(item for item in self.items if item[1].discrete))

    @property
    def elementwise(self) -> bool:
        """Whether each continuous element is an increasing function of one coordinate alone."""
        return all(isinstance(domain.scalar, Interval) for _, domain in self.continuous.items)

    @property
    def real_coordinates(self) -> np.ndarray:
        """The coordinates whose unbounded form is the value itself, and not a log or a logit."""
        return self.mask(name for name, domain in self.items if domain.scalar == real)

    @property
    def owners(self) -> list[str]:
        """The parameter that each coordinate belongs to."""
        return [n for n, domain in self.continuous.items for _ in range(domain.basis.shape[1])]

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.owners)

    @property
    def basis(self) -> np.ndarray:
        """(elements, coordinates): how a point moves with each coordinate."""
        basis = np.zeros((sum(math.prod(d.shape) for _, d in self.items), self.size))
        for name, domain, span in self._spans():
            if not domain.discrete:
                basis[span, self.mask([name])] = domain.basis
        return basis

    @property
    def leading_elements(self) -> np.ndarray:
        """For each coordinate, the position in a point of the element that equals it."""
        return len(self.basis) - 1 - (self.basis[::-1] == 1).argmax(axis=0)

    @property
    def coordinate_names(self) -> list[str]:
        """Such as `mu`, `beta[0]` and `cov[1,0]`."""
        names = [e for name, domain in self.items for e in element_names(name, domain.shape)]
        return [names[i] for i in self.leading_elements]

    def discrete_values(self, most: int) -> np.ndarray | None:
        """(values, elements): every value of the discrete parameters, unless there are more."""
        elements = [d.scalar for _, d in self.discrete.items for _ in range(math.prod(d.shape))]
        options = [element.listed(most) for element in elements]
        found = [values for values in options if values is not None]
        count = math.prod(map(len, found))
        if len(found) < len(options) or count > most:
            return None
        return np.array(list(itertools.product(*found)), float).reshape(count, len(found))

    def mask(self, names: Iterable[str]) -> np.ndarray:
        """Which coordinates belong to the named parameters."""
        return np.isin(self.owners, list(names))

    def element_mask(self, names: Iterable[str]) -> np.ndarray:
        """Which elements of a point belong to the named parameters."""
        owners = [name for name, domain in self.items for _ in range(math.prod(domain.shape))]
        return np.isin(owners, list(names))

    def pack(self, values: Values, xp: Any = xp) -> Array:
        """(*batch, elements) from values by name, whose batch axes broadcast."""
        for name in values:
            if name not in self.names:
                raise unknown("free parameter", name, self.names)
        flat = []
        for name, domain in self.items:
            if name not in values:
                raise ValueError(f"A value is needed for each of {self.names}; {name} has none.")
            value = xp.asarray(values[name])
            batch = value.shape[: value.ndim - len(domain.shape)]
            if batch + domain.shape != value.shape:
                raise ValueError(f"{name} must end in shape {domain.shape}, but is {value.shape}.")
            flat.append(value.reshape(*batch, math.prod(domain.shape)))
        batch = np.broadcast_shapes(*(value.shape[:-1] for value in flat))
        whole = [xp.broadcast_to(value, (*batch, value.shape[-1])) for value in flat]
        return xp.concatenate(whole or [np.zeros(0)], axis=-1)

    def unpack(self, theta: Array) -> dict[str, Array]:
        """Values by name from (*batch, elements)."""
        batch = theta.shape[:-1]
        return {n: theta[..., span].reshape(batch + d.shape) for n, d, span in self._spans()}

    def contains(self, theta: Array) -> Array:
        """Whether each point lies in every domain."""
        values = self.unpack(theta)
        return xp.stack([domain.contains(values[name]) for name, domain in self.items]).all(axis=0)

    def constrain(self, free: Array) -> Array:
        """The points at unconstrained coordinates. All parameters must be continuous."""
        values = self._each(free, lambda domain: domain.constrain)
        return self.pack(dict(zip(self.names, values, strict=True)))

    def values(self, free: Array, discrete: Array) -> dict[str, Array]:
        """Values by name, from unconstrained coordinates and the discrete parameters' elements."""
        inner = self.continuous
        values = dict(zip(inner.names, inner._each(free, lambda d: d.constrain), strict=True))
        values |= self.discrete.unpack(discrete)
        return {name: values[name] for name in self.names}

    def logs(self, free: Array) -> dict[str, Array]:
        """The logs of the positive numbers among `values`, which cannot overflow."""
        return {n: free[..., self.owners.index(n)] for n, d in self.items if d == positive}

    def log_jacobian(self, free: Array) -> Array:
        """log |det d coordinates / d free|."""
        return sum(self._each(free, lambda d: d.log_jacobian), np.zeros(free.shape[:-1]))

    def unconstrain(self, theta: Array) -> Array:
        """The unconstrained coordinates of points."""
        values = self.unpack(theta)
        parts = [domain.unconstrain(values[name]) for name, domain in self.continuous.items]
        return xp.concatenate(parts or [theta[..., :0]], axis=-1)

    def _each(
        self, free: Array, method: Callable[[Domain], Callable[[Array], Array]]
    ) -> list[Array]:
        ends = np.cumsum([0, *(domain.basis.shape[1] for _, domain in self.items)])
        return [method(d)(free[..., ends[k] : ends[k + 1]]) for k, (_, d) in enumerate(self.items)]

    def _spans(self) -> Iterator[tuple[str, Domain, slice]]:
        start = 0
        for name, domain in self.items:
            yield name, domain, slice(start, start + math.prod(domain.shape))
            start += math.prod(domain.shape)


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """`mu`; or `beta[0]`, `beta[1]`; or `cov[0,0]`, `cov[0,1]`, and so on."""
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]
