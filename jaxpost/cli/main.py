"""The command's entry point, which turns a mistake into one line and an exit code.

In a command's docstring, a paragraph that starts with \\b keeps its lines, so it can be pasted.
"""

import gc
import sys
from typing import Annotated

import typer

from jaxpost.batch.chunks import expect_one_call
from jaxpost.cli import bench, exits
from jaxpost.cli.fit import fit
from jaxpost.cli.prior import prior
from jaxpost.cli.studies import coverage, sweep, tipping
from jaxpost.io.terminal import printable
from jaxpost.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # Markup would eat the * [ ] and : of examples, and a narrower page would break words in two.
    rich_markup_mode=None,
    context_settings={"terminal_width": 80},
)
for command in (fit, prior, sweep, tipping, coverage):
    app.command(epilog=exits.HELP)(command)
app.add_typer(bench.app, name="bench", epilog=exits.HELP)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxpost {__version__}")
        raise typer.Exit


VersionOption = Annotated[
    bool,
    typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
]


@app.callback(epilog=exits.HELP)
def _about(version: VersionOption = False) -> None:
    """Jeffreys priors and posteriors for many datasets at once.

    \b
    Example:
      jaxpost fit homes.csv --model normal --y log_radon --by county
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command."""
    try:
        app(arguments, prog_name="jaxpost")
    except (ValueError, TypeError, NotImplementedError, MemoryError, OSError) as error:
        typer.echo(f"jaxpost: {printable(' '.join(str(error).split()))}", err=True)
        sys.exit(exits.MISTAKE)


def as_process() -> None:
    """Run the command in a process that does nothing else."""
    expect_one_call()
    # Importing and tracing make millions of lasting objects, which the collector would go through
    # again and again, and once more at the exit.
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()
