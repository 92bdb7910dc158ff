"""Threads that keep every core busy, each with float64 open."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from jaxpost.batch.devices import current, using

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each thread holds one chunk's working memory, and more of them only queue for the interpreter.
_MOST_THREADS = 16

# Once glibc has freed a block this large, it keeps smaller freed blocks for reuse (mallopt(3), on
# the dynamic mmap threshold). Otherwise the buffers of every chunk are page-faulted in afresh.
np.empty(31 * 2**20, np.uint8)


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], most: int = _MOST_THREADS
) -> Iterator[Result]:
    """`map(work, tasks)` on all cores, in order, with only a few results in flight.

    JAX's precision and tracing state belong to a thread. So the work runs in float64 on concrete
    arrays whatever the caller is in the middle of, and leaves the caller's settings alone.
    NumPy's floating-point warnings are off: statuses report what they would. Threads run in no
    fixed order, so their work is never shared with other processes.
    """
    devices = current().unshared

    def run(task: Task) -> Result:
        with jax.enable_x64(True), using(devices), np.errstate(all="ignore"):
            return work(task)

    threads = 1 if devices.observer else min(core_count(), most, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for task in tasks:
            pending.append(pool.submit(run, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def side_by_side(work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """For tasks that each map chunks: at once, unless other processes share those chunks."""
    if current().processes == 1:
        return list(in_threads(work, tasks))
    with np.errstate(all="ignore"):
        return list(map(work, tasks))


def for_each(
    work: Callable[[Task], object], tasks: Iterable[Task], most: int = _MOST_THREADS
) -> None:
    """Run `work` on every task for its effect."""
    deque(in_threads(work, tasks, most), maxlen=0)


def in_float64(work: Callable[[], Result]) -> Result:
    """Run one piece of work as `in_threads` would."""
    (result,) = in_threads(lambda _: work(), [None])
    return result
