"""Copying a user's function together with everything that it reads.

Python looks a global up each time that a function runs, and `copy.deepcopy` does not copy
functions. A round trip through cloudpickle would, but it refers to imported functions by name, and
overwrites the attributes of the user's live classes when it loads them.

Since the copy is made of new objects, JAX's caches know nothing of it. They go by identity, and
would otherwise supply an old trace of a helper, or the float32 form of a captured array.
"""

import contextlib
import copy
import functools
import importlib
import types
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxpost.core.libraries import global_names, is_library

_MOST_COPIED = 2**24  # values; a larger array or table is referred to
_MODULE_ATTRIBUTES = ("__name__", "__package__", "__builtins__")


def snapshot(value: Any) -> Any:
    """A copy of a function or a model that no later assignment or edit can change.

    The user's functions, classes, modules, containers, arrays and tables are copied. Installed
    libraries, and other objects of theirs, are referred to.
    """
    return _Copier().copy(value)


class ModuleSnapshot:
    """One of the user's modules, whose attributes are copied when they are first read."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        vars(self)[name] = snapshot(getattr(importlib.import_module(self.__name__), name))
        return vars(self)[name]


class _Copier:
    """Copies each object once, so that shared and recursive references stay as they are."""

    def __init__(self) -> None:
        # The original is kept beside its copy, so that its id is not reused.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any, names: Collection[str] = ()) -> Any:
        """The copy. `names` are the attributes that the code at hand may read of a module."""
        if isinstance(value, types.ModuleType):
            return self._module(value, names)
        if id(value) not in self._copies:
            self._remember(value, self._new(value))
        return self._copies[id(value)][1]

    def _remember(self, value: Any, copied: Any) -> Any:
        self._copies[id(value)] = value, copied
        return copied

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            return value.copy() if value.size <= _MOST_COPIED else value[:]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, jax.stages.Wrapped) and not isinstance(value, type):
            inner = getattr(value, "__wrapped__", None)  # `jit` would remember its first trace
            return value if inner is None or is_library(value.__module__) else self.copy(inner)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind is functools.partial:
            return kind(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self.copy(value.__func__))
        if kind is property:
            return property(*map(self.copy, (value.fget, value.fset, value.fdel)))
        if isinstance(value, type):
            return self._class(value)
        if kind in (tuple, set) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            return getattr(kind, "_make", kind)(map(self.copy, value))
        if isinstance(value, list | dict):
            return self._container(value)
        holds_code = callable(value) and hasattr(value, "__wrapped__")  # a model, or a custom_jvp
        if kind is types.SimpleNamespace or holds_code or not is_library(kind.__module__):
            return self._instance(value)
        return value

    def _container(self, value: Any) -> Any:
        copied = self._remember(value, copy.copy(value))
        for key in value if isinstance(value, dict) else range(len(value)):
            if not isinstance(value[key], int | float | str):
                copied[key] = self.copy(value[key])
        return copied

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        code, namespace = function.__code__, function.__globals__
        installed = is_library(namespace.get("__name__"))
        # What a library makes at run time, as `vmap` does, may hold the user's code or numbers.
        is_listed = is_library(function.__module__) and "<" not in function.__qualname__
        if installed and (is_listed or not function.__closure__):
            return function
        own = {name: namespace[name] for name in _MODULE_ATTRIBUTES if name in namespace}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copied = types.FunctionType(code, namespace if installed else own, closure=cells)
        self._remember(function, copied)
        names = global_names(code)
        if not installed:
            own.update({n: self.copy(namespace[n], names) for n in names & namespace.keys()})
        for cell, source in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                cell.cell_contents = self.copy(source.cell_contents, names)
        for name in ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__"):
            setattr(copied, name, self.copy(getattr(function, name)))
        vars(copied).update(self._each(vars(function)))
        return copied

    def _module(self, module: types.ModuleType, names: Collection[str]) -> Any:
        if is_library(module.__name__):
            return module
        if id(module) not in self._copies:
            self._remember(module, ModuleSnapshot(module.__name__))
        copied = self._copies[id(module)][1]
        for name in vars(module).keys() & set(names) - vars(copied).keys():
            vars(copied)[name] = None  # so that modules which import each other come to an end
            vars(copied)[name] = self.copy(vars(module)[name], names)
        return copied

    def _class(self, kind: type) -> type:
        """A class with a metaclass, slots or a registration with JAX cannot be made again."""
        special = any(
            name in vars(base)
            for base in kind.__mro__[:-1]
            for name in ("__slots__", "__init_subclass__", "__new__")
        )
        plain = type(kind) is type and not special and not jax.tree_util.is_tree_node(kind)
        if is_library(kind.__module__) or not plain:
            return kind
        bases = tuple(map(self.copy, kind.__bases__))
        copied = self._remember(kind, type(kind.__name__, bases, {}))
        for name, attribute in vars(kind).items():
            if name not in ("__dict__", "__weakref__"):
                setattr(copied, name, self.copy(attribute))
        return copied

    def _instance(self, value: Any) -> Any:
        kind = self.copy(type(value))
        try:
            state = vars(value)
            copied = copy.copy(value) if kind is type(value) else object.__new__(kind)
        except TypeError:  # its state is not in attributes
            return value
        if copied is not value:  # as a member of an Enum is
            self._remember(value, copied)
            vars(copied).update(self._each(state))
        return copied

    def _each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in values.items()}
