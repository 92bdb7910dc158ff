"""`python -m bench [ROW ...]` prints a Markdown table, with each row run in a fresh process."""

import argparse
from typing import Any

from bench.harness import ROWS
from bench.rows import ON_GPU, USUAL, run
from jaxpost.benchmark import machine
from jaxpost.benchmark.running import in_fresh_process

TITLES = "Row|Size|jaxpost|Peer|Ratio|Goal|At 1|At 1,000|Gap|First call|Memory|Ceiling".split("|")  # noqa: SIM905


def main() -> None:
    """Run the rows that are asked for, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join([*USUAL, *ON_GPU]))
    parser.add_argument("--size", type=float, help="this many datasets, in place of a row's sizes")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    about, ceilings = machine.description(), in_fresh_process(machine.ceilings, options.device)
    print(
        f"{ceilings['kind']}, {about['hardware']['cores']} cores, "
        f"{ceilings['bytes_per_s'] / 1e9:,.0f} GB/s, "
        f"{ceilings['flops_per_s']['float64'] / 1e9:,.0f} GFLOP/s; "
        + ", ".join(map(" ".join, about["versions"].items()))
    )
    print(f"\n| {' | '.join(TITLES)} |\n|{' --- |' * len(TITLES)}")
    for name in options.rows or USUAL:
        sizes = [int(options.size)] if options.size else list(ROWS[name].sizes)
        settings = name, sizes, options.seed, options.repeats, ceilings
        cells = _cells(name, sizes, in_fresh_process(run, options.device, *settings))
        print(f"| {' | '.join(cells)} |", flush=True)


def _cells(name: str, sizes: list[int], found: dict[str, Any]) -> list[str]:
    ratios, goal = dict(zip(sizes, found["ratios"], strict=True)), ROWS[name].goal

    def ratio(size: int, least: float) -> str:
        if size not in ratios:
            return ""
        text = f"{ratios[size]:.2g}×" if ratios[size] < 10 else f"{ratios[size]:,.0f}×"
        return text if ratios[size] >= least else f"**{text}, missed**"

    def seconds(time: float) -> str:
        return f"{1e3 * time:.3g} ms" if time < 0.9995 else f"{time:,.1f} s"

    return [
        name,
        f"{sizes[-1]:,}",
        seconds(found["ours"]),
        seconds(found["peer"]),
        ratio(sizes[-1], goal),
        f"{goal:.2g}×",
        *(ratio(size, least) if size != sizes[-1] else "" for size, least in ((1, 0), (1000, 1))),
        f"{found['gap']:.0e}" if found["gap"] else "0",
        f"{found['first']:.1f} s",
        "" if found["memory"] is None else f"{found['memory']:,.0f} MiB",
        "" if found["share"] is None else f"{found['share']:.1%}",
    ]


if __name__ == "__main__":
    main()
