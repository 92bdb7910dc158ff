"""From anything that `prior=` accepts to a density for a model."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.workers import in_float64
from jaxpost.core.frozen import Frozen
from jaxpost.core.model import Model, Values
from jaxpost.core.space import Space
from jaxpost.core.trees import take
from jaxpost.distributions.base import Law
from jaxpost.distributions.normal import NormalInverseGamma
from jaxpost.information.design import Design, needed_by
from jaxpost.priors import named, objective
from jaxpost.priors.conjugate import ConjugatePrior
from jaxpost.priors.densities import Density, Formula, OfLaw, Product
from jaxpost.priors.invariant import Power, Tilt
from jaxpost.priors.objective import Names


@dataclass(frozen=True)
class Setting:
    """A model with the known values of a call. Only the priors that need inputs ask for them."""

    model: Model
    known: Values

    @property
    def awaits_size(self) -> bool:
        """Whether only a parameter's value can tell the length of the outcome."""
        unsized = any(0 in domain.shape for domain in self.model.parameters.values())
        fixed = self.known.keys() & self.model.parameters.keys()
        return unsized and bool(self.model.outcome_ndim) and not fixed

    @functools.cached_property
    def design(self) -> Design:
        """The experiment, for the priors that come from its information."""
        return Design.of(self.model, self.known, None)

    @functools.cached_property
    def uncensored(self) -> "Setting":
        """The setting without censoring, or the inputs that only it needs."""
        model = self.model.uncensored()
        return Setting(model, needed_by(model, self.model, self.known))

    @functools.cached_property
    def space(self) -> Space:
        """The free parameters."""
        declared = Space.of(self.model, self.model.free(self.known))
        expected = self.model.parameters.keys() | self.model.inputs.keys()
        is_sized = all(0 not in domain.shape for _, domain in declared.items)
        plain = is_sized and declared.names and self.known.keys() <= expected
        return declared if plain else self.uncensored.design.space


def assemble(
    setting: Setting, prior: Any, over: Names | None = None, *, batched: bool = False
) -> Density:
    """The density of a prior on the parameters `over`, or on all that are free.

    With `batched`, the leaves of its laws may lead with the batch axes of their hyperparameters.
    """
    space = setting.space
    over = over or space.names
    prior = named.checked(prior, over)
    if isinstance(prior, Mapping):
        parts = (assemble(setting, part, (n,), batched=batched) for n, part in prior.items())
        return Product(space, tuple(parts))
    if isinstance(prior, str):
        return _by_name(setting, prior, over)
    if isinstance(prior, ConjugatePrior):
        if prior.batch_shape and not batched:
            raise ValueError(f"{prior} has arrays of hyperparameters, which only `fit` can use.")
        return _of_law(space, prior, over)
    if isinstance(prior, Tilt | Power):
        return Formula(space, _OnEach(prior, over))
    if not isinstance(prior, Frozen):
        raise TypeError(
            f"A prior is a name, an object from jp.priors, a function or a dict, not {prior!r}."
        )
    return Formula(space, prior.program(space.shapes))


def _by_name(setting: Setting, name: str, over: Names) -> Density:
    if name == "flat":
        return Formula(setting.space)
    if name == "independence":
        return objective.default_rule(setting.uncensored.design, over)
    if name == "jeffreys":
        return objective.jeffreys_rule(setting.design, [over])
    return objective.reference_rule(setting.design, [(each,) for each in over])


def _of_law(space: Space, prior: ConjugatePrior, over: Names) -> Density:
    law, domains = prior.law(), dict(space.items)
    each = jax.tree.map(
        lambda leaf: np.reshape(leaf, (-1, *np.shape(leaf)[len(prior.batch_shape) :])), law
    )
    centre = in_float64(lambda: jax.eval_shape(lambda one: one.centre(), take(each, 0)))
    shapes = [value.shape for value in centre]
    elementwise = shapes == [()] and len(over) == 1
    if not elementwise and shapes != [domains[name].shape for name in over]:
        raise ValueError(
            f"{prior} does not fit the parameters {', '.join(over)}. "
            "Give a dict with a prior for each."
        )
    law = jax.tree.map(
        lambda part: _on_declared_spread(part, prior, over),
        law,
        is_leaf=lambda part: isinstance(part, Law),
    )
    kinds = [type(d) if d.scalar.shape else d.scalar for d in (domains[name] for name in over)]
    own = tuple(kinds) == prior.supports
    return OfLaw(space, over, elementwise, bool(map_datasets(_is_proper, each).all()), own, law)


def _on_declared_spread(law: Any, prior: ConjugatePrior, over: Names) -> Any:
    if not isinstance(law, NormalInverseGamma) or over[1] == "variance":
        return law
    if over[1] != "sigma":
        raise ValueError(f"{prior} needs a second parameter named sigma or variance.")
    return dataclasses.replace(
        law, spread=dataclasses.replace(law.spread, power=law.spread.power / 2)
    )


def _is_proper(_: None, law: Law) -> Array:
    return law.is_proper()


@jax.tree_util.register_static
@dataclass(frozen=True)
class _OnEach:
    prior: Tilt | Power
    names: Names

    def __call__(self, **values: Array) -> Any:
        return sum(self.prior.log_density(values[name]).sum() for name in self.names)
