"""`python -m bench [ROW ...]` prints a Markdown table, with each row run in a fresh process."""

import argparse
import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

from bench.rows import ROWS, run
from jaxpost.batch.workers import core_count

HEADER = "Row", "jaxpost", "Peer", "Ratio", "Goal", "Gap", "First call", "Memory"


def main() -> None:
    """Run the rows that are asked for, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy", "pandas"))
    print(f"{core_count()} cores, Python {platform.python_version()}, {versions}\n")
    print(f"| {' | '.join(HEADER)} |\n|{' --- |' * len(HEADER)}")
    for row in options.rows or ROWS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(run, row, options.seed, options.repeats).result()
        missed = "" if found["ratio"] >= found["goal"] else ", missed"
        print(
            f"| {row} | {1e3 * found['ours']:,.0f} ms | {1e3 * found['peer']:,.0f} ms "
            f"| {found['ratio']:.1f}× | {found['goal']:g}×{missed} | {found['gap']:.0e} "
            f"| {found['first']:.1f} s | {found['memory']:,.0f} MiB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
