"""Priors and decisions as they are written on a command line. Nothing in them is run as code."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import jaxpost as jp
from jaxpost.core.messages import unknown
from jaxpost.priors.named import NAMES

_KINDS = {name: kind for name, kind in vars(jp.priors).items() if isinstance(kind, type)}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_EVENT = re.compile(r"(?:([^<>=]+)<=?)??\s*([A-Za-z_][\w\[\], ]*?)\s*([<>])=?([^<>=]+)")


def prior_of(text: str, variables: Mapping[str, Any] | None = None) -> Any:
    """A name; an object, as in Beta(2, 8); or those by parameter, as in {mu: flat, sigma: ...}."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        raise ValueError(f"{text!r} is not a prior, such as jeffreys or 'Beta(2, 8)'.") from None
    return _value(
        tree, {**dict(zip(NAMES, NAMES, strict=True)), "inf": np.inf, **(variables or {})}
    )


def priors_of(texts: Sequence[str]) -> dict[str, Any]:
    """Each is a prior, or LABEL=prior."""
    found = {}
    for text in texts:
        named = re.fullmatch(r"([^=({]+)=(.+)", text)
        label, prior = (named[1].strip(), named[2]) if named else (text, text)
        if label in found:
            raise ValueError(f"Two priors are called {label!r}.")
        found[label] = prior_of(prior)
    return found


def decision_of(text: str, level: float, arms: Any = None, *, lift: bool = False) -> jp.Decision:
    """From p>0.2, p<0.2 or 0.1<p<0.3."""
    found = _EVENT.fullmatch(text.strip())
    try:
        if found is None or (found[1] and found[3] == ">"):
            raise ValueError
        start, bound = found[1] and float(found[1]), float(found[4])
    except ValueError:
        raise ValueError(f"A decision reads like 'p>0.2' or '0.1<p<0.3', not {text!r}.") from None
    above, below = (bound, None) if found[3] == ">" else (start, bound)
    return jp.Decision(found[2], above, below, level, arms=arms, lift=lift)  # type: ignore[arg-type]


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name) | ast.Constant(value=str() as name):
            if name not in names:
                raise unknown("prior or variable", name, names)
            return names[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -np.asarray(_value(operand, names), float)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](
                *(np.asarray(_value(n, names), float) for n in (left, right))
            )
        case ast.List(elts=items):
            return [_value(item, names) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {
                ast.unparse(k).strip("'"): _value(v, names)
                for k, v in zip(keys, values, strict=True)
                if k
            }
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            if name not in _KINDS:
                raise unknown("prior", name, _KINDS)
            options = {str(each.arg): _value(each.value, names) for each in keywords}
            return _KINDS[name](*(_value(each, names) for each in args), **options)
    raise ValueError(f"A prior holds numbers, arithmetic and lists, not {ast.unparse(node)!r}.")
