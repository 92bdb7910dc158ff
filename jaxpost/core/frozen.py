"""A user's function as it was at a call, whatever happens to its variables later.

The call traces the function itself. A copy, made at the same moment, serves what comes later: the
trace of a sampler or of inputs with other shapes, and a pickle.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxpost.core.fingerprint import StandIn
from jaxpost.core.functions import call_by_name
from jaxpost.core.model import Shapes
from jaxpost.core.program import Blank, Caller, Program, Signature, Trace, traced
from jaxpost.core.snapshot import Copier
from jaxpost.core.status import warn

_CACHE_KEY, _UNUSED_KEYS = jax.make_user_context(0), itertools.count(1)
_CHECKED_AT = (0.37, 1.0)  # the values of all arguments, at which a loaded function is checked


class Frozen(StandIn):
    """A function, or a model, with all that it read at the moment of a call.

    Whoever makes one must ask for its first program within that call. Unless the copy
    `is_complete`, a later program can be had only while the user's variables stay as they are.
    """

    def __init__(self, function: Any) -> None:
        copier = Copier()
        self.function, self._given = copier.copy(function), function
        self._has_jit, self.is_complete = copier.met_jit, copier.is_complete
        self.__name__ = getattr(function, "__name__", repr(function))
        self._traces: dict[Signature, Trace] = {}
        self._is_at_call = False

    @staticmethod
    def of(function: Any) -> "Frozen":
        """The function as it is now, unless it was frozen before."""
        return function if isinstance(function, Frozen) else Frozen(function)

    @property
    def as_given(self) -> Any:
        return self._given

    @property
    def revision(self) -> list[str]:
        """The digests of its programs, which a checkpoint's pieces must have been made with."""
        return ["traced", *sorted(trace.program.digest for trace in self._traces.values())]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the first program is asked for within this block, all there belong to the call."""
        self._is_at_call = not self._traces
        try:
            yield
        finally:
            self._is_at_call = False

    def program(self, shapes: Shapes, *first: Blank, caller: Caller = call_by_name) -> Program:
        """The program for float64 values of these shapes. It is traced only once."""
        signature = Signature(caller, tuple(sorted(shapes.items())), first)
        if signature not in self._traces:
            if self._is_at_call or not self._traces:
                self._traces[signature] = self._as_it_is(signature)
            else:
                self._traces[signature] = traced(self._unchanged(), signature, self)
        return self._traces[signature].program

    def __reduce__(self) -> tuple[Any, ...]:
        """A jaxpr does not outlast its version of JAX, so a pickle holds the function."""
        function = self._unchanged()
        if self._is_sealed(function):
            return Frozen, (function,)
        numeric = filter(_takes_numbers, self._traces)
        return loaded, (function, {s: _values(self._traces[s].program, s) for s in numeric})

    def _as_it_is(self, signature: Signature) -> Trace:
        """The original's trace, without anything old from JAX's caches.

        Those go by identity. They hold the first trace of a jitted helper or of a loop's body, and
        the float32 form of an array that the user's own JAX code has read. The copy is new to them.
        """
        original = traced(self._given, signature, self)
        if not (
            self._has_jit
            or original.nested
            or original.narrow_values
            or original.program.runs_later
        ):
            return original
        copy = self._attempt(self.function, signature)
        if copy and set(map(id, copy.nested)) & set(map(id, original.nested)):
            self.is_complete = False  # both reach a cache through something that was not copied
        elif copy and (copy.content == original.content or _is_wider(copy, original)):
            return copy
        with _without_caches():
            original = traced(self._given, signature, self)
        return copy if copy and copy.content == original.content else original

    def _unchanged(self) -> Any:
        """The copy, or else the original, if it still gives all the programs so far."""
        for function in (self.function, self._given):
            if all(self._still_gives(function, signature) for signature in self._traces):
                return function
        raise ValueError(
            f"{self.__name__} no longer computes what it did at the call. It draws random numbers, "
            "or has read something that has changed since and that jaxpost cannot copy: a very "
            "large array, a library's object, a module that it imports itself, or a variable in a "
            "class derived from a library's. Let it read a copy, or make the call again."
        )

    def _still_gives(self, function: Any, signature: Signature) -> bool:
        before = self._traces[signature]
        may_be_cached = before.nested and not self._is_sealed(function)
        with _without_caches() if may_be_cached else contextlib.nullcontext():
            now = self._attempt(function, signature)
        return now is not None and now.content == before.content

    def _is_sealed(self, function: Any) -> bool:
        """Whether this is a copy that reaches none of the user's live code."""
        return function is self.function and self.is_complete

    def _attempt(self, function: Any, signature: Signature) -> Trace | None:
        """The trace, or None if the function raises, as a copy may that lacks a variable."""
        with contextlib.suppress(Exception):
            return traced(function, signature, self)
        return None


def loaded(function: Any, checks: dict[Signature, np.ndarray]) -> Frozen:
    """A stored function that names some of the user's code, which may have been edited since.

    Pickles name this function, so it stays where it is.
    """
    frozen = Frozen(function)
    with frozen.together():
        for signature, stored in checks.items():
            caller, shapes, first = signature
            values = _values(frozen.program(dict(shapes), *first, caller=caller), signature)
            if values.shape != stored.shape or not np.allclose(values, stored, 1e-6, 1e-12, True):
                warn(
                    f"{frozen.__name__} does not compute what it did when it was saved, so neither "
                    "does this result. A class or a module that it imports has changed."
                )
                break
    return frozen


def _without_caches() -> Any:
    """A context in which JAX finds nothing in its caches.

    It then traces its own functions again too, which can take 50 ms and leave 1 MiB behind.
    """
    return _CACHE_KEY(next(_UNUSED_KEYS))


def _is_wider(copy: Trace, original: Trace) -> bool:
    return copy.narrow_values < original.narrow_values


def _takes_numbers(signature: Signature) -> bool:
    """A sampler takes a key, and its draws may change with the version of JAX."""
    return not any(map(callable, signature.first))


def _values(program: Program, signature: Signature) -> np.ndarray:
    """The program's results at a few points, as one flat array."""
    results = [np.empty(0)]
    for value in _CHECKED_AT:
        full = functools.partial(np.full, fill_value=value)
        named = {name: full(shape) for name, shape in signature.shapes}
        with jax.enable_x64(True):
            results += jax.tree.leaves(program(*map(full, signature.first), **named))
    return np.concatenate([np.ravel(result) for result in results])
