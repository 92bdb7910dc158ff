"""A model from the user's log-density."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.batch.workers import in_float64
from jaxpost.core.domains import Domain
from jaxpost.core.frozen import Frozen
from jaxpost.core.functions import call_by_name, check_arguments
from jaxpost.core.messages import unknown
from jaxpost.core.mistakes import UserFunctionError
from jaxpost.core.model import OUTCOME, Input, Model, Shapes, Values
from jaxpost.core.status import Cause
from jaxpost.models.foreign import support_of
from jaxpost.models.traced import TracedModel

Function = Callable[..., Any]


class CustomModel(Model):
    """A function `log_density(y, ...)`, whose other arguments are parameters or known inputs.

    Each call takes the functions as they are at that moment, through `sized`.
    """

    _outcome_arguments = 1

    def __init__(
        self,
        function: Function,
        parameters: Mapping[str, Domain],
        support: Domain | Function | None,
        sample: Function | None,
        log_survival: Function | None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._parameters = function, dict(parameters)
        self._support, self._sample, self._log_survival = support, sample, log_survival
        arguments = list(inspect.signature(function).parameters.values())[self._outcome_arguments :]
        names = [argument.name for argument in arguments]
        for name in parameters:
            if name not in names:
                raise unknown(f"argument of {self.name}", name, names)
        if OUTCOME in names or "by" in names:
            raise ValueError(f"{self.name}: no parameter or input may be named 'y' or 'by'.")
        self._inputs = {
            a.name: Input(None, required=a.default is a.empty)
            for a in arguments
            if a.name not in parameters and a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)
        }
        self._defaults = {a.name: a.default for a in arguments if a.default is not a.empty}
        if callable(support):
            # An input may serve the support alone, as a bound that the density does not mention.
            for a in inspect.signature(support).parameters.values():
                if a.name not in names and a.default is a.empty and a.kind is not a.VAR_KEYWORD:
                    self._inputs[a.name] = Input(None)
        for helper in filter(None, (sample, log_survival)):
            check_arguments(helper, [*parameters, *self._inputs], skip=1)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The function that was decorated."""
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<model {self.name}({', '.join(self._parameters)})>"

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", "the model")

    @property
    def parameters(self) -> Mapping[str, Domain]:
        return self._parameters

    @property
    def inputs(self) -> Mapping[str, Input]:
        return self._inputs

    @functools.cached_property
    def outcome_ndim(self) -> int:
        """Found by tracing the support, with scalars standing in for the inputs."""
        if isinstance(self._support, Domain):
            return len(self._support.shape)
        shapes = dict.fromkeys(self._inputs, ()) | {n: d.shape for n, d in self._parameters.items()}
        blanks = {name: jax.ShapeDtypeStruct(shape, jnp.float64) for name, shape in shapes.items()}
        try:
            return in_float64(
                lambda: jax.eval_shape(lambda v: jnp.zeros(self.support(v).shape), blanks)
            ).ndim
        except (TypeError, ValueError, IndexError):  # an input is a vector, as in a regression
            return 0

    @property
    def sampler(self) -> Callable[[Array, Values], Array] | None:
        sample = self._sample
        return sample and (
            lambda key, values: call_by_name(sample, self._with_defaults(values), key)
        )

    def support(self, values: Values) -> Domain:
        found = self._support
        found = call_by_name(found, self._with_defaults(values)) if callable(found) else found
        if not isinstance(found, Domain):
            raise TypeError(f"The support of {self.name} must be a domain, such as jp.real.")
        return found

    def log_density(self, y: Array, values: Values) -> Array:
        found = self._log_density(y, values)
        if not isinstance(found, Array | np.ndarray | np.number | int | float):
            what = "None; is `return` missing?" if found is None else f"a {type(found).__name__}."
            raise UserFunctionError(f"{self.name} must return a number, but returns {what}")
        result = jnp.asarray(found, float)
        if result.shape:
            raise UserFunctionError(
                f"{self.name} must return one number for one observation, but returns shape "
                f"{result.shape}. Sum over the elements of a vector outcome, and pass a column "
                "of data as an input."
            )
        return result

    @property
    def has_log_tails(self) -> bool:
        """Whether it was given a survival function."""
        return self._log_survival is not None

    def log_tails(self, y: Array, values: Values) -> tuple[Array, Array] | None:
        if self._log_survival is None:
            return None
        above = call_by_name(self._log_survival, self._with_defaults(values), y)
        return jnp.log(-jnp.expm1(above)), above

    def sized(self, shapes: Shapes) -> Model:
        return TracedModel.of(Frozen(self), shapes)

    def outcome_faults(self, y: np.ndarray, known: Values) -> Iterator[tuple[np.ndarray, Cause]]:
        if not self.checks_support(known):
            return iter(())
        with jax.enable_x64(True):
            return iter(
                [(np.asarray(mask), cause) for mask, cause in super().outcome_faults(y, known)]
            )

    def checks_support(self, known: Values) -> bool:
        """A support that is a function may depend on the parameters, so only they can tell."""
        if not callable(self._support):
            return self._support is not None
        needed = inspect.signature(self._support).parameters
        return not self.outcome_ndim and all(np.ndim(known.get(name, 0)) == 1 for name in needed)

    def _log_density(self, y: Array, values: Values) -> Any:
        return call_by_name(self._function, values, y)

    def _with_defaults(self, values: Values) -> Values:
        return {**self._defaults, **values}


class DistributionModel(CustomModel):
    """A function from parameters and inputs to a NumPyro or Distrax distribution."""

    _outcome_arguments = 0

    @property
    def sampler(self) -> Callable[[Array, Values], Array] | None:
        def sample(key: Array, values: Values) -> Array:
            distribution = self._distribution(values)
            by_seed = "seed" in inspect.signature(distribution.sample).parameters
            return distribution.sample(seed=key) if by_seed else distribution.sample(key)

        return super().sampler or sample

    def support(self, values: Values) -> Domain:
        if self._support is None:
            return support_of(self._distribution(values), self.name)
        return super().support(values)

    def _log_density(self, y: Array, values: Values) -> Any:
        # Some discrete distributions index by the outcome. The sum covers a batch of outcomes.
        whole = self.support(values).discrete
        return self._distribution(values).log_prob(y.astype(int) if whole else y).sum()

    def _distribution(self, values: Values) -> Any:
        distribution = call_by_name(self._function, values)
        if not hasattr(distribution, "log_prob"):
            raise TypeError(
                f"{self.name} should return a distribution. If it is a log-density, put the "
                "outcome first among its arguments, and declare support=."
            )
        return distribution


def model(
    *,
    support: Domain | Function | None = None,
    sample: Function | None = None,
    log_survival: Function | None = None,
    **parameters: Domain,
) -> Callable[[Function], CustomModel]:
    """Make a model from the log-density of one observation, with all of its constants.

    Args:
        support: The outcome's domain, or a function of parameters and inputs that returns it.
        sample: `sample(key, ...)` draws one outcome. Only vector outcomes need it.
        log_survival: `log_survival(y, ...)` is log P(Y > y), for a continuous outcome. It spares
            a censored or truncated fit an integral at every node.
        **parameters: Each parameter's domain. Any other argument is a known input.

    The function may instead leave the outcome out, and return a NumPyro or Distrax distribution.
    It is read so if its first argument is a parameter, or if no support is given.

    >>> import jax.numpy as jnp, jaxpost as jp
    >>> @jp.model(support=jp.positive, rate=jp.positive)
    ... def waiting(y, rate):
    ...     return jnp.log(rate) - rate * y
    >>> jp.fisher(waiting, {"rate": 2.0}).matrix.round(6)
    array([[0.25]])
    """
    if not parameters:
        raise ValueError("Declare at least one parameter, as in jp.model(..., rate=jp.positive).")
    for name, domain in parameters.items():
        if not isinstance(domain, Domain):
            raise TypeError(
                f"{name} needs a domain, such as jp.real or jp.positive, not {domain!r}."
            )

    def decorate(function: Function) -> CustomModel:
        first = next(iter(inspect.signature(function).parameters), None)
        if support is None and first == OUTCOME:
            raise ValueError("Say where the outcome lives, as in jp.model(support=jp.real, ...).")
        kind = DistributionModel if support is None or first in parameters else CustomModel
        return kind(function, parameters, support, sample, log_survival)

    return decorate
