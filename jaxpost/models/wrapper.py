"""The base of models that are made from another."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpost.core.domains import Domain
from jaxpost.core.model import Input, Model, Shapes, Values
from jaxpost.core.status import Cause
from jaxpost.core.trees import Tree


@dataclass(frozen=True)
class Wrapper(Model):
    """Passes on whatever it does not change."""

    base: Model

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return self.base.parameters

    @property
    def inputs(self) -> Mapping[str, Input]:
        return self.base.inputs

    @property
    def outcome_ndim(self) -> int:
        return self.base.outcome_ndim

    def outcome_faults(self, y: np.ndarray, known: Values) -> Iterator[tuple[np.ndarray, Cause]]:
        return self.base.outcome_faults(y, known)

    def checks_support(self, known: Values) -> bool:
        return self.base.checks_support(known)

    def configured(self, keywords: dict[str, Any]) -> Model:
        return dataclasses.replace(self, base=self.base.configured(keywords))

    def sized(self, shapes: Shapes) -> Model:
        return dataclasses.replace(self, base=self.base.sized(shapes))

    def for_draws(self, shapes: Shapes) -> Model:
        return dataclasses.replace(self, base=self.base.for_draws(shapes))

    def tree_flatten(self) -> tuple[Tree, Any]:
        rest = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return (rest.pop("base"),), tuple(rest.values())

    @classmethod
    def tree_unflatten(cls, rest: Any, children: Tree) -> Model:
        return cls(*children, *rest)
