"""Runs kernels on chunks from a thread pool.

Chunk bounds depend on the data alone, so results never depend on the number of threads. Between
chunks the calling thread is in Python, where it can draw progress and take Ctrl-C.
"""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import pairwise
from numbers import Integral
from threading import Thread

import joblib
import numba
import numpy as np

from fastcf.arrays import Array
from fastcf.progress import track

Span = tuple[int, int]

MAX_THREADS = 256

_crowded = ContextVar("crowded", default=False)


@cache
def _available_cores() -> int:
    # joblib knows of affinity and a container's quota, and lowers NUMBA_NUM_THREADS in its workers.
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def _in_dask_task() -> bool:
    worker = sys.modules.get("distributed.worker")
    return hasattr(getattr(worker, "thread_state", None), "execution_state")


def _default_threads() -> int:
    """All cores, unless this is one of several workers that share them."""
    if _crowded.get() or _in_dask_task():
        return 1
    # Whoever starts workers gives each its share in one of these. OpenMP's may be a list.
    for variable in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        if (share := os.environ.get(variable, "").partition(",")[0]).isdecimal() and int(share):
            return min(int(share), _available_cores())
    return 1 if multiprocessing.parent_process() else _available_cores()


@contextmanager
def one_thread_by_default() -> Iterator[None]:
    """Make `n_jobs=None` mean one thread, for work whose neighbours already fill the cores."""
    token = _crowded.set(True)
    try:
        yield
    finally:
        _crowded.reset(token)


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: -1 is all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return _default_threads()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}.")
    return min(n_jobs, MAX_THREADS) if n_jobs > 0 else max(_available_cores() + 1 + n_jobs, 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="fastcf")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
    os.register_at_fork(after_in_child=_available_cores.cache_clear)


def _in_background(work: Callable[[], object]) -> Future[object]:
    """Offer `work` to another thread. If none can start, the future stays pending."""
    future: Future[object] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    try:
        _pool().submit(call)
    except RuntimeError:  # Python closes every pool when the main thread ends
        with suppress(RuntimeError):
            Thread(target=call, name="fastcf").start()
    return future


def even_spans(count: int, size: int) -> list[Span]:
    """Split `range(count)` into spans of `size`."""
    size = max(int(size), 1)
    return [(first, min(first + size, count)) for first in range(0, count, size)]


def balanced_spans(costs: Array, budget: float) -> list[Span]:
    """Split `range(len(costs))` into an even number of spans that cost up to about `budget`."""
    spent = np.cumsum(costs, dtype=np.float64)
    if not len(spent) or spent[-1] <= budget:
        return [(0, len(spent))]
    parts = 2 * int(np.ceil(spent[-1] / budget / 2))
    cuts = np.searchsorted(spent, spent[-1] * np.arange(1, parts) / parts) + 1
    return list(pairwise(np.unique([0, *cuts, len(spent)]).tolist()))


def run(
    task: Callable[[int, int], object],
    spans: Sequence[Span],
    threads: int,
    label: str | None = None,
    progress: bool | None = None,
) -> None:
    """Call `task(first, last)` for every span, on `threads` threads including the caller's."""
    waiting = deque(spans)

    def claimed() -> Iterator[Span]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def work(share: Iterator[Span]) -> None:
        try:
            for span in share:
                task(*span)
        finally:
            waiting.clear()  # after an error, the other threads stop too

    threads = max(min(threads, len(spans)), 1)
    helpers = [_in_background(partial(work, claimed())) for _ in range(threads - 1)]
    try:
        own = claimed()
        work(iter(track(own, label, -(-len(spans) // threads), progress)) if label else own)
    finally:
        helpers = [helper for helper in helpers if not helper.cancel()]
        if helpers:
            wait(helpers)
    for helper in helpers:
        helper.result()
