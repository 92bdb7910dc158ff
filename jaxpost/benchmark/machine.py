"""What a machine is, and the most that each of its devices can do."""

import functools
import platform
import re
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxpost.batch.devices import current, using
from jaxpost.batch.limits import core_count, memory_bytes

_PACKAGES = ("jaxpost", "jax", "jaxlib", "numpy", "scipy", "pandas")
_TURNS = 4


def description() -> dict[str, Any]:
    """The hardware that this process may use, and the versions of the code that it imports."""
    versions = {name: import_module(name).__version__ for name in _PACKAGES}
    return {
        "hardware": {
            "processor": _processor(),
            "cores": core_count(),
            "memory_bytes": memory_bytes(),
            "system": platform.platform(),
        },
        "versions": {"python": platform.python_version()} | versions,
    }


def devices_present() -> list[str]:
    """The CPU; one accelerator, if there is one; and all of them, if there are several."""
    kind = jax.default_backend()
    return ["cpu"] if kind == "cpu" else ["cpu", f"{kind}:0", kind][: 1 + jax.local_device_count()]


def ceilings(device: str) -> dict[str, Any]:
    """Bytes a second through memory, by an update in place; and flops, by a matrix product."""
    with using(device), jax.enable_x64(True):
        devices = current()
        first, many = devices.local[0], len(devices.local) if devices.accelerated else 1
        length, side = (2**27, 4096) if devices.accelerated else (2**25, 1024)
        update = jax.jit(lambda a: a + 1, donate_argnums=0)
        square = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
        flops = {
            dtype: many * 2 * side**3 / _quickest(square, jnp.full((side, side), 1 / side, dtype))
            for dtype in ("float64", "float32")
        }
        return {
            "platform": first.platform,
            "kind": first.device_kind if devices.accelerated else _processor(),
            "runtime": first.client.platform_version,
            "count": len(devices.local),
            "bytes_per_s": many * 16 * length / _quickest(update, jnp.ones(length)),
            "flops_per_s": flops,
        }


def _quickest(step: Callable[[Any], Any], state: Any) -> float:
    times = []
    for _ in range(1 + _TURNS):
        start = time.perf_counter()
        state = step(state).block_until_ready()
        times.append(time.perf_counter() - start)
    return min(times[1:])


@functools.cache
def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named.group(1) if named else platform.processor() or platform.machine()
