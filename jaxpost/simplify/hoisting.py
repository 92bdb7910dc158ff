"""Splitting a traced function, so that what is the same for every row is computed only once.

XLA would fuse that part into the loop over the rows. For a Student t, whose constant has two
log-gamma functions, the loop then takes many times as long.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxpost.core.jaxprs import jaxpr_of
from jaxpost.core.trees import Tree


class Split(NamedTuple):
    """A function of two arguments as `inner(outer(first), second)`."""

    outer: Callable[[Tree], Tree]
    inner: Callable[[Tree, Tree], Tree]


def hoisted(function: Callable[[Tree, Tree], Tree], first: Tree, second: Tree) -> Split:
    """Split a function for arguments shaped like these, and drop what it does not use."""
    program, results = jax.make_jaxpr(function, return_shape=True)(first, second)
    try:
        return _split(program, len(jax.tree.leaves(first)), jax.tree.structure(results))
    except Exception:  # JAX promises nothing about a jaxpr's insides, and the plain function works
        return Split(lambda first: first, function)


def _split(program: Any, first_count: int, structure: Any) -> Split:
    body = program.jaxpr
    firsts, seconds = body.invars[:first_count], body.invars[first_count:]
    levels = dict.fromkeys(body.constvars, 0) | dict.fromkeys(firsts, 1) | dict.fromkeys(seconds, 2)
    stages: tuple[list[Any], ...] = [], [], []
    for equation in _needed(body):
        level = max((levels[variable] for variable in _variables(equation.invars)), default=0)
        levels |= dict.fromkeys(equation.outvars, level)
        stages[level].append(equation)

    def passed_on(level: int, equations: Sequence[Any]) -> list[Any]:
        operands = [atom for equation in equations for atom in equation.invars]
        used = dict.fromkeys(_variables([*operands, *body.outvars]))
        return [variable for variable in used if levels[variable] == level]

    constants, residuals = passed_on(0, stages[1] + stages[2]), passed_on(1, stages[2])
    before, outer, inner = (
        jaxpr_of(inputs, outputs, equations, body.effects)
        for inputs, outputs, equations in (
            (body.constvars, constants, stages[0]),
            ([*constants, *firsts], residuals, stages[1]),
            ([*constants, *residuals, *seconds], body.outvars, stages[2]),
        )
    )
    values = jax.core.eval_jaxpr(before, [], *program.consts)

    def run(jaxpr: Any, *arguments: Tree) -> list[Any]:
        return jax.core.eval_jaxpr(jaxpr, [], *values, *jax.tree.leaves(arguments))

    return Split(
        lambda first: run(outer, first),
        lambda kept, second: jax.tree.unflatten(structure, run(inner, kept, second)),
    )


def _needed(body: Any) -> list[Any]:
    """The equations that the results depend on, or that have an effect, in order."""
    wanted, equations = set(_variables(body.outvars)), []
    for equation in reversed(body.eqns):
        if equation.effects or not wanted.isdisjoint(equation.outvars):
            wanted.update(_variables(equation.invars))
            equations.append(equation)
    return equations[::-1]


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]
