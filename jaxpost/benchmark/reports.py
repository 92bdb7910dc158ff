"""Tables of one run's record, and of two side by side."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpost.benchmark.running import FORMAT
from jaxpost.io.replacing import replacing

CASE = ["workload", "size", "dtype"]


def save(record: dict[str, Any], path: Path) -> None:
    """As JSON."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(record, indent=1, allow_nan=False) + "\n", "utf-8")


def load(path: Path) -> pd.DataFrame:
    """A record's results, each with the `platform` and the `kind` of its device."""
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise NotImplementedError(f"{path} is from a newer jaxpost; upgrade to read it.")
        devices = pd.DataFrame(record["devices"]).T[["platform", "kind", "count"]]
        results = pd.DataFrame(record["results"])[[*CASE, "device", "steady_s", "rate", "passed"]]
        return results.join(devices, on="device")
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not a result of jaxpost bench.") from None


def headline(row: dict[str, Any]) -> str:
    """One result in a line. Wrong answers get no rate."""
    rate = f"{row['rate']:.3g} {row['unit']}/s" if row["passed"] else "WRONG"
    return f"{row['workload']} x {row['size']:,}, {row['dtype']}, {row['device']}: {rate}"


def overview(record: dict[str, Any]) -> pd.DataFrame:
    """A short row for each result."""
    rows = pd.DataFrame(record["results"])

    def column(name: str, form: str, scale: float = 1) -> pd.Series:
        return pd.Series(["" if pd.isna(v) else form.format(v * scale) for v in rows[name]])

    memory = rows.device_peak_bytes.astype(float).fillna(rows.working_bytes) / 2**20
    return rows[[*CASE, "device"]].assign(
        **{
            "compile s": column("compile_s", "{:.1f}"),
            "transfer ms": column("transfer_s", "{:.1f}", 1e3),
            "steady ms": column("steady_s", "{:.1f}", 1e3),
            "spread": column("spread", "{:.0%}"),
            "rate": column("rate", "{:.3g} ") + rows.unit + "/s",
            "working MiB": memory.round().astype(int),
            "posterior MiB": column("posterior_bytes", "{:.0f}", 2**-20),
            "bandwidth": column("bandwidth_share", "{:.1%}"),
            "arithmetic": column("arithmetic_share", "{:.1%}"),
            "error": column("error", "{:.1e}"),
            "answers": rows.passed.map({True: "right", False: "WRONG"}),
        }
    )


def comparison(a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
    """The cases that both ran: on like devices, if they have any. Wrong answers get no ratio."""
    like = ["platform"] if set(a.platform) == set(b.platform) else []
    both = a.merge(b, on=CASE + like, suffixes=("_a", "_b"))
    if both.empty:
        raise ValueError("The two runs have no workload, size and dtype in common.")
    right = both.passed_a & both.passed_b
    table = both[[*CASE, "device_a", "device_b", "rate_a", "rate_b"]]
    return table.assign(
        b_over_a=(both.rate_b / both.rate_a).where(right),
        answers=right.map({True: "right", False: "WRONG"}),
    )
