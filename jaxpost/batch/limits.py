"""The cores and the memory that this process may use.

Containers and job schedulers limit them through Linux control groups (cgroups(7)), which neither
`os` nor psutil reads. A group is bound by its own limit and by that of every group above it.
"""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def core_count() -> int:
    """The number of cores that this process can keep busy. Part of a core counts as one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _tightest(_PROCESS, "cpu", _cpu_limit)))


def memory_bytes() -> int:
    """The machine's memory, or this process's limit if that is less."""
    import psutil

    return int(min(psutil.virtual_memory().total, _tightest(_PROCESS, "memory", _memory_limit)))


@functools.cache
def _tightest(process: Path, controller: str, limit_of: Callable[[Path], float]) -> float:
    limits = [math.inf]
    for group in _groups(process, controller):
        # A group without a limit has no such file, or says "max" or -1 in it.
        with contextlib.suppress(OSError, ValueError):
            limits.append(limit_of(group))
    return min(limit for limit in limits if limit > 0)


def _cpu_limit(group: Path) -> float:
    if (group / "cpu.max").exists():
        quota, period = (group / "cpu.max").read_text().split()
    else:
        quota, period = ((group / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
    return int(quota) / int(period)


def _memory_limit(group: Path) -> float:
    if (group / "memory.max").exists():
        return int((group / "memory.max").read_text())
    # Version 1 also tells of the groups above a container, whose folders are out of its sight.
    inherited = re.findall(
        r"^hierarchical_memory_limit (\d+)", _text(group / "memory.stat"), re.MULTILINE
    )
    return min(map(int, [(group / "memory.limit_in_bytes").read_text(), *inherited]))


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those above it, in versions 1 and 2."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:(.*?):(.*)", _text(process / "cgroup"), re.M):
        if not controllers:
            paths["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            paths["cgroup"] = PurePosixPath(path)
    # A mount shows the tree from `root` down, which in a container is not its top; see proc(5).
    mount = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)"
    for root, folder, kind, options in re.findall(mount, _text(process / "mountinfo"), re.M):
        if kind not in paths or (kind == "cgroup" and controller not in options.split(",")):
            continue
        with contextlib.suppress(ValueError):  # this mount shows another part of the tree
            inside = paths[kind].relative_to(_unescaped(root))
            if ".." not in inside.parts:
                yield from (Path(_unescaped(folder), part) for part in (inside, *inside.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # as on any system but Linux
        return ""
