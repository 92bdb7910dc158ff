"""Calling a user's function with the values that it names."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxpost.core.messages import unknown
from jaxpost.core.mistakes import in_users_terms


def call_by_name(function: Callable[..., Any], values: Mapping[str, Any], *first: Any) -> Any:
    """Call `function` with the positional arguments, then those of `values` that it asks for."""
    check_arguments(function, values, len(first))
    arguments = _named_arguments(function, len(first))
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
