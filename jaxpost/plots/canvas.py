"""What the pictures share."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

MOST_PANELS = 12
INK, MUTED, ALERT = "#1f4e79", "#8c8c8c", "#c0392b"


def panels(titles: Sequence[Any], height: float = 3.4) -> tuple[Any, list[Any]]:
    """A figure with a panel for each title, three to a row."""
    import matplotlib.pyplot as plt

    if not 0 < len(titles) <= MOST_PANELS:
        raise ValueError(
            f"A picture has 1 to {MOST_PANELS} panels, not {len(titles)}; choose fewer."
        )
    columns = min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    size = 2 + 4.2 * columns, height * rows + 0.4
    figure = plt.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[k]) for k in range(len(titles))]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def strip_below(panel: Any) -> Any:
    """New axes in the lowest third of a panel's place, with the same horizontal scale."""
    upper, lower = panel.get_subplotspec().subgridspec(2, 1, height_ratios=(2, 1))
    panel.set_subplotspec(upper)
    panel.tick_params(labelbottom=False)
    panel.xaxis.offsetText.set_visible(False)
    strip = panel.figure.add_subplot(lower, sharex=panel)
    strip.spines[["top", "right"]].set_visible(False)
    return strip


def text(label: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics or hide from a legend."""
    plain = str(label).replace("$", r"\$")
    return " " + plain if plain.startswith("_") else plain


def row_labels(table: pd.DataFrame) -> list[str]:
    """One text for each row of a table of labels."""
    return [text(", ".join(map(str, row))) for row in table.to_numpy(object)]
