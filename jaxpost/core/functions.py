"""Calling a user's function with the values that it names."""

import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxpost.core.messages import unknown
from jaxpost.core.mistakes import in_users_terms

_DEEPEST_HELPER = 3


def call_by_name(function: Callable[..., Any], values: Mapping[str, Any], *first: Any) -> Any:
    """Call `function` with the positional arguments, then those of `values` that it asks for."""
    arguments, function = _named_arguments(function, len(first)), _with_fresh_arrays(function)
    if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        values = {a.name: values[a.name] for a in arguments if a.name in values}
    try:
        return function(*first, **values)
    except Exception as error:
        raise in_users_terms(error, function) from None


def check_arguments(function: Callable[..., Any], known: Iterable[str], skip: int = 0) -> None:
    """Raise if `function` requires an argument, after the first `skip`, that is not known."""
    names = list(known)
    for argument in _named_arguments(function, skip):
        optional = argument.default is not argument.empty or argument.kind is argument.VAR_KEYWORD
        if argument.name not in names and not optional:
            raise unknown("parameter or input", argument.name, names)


def _named_arguments(function: Callable[..., Any], skip: int) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[skip:]


def _with_fresh_arrays(value: Any, depth: int = 0) -> Any:
    """A function that sees new views of the NumPy arrays that it, or its helpers, capture.

    JAX remembers an array's conversion by identity. Once a live float32 `jit` has captured an
    array, it would come back as float32 here too, with no warning.
    """
    if isinstance(value, np.ndarray):
        return value.view()
    if not isinstance(value, types.FunctionType) or depth > _DEEPEST_HELPER:
        return value

    def fresh(captured: Any) -> Any:
        foreign = (
            isinstance(captured, types.FunctionType) and captured.__module__ != value.__module__
        )
        return captured if foreign else _with_fresh_arrays(captured, depth + 1)

    def fresh_cell(cell: types.CellType) -> types.CellType:
        view = fresh(cell.cell_contents)
        return cell if view is cell.cell_contents else types.CellType(view)

    used = global_names(value.__code__) & value.__globals__.keys()
    views = {name: fresh(value.__globals__[name]) for name in used}
    views = {name: view for name, view in views.items() if view is not value.__globals__[name]}
    namespace = value.__globals__ | views if views else value.__globals__
    cells = tuple(map(fresh_cell, value.__closure__ or ()))
    defaults = tuple(map(fresh, value.__defaults__ or ()))
    copy = types.FunctionType(value.__code__, namespace, value.__name__, defaults, cells)
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy


def global_names(code: types.CodeType) -> set[str]:
    """The names that code may look up in its module, in nested functions too."""
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*map(global_names, nested))
