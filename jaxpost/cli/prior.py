"""`jaxpost prior`."""

import itertools
import re
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import jaxpost as jp
from jaxpost.cli.models import load_model
from jaxpost.cli.options import (
    MOST_POINTS,
    ModelOption,
    OutputOption,
    PriorOption,
    assignments,
    check_outputs,
    numbers_of,
)
from jaxpost.core.messages import unknown
from jaxpost.core.space import Space, element_names
from jaxpost.data.reading import value_ndim
from jaxpost.io.terminal import emit

_AT = (
    "NAME=VALUES: a list such as 0.5,1,2, or START:STOP:COUNT, or START:STOP:COUNT:log. "
    "Every combination is tabulated; a parameter that is left out gets typical values."
)
_SET = "NAME=VALUES binds an input or fixes a parameter: numbers by row, or columns of --data."


def prior(
    model: ModelOption,
    at: Annotated[list[str] | None, typer.Option(help=_AT)] = None,
    prior: PriorOption = "jeffreys",
    fixed: Annotated[list[str] | None, typer.Option("--set", help=_SET)] = None,
    data: Annotated[Path | None, typer.Option(help="A file with the inputs' columns.")] = None,
    output: OutputOption = None,
) -> None:
    """Tabulate a model's Fisher information and its prior.

    \b
    Example:
      jaxpost prior --model weibull --at shape=0.5,1,2 --at scale=1:100:3:log
    """
    check_outputs(output, None, Path(model.rpartition(":")[0]), *([data] if data else []))
    chosen = load_model(model)
    file = jp.File(data) if data else None
    known = {
        name: _known(chosen, name, text, file) for name, text in assignments("--set", fixed).items()
    }
    bound = jp.prior(chosen, prior, inputs=known)
    space = bound.density.space
    table = _grid(space, assignments("--at", at))
    values = space.unpack(table.to_numpy())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jp.JaxpostWarning)
        information = jp.fisher(chosen, values, inputs=known)
        log_prior = bound.log_prob(values)
    names = information.coordinates
    pairs = itertools.combinations_with_replacement(range(len(names)), 2)
    columns = {f"J[{names[i]},{names[j]}]": information.matrix[:, i, j] for i, j in pairs}
    status = np.where(information.status == jp.Status.OK, bound.status(values), information.status)
    columns |= {"log_prior": log_prior, "error": information.error, "status": status.astype(str)}
    emit(pd.concat([table, pd.DataFrame(columns)], axis=1), output)
    typer.echo(repr(bound), err=True)
    for cause, count in (
        pd.Series(information.cause).value_counts().drop("", errors="ignore").items()
    ):
        typer.echo(f"At {count:,} points: {cause}", err=True)


def _known(model: jp.Model, name: str, text: str, data: jp.File | None) -> Any:
    is_declared = name in model.inputs or name in model.parameters
    is_vector = is_declared and bool(value_ndim(model, name))
    items = [item.strip() for item in text.split(",")]
    if data is None or re.match(r"[+-]?\.?\d+(\W|e|$)", items[0]):
        values = numbers_of(name, text)
        return values[:, None] if is_vector and name in model.inputs else values
    columns = data.read(items)
    rows = np.column_stack([columns[item] for item in items])
    return rows if is_vector or len(items) > 1 else rows[:, 0]


def _grid(space: Space, given: dict[str, str]) -> pd.DataFrame:
    """Every combination of the values, with a column per element of each parameter."""
    elements = {name: element_names(name, domain.shape) for name, domain in space.items}
    known = [element for names in elements.values() for element in names]
    for name in given:
        if name not in known:
            raise unknown("free parameter", name, known)
    factors = []
    for name, domain in space.items:
        named = [element for element in elements[name] if element in given]
        if len(named) == len(elements[name]):
            factors += [numbers_of(element, given[element])[:, None] for element in named]
        elif named or domain.discrete:
            raise ValueError(f"Give --at for each of {', '.join(elements[name])}.")
        else:
            own = Space(((name, domain),))
            steps = [0.0] if domain.shape or len(space.items) > 3 else np.log([0.5, 1, 2])
            factors.append(own.constrain(np.outer(steps, np.ones(own.size))).round(12))
    sizes = [len(factor) for factor in factors]
    if np.prod(sizes, dtype=float) > MOST_POINTS:
        raise ValueError(f"The grid has more than the {MOST_POINTS:,} points allowed.")
    chosen = np.unravel_index(np.arange(np.prod(sizes)), sizes)
    rows = np.hstack([factor[index] for factor, index in zip(factors, chosen, strict=True)])
    return pd.DataFrame(rows, columns=known)
