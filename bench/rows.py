"""Every workload by name."""

import numpy as np

from bench import draws, information, posteriors, studies, summaries
from bench.harness import measure

ROWS = {
    build.__name__.replace("_", "-"): build
    for module in (draws, summaries, information, posteriors, studies)
    for build in module.WORKLOADS
}


def run(row: str, seed: int, repeats: int) -> dict[str, float]:
    """Build a row's input and time it."""
    return measure(ROWS[row](np.random.default_rng(seed)), repeats)
