"""`jaxpost fit`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp
from jaxpost.cli.models import load_model
from jaxpost.cli.options import ModelOption, OutputOption, PriorOption, assignments, check_output
from jaxpost.io.reading import column_names, read_table
from jaxpost.io.writing import emit
from jaxpost.priors.named import DEFAULT
from jaxpost.results.problem import DEFAULT_TOLERANCE
from jaxpost.results.solving import METHODS

Columns = list[str] | None
_LIST = "Repeat it, or separate names by commas."


def fit(
    file: Annotated[Path, typer.Argument(help="A CSV file with a header.")],
    model: ModelOption,
    y: Annotated[list[str], typer.Option(help=f"The outcome's column, or columns. {_LIST}")],
    by: Annotated[Columns, typer.Option(help=f"Columns that label the datasets. {_LIST}")] = None,
    each_row: Annotated[bool, typer.Option("--each-row", help="Fit every row apart.")] = False,
    prior: PriorOption = DEFAULT,
    trials: Annotated[str | None, typer.Option(help="A column or a number.")] = None,
    exposure: Annotated[str | None, typer.Option(help="A column or a number.")] = None,
    successes: Annotated[str | None, typer.Option(help="A column or a number.")] = None,
    event: Annotated[
        str | None, typer.Option(help="A column: 1 for a failure, 0 if censored.")
    ] = None,
    censor_at: Annotated[
        str | None, typer.Option(help="Each unit's cut-off: a column or a number.")
    ] = None,
    x: Annotated[Columns, typer.Option(help=f"Covariate columns. {_LIST}")] = None,
    intercept: Annotated[bool, typer.Option(help="Whether a regression has one.")] = True,
    fixed: Annotated[
        Columns, typer.Option("--set", help="NAME=VALUE binds an input or fixes a parameter.")
    ] = None,
    level: Annotated[float, typer.Option(help="The probability of the intervals.")] = 0.95,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = "auto",
    tol: Annotated[
        float, typer.Option(help="The error allowed, in posterior sds.")
    ] = DEFAULT_TOLERANCE,
    output: OutputOption = None,
) -> None:
    """Summarise the posterior of every dataset in a file.

    Example: jaxpost fit homes.csv --model normal --y log_radon --by county
    """
    check_output(output, file, Path(model.rpartition(":")[0]))
    if by and each_row:
        raise ValueError("Give --by or --each-row, not both.")
    chosen, header = load_model(model), column_names(file)
    outcomes, labels, covariates = (_names(items, header) for items in (y, by, x))
    if len(outcomes) > 1 and not chosen.outcome_ndim:
        raise ValueError(f"{chosen.name} takes one --y column, not {len(outcomes)}.")
    texts = {
        "trials": trials,
        "exposure": exposure,
        "successes": successes,
        "event": event,
        "censor_at": censor_at,
    }
    known: dict[str, Any] = {
        name: _column_or_number(text, header)
        for name, text in (texts | assignments("--set", fixed)).items()
        if text is not None
    }
    numeric = [*outcomes, *covariates, *(v for v in known.values() if isinstance(v, str))]
    known |= {"x": covariates} if covariates else {}
    known |= {} if intercept else {"intercept": False}

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jp.JaxpostWarning)
        posterior = jp.fit(
            chosen,
            read_table(file, numeric, labels),
            y=outcomes if chosen.outcome_ndim else outcomes[0],
            by=jp.each_row if each_row else labels or None,
            prior=prior,
            method=method,
            tol=tol,
            inputs=known,
        )
        summary = posterior.summary(level)
    emit(summary, output)
    typer.echo(repr(posterior), err=True)
    problems = posterior.problems().groupby(["status", "cause", "remedy"], observed=True).size()
    for (status, cause, remedy), count in problems.items():
        typer.echo(f"{count:,} {status}: {cause}. {remedy}", err=True)


def _names(items: Columns, header: list[str]) -> list[str]:
    split = ([item] if item in header else item.split(",") for item in items or ())
    return [name.strip() for names in split for name in names]


def _column_or_number(text: str, header: list[str]) -> str | float:
    try:
        return text if text in header else float(text)
    except ValueError:
        return text
