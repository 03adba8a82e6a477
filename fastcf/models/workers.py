"""Runs whole fits through joblib, so that its configuration can spread them over machines."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from fastcf.kernels.runtime.threads import one_thread_by_default
from fastcf.progress import track

T = TypeVar("T")


def run_fits(fit: Callable[..., T], jobs: Sequence[tuple[Any, ...]], label: str) -> list[T]:
    """`fit(*job)` for each job, in order.

    They run one after another, each on all cores, unless `joblib.parallel_config` names workers.
    Then the workers fill the cores, and each fit takes one thread.
    """
    # Memory-mapped arguments would be read-only, and every kernel would compile again for them.
    parallel = Parallel(max_nbytes=None)
    if effective_n_jobs(parallel.n_jobs) == 1:
        return [fit(*job) for job in track(jobs, label)]
    tasks = (delayed(_on_one_thread)(fit, job) for job in jobs)
    return list(parallel(track(tasks, label, len(jobs))))


def _on_one_thread(fit: Callable[..., T], job: tuple[Any, ...]) -> T:
    with one_thread_by_default():
        return fit(*job)
