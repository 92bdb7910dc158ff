"""Pictures of studies."""

from typing import Any

import numpy as np
import pandas as pd

from jaxpost.plots.canvas import ALERT, INK, MUTED, panels, row_labels, text

_MOST_CURVES, _MOST_NAMED = 400, 8


def curves(flips: pd.DataFrame, xlabel: str = "") -> Any:
    """The result of `tipping_points`: each decision's probability, with its flips marked."""
    scan = flips.attrs.get("scan")
    if scan is None:
        raise ValueError("Pass the table that jp.tipping_points returned.")
    figure, (panel,) = panels([0], height=4.2)
    goes = scan.probabilities > scan.level
    changes = np.isin(np.arange(goes.shape[1]), scan.flipping)
    order = np.argsort(~changes, kind="stable")[:_MOST_CURVES]
    names, few = row_labels(scan.labels.iloc[order]), len(order) <= _MOST_NAMED
    for k, name in zip(order, names, strict=True):
        crowd = {
            "color": INK if changes[k] else MUTED,
            "alpha": max(0.15, min(1, 12 / len(order))),
            "lw": 0.8,
        }
        panel.plot(
            scan.values, scan.probabilities[:, k], **({"label": name} if few and name else crowd)
        )
    panel.axhline(scan.level, color="black", lw=0.8, ls=":")
    for direction, marker in (("go to stop", "v"), ("stop to go", "^")):
        if len(at := flips["at"][flips.direction == direction]):
            panel.plot(
                at,
                np.full(len(at), scan.level),
                marker,
                color=ALERT,
                ms=7 if few else 4,
                label=direction,
            )
    panel.set(
        xscale="log" if scan.geometric else "linear",
        xlabel=text(xlabel or scan.name),
        ylabel=text(scan.event),
    )
    panel.set_title(f"{changes.sum():,} of {len(changes):,} decisions flip")
    if changes.any():  # the flips happen near the level
        reach = 4 * min(scan.level, 1 - scan.level)
        panel.set_ylim(max(scan.level - reach, 0), min(scan.level + reach, 1))
    if panel.get_legend_handles_labels()[0]:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def coverage(table: pd.DataFrame) -> Any:
    """`coverage` or `operating_characteristics` against the truth, ± 2 Monte Carlo errors."""
    settings = list(table.columns[: list(table).index("prior")])
    along = max(settings, key=lambda name: table[name].nunique())
    sizes = {"n", "n_a", "n_b"}  # those of two arms change together
    apart = [n for n in settings if n != along and table[n].nunique() > 1 and {n, along} - sizes]
    share = "coverage" if "level" in table else "probability"
    table = table if "level" in table else table.assign(parameter="go", level=np.nan)
    groups = list(table.groupby(["parameter", *apart], sort=False))
    figure, axes = panels(groups)
    for (key, own), panel in zip(groups, axes, strict=True):
        for prior, line in own.sort_values(along).groupby("prior", observed=True):
            bars = 2 * line.mcse if line.mcse.any() else None
            panel.errorbar(
                line[along],
                line[share],
                bars,
                marker="o" if len(line) < 30 else "",
                ms=4,
                lw=1.2,
                label=text(prior),
            )
        panel.axhline(own.level.iloc[0], color="black", lw=0.8, ls=":")
        title = ", ".join([key[0], *(f"{n} = {v:g}" for n, v in zip(apart, key[1:], strict=True))])
        panel.set(
            title=text(title),
            xlabel=text(along if along in sizes else f"true {along}"),
            ylabel=share,
        )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure
