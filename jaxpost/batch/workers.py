"""Threads that keep every core busy, each with float64 open."""

import contextlib
import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import jax
import numpy as np

from jaxpost.batch.devices import Devices, current, using
from jaxpost.batch.limits import core_count

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each thread holds one chunk's working memory, and more of them only queue for the interpreter.
_MOST_THREADS = 16

# Once glibc has freed a block this large, it keeps smaller freed blocks for reuse (mallopt(3), on
# the dynamic mmap threshold). Otherwise the buffers of every chunk are page-faulted in afresh.
np.empty(31 * 2**20, np.uint8)


def in_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], at_once: int | None = None
) -> Iterator[Result]:
    """`map(work, tasks)` on all cores, in order, with only a few tasks under way at once.

    Threads run in no fixed order, so their work is never shared with other processes.
    """
    devices, tasks = current().unshared, iter(tasks)
    start = list(itertools.islice(tasks, 2))
    if len(start) < 2 or devices.observer:
        yield from (_run(devices, work, task) for task in itertools.chain(start, tasks))
        return
    pending: deque[tuple[Future[Result], Task]] = deque()

    def oldest() -> Result:
        # Whoever waits takes on what no thread has begun, so workers can safely start more work.
        future, task = pending.popleft()
        return _run(devices, work, task) if future.cancel() else future.result()

    try:
        for task in itertools.chain(start, tasks):
            pending.append((_pool().submit(_run, devices, work, task), task))
            if len(pending) >= min(at_once or sys.maxsize, 2 * _thread_count() + 1):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        wait([future for future, _ in pending if not future.cancel()])


def side_by_side(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """For tasks that each map chunks: at once, unless other processes share those chunks."""
    if current().processes == 1:
        return in_threads(work, tasks, _thread_count() + 1)
    return map(np.errstate(all="ignore")(work), tasks)


def for_each(
    work: Callable[[Task], object], tasks: Iterable[Task], at_once: int | None = None
) -> None:
    """Run `work` on every task for its effect."""
    deque(in_threads(work, tasks, at_once), maxlen=0)


def in_float64(work: Callable[[], Result]) -> Result:
    """Run one piece of work as `in_threads` would."""
    return _run(current().unshared, lambda _: work(), None)


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Open float64 and NumPy's broadcasting in this thread, whatever JAX's global settings are."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        yield


def _run(devices: Devices, work: Callable[[Task], Result], task: Task) -> Result:
    """In float64 and on concrete arrays, whatever the caller is in the middle of tracing.

    NumPy's floating-point warnings are off: statuses report what they would.
    """
    with jax.core.eval_context(), own_settings(), using(devices), np.errstate(all="ignore"):
        return work(task)


def _thread_count() -> int:
    return min(core_count(), _MOST_THREADS)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), "jaxpost")
