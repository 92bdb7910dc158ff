"""What jaxpost does to a jaxpr: taking its numbers out, and describing what is left."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxpost.core.libraries import is_library_file

UNTRACED = "untraced code"
"""Stands in a description for a callback or a derivative rule, which JAX runs later."""

_NO_NAMES = jax.make_jaxpr(lambda: ())().jaxpr.debug_info._replace(
    arg_names=None, result_paths=None
)
_TAKES_LOG = ("log", "lgamma", "pow", "jit", "pjit")
_KEEPS_SIGN = ("add", "mul", "div", "integer_pow", "square", "sqrt", "convert_element_type")
_CHEAP_EXPONENTS = np.arange(-8, 9) / 2


class Lifted(NamedTuple):
    """A jaxpr whose arguments are the `arrays`, then the `scalars`, then those that it had."""

    jaxpr: Any
    arrays: tuple[Any, ...]
    scalars: np.ndarray
    positive: tuple[bool, ...]
    """For each scalar: whether it is positive, and that may help to take a logarithm apart."""


def jaxpr_of(
    inputs: Sequence[Any], outputs: Sequence[Any], equations: Sequence[Any], effects: Any
) -> Any:
    """A jaxpr without constants."""
    return core.Jaxpr([], list(inputs), list(outputs), list(equations), effects, _NO_NAMES)


def lifted(closed: Any) -> Lifted:
    """The traced function with its numbers as arguments, so that others need no compiling.

    A trace cannot tell a captured number from a written one, so both are taken out. Small
    exponents stay, since XLA turns those into products and square roots.
    """
    body, variables, scalars = closed.jaxpr, list[Any](), list[float]()

    def as_variable(equation: Any, position: int) -> Any:
        atom = equation.invars[position]
        if atom.aval.shape or atom.aval.dtype != np.float64 or not isinstance(atom, core.Literal):
            return atom
        if equation.primitive.name == "pow" and position and float(atom.val) in _CHEAP_EXPONENTS:
            return atom
        variables.append(core.Var(atom.aval))
        scalars.append(float(atom.val))
        return variables[-1]

    equations = [
        each.replace(invars=[as_variable(each, k) for k in range(len(each.invars))])
        for each in body.eqns
    ]
    logged = _under_logarithms(equations)
    positive = (v in logged and 0 < x < np.inf for v, x in zip(variables, scalars, strict=True))
    inputs = [*body.constvars, *variables, *body.invars]
    return Lifted(
        jaxpr_of(inputs, body.outvars, equations, body.effects),
        tuple(closed.consts),
        np.array(scalars, np.float64),
        tuple(positive),
    )


def described(program: Any) -> Iterator[str]:
    """Words that are the same for two jaxprs only if those compute the same."""
    body, numbers = getattr(program, "jaxpr", program), dict[Any, int]()

    def atoms(each: Sequence[Any]) -> Iterator[str]:
        for atom in each:
            if isinstance(atom, core.Literal):
                yield describe_array(atom.val)
            else:
                yield f"{numbers.setdefault(atom, len(numbers))}:{_text(atom.aval)}"

    yield from map(describe_array, getattr(program, "consts", ()))
    yield from atoms([*body.constvars, *body.invars])
    for equation in body.eqns:
        yield equation.primitive.name
        yield from atoms([*equation.invars, *equation.outvars])
        for name, parameter in sorted(equation.params.items()):
            yield name
            yield from _of_parameter(parameter, _library_function(equation))
    yield from atoms(body.outvars)


def _of_parameter(value: Any, library_function: str | None) -> Iterator[str]:
    if hasattr(value, "eqns"):
        yield from described(value)
    elif isinstance(value, tuple | list):
        yield f"({len(value)})"
        for item in value:
            yield from _of_parameter(item, library_function)
    elif isinstance(value, np.ndarray):
        yield describe_array(value)
    else:
        is_code = callable(value) and not isinstance(value, type | jax.sharding.Mesh)
        text = repr(value)
        is_opaque = is_code or hasattr(value, "call_wrapped") or " at 0x" in text
        yield (library_function or UNTRACED) if is_opaque else text


def describe_array(value: Any) -> str:
    """Text that is the same only for equal arrays of numbers or of random keys."""
    is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    return f"{array.dtype.str}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"


_text = functools.lru_cache(maxsize=1024)(str)  # printing a type is slow, and few occur


def _library_function(equation: Any) -> str | None:
    """The name of a library's function with a derivative rule, which that name then stands for."""
    program = equation.params.get("call_jaxpr")
    source = program and getattr(program, "jaxpr", program).debug_info
    return source.func_name if source and is_library_file(source.func_filename or "") else None


def _under_logarithms(equations: Sequence[Any]) -> set[Any]:
    """The variables whose sign can decide that of a logarithm's argument."""
    found: set[Any] = set()
    for equation in reversed(equations):
        name = equation.primitive.name
        if name in _TAKES_LOG or (name in _KEEPS_SIGN and equation.outvars[0] in found):
            operands = equation.invars[: 1 if name == "pow" else None]
            found.update(atom for atom in operands if not isinstance(atom, core.Literal))
    return found
