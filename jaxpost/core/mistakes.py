"""Errors from a user's function, told in terms of its own lines and not of JAX's tracers."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxpost.core.libraries import is_library_file
from jaxpost.core.status import PACKAGE

_USE_JAX = "Use jax.numpy and jax.scipy in place of numpy, scipy, math and float()."
_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "Python's `if`, `while`, `and`, `or`, min and max cannot test an outcome or a parameter. "
        "Use jnp.where(condition, a, b), & and |, jnp.minimum and jnp.maximum."
    ),
    jax.errors.TracerIntegerConversionError: (
        "A length, a range or an index of a list cannot come from an outcome or a parameter. "
        "Use a fixed length with jnp.where, or gammaln(y + 1) for a factorial."
    ),
    jax.errors.NonConcreteBooleanIndexError: "Use jnp.where in place of indexing by a mask.",
    jax.errors.TracerArrayConversionError: _USE_JAX,
    jax.errors.ConcretizationTypeError: _USE_JAX,
}


class UserFunctionError(TypeError):
    """A log-density, a prior or a derived quantity that cannot run as it is written."""


def in_users_terms(error: Exception, function: Callable[..., Any]) -> Exception:
    """The error with the deepest line of the user's own that led to it; or itself, if none did."""
    frames = traceback.extract_tb(error.__traceback__)
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    own = [
        frame
        for frame in frames
        if not frame.filename.startswith(PACKAGE)
        and (frame.filename == file or not is_library_file(frame.filename))
    ]
    if not own or isinstance(error, UserFunctionError | NotImplementedError):
        return error
    plain = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), plain)
    line = f": `{own[-1].line}`" if own[-1].line else ""
    return UserFunctionError(
        f"{getattr(function, '__name__', 'The function')} fails in "
        f"{os.path.basename(own[-1].filename)}, line {own[-1].lineno}{line}. {advice}"
    )


@contextlib.contextmanager
def without_inner_frames() -> Iterator[None]:
    """Such an error says where it is, so the many frames of tracing above it are left out."""
    try:
        yield
    except UserFunctionError as error:
        raise UserFunctionError(*error.args) from None
