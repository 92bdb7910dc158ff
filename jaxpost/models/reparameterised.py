"""The same model or prior in other parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.chunks import map_datasets
from jaxpost.core.domains import Domain
from jaxpost.core.frozen import Frozen
from jaxpost.core.functions import check_arguments
from jaxpost.core.messages import unknown
from jaxpost.core.model import Model, Shapes, Values, check_model
from jaxpost.core.program import Program
from jaxpost.core.space import Space
from jaxpost.core.trees import Tree, static
from jaxpost.information.probes import far_points, near_points
from jaxpost.models.censoring import Observed
from jaxpost.models.wrapper import Wrapper
from jaxpost.priors import bound
from jaxpost.priors.assembly import Setting
from jaxpost.priors.bound import Prior
from jaxpost.priors.densities import Formula, Transformed
from jaxpost_kernels.streams import Source

ToOld = Callable[..., Mapping[str, Any]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Change:
    """New parameters, and the function from them to the old ones that they replace."""

    function: ToOld
    """The user's own at first, and its program once it is `traced`."""
    new: tuple[tuple[str, Domain], ...] = static()
    replaced: tuple[str, ...] = static()

    def traced(self, shapes: Shapes) -> "Change":
        """The change for values of these shapes, by the function as it was first traced."""
        function: Any = self.function
        origin = function.origin if isinstance(function, Program) else Frozen(function)
        return replace(self, function=origin.program(shapes))

    def __call__(self, values: Values) -> dict[str, Any]:
        """The values with the old parameters in place of the new."""
        kept = {name: value for name, value in values.items() if name not in dict(self.new)}
        return {**kept, **self.function(**values)}

    def applied(self, old: Mapping[str, Domain]) -> dict[str, Domain]:
        """The parameters, with the new ones standing where the first replaced one stood."""
        first = min(map(list(old).index, self.replaced))
        kept = [item for item in old.items() if item[0] not in self.replaced]
        return dict([*kept[:first], *self.new, *kept[first:]])


@dataclass(frozen=True)
class Reparameterised(Wrapper):
    """A model whose parameters pass through a `Change` on their way to its base."""

    change: Change

    @property
    def name(self) -> str:
        return f"{self.base.name} in {', '.join(dict(self.change.new))}"

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return self.change.applied(self.base.parameters)

    @property
    def sampler(self) -> Callable[[Array, Values], Array] | None:
        sample = self.base.sampler
        return sample and (lambda key, values: sample(key, self.change(values)))

    def support(self, values: Values) -> Domain:
        return self.base.support(self.change(values))

    def log_density(self, y: Array, values: Values) -> Array:
        return self.base.log_density(y, self.change(values))

    def simulate(self, source: Source, values: Values) -> Array | None:
        spread = {
            n: jnp.broadcast_to(v, (*v.shape[:-1], max(w.shape[-1] for w in values.values())))
            for n, v in values.items()
        }
        old = jax.vmap(self.change, -1, -1)(spread)
        return self.base.simulate(
            source,
            {n: values.get(n, v) if n not in self.change.replaced else v for n, v in old.items()},
        )

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array] | None:
        return self.base.log_tails(y, self.change(values))

    def divergence(self, truth: Values, values: Values) -> Array | None:
        return self.base.divergence(self.change(truth), self.change(values))

    def sized(self, shapes: Shapes) -> Model:
        return self._around(self.base.sized(shapes), shapes)

    def for_draws(self, shapes: Shapes) -> Model:
        return self._around(self.base.for_draws(shapes), shapes)

    def tree_flatten(self) -> tuple[Tree, Any]:
        return (self.base, self.change), ()

    def _around(self, base: Model, shapes: Shapes) -> Model:
        own = {name: d.shape for name, d in self.change.applied(base.parameters).items()}
        own |= {name: shapes[name] for name in base.inputs if name in shapes}
        return Reparameterised(base, self.change.traced(own))


class Invariance(NamedTuple):
    """Whether a rule gives the same prior in two parameterisations."""

    invariant: bool
    gap: float
    """The range, over the points tried, of the difference between the two log-densities."""


@overload
def reparameterise(subject: Model, to_old: ToOld, /, **new: Domain) -> Model: ...
@overload
def reparameterise(subject: Prior, to_old: ToOld, /, **new: Domain) -> Prior: ...
def reparameterise(subject: Model | Prior, to_old: ToOld, /, **new: Domain) -> Model | Prior:
    """The same model, or the same prior, in new parameters.

    Args:
        subject: A model, or a prior. A prior's density gains the Jacobian, by autodiff.
        to_old: A one-to-one function of the new parameters, and of any old ones that stay. It
            returns a dict of the old parameters that are replaced.
        **new: The new parameters' domains.

    >>> import jaxpost as jp
    >>> flat = jp.prior(jp.Normal(), "flat", mu=0.0)
    >>> moved = jp.reparameterise(flat, lambda v: {"sigma": v**0.5}, v=jp.positive)
    >>> print(np.exp(moved.log_prob({"v": [1.0, 4.0]})))  # proportional to 1/sigma
    [0.5  0.25]
    """
    if not isinstance(subject, Prior):
        check_model(subject)
        return _changed(subject, _change(subject.parameters, to_old, new))
    old = dict(subject.density.space.items)
    change = _change(old, to_old, new)
    space = Space(tuple(change.applied(old).items()))
    change = change.traced(space.shapes)
    density = Transformed(space, change, subject.density)
    setting = Setting(_changed(subject.setting.model, change), subject.setting.known)
    return Prior(setting, lambda _: density, f"transformed {subject.name}")


def check_invariance(prior: Prior, to_old: ToOld, /, **new: Domain) -> Invariance:
    """Compare two routes: transform the prior, or apply its rule to the transformed model.

    They agree for Jeffreys' rule, and not for a flat prior. The arguments are `reparameterise`'s.
    """
    if not isinstance(prior, Prior) or not isinstance(prior.rule, str):
        raise TypeError("Give a prior that was made by name, such as jp.jeffreys(model).")
    moved = reparameterise(prior, to_old, **new)
    afresh = bound.prior(moved.setting.model, prior.rule, inputs=moved.setting.known)
    points = near_points(moved.density.space, 32)
    with np.errstate(invalid="ignore"):
        gaps = moved.density.at_points(points)[0] - afresh.density.at_points(points)[0]
    gaps = gaps[np.isfinite(gaps)]
    if len(gaps) < 4:
        raise ValueError("The prior could not be evaluated at enough points to compare.")
    return Invariance(bool(np.ptp(gaps) < 1e-5), float(np.ptp(gaps)))


def _changed(model: Model, change: Change) -> Model:
    if isinstance(model, Observed):  # censoring stays outermost, where the integrals look for it
        return replace(model, base=_changed(model.base, change))
    return Reparameterised(model, change)


def _change(old: Mapping[str, Domain], to_old: ToOld, new: Mapping[str, Domain]) -> Change:
    """Find what the function replaces, and check that it is one-to-one into the old domains."""
    if not new or not all(isinstance(d, Domain) and not d.discrete for d in new.values()):
        raise TypeError("Name each new parameter with a continuous domain, as in tau=jp.positive.")
    check_arguments(to_old, [*new, *old])
    everything = Space(tuple({**old, **new}.items()))
    result = Frozen(to_old).program(everything.shapes).outline
    if not isinstance(result, Mapping) or not result:
        raise TypeError("The function must return a dict of old parameters, as in {'sigma': ...}.")
    for name in result:
        if name not in old:
            raise unknown("parameter", name, old)
    if clash := new.keys() & (old.keys() - result.keys()):
        raise ValueError(f"{min(clash)!r} is a parameter already.")
    change = Change(to_old, tuple(new.items()), tuple(result))
    check_arguments(to_old, change.applied(old))

    source = Space(tuple(change.applied(old).items()))
    if Space(change.new).size != Space(tuple((name, old[name]) for name in result)).size:
        raise ValueError("The new parameters must have as many coordinates as those they replace.")
    shared = Transformed(source, change.traced(source.shapes), Formula(Space(tuple(old.items()))))
    # Far out a sound function may overflow, so only a change of sign counts against it there.
    near, far = near_points(source, 64), far_points(source, 192, np.array([-5.0, 5.0]))
    inside, signs = map_datasets(_orientation, np.concatenate([near, far]), shared=shared, cost=32)
    if not inside[: len(near)].all():
        raise ValueError(f"The function leaves the domain of {', '.join(result)}.")
    if abs(signs[: len(near)].sum()) != len(near) or (inside & (signs == -signs[0])).any():
        raise ValueError("The function is not one-to-one: its Jacobian vanishes or changes sign.")
    return change


def _orientation(density: Transformed, theta: Array) -> tuple[Array, Array]:
    point, sign, _ = density.old_point(theta)
    return density.old.space.contains(point), sign
