"""Running the chunks of a call on threads, devices and processes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpost.batch.devices import CHUNKS_IN_FLIGHT, current
from jaxpost.batch.processes import check_agreement, from_every_process
from jaxpost.batch.workers import for_each, in_threads
from jaxpost.core.trees import Tree

Chunk = TypeVar("Chunk")

_CHUNKS_PER_EXCHANGE = 16


def devices_for(count: int, length: int) -> tuple[Any, ...]:
    """The local devices that each take a chunk of this length: all, unless one chunk is enough."""
    return current().local[: None if count > length else 1]


def run_chunks(
    compute: Callable[[Chunk], Tree],
    store: Callable[[Chunk, Tree], None],
    chunks: Sequence[Chunk],
    work: Tree,
    at_once: int | None = None,
) -> None:
    """`store(chunk, compute(chunk))` in NumPy, for every chunk.

    Each thread moves and computes one chunk, so transfers overlap with the others' compute.
    `work` is whatever the results depend on, which processes that share them must agree about.
    """
    devices = current()
    at_once = CHUNKS_IN_FLIGHT if devices.accelerated else at_once

    def fetch(chunk: Chunk) -> Tree:
        return jax.tree.map(np.asarray, compute(chunk))

    if devices.processes == 1:
        # Where `jit` compiles, the first chunk goes alone, or each thread would compile it too.
        alone = int(devices.accelerated or len(devices.local) > 1)
        for some in filter(None, (chunks[:alone], chunks[alone:])):
            for_each(lambda chunk: store(chunk, fetch(chunk)), some, at_once)
        return
    check_agreement((work, len(chunks), len(devices.local)))
    step = _CHUNKS_PER_EXCHANGE * devices.processes
    for turn in (chunks[start : start + step] for start in range(0, len(chunks), step)):
        own = turn[jax.process_index() :: devices.processes] or turn[:1]
        fetched = list(in_threads(fetch, own, at_once))
        fetched += fetched[:1] * (-(-len(turn) // devices.processes) - len(fetched))
        shares = from_every_process(fetched)
        for number, chunk in enumerate(turn):
            store(chunk, shares[number % devices.processes][number // devices.processes])
