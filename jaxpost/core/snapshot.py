"""Copying a user's function together with everything that it reads.

Python looks a global up each time that a function runs, and `copy.deepcopy` does not copy
functions. A round trip through cloudpickle would, but it refers to imported functions by name, and
overwrites the attributes of the user's live classes when it loads them.

Some objects cannot be copied, and code can tell a copy from its original. So `core.frozen` uses a
copy only where it computes what the original did.
"""

import abc
import argparse
import contextlib
import copy
import functools
import importlib
import operator
import re
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxpost.core.libraries import global_names, is_library

_MOST_COPIED = 2**24  # values; a larger array or table is referred to
_MODULE_ATTRIBUTES = ("__name__", "__package__", "__builtins__")
_JITTED = type(jax.jit(lambda: None))
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_READ_NAMES_FROM_TEXT = {"eval", "exec", "globals", "query"}  # the last is pandas'


def snapshot(value: Any) -> Any:
    """A copy of a function or a model that no later assignment or edit can change.

    The user's functions, classes, modules, containers, arrays and tables are copied. Installed
    libraries, and other objects of theirs, are referred to.
    """
    return Copier().copy(value)


def jitted(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, in a form whose pickle holds none of the workings of one version of JAX."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return jax.jit(function, **options)(*args, **kwargs)

    return call


class ModuleSnapshot:
    """One of the user's modules, whose attributes are copied when they are first read."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        vars(self)[name] = snapshot(getattr(importlib.import_module(self.__name__), name))
        return vars(self)[name]


class Copier:
    """Copies each object once, so that shared and recursive references stay as they are."""

    def __init__(self) -> None:
        # The original is kept beside its copy, so that its id is not reused.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.met_jit = False
        """Whether any of the user's code that it met is under `jax.jit`."""
        self.is_complete = True
        """Whether it could copy all of the user's code that it met."""

    def copy(self, value: Any, names: Collection[str] = ()) -> Any:
        """The copy. `names` are the attributes that the code at hand may read of a module."""
        if isinstance(value, types.ModuleType):
            return self._module(value, names)
        if id(value) not in self._copies:
            try:
                self._remember(value, self._new(value))
            except Exception:  # copying runs the user's own hooks, which may raise anything
                self._remember(value, self._uncopied(value))
        return self._copies[id(value)][1]

    def _uncopied(self, value: Any) -> Any:
        self.is_complete = False
        return value

    def _remember(self, value: Any, copied: Any) -> Any:
        self._copies[id(value)] = value, copied
        return copied

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            return value.copy() if value.size <= _MOST_COPIED else value[:]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if kind is _JITTED:
            return self._jitted(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind is jax.tree_util.Partial:  # which wraps its function to keep it from merging
            function = self.copy(getattr(value.func, "fun", value.func))
            return kind(function, *self.copy(value.args), **self.copy(value.keywords))
        if kind is functools.partial:
            return kind(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self.copy(value.__func__))
        if kind is property:
            return property(*map(self.copy, (value.fget, value.fset, value.fdel)))
        if isinstance(value, type):
            return self._class(value)
        if kind in (tuple, set, frozenset):
            return kind(map(self.copy, value))
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return self.copy(kind)._make(map(self.copy, value))
        if isinstance(value, list | dict):
            return self._container(value)
        holds_code = callable(value) and hasattr(value, "__wrapped__")  # a model, or a custom_jvp
        if kind in _NAMESPACES or holds_code or not is_library(kind.__module__):
            return self._instance(value)
        return value

    def _container(self, value: Any) -> Any:
        copied = self._remember(value, copy.copy(value))
        if isinstance(value, list):
            copied[:] = map(self._unless_plain, value)
        else:
            keys = list(map(self._unless_plain, value))  # a key may be a class or a function
            if any(map(operator.is_not, keys, value)):
                copied.clear()
            for key, item in zip(keys, list(value.values()), strict=True):
                copied[key] = self._unless_plain(item)
        return copied

    def _unless_plain(self, value: Any) -> Any:
        return value if isinstance(value, int | float | str) else self.copy(value)

    def _jitted(self, value: Any) -> Any:
        inner = self.copy(value.__wrapped__)
        if inner is value.__wrapped__:  # one of a library's own functions
            return value
        self.met_jit, state = True, value.__getstate__()
        return jitted(inner, **{n: state[n] for n in ("static_argnums", "static_argnames")})

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        code, namespace = function.__code__, function.__globals__
        installed = is_library(namespace.get("__name__"))
        # What a library makes at run time, as `vmap` does, may hold the user's code or numbers.
        is_listed = is_library(function.__module__) and "<" not in function.__qualname__
        if installed and (is_listed or not function.__closure__):
            return function
        if hasattr(function, "dispatch"):  # a copy would share the cache of a `singledispatch`
            return self._uncopied(function)
        if not installed and global_names(code) & _READ_NAMES_FROM_TEXT:
            code = _naming(code, _words_in_text(code) & namespace.keys())
        own = {name: namespace[name] for name in _MODULE_ATTRIBUTES if name in namespace}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copied = types.FunctionType(code, namespace if installed else own, closure=cells)
        self._remember(function, copied)
        names = global_names(code)
        if not installed:
            imported = (names - namespace.keys()) & sys.modules.keys()
            self.is_complete &= all(map(is_library, imported))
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
        """A class that is registered anywhere when it is made cannot be made again."""
        if is_library(kind.__module__):
            return kind
        has_hook = any("__init_subclass__" in vars(base) for base in kind.__mro__[:-1])
        is_registered = jax.tree_util.is_tree_node(kind) and not issubclass(kind, tuple)
        if type(kind) not in (type, abc.ABCMeta) or has_hook or is_registered:
            return self._uncopied(kind)
        bases = tuple(map(self.copy, kind.__bases__))
        slots = {name: value for name, value in vars(kind).items() if name == "__slots__"}
        copied = self._remember(kind, type(kind)(kind.__name__, bases, slots))
        for name, attribute in vars(kind).items():
            if name not in ("__dict__", "__weakref__", "_abc_impl", *_slots(kind)):
                setattr(copied, name, self.copy(attribute))
        if "__getattr__" in vars(kind) and not (hasattr(kind, "__setstate__") or slots):
            # Loading a pickle would ask that hook for this method, before it has anything to read.
            copied.__setstate__ = lambda instance, state: instance.__dict__.update(state)
        return copied

    def _instance(self, value: Any) -> Any:
        kind = self.copy(type(value))
        copied = copy.copy(value) if kind is type(value) else object.__new__(kind)
        if copied is value:  # as a member of an Enum is
            return value
        self._remember(value, copied)
        if hasattr(value, "__dict__"):
            vars(copied).update(self._each(vars(value)))
        for name in _slots(kind):
            with contextlib.suppress(AttributeError):  # the slot is empty
                object.__setattr__(copied, name, self.copy(object.__getattribute__(value, name)))
        return copied

    def _each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in values.items()}


def _slots(kind: type) -> list[str]:
    """The attributes that an instance of this class keeps outside its `__dict__`."""
    own = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    items = (item for attributes in own for item in attributes.items())
    return [name for name, value in items if isinstance(value, types.MemberDescriptorType)]


def _naming(code: types.CodeType, names: Collection[str]) -> types.CodeType:
    """The same code with an unused lambda that reads these globals, so that pickles keep them."""
    reader = compile(f"lambda: [{', '.join(sorted(names))}]", code.co_filename, "eval")
    return code.replace(co_consts=(*code.co_consts, reader))


def _words_in_text(code: types.CodeType) -> set[str]:
    """The words in the strings of some code, any of which may name a variable."""
    words = set[str]()
    for constant in code.co_consts:
        if isinstance(constant, str):
            words.update(re.findall(r"\w+", constant))
        elif isinstance(constant, types.CodeType):
            words |= _words_in_text(constant)
    return words
