"""A container's limits, read from made-up control groups."""

import os

import numpy as np
import psutil
import pytest

from jaxpost.batch import limits, workers
from jaxpost.batch.memory import check_room
from jaxpost.benchmark import machine

pytestmark = pytest.mark.portability

MIB, CORES = 2**20, 64
ALL = psutil.virtual_memory().total
V2 = [("/", "all groups", "cgroup2", "rw")]
V1 = [("/", "cpu", "cgroup", "rw,cpu,cpuacct"), ("/", "memory", "cgroup", "rw,memory")]


@pytest.fixture
def confine(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)

    def confine(membership, mounts, files):
        lines = []
        for root, folder, kind, options in mounts:
            place = str(tmp_path / folder).replace(" ", r"\040")
            lines.append(f"30 20 0:26 {root} {place} rw shared:4 - {kind} cgroup {options}")
        for name, text in {"cgroup": membership, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return confine


def quota(group, microseconds):
    return {f"{group}/cpu.cfs_quota_us": microseconds, f"{group}/cpu.cfs_period_us": 100_000}


CASES = {
    "version 2, in a namespace": (
        ("0::/", V2, {"all groups/cpu.max": "150000 100000", "all groups/memory.max": 200 * MIB}),
        (2, 200 * MIB),
    ),
    "version 2, nested": (
        (
            "0::/job/step/task",
            V2,
            {
                "all groups/job/cpu.max": "800000 100000",
                "all groups/job/memory.max": 100 * MIB,
                "all groups/job/step/cpu.max": "150000 50000",
                "all groups/job/step/memory.max": 300 * MIB,
                "all groups/job/step/task/cpu.max": "max 100000",
                "all groups/job/step/task/memory.max": "max",
                "all groups/other/memory.max": MIB,
            },
        ),
        (3, 100 * MIB),
    ),
    "version 1, nested, beside an idle version 2": (
        (
            "5:cpuset:/other\n4:memory:/a/b\n3:cpu,cpuacct:/c/d\n0::/",
            V1 + V2,
            {
                **quota("cpu/c", 20_000),
                **quota("cpu/c/d", -1),
                "memory/a/memory.limit_in_bytes": 100 * MIB,
                "memory/a/b/memory.limit_in_bytes": 2**63 - 4096,
            },
        ),
        (1, 100 * MIB),
    ),
    "version 1, mounted from the container down": (
        (
            "4:memory:/pod/one\n3:cpu,cpuacct:/pod/one",
            [("/pod/one", *mount[1:]) for mount in V1],
            {
                **quota("cpu", 400_000),
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {150 * MIB}",
            },
        ),
        (4, 150 * MIB),
    ),
    "more than the machine has": (
        ("0::/", V2, {"all groups/cpu.max": "9900000 100000", "all groups/memory.max": 2 * ALL}),
        (CORES, ALL),
    ),
    "outside what is mounted": (("0::/../b", V2, {"all groups/memory.max": MIB}), (CORES, ALL)),
    "unreadable": (("0::/", V2, {"all groups/cpu.max": "?"}), (CORES, ALL)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_tightest_limit_holds(name, confine):
    system, wanted = CASES[name]
    confine(*system)
    assert (limits.core_count(), limits.memory_bytes()) == wanted


def test_a_system_without_control_groups(confine):
    assert (limits.core_count(), limits.memory_bytes()) == (CORES, ALL)


def test_results_threads_and_benchmarks_keep_to_the_limits(confine):
    confine(*CASES["version 2, nested"][0])
    check_room((100 * MIB,), np.uint8)
    with pytest.raises(MemoryError, match="takes 101 MiB, and this process may use 100 MiB"):
        check_room((101 * MIB,), np.uint8)
    assert workers._thread_count() == 3
    hardware = machine.description()["hardware"]
    assert (hardware["cores"], hardware["memory_bytes"]) == (3, 100 * MIB)
