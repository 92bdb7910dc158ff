"""A digest of data, settings and code, which is the same in every process.

A pickle would not do: it names an imported function without its code, and varies with identity.
"""

import dataclasses
import enum
import functools
import hashlib
import types
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.libraries import global_names, is_library
from jaxpost.core.trees import compact

_PLAIN = (int, float, complex, str, bytes, slice, range, enum.Enum, np.dtype, Path)


class StandIn(ABC):
    """Takes the place of something that the user gave, and has that thing's fingerprint."""

    @property
    @abstractmethod
    def as_given(self) -> Any:
        """What it stands for."""


def fingerprint(*values: Any) -> str:
    """It changes with any number, name or line of the user's code that the values reach."""
    digest = hashlib.sha256()
    for part in _parts(values, ()):
        digest.update(part.encode() + b"\0" if isinstance(part, str) else part)
    return digest.hexdigest()


def revisions(value: Any, outer: tuple[int, ...] = ()) -> Iterator[Any]:
    """The `revision` of each of jaxpost's objects within a value that has one.

    An object declares a revision once a fix has changed the results that it leads to.
    """
    if type(value).__module__.startswith("jaxpost.") and getattr(value, "revision", None):
        yield value.revision
    is_leaf = _is_plain(value) or isinstance(value, StandIn) or hasattr(value, "__array__")
    if not is_leaf and id(value) not in outer:
        for item in _contents(value):
            yield from revisions(item, (*outer, id(value)))


def _is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) or value is None or value is Ellipsis


def _parts(value: Any, outer: tuple[int, ...]) -> Iterator[Any]:
    if isinstance(value, StandIn):
        yield from _parts(value.as_given, outer)
    elif _is_plain(value):
        yield repr(value)
    elif isinstance(value, pd.Index | pd.Series | pd.DataFrame):
        yield repr(list(getattr(value, "columns", ())))
        yield pd.util.hash_pandas_object(value).to_numpy()
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}"
        if array.dtype.hasobject:
            yield from _parts(array.tolist(), outer)
        else:
            yield np.ravel(compact(array)).view(np.uint8)
    elif id(value) not in outer:
        contents = _contents(value)
        yield f"{type(value).__name__}({len(contents)})"
        for item in contents:
            yield from _parts(item, (*outer, id(value)))


def _contents(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.ModuleType):
        file = getattr(value, "__file__", None)
        own = file and not is_library(value.__name__)
        return [value.__name__, Path(file).read_bytes() if file and own else None]
    if (
        callable(value)
        and hasattr(value, "__name__")
        and is_library(getattr(value, "__module__", "builtins"))
    ):
        # What a library makes at run time, as `vmap` does, may hold the user's code or numbers.
        made = "<locals>" in getattr(getattr(value, "__code__", None), "co_qualname", "")
        wrapped = [getattr(value, name, None) for name in ("__wrapped__", "pyfunc")]
        return [value.__name__, wrapped, _captured(value) if made else None]
    if isinstance(value, types.FunctionType):
        names = sorted(global_names(value.__code__) & value.__globals__.keys())
        used = [value.__globals__[name] for name in names]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, _captured(value), used]
    if isinstance(value, type):
        own = [item for item in vars(value).items() if item[0] == "__call__" or item[0][:2] != "__"]
        return [own, value.__bases__]
    if isinstance(value, property | staticmethod | classmethod):
        return [getattr(value, "fget", None) or value.__func__]  # type: ignore[union-attr]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    if "__reduce__" in vars(type(value)):
        return list(value.__reduce__()[1:])
    state = getattr(value, "__dict__", {}).items()
    cached = functools.cached_property
    kept = [item for item in state if not isinstance(getattr(type(value), item[0], None), cached)]
    return [type(value), *kept]


def _captured(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]
