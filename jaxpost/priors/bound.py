"""A prior bound to a model: the object that users evaluate, and the entry points that make one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.batch.float64 import Float64Function
from jaxpost.core.fingerprint import revisions
from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Values, check_model
from jaxpost.core.snapshot import snapshot
from jaxpost.core.status import statuses, warn_of
from jaxpost.core.trees import split_shared
from jaxpost.data.indexes import on_one_index
from jaxpost.information.design import value_shapes, without_idle_truncation
from jaxpost.priors import named, objective
from jaxpost.priors.assembly import Setting, assemble
from jaxpost.priors.densities import Density
from jaxpost.priors.objective import Names
from jaxpost.priors.propriety import Propriety

_TABLE_FROM_POINTS = 5000

Groups = Sequence[str | Sequence[str]]


class Prior:
    """A prior density on a model's free parameters, up to a constant.

    It is a density in the parameters as declared; for a simplex, in all but its last element.
    """

    def __init__(
        self, setting: Setting, build: Callable[[Setting], Density], name: str, rule: Any = None
    ) -> None:
        self.setting, self.name, self._build = setting, name, build
        self.rule = rule
        """The `prior=` argument that gives this prior, if there is one."""
        self._by_size: dict[Model, Prior] = {}
        self._density = None if setting.awaits_size else build(setting)

    @property
    def density(self) -> Density:
        """The traceable density."""
        if self._density is None:
            raise ValueError(f"This needs the model's size, as in {self.setting.model.name}(3).")
        return self._density

    @property
    def revision(self) -> list[Any]:
        """For a checkpoint: those of the programs and models that the density was made from."""
        return list(revisions(split_shared(self._density)[0]))

    def like(self, density: Density) -> "Prior":
        """A prior for the same model and inputs with another density."""
        return Prior(self.setting, lambda _: density, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Prior, (self.setting, self._build, self.name, self.rule)  # without its tables

    def __repr__(self) -> str:
        return f"<{self.name} prior on {', '.join(self.parameters)} of {self.setting.model.name}>"

    @property
    def parameters(self) -> Names:
        """The names of the free parameters."""
        return self.setting.model.free(self.setting.known)

    def log_prob(self, values: Values, /) -> Any:
        """The log-density at a value for each parameter; arrays broadcast to a batch.

        It is -inf outside the domains, and NaN where `status` is not `OK`. It works under `jit`,
        `vmap` and `grad`, where it computes in float64 and returns the caller's precision.
        """
        sized = self._sized_for(values)
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(dict(values))):
            log_prob, causes = sized._concrete(values)
            warn_of(causes, "points", "See .status().")
            return log_prob[()]
        points = sized.density.space.pack(values)
        points = points.astype(jnp.result_type(points.dtype, jnp.float32))
        return sized._traced.apply(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def status(self, values: Values, /) -> Any:
        """A `Status` for each point."""
        return statuses(self._sized_for(values)._concrete(values)[1])

    def propriety(self) -> Propriety:
        """Whether the prior is proper, improper or undetermined, and its mass if proper."""
        # A prior is the posterior of no data, so the engine that lies above this module decides.
        from jaxpost.inference.numerical.normaliser import propriety

        return propriety(self.density)

    def _sized_for(self, values: Values) -> "Prior":
        """The prior for vectors as long as these, if nothing else has set their length."""
        if self._density is not None:
            return self
        model = self.setting.model.sized(value_shapes(self.setting.model, values))
        if model not in self._by_size:
            self._by_size[model] = Prior(Setting(model, self.setting.known), self._build, self.name)
        return self._by_size[model]

    @functools.cached_property
    def _tabulated(self) -> Density:
        return self.density.tabulated()

    @functools.cached_property
    def _traced(self) -> Float64Function:
        density = self._tabulated

        def log_prob(theta: jax.Array) -> jax.Array:
            on_device = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), density)
            return on_device.log_prob(theta[None], thorough=True)[0][0]

        return Float64Function(log_prob, density.cost)

    def _concrete(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        points = self.density.space.pack(on_one_index(values), np).astype(np.float64)
        batch, count = points.shape[:-1], math.prod(points.shape[:-1])
        if not count:
            return np.empty(batch), np.zeros(batch, np.int8)
        density = self._tabulated if count >= _TABLE_FROM_POINTS else self.density
        log_prob, causes = density.at_points(points.reshape(count, -1))
        return log_prob.reshape(batch), causes.reshape(batch)


def prior(model: Model, rule: Any, /, *, inputs: Values | None = None, **known: Any) -> Prior:
    """Bind anything that `prior=` accepts to a model: a name, an object, a function or a dict.

    A name on one parameter holds the others fixed, and drops the factors that depend on those
    alone. Inputs and fixed parameters are bound as in `fisher`.
    """
    setting = _setting(model, known, inputs)
    # A function cannot be traced until the model has a size, by when its variables may differ.
    rule = named.frozen(snapshot(rule) if setting.awaits_size else rule)
    return Prior(setting, lambda each: assemble(each, rule), named.describe(rule), rule)


def jeffreys(model: Model, /, *, inputs: Values | None = None, **known: Any) -> Prior:
    """Jeffreys' rule, sqrt(det J), for the design at hand. `log_prob` is ½ log det J exactly.

    >>> import jaxpost as jp
    >>> print(jp.jeffreys(jp.Poisson()).log_prob({"rate": 4.0}).round(6))
    -0.693147
    """
    return prior(model, "jeffreys", inputs=inputs, **known)


def independence(
    model: Model, /, *, blocks: Groups | None = None, inputs: Values | None = None, **known: Any
) -> Prior:
    """The default prior: Jeffreys' rule with the location block treated apart.

    With `blocks`, a list of lists of names, it is the product of Jeffreys' rule on each instead.
    """
    if blocks is None:
        return prior(model, "independence", inputs=inputs, **known)
    return _grouped(_setting(model, known, inputs), objective.jeffreys_rule, "independence", blocks)


def reference(
    model: Model, /, *, order: Groups | None = None, inputs: Values | None = None, **known: Any
) -> Prior:
    """The Berger-Bernardo reference prior. It raises where that cannot be computed.

    `order` lists the parameters, or lists of them, from the one of most interest down. By default
    each is a group of its own, in declared order.
    """
    if order is None:
        return prior(model, "reference", inputs=inputs, **known)
    return _grouped(_setting(model, known, inputs), objective.reference_rule, "reference", order)


def _setting(model: Model, known: Values, inputs: Values | None) -> Setting:
    check_model(model)
    given: Values = {n: v for n, v in {**known, **(inputs or {})}.items() if v is not None}
    model, given = without_idle_truncation(model, given)
    setting = Setting(model, snapshot(given))
    if given or setting.awaits_size or any(each.required for each in model.inputs.values()):
        return setting
    # Traced now, so that `fit` can tell whether its own model is still this one.
    return Setting(model.sized({}), {})


def _grouped(setting: Setting, rule: Callable[..., Density], name: str, given: Groups) -> Prior:
    groups = [(group,) if isinstance(group, str) else tuple(group) for group in given]
    listed, free = [each for group in groups for each in group], setting.model.free(setting.known)
    for each in listed:
        if each not in free:
            raise unknown("free parameter", each, free)
    if sorted(listed) != sorted(free) or not all(groups):
        raise ValueError(f"The groups must hold each of {', '.join(free)} exactly once.")
    described = " | ".join(", ".join(group) for group in groups)
    return Prior(setting, lambda each: rule(each.design, groups), f"{name} ({described})")
