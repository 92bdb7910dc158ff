"""What a pickled posterior holds: the call that makes it, which runs again when it is loaded.

So a pickle has no compiled code, no devices and none of an engine's workings. The user's
functions are in it as they were frozen at the call.
"""

import io
import pickle
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np

from jaxpost.core.status import JaxpostWarning
from jaxpost.core.trees import compact
from jaxpost.results.migrations import from_format_1

FORMAT = 2


class Recipe(NamedTuple):
    """`function(*arguments)` gives the posterior."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def reduced(self) -> tuple[Any, ...]:
        """For `__reduce__`. cloudpickle also takes models and priors that were typed in."""
        stream = io.BytesIO()
        _Pickler(stream).dump(tuple(self))
        return restored, (FORMAT, stream.getvalue())


def restored(stored_format: int, recipe: bytes) -> Any:
    """Pickles name this function, so it stays where it is."""
    if stored_format > FORMAT:
        raise ValueError("This posterior was saved by a newer jaxpost; upgrade to open it.")
    function, arguments = (from_format_1 if stored_format == 1 else pickle.loads)(recipe)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", JaxpostWarning)  # the fit has warned already
        return function(*arguments)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A broadcast array stays as small as it was given."""
        if type(value) is np.ndarray and compact(value).size < value.size:
            return np.broadcast_to, (compact(value), value.shape)
        if isinstance(value, jax.core.Tracer):  # left behind by a function that logs its arguments
            return type(None), ()
        return super().reducer_override(value)
