"""Reading pickles of format 1, which hold users' functions and models bare, not frozen."""

import dataclasses
import io
import pickle
from collections.abc import Callable
from typing import Any

from jaxpost.core.frozen import Frozen
from jaxpost.families.base import Conjugate
from jaxpost.priors import named
from jaxpost.priors.assembly import Setting
from jaxpost.priors.bound import Prior
from jaxpost.priors.densities import Density, Formula, Product, Transformed
from jaxpost.priors.objective import Objective
from jaxpost.results.problem import Problem


def from_format_1(stored: bytes) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The function and the arguments that make a stored posterior again."""
    function, arguments = _Unpickler(io.BytesIO(stored)).load()
    return function, tuple(map(_argument, arguments))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _bound_prior if found is Prior else found


def _argument(value: Any) -> Any:
    if isinstance(value, Problem):
        model = value.model
        if not isinstance(model, Conjugate):  # whose rows may lie in a file that is gone
            model = model.sized(value.parts[0].datasets.shapes)
        return dataclasses.replace(value, model=model, prior=named.frozen(value.prior))
    if runs := getattr(value, "runs", None):  # a sweep's axis of priors
        return value._replace(runs=[run._replace(form=named.frozen(run.form)) for run in runs])
    return value


def _bound_prior(setting: Setting, build: Any, name: str, rule: Any) -> Prior:
    fresh = Setting(setting.model, setting.known)  # without the designs that it had cached
    if name.startswith("transformed "):
        density = _density(build(fresh))
        return Prior(fresh, lambda _: density, name)
    return Prior(fresh, build, name, named.frozen(rule))


def _density(density: Density) -> Density:
    shapes = density.space.shapes
    if isinstance(density, Formula) and density.function is not None:
        return Formula(density.space, Frozen(density.function).program(shapes))
    if isinstance(density, Product):
        return Product(density.space, tuple(map(_density, density.factors)))
    if isinstance(density, Transformed):
        change: Any = density.to_old
        return Transformed(density.space, change.traced(shapes), _density(density.old))
    if isinstance(density, Objective):
        design = density.design
        model = design.model.sized({name: rows.shape[2:] for name, rows in design.rows.items()})
        return dataclasses.replace(density, design=dataclasses.replace(design, model=model))
    return density
