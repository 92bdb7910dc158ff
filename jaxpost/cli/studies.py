"""`jaxpost sweep`, `jaxpost tipping` and `jaxpost coverage`."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp
from jaxpost.cli.data import Data, with_data_options
from jaxpost.cli.expressions import decision_of, prior_of, priors_of
from jaxpost.cli.fit import report
from jaxpost.cli.models import load_model
from jaxpost.cli.options import (
    CheckpointOption,
    DeviceOption,
    LevelOption,
    MethodOption,
    ModelOption,
    OutputOption,
    PlotOption,
    ToleranceOption,
    assignments,
    check_outputs,
    numbers_of,
)
from jaxpost.io.terminal import emit, printable
from jaxpost.io.writing import save_picture
from jaxpost.priors.named import DEFAULT
from jaxpost.results.problem import DEFAULT_TOLERANCE
from jaxpost.studies.repeated import DEFAULT_REPS

_DECISION = "The event that a go needs, as in 'p>0.2' or '0.1<p<0.3'."
Priors = Annotated[
    list[str],
    typer.Option(help="A name, 'Beta(2,8)', 'Beta([1,2],8)' or LABEL=any of those. Repeat it."),
]
OptionalDecision = Annotated[str | None, typer.Option(help=_DECISION)]
Threshold = Annotated[float, typer.Option(help="The probability above which the decision is go.")]
ArmsOption = Annotated[
    str | None, typer.Option(help="A,B: labels in the last --by column. The decision is on B - A.")
]
Lift = Annotated[bool, typer.Option("--lift", help="With --arms, decide on B / A - 1.")]


@with_data_options
def sweep(
    data: Data,
    prior: Priors,
    rank: Annotated[bool, typer.Option("--rank", help="Rank the datasets by their shift.")] = False,
    decision: OptionalDecision = None,
    threshold: Threshold = 0.975,
    arms: ArmsOption = None,
    lift: Lift = False,
    level: LevelOption = 0.95,
    checkpoint: CheckpointOption = None,
) -> None:
    """Fit every dataset under every prior. With --rank or --decision, rank the datasets instead.

    \b
    Example:
      jaxpost sweep trials.csv --model binomial --y wins --trials visits \\
        --by site --prior jeffreys --prior 'sceptic=Beta(2,8)' --decision 'p>0.2'
    """
    rule = decision_of(decision, threshold, _pair(arms), lift=lift) if decision else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jp.JaxpostWarning)
        found = jp.sweep(priors=priors_of(prior), checkpoint=checkpoint, **data.arguments())
        emit(found.ranking(rule) if rank or rule else found.summary_pieces(level), data.output)
    report(found)
    if data.plot:
        save_picture(found.plot(), data.plot)


@with_data_options
def tipping(
    data: Data,
    prior: Annotated[
        str, typer.Option(help="In terms of the variable, as in 'Beta(0.2*m,0.8*m)'.")
    ],
    over: Annotated[str, typer.Option(help="The variable and its range, as in m=0.5:500.")],
    decision: Annotated[str, typer.Option(help=_DECISION)],
    threshold: Threshold = 0.975,
    arms: ArmsOption = None,
    lift: Lift = False,
    checkpoint: CheckpointOption = None,
) -> None:
    """Find each value of a hyperparameter at which a decision flips.

    \b
    Example:
      jaxpost tipping trials.csv --model binomial --y wins --trials visits \\
        --by site --decision 'p>0.2' --prior 'Beta(0.2*m,0.8*m)' --over m=0.5:500
    """
    ((name, span),) = assignments("--over", [over]).items()
    ends: Any = numbers_of(name, span.replace(":", ","))
    with _notes():
        flips = jp.tipping_points(
            decision=decision_of(decision, threshold, _pair(arms), lift=lift),
            prior=lambda value: prior_of(prior, {name: value}),
            over=ends,
            checkpoint=checkpoint,
            **data.arguments(),
        )
    emit(flips, data.output)
    if data.plot:
        save_picture(jp.plots.curves(flips, name), data.plot)


def coverage(
    model: ModelOption,
    truth: Annotated[list[str], typer.Option(help="NAME=1,2,3 or NAME=START:STOP:COUNT[:log].")],
    n: Annotated[str, typer.Option(help="The observations in a dataset, as in 5,30.")] = "1",
    prior: Priors = [DEFAULT],  # noqa: B006
    trials: Annotated[str | None, typer.Option(help="A number.")] = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option("--set", help="NAME=VALUE binds an input or fixes a parameter."),
    ] = None,
    decision: Annotated[
        str | None, typer.Option(help=f"{_DECISION} Gives the probability of go.")
    ] = None,
    threshold: Threshold = 0.975,
    level: LevelOption = 0.95,
    reps: Annotated[
        int, typer.Option(help="The datasets to simulate for each row.")
    ] = DEFAULT_REPS,
    seed: int = 0,
    method: MethodOption = "auto",
    tol: ToleranceOption = DEFAULT_TOLERANCE,
    device: DeviceOption = None,
    checkpoint: CheckpointOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
) -> None:
    """Find how often intervals hold the truth, or a decision is go.

    \b
    Example:
      jaxpost coverage --model binomial --trials 20 --truth p=0.01:0.99:99 \\
        --prior jeffreys --prior flat --plot coverage.png
    """
    check_outputs(output, plot, Path(model.rpartition(":")[0]))
    texts = assignments("--set", fixed) | ({"trials": trials} if trials else {})
    study: dict[str, Any] = {
        "truth": {
            name: numbers_of(name, text) for name, text in assignments("--truth", truth).items()
        },
        "n": [int(size) if size.is_integer() else size for size in numbers_of("--n", n)],
        "priors": priors_of(prior),
        "inputs": {name: numbers_of(name, text) for name, text in texts.items()},
        "reps": reps,
        "seed": seed,
        "method": method,
        "tol": tol,
        "device": device,
        "checkpoint": checkpoint,
    }
    with _notes():
        if decision:
            table = jp.operating_characteristics(
                load_model(model), decision=decision_of(decision, threshold), **study
            )
        else:
            table = jp.coverage(load_model(model), level=level, **study)
    emit(table, output)
    if plot:
        save_picture(jp.plots.coverage(table), plot)


def _pair(arms: str | None) -> tuple[str, ...] | None:
    return tuple(arm.strip() for arm in arms.split(",")) if arms else None


@contextlib.contextmanager
def _notes() -> Iterator[None]:
    """Warnings as plain lines on standard error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jp.JaxpostWarning)
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):
        typer.echo(printable(message), err=True)
