"""The names of the single numbers in a posterior's parameters."""

from typing import NamedTuple

import numpy as np

from jaxpost.core.messages import unknown
from jaxpost.core.model import Shapes
from jaxpost.core.space import element_names
from jaxpost.data.formulas import Formula

_COEFFICIENTS = "beta"

Place = tuple[str, tuple[int, ...]]
"""A parameter, and a position in it."""


class Elements(NamedTuple):
    """`mu`, or `beta[1]`; with a formula, the coefficients go by its terms."""

    shapes: Shapes
    formula: Formula | None

    @property
    def coefficients(self) -> dict[str, list[str]]:
        """The names along each parameter that has them."""
        terms = self.formula.coefficients if self.formula else []
        return {_COEFFICIENTS: terms} if self.shapes.get(_COEFFICIENTS) == (len(terms),) else {}

    @property
    def names(self) -> list[str]:
        """In the order of a summary's rows."""
        terms = {
            name: [f"{name}[{term}]" if term in self.shapes else term for term in own]
            for name, own in self.coefficients.items()
        }
        return [
            e for n, shape in self.shapes.items() for e in terms.get(n) or element_names(n, shape)
        ]

    def located(self, name: str) -> Place:
        """Of an element by either of its names, or of a whole parameter."""
        places = [(n, at) for n, shape in self.shapes.items() for at in np.ndindex(shape)]
        choices: dict[str, Place] = {parameter: (parameter, ()) for parameter in self.shapes}
        for names in (self.names, Elements(self.shapes, None).names):
            choices |= zip(names, places, strict=True)
        found = choices.get(name) or choices.get(name.replace(" ", ""))
        if found is None:
            raise unknown("parameter", name, choices)
        return found
