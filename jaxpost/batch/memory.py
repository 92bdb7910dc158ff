"""Refusing at once a result that cannot fit."""

import math
from typing import Any

import numpy as np

from jaxpost.batch.devices import free_bytes
from jaxpost.batch.limits import memory_bytes

_ALWAYS_FITS = 2**26


def allocate(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An empty result, or a quick refusal if it is larger than this process may hold."""
    check_room(shape, dtype)
    return np.empty(shape, dtype)


def check_room(shape: tuple[int, ...], dtype: Any, device: Any = None) -> None:
    """Raise unless such an array fits on the device, or else on the host."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _ALWAYS_FITS:
        return
    on_device = free_bytes(device) if device else None
    room = memory_bytes() if on_device is None else on_device
    if size > room:
        holder = "process may use" if on_device is None else "device has memory for"
        raise MemoryError(
            f"A result of {' x '.join(f'{n:,}' for n in shape)} values takes {_amount(size)}, "
            f"and this {holder} {_amount(room)}. Ask for fewer draws, or take the datasets a "
            "slice at a time, as in post[:1000].sample(...). Summaries need no draws, and "
            "post.save(path) writes them in pieces."
        )


def _amount(size: int) -> str:
    # A container's limit may be well under a GiB.
    return f"{size / 2**30:,.0f} GiB" if size >= 10 * 2**30 else f"{size / 2**20:,.0f} MiB"
