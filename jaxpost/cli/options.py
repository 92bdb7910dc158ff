"""The options that commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from jaxpost.cli.models import BUILT_IN
from jaxpost.priors.named import NAMES
from jaxpost.results.solving import METHODS

MOST_POINTS = 10**7
_PICTURES = (".png", ".svg", ".pdf")

ModelOption = Annotated[str, typer.Option(help=f"FILE.py:NAME, or one of {', '.join(BUILT_IN)}.")]
PriorOption = Annotated[str, typer.Option(help=f"One of {', '.join(NAMES)}.")]
PriorExpression = Annotated[
    str, typer.Option(help=f"One of {', '.join(NAMES)}; or such as 'Beta(2,8)'.")
]
LevelOption = Annotated[float, typer.Option(help="The probability of the intervals.")]
MethodOption = Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")]
ToleranceOption = Annotated[float, typer.Option(help="The error allowed, in posterior sds.")]
PlotOption = Annotated[Path | None, typer.Option(help="Draw a picture to this PNG, SVG or PDF.")]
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


def numbers_of(name: str, text: str) -> np.ndarray:
    """From a list, or from START:STOP:COUNT[:log]."""
    try:
        if ":" not in text:
            return np.array([float(item) for item in text.split(",")])
        start, stop, count, *scale = text.split(":")
        if scale in ([], ["log"]) and 0 < int(count) <= MOST_POINTS:
            ends = float(start), float(stop)
            return np.geomspace(*ends, int(count)) if scale else np.linspace(*ends, int(count))
    except ValueError:
        pass
    raise ValueError(f"{name}={text} is neither a list of numbers nor START:STOP:COUNT[:log].")


def check_outputs(table: Path | None, picture: Path | None, *sources: Path) -> None:
    """Refuse, before any work, an output that cannot be written or that is an input."""
    for output in filter(None, (table, picture)):
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise ValueError(f"The output {output} must be a file in a folder that exists.")
        if output.exists() and any(s.exists() and output.samefile(s) for s in sources):
            raise ValueError(f"The output {output} is an input; choose another name.")
    if table and table.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".tsv", *_PICTURES):
        raise ValueError(f"The output is CSV, so it should not end in {table.suffix}.")
    if picture and picture.suffix.lower() not in _PICTURES:
        raise ValueError(f"The picture {picture} must end in one of {', '.join(_PICTURES)}.")
