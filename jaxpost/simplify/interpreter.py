"""Running a traced function with the rewrites of `algebra`."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxpost.core.jaxprs import JIT, jax_function_name, jaxpr_of
from jaxpost.core.program import POSITIVE
from jaxpost.simplify import exponentials
from jaxpost.simplify.algebra import RULES, exp
from jaxpost.simplify.forms import Form, Side, side_of
from jaxpost_kernels.arrays import Array

Arrays = Mapping[str, Array]

_REPLACED_FUNCTIONS = ("betaln", "xlogy", "xlog1py")


def simplified(
    function: Callable[[Arrays, Arrays], Array],
    parameters: Arrays,
    row: Arrays,
    logs: Mapping[str, Array] | None = None,
    positive: Container[str] = (),
) -> Form:
    """`function(parameters, row)`, rewritten. Traceable.

    Args:
        function: A function of one point and one row that gives one number.
        parameters: The values of the parameters by name.
        row: The outcome and the inputs by name.
        logs: The logs of any positive parameters, which are then used in their place.
        positive: The names in the row whose values are known to be positive.
    """
    arguments = [
        exp(Form(logs[name], Side.PARAMETERS))
        if logs and name in logs
        else Form(parameters[name], Side.PARAMETERS)
        for name in sorted(parameters)
    ]
    for name in sorted(row):
        form = Form(row[name], Side.ROW)
        arguments.append(form.as_positive() if name in positive else form)
    arguments = [dataclasses.replace(form, key=1 + k) for k, form in enumerate(arguments)]
    program = jax.make_jaxpr(function)(dict(parameters), dict(row))
    try:
        return _run(program, arguments)[0]
    except Exception:  # JAX promises nothing about a jaxpr's insides, and the plain function works
        return Form(function(parameters, row), Side.BOTH)


def _run(program: Any, arguments: Sequence[Form]) -> list[Form]:
    body = program.jaxpr
    inputs = [*map(Form.constant, program.consts), *arguments]
    forms = dict(zip([*body.constvars, *body.invars], inputs, strict=True))

    def read(atom: Any) -> Form:
        return Form.constant(atom.val) if isinstance(atom, core.Literal) else forms[atom]

    for equation in body.eqns:
        operands = list(map(read, equation.invars))
        key = hash((equation.primitive.name, *(operand.key for operand in operands)))
        for variable, form in zip(equation.outvars, _apply(equation, operands), strict=True):
            is_new = not form.key and form.side is not Side.NEITHER
            forms[variable] = dataclasses.replace(form, key=key) if is_new else form
    return list(map(read, body.outvars))


def _apply(equation: Any, operands: list[Form]) -> list[Form]:
    name = jax_function_name(equation)
    if name in _REPLACED_FUNCTIONS and _is_number(equation.outvars[0]):
        # These take whole numbers too, on which JAX's own derivative of `xlogy` fails.
        return [RULES[name](*map(_as_float, operands))]  # type: ignore[list-item]
    name = equation.primitive.name
    if name in RULES and _is_on_numbers(equation):
        exponent = [equation.params["y"]] if name == "integer_pow" else []
        if (form := RULES[name](*operands, *exponent)) is not None:
            return [form]
    if equation.primitive.name in JIT:
        return _run(equation.params["jaxpr"], operands)
    if name == "name" and equation.params["name"] == POSITIVE:
        return [operands[0].as_positive()]
    inputs = {
        atom: form.value
        for atom, form in zip(equation.invars, operands, strict=True)
        if not isinstance(atom, core.Literal)
    }
    alone = jaxpr_of(list(inputs), equation.outvars, [equation], equation.effects)
    values = jax.core.eval_jaxpr(alone, [], *inputs.values())
    is_real = all(getattr(atom.aval, "dtype", None) == np.float64 for atom in equation.outvars)
    scaled = exponentials.of_arrays(name, equation.params, *operands) if is_real else None
    return [Form(value, side_of(*operands), scaled=scaled) for value in values]


def _is_number(atom: Any) -> bool:
    return not atom.aval.shape and atom.aval.dtype == np.float64


def _as_float(form: Form) -> Form:
    is_float = jnp.result_type(form.value) == np.float64
    return form if is_float else Form(jnp.asarray(form.value, np.float64), form.side)


def _is_on_numbers(equation: Any) -> bool:
    """Whether an operation takes and gives single float64 numbers, but for a truth value."""
    name, atoms = equation.primitive.name, [*equation.invars, *equation.outvars]
    if name == "select_n":
        return atoms[0].aval.dtype == np.bool_ and all(map(_is_number, atoms[1:]))
    return all(map(_is_number, equation.invars if name in ("gt", "ge") else atoms))
