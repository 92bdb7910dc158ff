"""A user's model as it was at a call, in the form that compiled code takes."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.core.domains import Domain
from jaxpost.core.fingerprint import StandIn
from jaxpost.core.frozen import Frozen
from jaxpost.core.model import OUTCOME, Input, Model, Shapes, Values
from jaxpost.core.program import Program
from jaxpost.core.status import Cause
from jaxpost.core.trees import Tree
from jaxpost_kernels.sobol_keys import sobol_keys


class _Programs(NamedTuple):
    support: Program
    log_density: Program
    log_tails: Program | None
    sample: Program | None
    quasi_sample: Program | None
    """The sampler for keys whose bits are Sobol points, if it can take those."""


@dataclass(frozen=True)
class _Declaration:
    """What selects the compiled code beside the programs."""

    parameters: tuple[tuple[str, Domain], ...]
    inputs: tuple[tuple[str, Input], ...]
    outcome_ndim: int
    origin: Frozen = field(compare=False)


@dataclass(frozen=True)
class TracedModel(Model, StandIn):
    """The programs of a model's functions, for inputs of given shapes.

    Two are equal if they compute the same, whichever functions they came from.
    """

    declaration: _Declaration
    programs: _Programs

    @staticmethod
    def of(origin: Frozen, shapes: Shapes, *, draws: bool = False) -> "TracedModel":
        """Trace a frozen model for those of its inputs that have a shape here.

        A sampler is slow to trace, so it is left out unless `draws` or a vector outcome needs it.
        """
        with origin.together():
            programs = _programs(origin, shapes, draws)
            if not origin.is_complete:  # later may be too late; `predict` reports any fault
                with contextlib.suppress(Exception):
                    _programs(origin, shapes, draws=True)
        model = origin.function
        declared = tuple(model.parameters.items()), tuple(model.inputs.items())
        return TracedModel(_Declaration(*declared, model.outcome_ndim, origin), programs)

    def __repr__(self) -> str:
        return repr(self._source)

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedModel.of, (self.declaration.origin, self.programs.support.shapes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The function that was decorated, as it was at the call."""
        return self._source(*args, **kwargs)

    @property
    def as_given(self) -> Any:
        return self.declaration.origin

    @property
    def revision(self) -> list[str]:
        """What a checkpoint's pieces must have been made with."""
        return [program.digest for program in self.programs if program is not None]

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return dict(self.declaration.parameters)

    @property
    def inputs(self) -> Mapping[str, Input]:
        return dict(self.declaration.inputs)

    @property
    def outcome_ndim(self) -> int:
        return self.declaration.outcome_ndim

    @property
    def sampler(self) -> Callable[[Array, Values], Array] | None:
        def sample(key: Array, values: Values) -> Array:
            is_plain = key.dtype == jax.eval_shape(_plain_key).dtype
            program = self.programs.sample if is_plain else self.programs.quasi_sample
            if program is None:
                raise NotImplementedError(f"The sampler of {self.name} takes no such key.")
            return program(key, **values)

        return None if self.programs.sample is None else sample

    def support(self, values: Values) -> Domain:
        return self.programs.support(**values)

    def log_density(self, y: Array, values: Values) -> Array:
        return jnp.asarray(self.programs.log_density(jnp.asarray(y, float), **values), float)

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array] | None:
        program = self.programs.log_tails
        return None if program is None else program(jnp.asarray(y, float), **values)

    def sized(self, shapes: Shapes) -> Model:
        return TracedModel.of(self.declaration.origin, shapes)

    def for_draws(self, shapes: Shapes) -> Model:
        return TracedModel.of(self.declaration.origin, shapes, draws=True)

    def outcome_faults(self, y: np.ndarray, known: Values) -> Iterator[tuple[np.ndarray, Cause]]:
        return self._source.outcome_faults(y, known)

    def checks_support(self, known: Values) -> bool:
        return self._source.checks_support(known)

    def tree_flatten(self) -> tuple[Tree, Any]:
        return (self.programs,), self.declaration

    @classmethod
    def tree_unflatten(cls, declaration: Any, children: Tree) -> Model:
        return cls(declaration, *children)

    @property
    def _source(self) -> Any:
        """The frozen model. Only the host may ask it: compiled code serves others like it too."""
        return self.declaration.origin.function


def _programs(origin: Frozen, shapes: Shapes, draws: bool) -> _Programs:
    model = origin.function
    own = {name: domain.shape for name, domain in model.parameters.items()}
    own |= {name: shapes[name] for name in model.inputs if name in shapes}
    support = origin.program(own, caller=_support)
    outcome = support.outline.shape
    if shapes.get(OUTCOME, outcome) != outcome:
        raise ValueError(
            f"An outcome of {model.name} has shape {outcome}, but those in y have shape "
            f"{shapes[OUTCOME]}."
        )
    samples = model.sampler is not None and (draws or bool(outcome))
    quasi_sample = None
    if samples and outcome:
        with contextlib.suppress(NotImplementedError):  # as from jax.random.poisson
            quasi_sample = origin.program(own, _sobol_key, caller=_sample)
    return _Programs(
        support,
        origin.program(own, outcome, caller=_log_density),
        origin.program(own, outcome, caller=_log_tails) if model.has_log_tails else None,
        origin.program(own, _plain_key, caller=_sample) if samples else None,
        quasi_sample,
    )


def _support(model: Model, values: Values) -> Domain:
    return model.support(values)


def _log_density(model: Model, values: Values, y: Array) -> Array:
    return model.log_density(y, values)


def _log_tails(model: Model, values: Values, y: Array) -> tuple[Array, Array] | None:
    return model.log_tails(y, values)


def _sample(model: Model, values: Values, key: Array) -> Array:
    assert model.sampler is not None
    return jnp.asarray(model.sampler(key, values), float)


def _plain_key() -> Array:
    return jax.random.key(0, impl="threefry2x32")


def _sobol_key() -> Array:
    return sobol_keys(jnp.asarray(0))[0]
