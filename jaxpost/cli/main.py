"""The command's entry point, which turns a mistake into one line and an exit code."""

import sys

import typer

from jaxpost.cli.fit import fit
from jaxpost.cli.prior import prior
from jaxpost.cli.studies import coverage, sweep, tipping
from jaxpost.io.writing import printable

USAGE_ERROR = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (fit, prior, sweep, tipping, coverage):
    app.command()(command)


@app.callback()
def _about() -> None:
    """Jeffreys priors and posteriors for many datasets at once."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command."""
    try:
        app(arguments, prog_name="jaxpost")
    except (ValueError, TypeError, NotImplementedError, MemoryError, OSError) as error:
        typer.echo(f"jaxpost: {printable(' '.join(str(error).split()))}", err=True)
        sys.exit(USAGE_ERROR)
