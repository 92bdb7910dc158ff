"""A model: the log-density of one observation, and where its outcome and parameters live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpost.core.domains import Domain, Integers, extended_real, real
from jaxpost.core.messages import unknown
from jaxpost.core.status import Cause
from jaxpost.core.trees import Shared, Tree
from jaxpost_kernels.streams import Source

Values = Mapping[str, Any]
"""Parameters and inputs by name."""
Shapes = Mapping[str, tuple[int, ...]]

OUTCOME = "y"
"""The name under which the outcome travels beside the inputs."""


@dataclass(frozen=True)
class Input:
    """An argument of the log-density that is known, such as trials, an exposure or a covariate."""

    domain: Domain | None = real
    """None for a user's input, whose shape only the data tell."""
    default: Any = None
    required: bool = True
    may_be_missing: bool = False
    """Whether the likelihood can do without it, so that a row that lacks it is kept."""


class Cells(NamedTuple):
    """How censoring and truncation divide the support of an underlying model."""

    cuts: Array
    """Increasing. Cell i holds the outcomes above cut i - 1, up to and including cut i."""
    kept: tuple[bool, ...]
    """By cell: whether its outcomes reach the data at all."""
    resolved: tuple[bool, ...]
    """By cell: whether their values are seen, and not only the cell."""


class Model(Shared, ABC):
    """A family of distributions for one observation.

    A model is hashable, and a pytree whose leaves are the numbers that a user's functions read.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[Tree, Any]:
        """The parts that hold numbers, and the rest, which selects the compiled code."""
        return (), self

    @classmethod
    def tree_unflatten(cls, rest: Any, children: Tree) -> "Model":
        """The inverse of `tree_flatten`."""
        return rest

    @property
    def name(self) -> str:
        """What results and messages call the model."""
        return type(self).__name__

    @property
    @abstractmethod
    def parameters(self) -> Mapping[str, Domain]:
        """The parameters and their domains, in declared order."""

    @property
    def inputs(self) -> Mapping[str, Input]:
        """The known inputs."""
        return {}

    @property
    def outcome_ndim(self) -> int:
        """The number of axes of one outcome."""
        return 0

    @abstractmethod
    def support(self, values: Values) -> Domain:
        """Where the outcome lives, at these parameters and inputs."""

    @abstractmethod
    def log_density(self, y: Array, values: Values) -> Array:
        """The log-density of one observation. Traceable."""

    @property
    def sampler(self) -> Callable[[Array, Values], Array] | None:
        """A function from a JAX random key and the values to one outcome, if there is one."""
        return None

    def simulate(self, source: Source, values: Values) -> Array | None:
        """Outcomes (*outcome shape, draws), where a formula gives them.

        Each value has a last axis of draws, or of 1.
        """
        return None

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array] | None:
        """log P(Y <= y) and log P(Y > y), where a formula spares an integral."""
        return None

    def cells(self, values: Values) -> Cells | None:
        """The cells of a censored or truncated model."""
        return None

    def cell_model(self) -> "Model":
        """The model whose support the `cells` divide."""
        return self

    def uncensored(self) -> "Model":
        """The model without its censoring."""
        return self

    @property
    def is_truncated(self) -> bool:
        """Whether it has a limit beyond which outcomes are not recorded."""
        return False

    def untruncated(self) -> "Model":
        """The model without its truncation."""
        return self

    def cuts_off(self, known: Values, rows: int) -> np.ndarray:
        """For each of so many rows: whether its truncation may leave out part of the support."""
        return np.zeros(rows, bool)

    def of_one_outcome(self) -> "Model":
        """The model of a new outcome, as it is before any censoring or aggregation."""
        return self.uncensored()

    def divergence(self, truth: Values, values: Values) -> Array | None:
        """Any closed form whose Hessian in `values`, at the truth, is the Fisher information.

        The Kullback-Leibler divergence is one, and so is its second-order term.
        """
        return None

    def configured(self, keywords: dict[str, Any]) -> "Model":
        """The model with its options set from a call's keywords, which are removed."""
        return self

    def sized(self, shapes: Shapes) -> "Model":
        """The model for the shapes of a call's values: its lengths set, its functions traced."""
        return self

    def for_draws(self, shapes: Shapes) -> "Model":
        """A sized model, made ready to draw outcomes for inputs of these shapes."""
        return self

    def outcome_faults(self, y: np.ndarray, known: Values) -> Iterator[tuple[np.ndarray, Cause]]:
        """Masks of the rows whose outcome is impossible whatever the free parameters are."""
        support = self.support(known)
        element = support.scalar
        outside = ~support.contains(y)
        if outside.any() and isinstance(element, Integers) and np.all(element.low == 0):
            not_counts = ((y < 0) | (y != y.round())).reshape(len(y), -1).any(axis=1)
            yield not_counts, Cause.NOT_A_COUNT
            yield outside, Cause.COUNT_TOO_LARGE
        yield outside, Cause.OUTSIDE_SUPPORT

    def checks_support(self, known: Values) -> bool:
        """Whether `outcome_faults` finds every outcome that lies outside the support."""
        return True

    def completed(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The columns of some rows, with missing values filled in where the others imply them."""
        return columns

    def free(self, known: Container[str]) -> tuple[str, ...]:
        """The parameters that a call with these known names leaves free, in declared order."""
        return tuple(name for name in self.parameters if name not in known)

    def domain_of(self, name: str) -> Domain | None:
        """The domain of a parameter or an input."""
        return self.parameters[name] if name in self.parameters else self.inputs[name].domain

    def check_values(self, name: str, values: np.ndarray) -> None:
        """Raise unless each of `values`, along its first axis, is a valid known value."""
        domain = self.domain_of(name)
        if domain is not None and values.shape[1:] != domain.shape:
            raise ValueError(
                f"Each value of {name} must have shape {domain.shape}, not {values.shape[1:]}."
            )
        if np.isnan(values).any():
            raise ValueError(f"{name} has a missing value.")
        finite = np.isfinite(values).all() or self.may_be_infinite(name)
        if domain is not None and not (finite and domain.contains(values).all()):
            raise ValueError(f"{name} has a value outside its domain, {domain}.")

    def may_be_infinite(self, name: str) -> bool:
        """Whether a known value may be, as a limit or an input without a declared domain may."""
        domain = self.domain_of(name)
        return domain is None or domain.scalar == extended_real


def check_model(model: object) -> None:
    """Raise unless `model` is a model, with a word on the usual slips."""
    if isinstance(model, type) and issubclass(model, Model):
        raise TypeError(f"Pass an instance of the model: jp.{model.__name__}(), with parentheses.")
    if not isinstance(model, Model):
        raise TypeError(
            f"Expected a model, such as jp.Normal() or a function under @jp.model(...), "
            f"not a {type(model).__name__}."
        )


def bind(model: Model, keywords: Values, inputs: Values | None) -> tuple[Model, dict[str, Any]]:
    """Check a call's keywords against a model. Gives the model, and all its known values."""
    check_model(model)
    if twice := keywords.keys() & (inputs or {}).keys():
        raise ValueError(f"{min(twice)!r} is given both as a keyword and in `inputs`.")
    given = {name: v for name, v in {**keywords, **(inputs or {})}.items() if v is not None}
    model = model.configured(given)
    for name in given:
        if name not in model.parameters and name not in model.inputs:
            known = [*model.inputs, *model.parameters]
            raise unknown(f"input or parameter of {model.name}", name, known)
    for name, declared in model.inputs.items():
        if name not in given and declared.default is not None:
            given[name] = declared.default
        if name not in given and declared.required:
            raise ValueError(f"{model.name} needs `{name}`: a column name, an array or a number.")
    if not model.free(given):
        raise ValueError(f"Every parameter of {model.name} is fixed; leave at least one free.")
    return model, given
