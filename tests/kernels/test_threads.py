import multiprocessing
import os
import threading
import time

import numpy as np
import pytest

from fastcf.kernels.runtime import threads
from fastcf.kernels.runtime.threads import balanced_spans, even_spans, run, thread_count


def covered(spans):
    return [position for span in spans for position in range(*span)]


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_spans_cover_everything_once_within_their_budget(count):
    costs = np.random.default_rng(count).pareto(1, count)
    spans = balanced_spans(costs, 50)
    assert covered(spans) == covered(even_spans(count, 3)) == list(range(count))
    assert all(costs[first:last][:-1].sum() <= 50 for first, last in spans)


@pytest.fixture
def six_cores(monkeypatch):
    monkeypatch.setattr(threads, "_available_cores", lambda: 6)
    for variable in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(variable, raising=False)


def test_thread_count(six_cores):
    assert [thread_count(n) for n in (None, -1, -2, -99, 3, 10**6)] == [6, 6, 5, 1, 3, 256]
    with threads.one_thread_by_default():
        assert (thread_count(None), thread_count(3)) == (1, 3)
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(0)


@pytest.mark.parametrize("n_threads", [1, 4])
def test_every_span_runs_once_and_threads_run_together(n_threads):
    done, meeting = [], threading.Barrier(min(n_threads, 2), timeout=30)
    run(lambda *span: (meeting.wait(), done.append(span)), even_spans(40, 2), n_threads)
    assert sorted(done) == even_spans(40, 2)


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_any_thread_stops_the_work_and_reaches_the_caller(in_caller):
    done, caller = [], threading.current_thread()

    def task(first, last):
        if (threading.current_thread() is caller) == in_caller:
            raise KeyError(first)
        done.append(first)
        time.sleep(0.01)

    with pytest.raises(KeyError):
        run(task, even_spans(1000, 1), 2)
    assert len(done) < 999


@pytest.mark.parametrize(
    ("share", "expected"), [("2", 2), ("3,1", 3), ("64", 6), ("0", 6), ("", 6)]
)
def test_the_default_is_the_share_that_the_environment_gives(
    six_cores, monkeypatch, share, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    assert (thread_count(None), thread_count(-1)) == (expected, 6)


def test_a_containers_cpu_quota_is_respected(monkeypatch):
    monkeypatch.setattr(threads.numba.config, "NUMBA_NUM_THREADS", 64)
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 3)
    assert threads._available_cores.__wrapped__() == 3


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_multiprocessing_worker_takes_one_thread_by_default(six_cores):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(thread_count, [None, -1, 3]) == [1, 6, 3]


def test_a_dask_task_takes_one_thread_by_default(six_cores):
    distributed = pytest.importorskip("distributed")
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, **local) as client:
        assert client.gather(client.map(thread_count, [None, -1, 3])) == [1, 6, 3]
        assert thread_count(None) == 6
