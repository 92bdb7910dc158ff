"""Pictures of posteriors."""

from typing import Any

import numpy as np
import pandas as pd

from jaxpost.plots.canvas import ALERT, INK, MUTED, panels, row_labels, strip_below, text

_MOST_NAMED = 40
_WIDE_RANGE = 200.0
_POSTERIOR = {"color": INK, "marker": "o"}
_RELATIVE = {
    "likelihood": {"color": ALERT, "ls": "--", "marker": "x"},
    "prior": {"color": MUTED, "marker": "."},
}


def densities(curves: pd.DataFrame) -> Any:
    """For each `parameter`, its `posterior` against `x`; and below, its `likelihood` and `prior`.

    Those two are known only up to a constant, so they get an axis of their own, on which the
    highest point drawn of each is 1. A column `discrete` marks probabilities in place of a density,
    and `status` a posterior that is flagged.
    """
    groups = list(curves.groupby("parameter", sort=False))
    relative = [column for column in _RELATIVE if curves[column].notna().any()]
    figure, axes = panels(groups, height=4.4 if relative else 3.4)
    held = " (slice)" if len(groups) > 1 else ""
    legend = {}
    for (name, own), panel in zip(groups, axes, strict=True):
        discrete = "discrete" in own and own.discrete.all()
        joins = {"ls": ""} if discrete else {"marker": ""}
        (legend["posterior"],) = panel.plot(own.x, own.posterior, **_POSTERIOR | joins)
        if discrete:
            panel.vlines(own.x, 0, own.posterior, color=INK, alpha=0.4)
        else:
            panel.fill_between(own.x, own.posterior, color=INK, alpha=0.25)
        panel.set(ylim=(0, None), ylabel="probability" if discrete else "density")
        if "status" in own and (status := own.status.iloc[0]) != "OK":
            panel.set_title(status, color=ALERT)
        lowest = strip_below(panel) if relative else panel
        lowest.set_xlabel(text(name))
        for column in relative:
            (legend[column + held],) = lowest.plot(
                own.x, own[column] / own[column].max(), **_RELATIVE[column] | joins
            )
            lowest.set(ylim=(0, 1.1), yticks=(0, 1), ylabel="relative\nheight")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    return figure


def forest(summary: pd.DataFrame) -> Any:
    """Medians and intervals from `Posterior.summary()`.

    Up to 40 rows are named. More are sorted by their medians and drawn against their rank.
    """
    labels = list(summary.columns[: list(summary).index("parameter")])
    if labels[:1] == ["prior"] and len(labels) > 1:  # a dataset's priors side by side
        labels = [*labels[1:], "prior"]
        summary = summary.sort_values(labels, kind="stable")
    groups = list(summary.groupby("parameter", observed=True, sort=False))
    count = len(groups[0][1])
    named = count <= _MOST_NAMED
    figure, axes = panels(groups, height=1.2 + 0.2 * count if named else 4.5)
    for (name, own), panel in zip(groups, axes, strict=True):
        shown = own if named else own.dropna(subset="median").sort_values("median")
        rank, thin = np.arange(len(shown)), {} if named else {"rasterized": True}
        colours = np.where(shown.status == "OK", INK, ALERT)
        alpha = 1.0 if named else float(np.clip(250 / max(len(shown), 1), 0.03, 0.6))
        panel.hlines(
            rank, shown.lower, shown.upper, colours, alpha=alpha, lw=1.5 if named else 0.8, **thin
        )
        panel.plot(
            shown["median"],
            rank,
            "o" if named else "-",
            color=INK if named else "black",
            ms=4,
            lw=1.2,
        )
        panel.set_xlabel(text(name))
        if named:
            names = row_labels(shown[labels])
            marks = ["" if status == "OK" else f" ({status})" for status in shown.status]
            panel.set_yticks(rank, [a + b for a, b in zip(names, marks, strict=True)])
            panel.set_ylim(count - 0.5, -0.5)
            continue
        lost = f"; {count - len(shown):,} without a posterior" if len(shown) < count else ""
        panel.set_ylabel(f"{len(shown):,} datasets by median{lost}")
        if len(shown):  # so that a few huge intervals do not flatten the rest
            low = min(shown.lower.quantile(0.01, "lower"), shown["median"].min())
            high = max(shown.upper.quantile(0.99, "higher"), shown["median"].max())
            panel.set_xscale("log" if low > 0 and high > _WIDE_RANGE * low else "linear")
            panel.set_xlim(*(end if np.isfinite(end) else None for end in (low, high)))
    return figure
