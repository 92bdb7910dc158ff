"""`jaxpost bench` and `jaxpost bench compare`."""

import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from jaxpost.batch.draws import whole_number
from jaxpost.batch.memory import check_room
from jaxpost.cli import exits
from jaxpost.cli.options import OutputOption, check_outputs, numbers_of
from jaxpost.core.messages import unknown
from jaxpost.io.terminal import emit, printable
from jaxpost.io.writing import check_not_an_input, save_picture

_QUICK = ("draws", "quantiles", "table", "fisher", "custom", "logistic", "sweep")
_QUICK_DIVISOR = 2
_FULL_FACTORS = (0, 0.01, 0.1, 1, 10)

Names = Annotated[list[str] | None, typer.Option(help="Repeat it, or use commas. By default, all.")]

app = typer.Typer()


@app.callback(invoke_without_command=True)
def bench(
    context: typer.Context,
    quick: Annotated[bool, typer.Option("--quick", help="One size each, within a minute.")] = False,
    workload: Names = None,
    size: Annotated[str | None, typer.Option(help="Numbers of datasets, as in 1,1e3,1e6.")] = None,
    dtype: Names = None,
    device: Names = None,
    repeats: Annotated[int | None, typer.Option(help="Steady turns: 7, or 3 if quick.")] = None,
    seed: int = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The JSON file; else bench-TIME.json.")
    ] = None,
) -> None:
    """Time the standard workloads on each device, and check the answers.

    \b
    Example:
      jaxpost bench --quick -o laptop.json
    """
    if context.invoked_subcommand:
        return
    from jaxpost.benchmark import reports, running

    output = output or Path(time.strftime("bench-%Y%m%d-%H%M%S.json"))
    check_not_an_input(output, ())
    cases = _cases(_split(workload), size, _split(dtype), quick=quick)
    turns = whole_number("--repeats", (3 if quick else 7) if repeats is None else repeats, 1, 10**4)
    reported = 0
    for record in running.record(cases, _split(device), turns, seed, apart=not quick):
        reports.save(record, output)  # so that a run which is cut short keeps what it has
        for row in record["results"][reported:]:
            typer.echo(reports.headline(row), err=True)
        reported = len(record["results"])
    emit(reports.overview(record), None)
    for name, found in record["devices"].items():
        flops = ", ".join(f"{n / 1e9:,.0f} GFLOP/s in {d}" for d, n in found["flops_per_s"].items())
        typer.echo(
            f"{name} ({found['kind']}): {found['bytes_per_s'] / 1e9:,.0f} GB/s, {flops}", err=True
        )
    typer.echo(printable(f"Saved {output}"), err=True)
    if not all(row["passed"] for row in record["results"]):
        typer.echo("Some answers were wrong, so their times mean nothing.", err=True)
        raise typer.Exit(exits.WRONG_ANSWERS)


@app.command(epilog=exits.HELP)
def compare(
    a: Path,
    b: Path,
    plot: Annotated[Path | None, typer.Option(help="A PNG, SVG or PDF; else A-vs-B.png.")] = None,
    output: OutputOption = None,
) -> None:
    """Compare two runs in a table and a plot.

    \b
    Example:
      jaxpost bench compare laptop.json server.json --plot rates.png
    """
    from jaxpost.benchmark import reports
    from jaxpost.plots.benchmarks import rates

    plot = plot or Path(f"{a.stem}-vs-{b.stem}.png")
    check_outputs(output, plot, a, b)
    runs = [reports.load(path) for path in (a, b)]
    emit(reports.comparison(*runs), output)
    both = pd.concat(
        own.assign(
            run=f"{letter}, {path.name}: " + own.kind + " (" + own.device + "), " + own["dtype"]
        )
        for letter, path, own in zip("AB", (a, b), runs, strict=True)
    )
    if both.passed.any():
        save_picture(rates(both[both.passed]), plot)
        typer.echo(printable(f"Saved {plot}"), err=True)


def _split(items: list[str] | None) -> list[str]:
    return [name.strip() for item in items or () for name in item.split(",")]


def _cases(names: list[str], sizes: str | None, dtypes: list[str], *, quick: bool) -> list[Any]:
    from jaxpost.benchmark.running import Case
    from jaxpost.benchmark.workloads import WORKLOADS

    cases = []
    for name in names or (_QUICK if quick else WORKLOADS):
        if name not in WORKLOADS:
            raise unknown("workload", name, WORKLOADS)
        workload = WORKLOADS[name]
        usual = workload.standard_size * np.array([1 / _QUICK_DIVISOR] if quick else _FULL_FACTORS)
        for count in usual.clip(1) if sizes is None else numbers_of("--size", sizes).round():
            if not 1 <= count < 2**32:
                raise ValueError(f"--size counts datasets, from 1 to 4e9, not {count:g}.")
            check_room((int(count), workload.bytes_per_dataset), np.uint8)
            cases += [Case(name, int(count), d) for d in workload.dtypes if d in (dtypes or [d])]
    if not cases:
        raise ValueError("--dtype is float64; or float32, for the workloads that are draws.")
    return cases
