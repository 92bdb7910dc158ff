"""The options that commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from jaxpost.cli.models import BUILT_IN
from jaxpost.priors.named import NAMES

ModelOption = Annotated[str, typer.Option(help=f"FILE.py:NAME, or one of {', '.join(BUILT_IN)}.")]
PriorOption = Annotated[str, typer.Option(help=f"One of {', '.join(NAMES)}.")]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", help="Write CSV here.")]


def assignments(option: str, items: Iterable[str] | None) -> dict[str, str]:
    """NAME=VALUE pairs as a dict."""
    pairs: dict[str, str] = {}
    for item in items or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value) or name in pairs:
            raise ValueError(f"{option} takes NAME=VALUE, once for each name, not {item!r}.")
        pairs[name] = value
    return pairs


def check_output(output: Path | None, *sources: Path) -> None:
    """Refuse, before any work, an output that cannot be written or that is an input."""
    if output is None:
        return
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise ValueError(f"The output {output} must be a file in a folder that exists.")
    if output.exists() and any(s.exists() and output.samefile(s) for s in sources):
        raise ValueError(f"The output {output} is an input; choose another name.")
    if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".tsv"):
        raise ValueError(f"The output is CSV, so it should not end in {output.suffix}.")
