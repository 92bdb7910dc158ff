"""Which devices run the chunks of a call, and how large a chunk they take."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import jax

from jaxpost.core.messages import unknown
from jaxpost.core.mistakes import without_inner_frames

Method = TypeVar("Method", bound=Callable[..., Any])

CHUNKS_IN_FLIGHT = 3
"""On an accelerator: one on its way in, one at work and one on its way out."""

_KINDS = ("cpu", "gpu", "cuda", "rocm", "tpu")
_CPU_CHUNK, _LARGEST_CHUNK = 2**14, 2**22
_BYTES_PER_ELEMENT = 2**12  # of working memory, with room to spare

_current: ContextVar["Devices | None"] = ContextVar("jaxpost_devices", default=None)


@dataclass(frozen=True)
class Devices:
    """This process's devices, and the number of processes that share the work."""

    local: tuple[Any, ...]
    accelerated: bool
    processes: int = 1
    observer: Callable[..., Any] | None = None
    """If given, compiled code is called as `observer(compiled, *arguments)`, to measure it."""

    @staticmethod
    def of(device: Any) -> "Devices":
        """From the `device=` of a call."""
        if device is None or isinstance(device, Devices):
            return device or current()
        listed = device if isinstance(device, list | tuple) else [device]
        chosen = [d for each in listed for d in (_named(each) if isinstance(each, str) else [each])]
        if not chosen or not all(isinstance(each, jax.Device) for each in chosen):
            raise TypeError(
                f"device is 'cpu', 'gpu', 'gpu:0', 'all', or JAX devices, not {device!r}."
            )
        if len({each.platform for each in chosen}) > 1:
            raise ValueError("The devices of one call must be of one kind.")
        processes = {each.process_index for each in chosen}
        if processes not in ({jax.process_index()}, set(range(jax.process_count()))):
            raise ValueError("The devices must be this process's own, or include every process.")
        local = (each for each in chosen if each.process_index == jax.process_index())
        return Devices(tuple(dict.fromkeys(local)), chosen[0].platform != "cpu", len(processes))

    @property
    def unshared(self) -> "Devices":
        """For work that other processes take no part in."""
        return self if self.processes == 1 else dataclasses.replace(self, processes=1)

    @property
    def first(self) -> "Devices":
        """For work that is too small to spread."""
        return dataclasses.replace(self, local=self.local[:1], processes=1)

    @property
    def chunk_elements(self) -> int:
        """A CPU's chunks stay in its cache; an accelerator's fit its memory."""
        if not self.accelerated:
            return _CPU_CHUNK
        return min(_chunk_for(each, shared=self.processes > 1) for each in self.local)


def current() -> Devices:
    """The devices of the call in progress, or else JAX's default one."""
    if chosen := _current.get():
        return chosen
    default = jax.config.jax_default_device
    device = default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]
    return Devices((device,), device.platform != "cpu")


@contextlib.contextmanager
def using(device: Any) -> Iterator[None]:
    """Run on these devices, in this thread and in the workers that it starts."""
    devices = Devices.of(device)
    token = _current.set(devices)
    try:
        with jax.default_device(devices.local[0]), without_inner_frames():
            yield
    finally:
        _current.reset(token)


def on_own_devices(method: Method) -> Method:
    """For the methods of a result, whose `devices` are those of the call that made it."""

    @functools.wraps(method)
    def placed(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with using(self.devices):
            return method(self, *arguments, **keywords)

    return cast(Method, placed)


def free_bytes(device: Any) -> int | None:
    """What JAX's allocator has left on the device; None if it keeps no account."""
    account = device.memory_stats() or {}
    return account["bytes_limit"] - account["bytes_in_use"] if "bytes_limit" in account else None


@functools.cache  # so that the shapes of chunks, and with them the compiled code, last
def _chunk_for(device: Any, *, shared: bool) -> int:
    # Processes must agree on the shapes, and what is free differs from one to the next.
    room = (device.memory_stats() or {}).get("bytes_limit") if shared else free_bytes(device)
    elements = (room or 0) // (CHUNKS_IN_FLIGHT * _BYTES_PER_ELEMENT)
    return min(max(1 << elements.bit_length() >> 1, _CPU_CHUNK), _LARGEST_CHUNK)


def _named(name: str) -> list[Any]:
    if name == "all":
        return jax.devices()
    parts = re.fullmatch(rf"({'|'.join(_KINDS)})(?::(\d+))?", name.lower())
    if parts is None:
        raise unknown("device", name, [*_KINDS, "gpu:0", "all"])
    kind, number = parts.groups()
    try:
        present = jax.local_devices(backend=kind)
    except RuntimeError:
        advice = ' For an NVIDIA card, pip install "jaxpost[cuda]".' * (kind in ("gpu", "cuda"))
        raise ValueError(
            f"device={name!r} was asked for, but JAX finds no {kind.upper()} here; its default "
            f"device is the {jax.default_backend().upper()}.{advice}"
        ) from None
    if number is not None and int(number) >= len(present):
        raise ValueError(f"There is no {name}: this process has {len(present)}, counted from 0.")
    return present if number is None else [present[int(number)]]
