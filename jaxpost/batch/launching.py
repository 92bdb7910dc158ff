"""Compiling a function of one chunk, and running its chunks on threads, devices and processes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxpost.batch.devices import CHUNKS_IN_FLIGHT, current
from jaxpost.batch.processes import check_agreement, from_every_process
from jaxpost.batch.workers import for_each, in_threads
from jaxpost.core.trees import Tree

Chunk = TypeVar("Chunk")

_CHUNKS_PER_EXCHANGE = 16
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits by default
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the cores are busy with other chunks
}


def devices_for(count: int, length: int) -> tuple[Any, ...]:
    """The local devices that each take a chunk of this length: all, unless one chunk is enough."""
    return current().local[: None if count > length else 1]


def compiled(
    function: Callable[..., Tree], over: tuple[Any, ...] = (), *, hurried: bool = False
) -> Callable[..., Tree]:
    """`jit`, tuned for chunks that each run on a thread of their own.

    `over` several devices, the function takes (shared, each), and `each` is split among them.
    Hurried code compiles in half the time, runs four times slower and differs by rounding.
    """
    devices = current()
    on_cpu = devices.local[0].platform == "cpu"
    run = _jit(function, over if len(over) > 1 else (), on_cpu, hurried and on_cpu)
    return functools.partial(devices.observer, run) if devices.observer else run


def run_chunks(
    compute: Callable[[Chunk], Tree],
    store: Callable[[Chunk, Tree], None],
    chunks: Sequence[Chunk],
    work: Tree,
    at_once: int | None = None,
) -> None:
    """`store(chunk, compute(chunk))` in NumPy, for the first chunk and then for the rest.

    Each thread moves and computes one chunk, so transfers overlap with the others' compute.
    `work` is whatever the results depend on, which processes that share them must agree about.
    """
    devices = current()
    at_once = CHUNKS_IN_FLIGHT if devices.accelerated else at_once

    def fetch(chunk: Chunk) -> Tree:
        return jax.tree.map(np.asarray, compute(chunk))

    if devices.processes == 1:
        for some in filter(None, (chunks[:1], chunks[1:])):  # the first alone, to compile once
            for_each(lambda chunk: store(chunk, fetch(chunk)), some, at_once)
        return
    check_agreement((work, len(chunks), len(devices.local)))
    step = _CHUNKS_PER_EXCHANGE * devices.processes
    for turn in (chunks[start : start + step] for start in range(0, len(chunks), step)):
        own = turn[jax.process_index() :: devices.processes] or turn[:1]
        found = list(in_threads(fetch, own, at_once))
        found += found[:1] * (-(-len(turn) // devices.processes) - len(found))
        shares = from_every_process(found)
        for number, chunk in enumerate(turn):
            store(chunk, shares[number % devices.processes][number // devices.processes])


@functools.cache
def _jit(
    function: Callable[..., Tree], over: tuple[Any, ...], on_cpu: bool, hurried: bool
) -> Callable[..., Tree]:
    if over:
        split = PartitionSpec("chunks")
        function = jax.shard_map(
            function,
            mesh=Mesh(np.array(over), ("chunks",)),
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,  # loops start from constants, which do not yet vary by device
        )
    options = _CPU_OPTIONS | ({"xla_backend_optimization_level": 0} if hurried else {})
    return jax.jit(function, compiler_options=options if on_cpu else {})
