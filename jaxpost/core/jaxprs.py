"""What jaxpost does to a jaxpr: taking its numbers out, and describing what is left."""

import functools
import hashlib
import os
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
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
JIT = ("jit", "pjit")
_TAKES_LOG = ("log", "pow", "custom_jvp_call", *JIT)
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


def lifted(closed: Any, outcomes: int = 0) -> Lifted:
    """The traced function with its numbers as arguments, so that others need no compiling.

    A trace cannot tell a captured number from a written one, so both are taken out. Small
    exponents stay, since XLA turns those into products and square roots. So does a 0 beside one of
    the last arguments, the `outcomes`: `jax.scipy.stats` subtracts a `loc` of 0 from every outcome,
    which must not hide its sign.
    """
    (body, arrays), variables, scalars = _without_users_jit(closed), list[Any](), list[float]()

    def as_variable(equation: Any, position: int) -> Any:
        atom = equation.invars[position]
        if atom.aval.shape or atom.aval.dtype != np.float64 or not isinstance(atom, core.Literal):
            return atom
        if equation.primitive.name == "pow" and position and float(atom.val) in _CHEAP_EXPONENTS:
            return atom
        if atom.val == 0 and any(
            equation.invars[0] is each for each in body.invars[::-1][:outcomes]
        ):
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
    inputs = [*arrays, *variables, *body.invars]
    return Lifted(
        jaxpr_of(inputs, body.outvars, equations, body.effects),
        tuple(arrays.values()),
        np.array(scalars, np.float64),
        tuple(positive),
    )


def nested_traces(program: Any) -> Iterator[Any]:
    """The jaxprs within one that may hold the user's code, and that JAX may have had in a cache.

    Those are all but the bodies of JAX's own functions, such as `jnp.where`.
    """
    for equation in program.eqns:
        for inner in core.jaxprs_in_params(equation.params):
            if jax_function_name(equation) is not None:
                yield from nested_traces(inner)
            else:
                yield inner


def jax_function_name(equation: Any) -> str | None:
    """The name of the function that an equation calls, if that is one of JAX's own."""
    if equation.primitive.name not in (*JIT, "custom_jvp_call"):
        return None
    source = next(iter(core.jaxprs_in_params(equation.params))).debug_info
    is_own = (source.func_filename or "").startswith(_JAX_FOLDER)
    return source.func_name.lstrip("_") if is_own else None


def narrow_values(body: Any, arrays: Sequence[Any]) -> int:
    """How many of the numbers in a jaxpr and its arrays have only 32 bits."""
    operands = (atom for equation in body.eqns for atom in equation.invars)
    literals: list[Any] = [atom for atom in operands if isinstance(atom, core.Literal)]
    scalars = sum(literal.aval.dtype == np.float32 for literal in literals)
    return scalars + sum(array.size for array in arrays if array.dtype in (np.float32, np.int32))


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


def _without_users_jit(closed: Any) -> tuple[Any, dict[Any, Any]]:
    """The jaxpr with the user's jitted helpers written out in it, and its arrays by variable."""
    equations, arrays = list[Any](), dict[Any, Any]()

    def write_out(program: Any, operands: Sequence[Any]) -> list[Any]:
        # A helper may be called twice, so each call gets variables of its own.
        body, constants = program.jaxpr, [core.Var(v.aval) for v in program.jaxpr.constvars]
        arrays.update(zip(constants, program.consts, strict=True))
        names = dict(zip([*body.constvars, *body.invars], [*constants, *operands], strict=True))

        def renamed(atoms: Sequence[Any]) -> list[Any]:
            return [atom if isinstance(atom, core.Literal) else names[atom] for atom in atoms]

        for equation in body.eqns:
            if _is_users_jit(equation):
                results = write_out(equation.params["jaxpr"], renamed(equation.invars))
            else:
                results = [core.Var(variable.aval) for variable in equation.outvars]
                equations.append(equation.replace(invars=renamed(equation.invars), outvars=results))
            names.update(zip(equation.outvars, results, strict=True))
        return renamed(body.outvars)

    body = closed.jaxpr
    if not any(map(_is_users_jit, body.eqns)):
        return body, dict(zip(body.constvars, closed.consts, strict=True))
    outputs = write_out(closed, body.invars)
    return jaxpr_of(body.invars, outputs, equations, body.effects), arrays


def _is_users_jit(equation: Any) -> bool:
    if equation.primitive.name not in JIT:
        return False
    program = equation.params["jaxpr"]
    return bool(program.consts) or not is_library_file(program.jaxpr.debug_info.func_filename or "")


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
