"""A user's function, traced into a program.

A program has a structure, which selects the compiled code, and numbers, which are data. So a new
lambda, or a new value of a variable that it reads, gives the right answer and compiles nothing.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jaxpost.core.fingerprint import StandIn, fingerprint
from jaxpost.core.jaxprs import (
    UNTRACED,
    describe_array,
    described,
    lifted,
    narrow_values,
    nested_traces,
)
from jaxpost.core.model import Shapes
from jaxpost.core.trees import Shared, Tree

POSITIVE = "positive"
"""The name that marks a program's positive numbers in a trace, where their values are unknown."""

Caller = Callable[..., Tree]
"""`caller(function, values, *first)` runs a frozen function on values by name."""


Blank = tuple[int, ...] | Callable[[], jax.Array]
"""A positional argument: the shape of a float64 array, or a function that makes an example."""


class Signature(NamedTuple):
    """How a frozen function is called, and with what shapes."""

    caller: Caller
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    first: tuple[Blank, ...]


class Origin(Protocol):
    """What a program was traced from, and can be traced from again."""

    def program(self, shapes: Shapes, *first: Blank, caller: Caller = ...) -> "Program":
        """The program for values of these shapes."""


@dataclass(frozen=True)
class _Structure:
    """All of a program but its numbers. Two are equal if their digests are."""

    digest: str
    jaxpr: Any = field(compare=False)
    positive: tuple[bool, ...] = field(compare=False)
    assemble: Callable[[list[Any]], Tree] = field(compare=False)
    origin: Origin = field(compare=False)
    signature: Signature = field(compare=False)
    runs_later: bool = field(compare=False)


@jax.tree_util.register_pytree_node_class
class Program(Shared, StandIn):
    """A traced function. It is a pytree whose leaves are the numbers that the function read."""

    def __init__(self, structure: _Structure, scalars: Any, arrays: tuple[Any, ...]) -> None:
        self._structure, self._scalars, self._arrays = structure, scalars, arrays

    def __call__(self, /, *first: Any, **values: Any) -> Tree:
        """The result for one value of each argument; other values are ignored. Traceable."""
        structure = self._structure
        scalars = [
            checkpoint_name(self._scalars[k], POSITIVE) if positive else self._scalars[k]
            for k, positive in enumerate(structure.positive)
        ]
        named = [jnp.asarray(values[name], np.float64) for name, _ in structure.signature.shapes]
        arguments = *self._arrays, *scalars, *named, *first
        return structure.assemble(jax.core.eval_jaxpr(structure.jaxpr, [], *arguments))

    @functools.cached_property
    def digest(self) -> str:
        """Of the structure and the numbers together."""
        return _digest(self._structure.digest, self._scalars, self._arrays)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each value that it takes by name."""
        return dict(self._structure.signature.shapes)

    @property
    def outline(self) -> Tree:
        """The result, with the shape and type of each array in its place."""
        return self._structure.assemble([each.aval for each in self._structure.jaxpr.outvars])

    @property
    def runs_later(self) -> bool:
        """Whether it has a callback or a derivative rule, which JAX has not run yet."""
        return self._structure.runs_later

    @property
    def origin(self) -> Origin:
        """The function that was traced."""
        return self._structure.origin

    @property
    def as_given(self) -> Any:
        return self.origin

    @property
    def revision(self) -> str:
        """What a checkpoint's pieces must have been made with."""
        return self.digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        caller, _, first = self._structure.signature
        return functools.partial(self.origin.program, caller=caller), (self.shapes, *first)

    def tree_flatten(self) -> tuple[Tree, _Structure]:
        """The numbers, and the structure."""
        return (self._scalars, self._arrays), self._structure

    @classmethod
    def tree_unflatten(cls, structure: _Structure, numbers: Tree) -> "Program":
        """The inverse of `tree_flatten`."""
        return cls(structure, *numbers)


class Trace(NamedTuple):
    """A program, with what tells whether JAX's caches may have put something old into it."""

    program: Program
    content: str
    """The program's digest, but for code that runs later: a copy of that never looks the same."""
    nested: tuple[Any, ...]
    """The traces of the user's jitted helpers, loops and branches."""
    narrow_values: int
    """How many of the numbers that it read have 32 bits."""


def traced(function: Any, signature: Signature, origin: Origin) -> Trace:
    """Trace a function, which is the `origin` itself or a copy of it, in float64."""
    results: list[Any] = []

    def flat(named: list[jax.Array], *first: jax.Array) -> list[jax.Array]:
        values = {name: value for (name, _), value in zip(signature.shapes, named, strict=True)}
        leaves, tree = jax.tree.flatten(signature.caller(function, values, *first))
        # A result that is known now, such as the bound of a support, belongs to the structure.
        results.extend([tree, [None if _varies(leaf) else leaf for leaf in leaves]])
        return list(filter(_varies, leaves))

    with jax.core.eval_context(), jax.enable_x64(True):
        blanks = [_blank(shape) for _, shape in signature.shapes]
        closed = jax.make_jaxpr(flat)(blanks, *map(_blank, signature.first))
    (tree, known), (jaxpr, arrays, scalars, positive) = (
        results,
        lifted(closed, len(signature.first)),
    )

    def assemble(outputs: list[Any]) -> Tree:
        rest = iter(outputs)
        return jax.tree.unflatten(tree, [next(rest) if leaf is None else leaf for leaf in known])

    parts = list(described(jaxpr))
    # Code that JAX runs later, such as a callback, is known only by what it was made from.
    runs_later = UNTRACED in parts
    outline = fingerprint("\n".join(parts), signature[1:], positive, str(tree), known)
    digest = fingerprint(outline, function) if runs_later else outline
    structure = _Structure(digest, jaxpr, positive, assemble, origin, signature, runs_later)
    program = Program(structure, scalars, tuple(a if _is_key(a) else np.array(a) for a in arrays))
    content = _digest(outline, scalars, arrays) if runs_later else program.digest
    return Trace(program, content, tuple(nested_traces(closed)), narrow_values(jaxpr, arrays))


def _digest(structure: str, scalars: Any, arrays: tuple[Any, ...]) -> str:
    return fingerprint(structure, scalars, *map(describe_array, arrays))


def _blank(blank: Blank) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(blank) if callable(blank) else jax.ShapeDtypeStruct(blank, np.float64)


def _varies(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) or np.ndim(leaf) > 0


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
