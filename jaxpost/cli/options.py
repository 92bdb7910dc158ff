"""The options that commands share."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from jaxpost.cli.models import BUILT_IN
from jaxpost.io.writing import check_not_an_input, check_table_path
from jaxpost.priors.named import NAMES
from jaxpost.results.solving import METHODS

MOST_POINTS = 10**7
_PICTURES = (".png", ".svg", ".pdf")

# These lines are made here and kept by \b, since the help would break a name at its hyphen.
_MODELS = textwrap.fill(
    f"FILE.py:NAME, or one of {', '.join(BUILT_IN)}.", width=46, break_on_hyphens=False
)

ModelOption = Annotated[str, typer.Option(help=f"\b\n{_MODELS}")]
PriorOption = Annotated[str, typer.Option(help=f"One of {', '.join(NAMES)}.")]
PriorExpression = Annotated[
    str, typer.Option(help=f"One of {', '.join(NAMES)}; or such as 'Beta(2,8)'.")
]
LevelOption = Annotated[float, typer.Option(help="The probability of the intervals.")]
MethodOption = Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")]
ToleranceOption = Annotated[float, typer.Option(help="The error allowed, in posterior sds.")]
PlotOption = Annotated[Path | None, typer.Option(help="Draw a picture to this PNG, SVG or PDF.")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write a .csv, .tsv or .parquet file.")
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, gpu, gpu:1, or all of the default kind.")
]
CheckpointOption = Annotated[
    Path | None, typer.Option(help="A folder from which a killed run resumes.")
]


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
    if table:
        check_table_path(table, sources)
    if picture:
        check_not_an_input(picture, sources)
    if picture and picture.suffix.lower() not in _PICTURES:
        raise ValueError(f"The picture {picture} must end in one of {', '.join(_PICTURES)}.")
