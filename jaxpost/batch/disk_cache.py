"""Compiled programs and tables on disk, so that a second process need not make them again.

JAX's own cache is one setting for the whole process, and jaxpost changes none of those. An entry
is the very thing that would have been made, so using it cannot change an answer.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import platform
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import jaxlib
import numpy as np
import platformdirs
import scipy
from jax.experimental import serialize_executable

import jaxpost_kernels
from jaxpost.batch.devices import current

SETTING = "JAXPOST_CACHE"
"""The environment variable that holds another folder for the cache, or "off"."""

MOST_BYTES = 2**28
_SUFFIX, _DIGEST_BYTES = ".entry", 32

T = TypeVar("T")


def loaded_or_compiled(lowered: Any, options: Mapping[str, Any], device: Any) -> Any:
    """The executable of a lowered program for one CPU device. A faulty cache counts as empty."""
    folder = _folder()
    code = lowered.as_text() if folder else ""
    if folder is None or "callback" in code:  # Python's functions do not outlast their process
        return lowered.compile(dict(options))
    path = _path(folder, code, sorted(options.items()), device.id)
    with contextlib.suppress(Exception):
        return serialize_executable.deserialize_and_load(
            _read(path), lowered.in_tree, lowered.out_tree, device.client, [device]
        )
    executable = lowered.compile(dict(options))
    with contextlib.suppress(Exception):
        _write(path, serialize_executable.serialize(executable)[0])
    return executable


def remembered(
    key: str, make: Callable[[], T], is_storable: Callable[[T], bool] = lambda _: True
) -> T:
    """What `make` gives, which must depend only on the key and on jaxpost's own code."""
    if (folder := _folder()) is None or current().accelerated:
        return make()
    path = _path(folder, key, _source_digest(), np.__version__, scipy.__version__)
    with contextlib.suppress(Exception):
        return pickle.loads(_read(path))
    value = make()
    if is_storable(value):
        with contextlib.suppress(Exception):
            _write(path, pickle.dumps(value))
    return value


def _path(folder: Path, *key: Any) -> Path:
    return folder / (hashlib.sha256(repr((key, _environment())).encode()).hexdigest() + _SUFFIX)


def _folder() -> Path | None:
    """The cache's folder, unless it is off or someone else could put code into it."""
    setting = os.environ.get(SETTING, "")
    if setting.lower() in ("off", "0", "false"):
        return None
    try:
        parent = Path(setting).expanduser() if setting else platformdirs.user_cache_path("jaxpost")
        folder = parent / "entries"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the latter if the user has no home
        return None
    is_private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    return folder if is_private else None


def _read(path: Path) -> bytes:
    stored = path.read_bytes()
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != _digest(path, content):
        raise ValueError(f"{path} is damaged.")
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries that were used longest ago are the first to go
    return content


def _write(path: Path, content: bytes) -> None:
    """A reader sees a whole entry or none. What a killed writer leaves is evicted in its turn."""
    descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft", path.parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(_digest(path, content) + content)
    os.replace(draft, path)
    entries = []
    for entry in path.parent.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # another process has evicted it
            status = entry.stat()
            entries.append((status.st_mtime_ns, status.st_size, entry))
    size = 0
    for _, own_size, entry in sorted(entries, reverse=True):
        size += own_size
        if size > MOST_BYTES:
            entry.unlink(missing_ok=True)


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


@functools.cache
def _source_digest() -> str:
    """A version number would not tell two checkouts apart."""
    packages = Path(__file__).parents[1], Path(jaxpost_kernels.__file__).parent
    files = sorted(file for package in packages for file in package.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _environment() -> tuple[str, ...]:
    """What machine code depends on besides its program. Unlike machines may share a home folder."""
    processor = [platform.system(), platform.machine()]
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            first = itertools.takewhile(str.strip, lines)  # the lines of the first core
            wanted = ("model name", "flags", "Features", "CPU part")
            processor += [line for line in first if line.startswith(wanted)]
    except OSError:
        processor += [platform.processor(), platform.node()]
    return jax.__version__, jaxlib.__version__, os.environ.get("XLA_FLAGS", ""), *processor
