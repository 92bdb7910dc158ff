"""`python -m bench.startup [MODEL ...]` times the first calls of a new process, as a table.

Each figure is a multiple of the time that the same process took to import JAX and pandas.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

GOALS = {"cold": 3.0, "warm": 1.0}
"""From the call to its summary. The first `sample`, `derive` or `predict` may add half as much."""
QUESTIONS = ("sample", "derive", "predict")


def main() -> None:
    """Run each spelling of the models with an empty cache, and then again."""
    from bench.spellings import CASES, SPELLINGS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--datasets", type=int, default=10)
    parser.add_argument("--spellings", nargs="+", default=[*SPELLINGS, "built-in"])
    parser.add_argument("--fit-only", action="store_true", help="ask no further questions")
    options = parser.parse_args()
    for package in ("jaxpost", "jaxpost_kernels"):  # as pip does, and as the peers have
        compileall.compile_dir(Path(sys.modules[package].__file__ or "").parent, quiet=1)
    questions = () if options.fit_only else QUESTIONS
    titles = [f"{step}, {state}" for step in ("fit", *questions) for state in GOALS]
    titles = ["Model", "Spelling", "Imports", "OK", *titles]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    for name in options.models or CASES:
        for spelling in options.spellings:
            if spelling == "built-in" and CASES[name].builtin is None:
                continue
            with tempfile.TemporaryDirectory() as cache:
                runs = {
                    s: _in_new_process(cache, name, spelling, options.datasets, *questions)
                    for s in GOALS
                }
            cells = [
                _ratio(
                    runs[state][step] / runs[state]["imports"], goal / (1 if step == "fit" else 2)
                )
                for step in ("fit", *questions)
                for state, goal in GOALS.items()
            ]
            about = (
                f"{name} | {spelling} | {runs['cold']['imports']:.2f} s | {runs['cold']['ok']:.0%}"
            )
            print(f"| {about} | {' | '.join(cells)} |", flush=True)


def measure(name: str, spelling: str, datasets: str, *questions: str) -> dict[str, float]:
    """The seconds of each step, and the part of the datasets that is OK, in a new process."""
    times = {}

    def timed(step: str, work: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = work()
        times[step] = time.perf_counter() - start
        return result

    timed("imports", lambda: [__import__(package) for package in ("jax", "pandas")])
    import jax.numpy as jnp
    import numpy as np

    import jaxpost as jp
    from bench.spellings import CASES, ROWS

    warnings.simplefilter("ignore", jp.JaxpostWarning)
    case = CASES[name]
    model, y = case.model(spelling), case.simulate(np.random.default_rng(0), (int(datasets), ROWS))
    posterior = timed("fit", lambda: jp.fit(model, y=y, **case.inputs))
    timed("summary", posterior.summary)
    times["fit"] += times["summary"]
    first, new = (
        next(iter(model.parameters)),
        {key: value[0, 0] for key, value in case.inputs.items()},
    )
    asks = {
        "sample": lambda: posterior.sample(1000, seed=0),
        "derive": lambda: posterior.derive(curved=lambda **p: jnp.arcsinh(p[first])).summary(),
        "predict": lambda: posterior.predict(100, seed=0, **new),
    }
    for question in questions:
        timed(question, asks[question])
    return times | {"ok": float(np.mean(posterior.status == "OK"))}


def _in_new_process(cache: str, *arguments: Any) -> dict[str, float]:
    script = "import json, sys, bench.startup as s; print(json.dumps(s.measure(*sys.argv[1:])))"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | {"JAXPOST_CACHE": cache}
    return json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )


def _ratio(ratio: float, goal: float) -> str:
    return f"{ratio:.1f}×" if ratio <= goal else f"**{ratio:.1f}×, missed**"


if __name__ == "__main__":
    main()
