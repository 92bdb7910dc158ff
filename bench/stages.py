"""Take a device's figures and then run the tests on it, each stage within a share of the time.

It needs no network and no installed jaxpost. The figures, the records and the tests' log go to the
folder $OUT, or else to build/gpu.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]

_GRACE = 10.0  # seconds for a stage that is interrupted to say how far it got
_LAST_LINES, _LONGEST_LINE = 30, 160  # of the tests' log, so that the figures stay in sight
_PROBE = """
import sys, jax, jaxpost
from jaxpost.batch.devices import Devices
from jaxpost.batch.limits import core_count
kind = Devices.of(sys.argv[1]).local[0].device_kind
print(core_count(), f"jaxpost {jaxpost.__version__} and jax {jax.__version__} on {kind}")
"""


class Stage(NamedTuple):
    """Workloads of `jaxpost bench`, or with a `peer`, a row of `python -m bench`."""

    name: str
    rows: str
    size: float
    share: float
    """Of the whole time, at most. The tests get all that is left."""
    peer: str = ""
    """The package that the row compares with."""


# The most useful come first.
STAGES = (
    Stage("draws", "draws-on-device", 1e5, 0.10),
    Stage("custom", "custom", 1e5, 0.15),
    Stage("cupy", "cupy-draws", 4000, 0.08, peer="cupy"),
    Stage("torch", "torch-draws", 4000, 0.08, peer="torch"),
    Stage("kernels", "fisher,quantiles", 1e6, 0.12),
    Stage("studies", "sweep,logistic", 1e5, 0.12),
    Stage("numpy", "draws", 1e4, 0.07, peer="numpy"),
    Stage("nuts", "custom", 1e4, 0.10, peer="blackjax"),
)
_NAMES = [*(stage.name for stage in STAGES), "tests"]


def main(arguments: list[str] | None = None) -> int:
    """The exit code: 1 if a stage failed or ran out of time, and 2 if none could start."""
    options = _options(arguments)
    deadline = time.monotonic() + options.seconds - _GRACE
    environment = _environment(options.device)
    try:
        cores, about = _probe(options.device, environment, options.seconds - _GRACE)
    except RuntimeError as error:
        print(f"gpu.sh: {error}", file=sys.stderr)
        return 2
    print(about, flush=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    figures = options.folder / "figures.log"
    figures.write_text(about + "\n")
    outcomes = {}
    for stage in (stage for stage in STAGES if stage.name in options.stages):
        print(f"\n== {stage.name}", flush=True)
        seconds = min(stage.share * options.seconds, deadline - time.monotonic())
        outcomes[stage.name] = _reason_to_skip(stage.peer, options.device) or run_within(
            seconds, _measuring(stage, options), environment, figures, echo=True
        )
        print(outcomes[stage.name], flush=True)
    if "tests" in options.stages:
        print("\n== tests", flush=True)
        outcomes["tests"] = _reason_to_skip("pytest", options.device) or _test(
            options, environment, cores, deadline - time.monotonic()
        )
    print(f"\n== all files are in {options.folder}")
    print("\n".join(f"{name}: {outcome}" for name, outcome in outcomes.items()))
    return int(not all(outcome.startswith(("done", "skipped")) for outcome in outcomes.values()))


def run_within(
    seconds: float, command: list[str], environment: dict[str, str], log: Path, *, echo: bool
) -> str:
    """Run a command with its output added to the log, and say how it ended.

    Neither it nor any process that it started outlives the call.
    """
    if seconds <= 0:
        return "OUT OF TIME before it began"
    with log.open("ab") as sink, log.open(errors="replace") as source:
        source.seek(0, os.SEEK_END)
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
        )

        def ends_within(seconds: float) -> bool:
            end = time.monotonic() + seconds
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                if echo:
                    print(source.read(), end="", flush=True)
                if process.returncode is not None or time.monotonic() > end:
                    return process.returncode is not None

        try:
            if ends_within(seconds):
                return f"FAILED with code {process.returncode}" if process.returncode else "done"
            if not echo:  # what was not shown as it came is summed up on an interrupt
                process.send_signal(signal.SIGINT)
                ends_within(_GRACE)
            return f"OUT OF TIME after {seconds:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/gpu.sh", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(_NAMES))
    parser.add_argument("--device", default="gpu:0", help="another, such as cpu, to rehearse")
    parser.add_argument("--size", type=float, help="this many datasets in every stage")
    parser.add_argument("--seconds", type=float, default=570, help="for the whole run (570)")
    parser.add_argument("--tests", nargs="+", default=[], metavar="FILE", help="only these")
    options = parser.parse_args(arguments)
    if unknown := set(options.stages) - set(_NAMES):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    if options.seconds <= _GRACE:
        parser.error(f"--seconds must be more than {_GRACE:.0f}")
    options.stages = options.stages or _NAMES
    options.folder = Path(os.environ.get("OUT") or ROOT / "build/gpu").resolve()
    return options


def _environment(device: str) -> dict[str, str]:
    paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes and libraries share the card
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a stranger's plugin may warn, which is an error
    }
    # The tests use JAX's default device.
    return environment | ({"JAX_PLATFORMS": "cpu"} if device.startswith("cpu") else {})


def _probe(device: str, environment: dict[str, str], seconds: float) -> tuple[int, str]:
    """The cores, and a line about the device. A process of its own asks, and so lets go of it."""
    command = [sys.executable, "-c", _PROBE, device]
    try:
        probe = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"{device} did not answer in {seconds:.0f} s.") from None
    if probe.returncode:
        reason = probe.stderr.strip().rpartition("\n")[2].removeprefix("ValueError: ")
        if "finds no GPU" in reason:
            reason = "JAX finds no GPU here. To rehearse without one, add --device cpu --size 100."
        raise RuntimeError(reason or f"Importing JAX failed with code {probe.returncode}.")
    cores, about = probe.stdout.splitlines()[-1].split(" ", 1)
    return int(cores), about


def _reason_to_skip(package: str, device: str) -> str:
    if package and importlib.util.find_spec(package) is None:
        return f"skipped, since {package} is not installed"
    if package in ("cupy", "torch") and not device.startswith(("gpu", "cuda")):
        return f"skipped, since {package} is compared only on a GPU"
    return ""


def _measuring(stage: Stage, options: argparse.Namespace) -> list[str]:
    size = str(int(options.size or stage.size))
    shared = ["--device", options.device, "--size", size, "--repeats", "3"]
    if stage.peer:
        return [sys.executable, "-m", "bench", stage.rows, *shared]
    record = options.folder / f"{stage.name}.json"
    record.unlink(missing_ok=True)  # or an earlier run's might pass for this one's
    own = ["--workload", stage.rows, "--dtype", "float64", "--output", str(record)]
    return [sys.executable, "-m", "jaxpost", "bench", *own, *shared]


def _test(
    options: argparse.Namespace, environment: dict[str, str], cores: int, seconds: float
) -> str:
    command = [sys.executable, "-m", "pytest", "-q", "-rsfE", "-p", "tests.support.missing"]
    if (workers := min(cores // 2, 8)) > 1 and importlib.util.find_spec("xdist"):
        command += ["-p", "xdist.plugin", "-n", str(workers), "--dist", "worksteal"]
    log = options.folder / "tests.log"
    log.write_text("")
    outcome = run_within(seconds, [*command, *options.tests], environment, log, echo=False)
    for line in log.read_text(errors="replace").splitlines()[-_LAST_LINES:]:
        print(line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE].rpartition(" ")[0])
    return outcome


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the stage under way ends too
    sys.exit(main())
