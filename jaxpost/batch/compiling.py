"""Compiling a function once for each shape of its arguments."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxpost.batch.devices import current
from jaxpost.batch.disk_cache import loaded_or_compiled
from jaxpost.batch.workers import in_float64
from jaxpost.core.trees import Tree
from jaxpost_kernels.arrays import is_jax

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits by default
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the cores are busy with other chunks
}
_MOST_EXECUTABLES = 512  # each holds some tens of memory maps, of which a process may have 65,530


def compiled(
    function: Callable[..., Tree], over: tuple[Any, ...] = (), *, unoptimised: bool = False
) -> Callable[..., Tree]:
    """`jit`, tuned for chunks that each run on a thread of their own. Call it with float64 open.

    `over` several devices, the function takes (shared, each), and `each` is split among them.
    Unoptimised code compiles in half the time, runs four times slower and differs by rounding.
    """
    devices = current()
    on_cpu = devices.local[0].platform == "cpu"
    if on_cpu and len(over) < 2 and not devices.observer:
        return functools.partial(_call, function, unoptimised, devices.local[0])
    run = _jit(function, over if len(over) > 1 else (), on_cpu, unoptimised)
    return functools.partial(devices.observer, run) if devices.observer else run


def result_shapes(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """What a long-lived function returns, with a shape and a type in place of each array."""
    blanks = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype) if is_jax(a) else a, arguments
    )
    return in_float64(lambda: _jit(function, (), False, False).eval_shape(*blanks))


def forget_executables() -> None:
    """Free the compiled code that this process holds."""
    _executable.cache_clear()
    jax.clear_caches()


class _Executable:
    """A function for arguments of one structure. The first thread to call it compiles it."""

    def __init__(self, function: Callable[..., Tree], structure: Any) -> None:
        self._function, self._structure = function, structure
        self._lock = threading.Lock()
        self._code: Any = None

    def __call__(self, leaves: list[Any], unoptimised: bool, device: Any) -> Tree:
        with self._lock:
            if self._code is None:
                self._code = loaded_or_compiled(
                    self._lowered(leaves), _options(unoptimised), device
                )
        return self._code(*leaves)

    def _lowered(self, leaves: list[Any]) -> Any:
        def flat(*leaves: Any) -> Tree:
            return self._function(*jax.tree.unflatten(self._structure, leaves))

        flat.__name__ = getattr(self._function, "__name__", "kernel")  # for profiles
        # If unused arguments were dropped, programs that read different ones would share a text.
        return jax.jit(flat, keep_unused=True).lower(*leaves)


def _call(function: Callable[..., Tree], unoptimised: bool, device: Any, *arguments: Tree) -> Tree:
    leaves, structure = jax.tree.flatten(arguments)
    types: list[Any] = [(x.shape, x.dtype) if hasattr(x, "dtype") else type(x) for x in leaves]
    with _lookup:
        executable = _executable(function, structure, unoptimised, device, *types)
    return executable(leaves, unoptimised, device)


_lookup = threading.Lock()


@functools.lru_cache(maxsize=_MOST_EXECUTABLES)
def _executable(function: Callable[..., Tree], structure: Any, *_rest_of_key: Any) -> _Executable:
    return _Executable(function, structure)


def _options(unoptimised: bool) -> dict[str, Any]:
    return _CPU_OPTIONS | ({"xla_backend_optimization_level": 0} if unoptimised else {})


@functools.cache
def _jit(
    function: Callable[..., Tree], over: tuple[Any, ...], on_cpu: bool, unoptimised: bool
) -> Any:
    if over:
        split = PartitionSpec("chunks")
        function = jax.shard_map(
            function,
            mesh=Mesh(np.array(over), ("chunks",)),
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,  # loops start from constants, which do not yet vary by device
        )
    return jax.jit(function, compiler_options=_options(unoptimised) if on_cpu else {})
