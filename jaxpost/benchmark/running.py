"""Running the workloads, and the record that a run leaves."""

import dataclasses
import datetime
import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxpost.batch import disk_cache
from jaxpost.batch.devices import Devices, using
from jaxpost.benchmark import machine
from jaxpost.benchmark.meters import DeviceMeter, size_of, timed, watched
from jaxpost.benchmark.workloads import WORKLOADS

FORMAT = 1

_PATIENCE = 20.0  # seconds of steady turns, after which the rest are left out

Row = dict[str, Any]


class Case(NamedTuple):
    """One row of a run."""

    workload: str
    size: int
    dtype: str


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that nothing is compiled already, and no memory is left over from other work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _without_cache) as process:
        return process.submit(function, *arguments).result()


def _without_cache() -> None:
    os.environ[disk_cache.SETTING] = "off"


def record(
    cases: Sequence[Case], devices: Sequence[str], repeats: int, seed: int, *, apart: bool
) -> Iterator[dict[str, Any]]:
    """The record of a run, each time that it has grown. With `apart`, a case has its own process.

    This process leaves the accelerators alone, since the first to use one takes its memory.
    """
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    found = {"format": FORMAT, "time": now, **machine.description(), "devices": {}, "results": []}
    for device in devices or in_fresh_process(machine.devices_present):
        ceilings = found["devices"][device] = in_fresh_process(machine.ceilings, device)
        for group in [[case] for case in cases] if apart else [cases]:
            found["results"] += in_fresh_process(_rows, group, device, ceilings, repeats, seed)
            yield found


def measured(case: Case, device: str, ceilings: Row, repeats: int, seed: int) -> Row:
    """Times are in seconds, and memory in bytes.

    Working memory is the first call's peak beyond input, fit and answers, compiler and all.
    """
    workload, devices = WORKLOADS[case.workload], Devices.of(device)
    job = workload.job(seed, case.size, case.dtype)
    with using(devices):
        first, (fitted, answers), peak = watched(lambda: (held := job.fit(), job.ask(held)))
        error, moved = job.error(answers), size_of((job.inputs, answers))
        kept = size_of(fitted, beyond=(job.inputs, answers))
        working = max(peak - kept - size_of(answers, on_host=True), 0)
        del fitted, answers
        turns: list[float] = []
        while len(turns) < repeats and sum(turns) < _PATIENCE:
            turns.append(timed(job.run)[0])
    meter = metered(job.run, devices, fetches=not workload.stays_on_device)
    steady = statistics.median(turns)
    return case._asdict() | {
        "device": device,
        "compile_s": max(first - steady, 0.0),
        "transfer_s": meter.transfer,
        "device_s": meter.compute,
        "steady_s": steady,
        "turns_s": turns,
        "spread": (max(turns) - min(turns)) / steady,
        "unit": workload.unit,
        "rate": case.size * workload.per_dataset / steady,
        "posterior_bytes": kept,
        "working_bytes": working,
        "device_peak_bytes": (devices.local[0].memory_stats() or {}).get("peak_bytes_in_use"),
        **shares(moved, meter.flops, steady, ceilings),
        "error": error if np.isfinite(error) else None,
        "tolerance": workload.tolerance,
        "passed": error <= workload.tolerance,
    }


def metered(run: Callable[[], Any], devices: Devices, *, fetches: bool = True) -> DeviceMeter:
    """One more turn, with nothing overlapped."""
    meter = DeviceMeter(fetches=fetches)
    with using(dataclasses.replace(devices, observer=meter)):
        run()
    return meter


def shares(moved: int, flops: float, seconds: float, ceilings: Row) -> Row:
    """Of the bandwidth, for input and result alone; and of the float64 arithmetic."""
    arithmetic = flops / seconds / ceilings["flops_per_s"]["float64"]
    return {
        "bandwidth_share": moved / seconds / ceilings["bytes_per_s"],
        "arithmetic_share": None if np.isnan(arithmetic) else arithmetic,
    }


def _rows(cases: Sequence[Case], *settings: Any) -> list[Row]:
    return [measured(case, *settings) for case in cases]
