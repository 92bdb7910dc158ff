"""The standard conjugate priors: checked hyperparameters around a law from `distributions`.

Zero shapes, rates and counts, and an infinite sd, are allowed. They are the improper limits.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxpost.core.domains import Covariance, Simplex, positive, real, unit
from jaxpost.data.indexes import on_one_index
from jaxpost.distributions import beta, normal, wishart
from jaxpost.distributions.base import Law
from jaxpost.distributions.gamma import PowerGamma


@dataclass(frozen=True, eq=False, repr=False)
class ConjugatePrior(ABC):
    """A prior whose hyperparameters are kept as float64 arrays of a common batch shape."""

    supports: ClassVar[tuple[Any, ...]]
    """For each parameter, the domain of its elements, or the kind of domain of the whole."""
    own_axes: ClassVar[dict[str, int]] = {}
    """The hyperparameters that are vectors (1) or positive definite matrices (2)."""

    indexes: ClassVar[list[pd.Index]]
    """The indexes of the hyperparameters that came as a Series, for `fit` to check."""

    element_indexes: ClassVar[Sequence[pd.Index]] = ()
    """The indexes of vector hyperparameters that came as a Series; they name the elements."""

    def __post_init__(self) -> None:
        if any(getattr(value, "dims", None) for value in self.hyperparameters.values()):
            raise TypeError(
                "A hyperparameter is lined up with the batch axes by position, not by name. "
                "Pass the DataArray's values, in the order of those axes."
            )
        scalars = {n: v for n, v in self.hyperparameters.items() if n not in self.own_axes}
        vars(self).update(on_one_index(scalars))
        vars(self)["element_indexes"] = indexes_of(map(vars(self).get, self.own_axes))
        object.__setattr__(self, "indexes", indexes_of(map(vars(self).get, scalars)))
        values = {name: self._checked(name, value) for name, value in self.hyperparameters.items()}
        cuts = {name: value.ndim - self.own_axes.get(name, 0) for name, value in values.items()}
        own = {name: value.shape[cuts[name] :] for name, value in values.items()}
        if len({size for shape in own.values() for size in shape}) > 1:
            raise ValueError(f"{type(self).__name__}: the sizes disagree: {own}.")
        batches = {name: value.shape[: cuts[name]] for name, value in values.items()}
        try:
            batch = np.broadcast_shapes(*batches.values())
        except ValueError:
            raise ValueError(f"{type(self).__name__}: {batches} do not broadcast.") from None
        for name, value in values.items():
            object.__setattr__(self, name, np.broadcast_to(value, batch + own[name]))

    @property
    def hyperparameters(self) -> dict[str, np.ndarray]:
        """Each is (*batch shape, *its own shape)."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def rebuilt(self, values: Sequence[Any]) -> "ConjugatePrior":
        """The same kind of prior with other hyperparameters, in their order."""
        return type(self)(*values)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the hyperparameters share, less their own axes."""
        name, value = next(iter(self.hyperparameters.items()))
        return value.shape[: value.ndim - self.own_axes.get(name, 0)]

    @property
    def size(self) -> int | None:
        """The length of the vector, or the side of the matrix, that the prior is for."""
        return next((getattr(self, name).shape[-1] for name in self.own_axes), None)

    @abstractmethod
    def law(self) -> Law:
        """The distribution, with the batch axes leading every leaf."""

    def __repr__(self) -> str:
        shown = [
            f"{name}={value:g}" if value.ndim == 0 else f"{name}=<array {value.shape}>"
            for name, value in self.hyperparameters.items()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _checked(self, name: str, given: Any) -> np.ndarray:
        value, axes = np.array(given, np.float64), self.own_axes.get(name, 0)
        valid: Any
        if value.ndim < axes or not value.size:
            valid, need = False, ("a number", "a vector", "a matrix")[axes]
        elif axes == 2:
            side = value.shape[-1]
            valid = value.shape[-2] == side and Covariance(side).contains(value).all()
            need = "a symmetric positive definite matrix"
        elif name == "mean":
            valid, need = np.isfinite(value).all(), "finite"
        elif name == "sd":
            valid, need = (value > 0).all(), "positive"
        else:
            valid, need = (np.isfinite(value) & (value >= 0)).all(), "finite and not negative"
        if not valid:
            raise ValueError(f"{type(self).__name__}: {name} must be {need}, not {given!r}.")
        return value


def indexes_of(values: Iterable[Any]) -> list[pd.Index]:
    """The indexes of those values that are Series."""
    return [value.index for value in values if isinstance(value, pd.Series)]


def _power_gamma(shape: Any, rate: Any, power: Any) -> PowerGamma:
    return PowerGamma(*np.broadcast_arrays(shape, rate, power))


def _upper_root(matrix: np.ndarray) -> Any:
    return np.linalg.cholesky(matrix).swapaxes(-1, -2)


@dataclass(frozen=True, eq=False, repr=False)
class Beta(ConjugatePrior):
    """For a probability: density proportional to p^(a-1) (1-p)^(b-1)."""

    a: Any
    b: Any
    supports = (unit,)

    def law(self) -> Law:
        return beta.Beta(self.a, self.b)


@dataclass(frozen=True, eq=False, repr=False)
class Dirichlet(ConjugatePrior):
    """For a vector of probabilities; `concentration` is (..., k)."""

    concentration: Any
    own_axes: ClassVar = {"concentration": 1}
    supports = (Simplex,)

    def law(self) -> Law:
        return beta.Dirichlet(self.concentration)


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(ConjugatePrior):
    """For a rate: density proportional to x^(shape-1) exp(-rate x)."""

    shape: Any
    rate: Any
    supports = (positive,)

    def law(self) -> PowerGamma:
        return _power_gamma(self.shape, self.rate, 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class InverseGamma(ConjugatePrior):
    """For a variance or a mean: density proportional to x^(-shape-1) exp(-scale / x)."""

    shape: Any
    scale: Any
    supports = (positive,)

    def law(self) -> PowerGamma:
        return _power_gamma(self.shape, self.scale, -1.0)


@dataclass(frozen=True, eq=False, repr=False)
class ScaledInverseChi2(ConjugatePrior):
    """For a variance: the law of df * variance / χ²(df), an inverse gamma."""

    df: Any
    variance: Any
    supports = (positive,)

    def law(self) -> PowerGamma:
        return _power_gamma(self.df / 2, self.df * self.variance / 2, -1.0)


@dataclass(frozen=True, eq=False, repr=False)
class Normal(ConjugatePrior):
    """For a mean. An infinite sd is the flat prior."""

    mean: Any
    sd: Any
    supports = (real,)

    def law(self) -> Law:
        return normal.Normal(self.mean, self.sd**-2)


@dataclass(frozen=True, eq=False, repr=False)
class MultivariateNormal(ConjugatePrior):
    """For coefficients or a mean vector; `mean` is (..., k) and `cov` is (..., k, k)."""

    mean: Any
    cov: Any
    own_axes: ClassVar = {"mean": 1, "cov": 2}
    supports = (real,)

    def law(self) -> Law:
        return normal.MultiNormal(self.mean, _upper_root(np.linalg.inv(self.cov)))


@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseGamma(ConjugatePrior):
    """variance ~ InverseGamma(shape, scale), and mu given it ~ Normal(mean, variance / count).

    It is the same distribution whether the model declares sigma or the variance.
    """

    mean: Any
    count: Any
    shape: Any
    scale: Any
    supports = (real, positive)

    def law(self) -> normal.NormalInverseGamma:
        location = normal.Normal(self.mean, self.count)
        return normal.NormalInverseGamma(location, _power_gamma(self.shape, self.scale, -1.0))


@dataclass(frozen=True, eq=False, repr=False)
class MultivariateNormalInverseGamma(ConjugatePrior):
    """variance ~ InverseGamma(shape, scale), and beta given it ~ N(mean, variance precision⁻¹).

    `mean` is (..., p) and `precision` is (..., p, p), with the intercept first.
    """

    mean: Any
    precision: Any
    shape: Any
    scale: Any
    own_axes: ClassVar = {"mean": 1, "precision": 2}
    supports = (real, positive)

    def law(self) -> normal.NormalInverseGamma:
        location = normal.MultiNormal(self.mean, _upper_root(self.precision))
        return normal.NormalInverseGamma(location, _power_gamma(self.shape, self.scale, -1.0))


@dataclass(frozen=True, eq=False, repr=False)
class InverseWishart(ConjugatePrior):
    """For a covariance matrix; `scale` is (..., k, k). It is proper for df > k - 1."""

    df: Any
    scale: Any
    own_axes: ClassVar = {"scale": 2}
    supports = (Covariance,)

    def law(self) -> Law:
        return wishart.InverseWishart(self.df, _upper_root(self.scale))


@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseWishart(ConjugatePrior):
    """cov ~ InverseWishart(df, scale), and mu given it ~ Normal(mean, cov / count)."""

    mean: Any
    count: Any
    df: Any
    scale: Any
    own_axes: ClassVar = {"mean": 1, "scale": 2}
    supports = (real, Covariance)

    def law(self) -> Law:
        spread = wishart.InverseWishart(self.df, _upper_root(self.scale))
        return wishart.NormalInverseWishart(self.mean, self.count, spread)
