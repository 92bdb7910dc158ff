"""Telling installed code from the user's own, which may be edited between calls and runs."""

import functools
import os
import sys
import types
from pathlib import Path

_INSTALLED = {"site-packages", "dist-packages"}


def is_library(module: str | None) -> bool:
    """Whether the module of this name is part of Python, of jaxpost or of an installed package."""
    package = (module or "").partition(".")[0]
    if package.startswith("jaxpost") or package in sys.stdlib_module_names:
        return package != "__main__"
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and is_library_file(file)


@functools.lru_cache(maxsize=1024)
def is_library_file(file: str) -> bool:
    """Whether a source file belongs to Python, to jaxpost or to an installed package."""
    own_folders = (str(Path(__file__).parents[1]) + os.sep, os.path.dirname(os.__file__) + os.sep)
    return file.startswith((*own_folders, "<frozen")) or bool(_INSTALLED & set(Path(file).parts))


def global_names(code: types.CodeType) -> set[str]:
    """The globals and attributes that code may look up, in nested functions too."""
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*map(global_names, nested))
