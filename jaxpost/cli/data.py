"""The options with which a command reads its datasets from a file."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp
from jaxpost.cli.models import load_model
from jaxpost.cli.options import (
    DeviceOption,
    MethodOption,
    ModelOption,
    OutputOption,
    PlotOption,
    ToleranceOption,
    assignments,
    check_outputs,
)
from jaxpost.results.problem import DEFAULT_TOLERANCE

Columns = list[str] | None
ColumnOrNumber = Annotated[str | None, typer.Option(help="A column or a number.")]
_INPUTS = ("trials", "exposure", "successes", "n", "sd", "event", "censor_at")
_LIST = "Repeat it, or separate names by commas."


@dataclasses.dataclass(frozen=True)
class Data:
    """Each field is an option."""

    file: Annotated[
        Path, typer.Argument(help="A CSV, TSV, Excel or Parquet file; - is standard input.")
    ]
    model: ModelOption
    y: Annotated[Columns, typer.Option(help=f"The outcome's column, or columns. {_LIST}")] = None
    formula: Annotated[str | None, typer.Option(help="In place of --y and --x: 'y~a+C(b)'.")] = None
    by: Annotated[Columns, typer.Option(help=f"Columns that label the datasets. {_LIST}")] = None
    each_row: Annotated[bool, typer.Option("--each-row", help="Fit every row apart.")] = False
    trials: ColumnOrNumber = None
    exposure: ColumnOrNumber = None
    successes: ColumnOrNumber = None
    n: Annotated[str | None, typer.Option(help="With --sd, makes each y the mean of n values.")] = (
        None
    )
    sd: ColumnOrNumber = None
    event: Annotated[str | None, typer.Option(help="A column: 1 if failed, 0 if censored.")] = None
    censor_at: ColumnOrNumber = None
    x: Annotated[Columns, typer.Option(help=f"Covariate columns. {_LIST}")] = None
    intercept: Annotated[bool, typer.Option(help="Whether a regression has one.")] = True
    fixed: Annotated[
        Columns, typer.Option("--set", help="NAME=VALUE binds an input or fixes a parameter.")
    ] = None
    method: MethodOption = "auto"
    tol: ToleranceOption = DEFAULT_TOLERANCE
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None
    encoding: Annotated[str, typer.Option(help="Of a text file, such as cp1252.")] = "UTF-8"
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, if no number tells.")] = (
        None
    )
    delimiter: Annotated[str | None, typer.Option(help="If the header does not tell.")] = None
    device: DeviceOption = None
    output: OutputOption = None
    plot: PlotOption = None

    def arguments(self) -> dict[str, Any]:
        """The keywords of `fit`, and of the studies that take the same, all but the prior."""
        check_outputs(
            self.output, self.plot, jp.File(self.file).location, Path(self.model.rpartition(":")[0])
        )
        if self.by and self.each_row:
            raise ValueError("Give --by or --each-row, not both.")
        if bool(self.y) == bool(self.formula):
            raise ValueError("Say what the outcome is, with either --y or --formula.")
        options = {n: getattr(self, n) for n in ("sheet", "encoding", "decimal", "delimiter")}
        model, file = load_model(self.model), jp.File(self.file, **options)
        outcomes, labels, covariates = (_names(items, file) for items in (self.y, self.by, self.x))
        if len(outcomes) > 1 and not model.outcome_ndim:
            raise ValueError(f"{model.name} takes one --y column, not {len(outcomes)}.")
        texts = {name: getattr(self, name) for name in _INPUTS} | assignments("--set", self.fixed)
        known: dict[str, Any] = {
            name: _column_or_number(text, file, outcomes)
            for name, text in texts.items()
            if text is not None
        }
        known |= {"x": covariates} if covariates else {}
        known |= {} if self.intercept else {"intercept": False}
        return {
            "model": model,
            "data": file,
            "y": outcomes if model.outcome_ndim else next(iter(outcomes), None),
            "formula": self.formula,
            "by": jp.each_row if self.each_row else labels or None,
            "method": self.method,
            "tol": self.tol,
            "device": self.device,
            "inputs": known,
        }


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with the fields of `Data` as options in place of its first argument."""
    shared = inspect.signature(Data).parameters
    own = list(inspect.signature(command).parameters.values())[1:]
    every = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared.values(), *own)]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(Data(**{name: options.pop(name) for name in shared}), **options)

    run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in every}
    return run


def _names(items: Columns, file: jp.File) -> list[str]:
    split = (
        [item] if "," not in item or file.has([item]) else item.split(",") for item in items or ()
    )
    return [name.strip() for names in split for name in names]


def _column_or_number(text: str, file: jp.File, outcomes: list[str]) -> str | float:
    try:
        number = float(text)
    except ValueError:
        return text
    return text if outcomes and file.has([*outcomes, text]) else number
