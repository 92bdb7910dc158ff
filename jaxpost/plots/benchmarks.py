"""Pictures of benchmark runs."""

from typing import Any

import pandas as pd

from jaxpost.plots.canvas import panels, text


def rates(results: pd.DataFrame) -> Any:
    """A panel for each `workload`, with the `rate` against the `size` for each `run`."""
    groups = list(results.groupby("workload", sort=False))
    figure, axes = panels(groups)
    runs, lines = list(results.run.unique()), {}
    for (name, own), panel in zip(groups, axes, strict=True):
        for run, curve in own.sort_values("size").groupby("run"):
            colour = f"C{runs.index(run)}"
            (lines[text(run)],) = panel.plot(curve["size"], curve.rate, "o-", color=colour)
        panel.set(
            title=text(name), xscale="log", yscale="log", xlabel="datasets", ylabel="per second"
        )
    figure.legend(lines.values(), lines, loc="outside upper center", frameon=False)
    return figure
