"""A progress bar, which shows only on a terminal and only for long work."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Step = TypeVar("Step")

_PATIENCE = 1.0  # seconds


def tracked(steps: Sequence[Step], description: str) -> Iterator[Step]:
    """The steps, one by one."""
    start = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - start > _PATIENCE and sys.stderr and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True)
            yield from track(
                steps[done:],
                description,
                len(steps),
                completed=done,
                console=console,
                transient=True,
            )
            return
        yield step
