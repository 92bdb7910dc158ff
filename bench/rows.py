"""Every row by name."""

from typing import Any

from bench import commands, draws, gpu, information, posteriors, studies, summaries
from bench.harness import ROWS, measure
from jaxpost.batch.devices import using

MODULES = draws, summaries, information, posteriors, studies, commands
ON_GPU = [name for name, row in ROWS.items() if row.make.__module__ == gpu.__name__]
USUAL = [name for m in MODULES for name, row in ROWS.items() if row.make.__module__ == m.__name__]


def run(device: str, *settings: Any) -> dict[str, Any]:
    """Build a row's input and time it."""
    with using(device):
        return measure(*settings)
