"""Holds BLAS to one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_LIMIT_LOCK = Lock()
_limits: list[Any] = []  # one entry for each caller within `one_blas_thread`


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Within it, BLAS sums in one order, and never waits for its threads on a busy machine.

    The limit is the process's, so it lasts until the last of several threads has left.
    """
    with _LIMIT_LOCK:
        if _limits:
            _limits.append(_limits[0])
        else:
            _limits.append(_thread_pools().limit(limits=1, user_api="blas"))
            _let_go()
    try:
        yield
    finally:
        with _LIMIT_LOCK:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()
                _let_go()


def _let_go() -> None:
    """A thread that sets a limit owns OpenBLAS until it leaves a limiter's block, and no other can
    set one. The last to leave here may not be the first who came, so none may stay the owner."""
    with _thread_pools().select(user_api=[]).limit():
        pass


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes longer than a small fit
