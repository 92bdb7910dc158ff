"""`jaxpost fit`."""

import warnings

import typer

import jaxpost as jp
from jaxpost.cli.data import Data, with_data_options
from jaxpost.cli.expressions import prior_of
from jaxpost.cli.options import LevelOption, PriorExpression
from jaxpost.io.terminal import emit, printable
from jaxpost.io.writing import save_picture
from jaxpost.priors.named import DEFAULT


@with_data_options
def fit(data: Data, prior: PriorExpression = DEFAULT, level: LevelOption = 0.95) -> None:
    """Summarise the posterior of every dataset in a file.

    \b
    Example:
      jaxpost fit homes.csv --model normal --y log_radon --by county
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jp.JaxpostWarning)
        posterior = jp.fit(prior=prior_of(prior), **data.arguments())
        emit(posterior.summary_pieces(level), data.output)
    report(posterior)
    if data.plot:
        save_picture(posterior.plot(), data.plot)


def report(posterior: jp.Posterior) -> None:
    """What was fitted, and each kind of problem, on standard error."""
    typer.echo("\n".join(map(printable, repr(posterior).splitlines())), err=True)
    problems = posterior.problems().groupby(["status", "cause", "remedy"], observed=True).size()
    for (status, cause, remedy), count in problems.items():
        typer.echo(f"{count:,} {status}: {cause}. {remedy}", err=True)
