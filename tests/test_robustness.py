"""The ways in which Numba libraries fail once deployed. Most need a process of their own."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent
from zipfile import ZipFile

import joblib
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_array_equal
from sklearn.base import clone

import fastcf
from tests.models.conftest import PREDICTORS

PACKAGE = Path(fastcf.__file__).parent
LOG = fastcf.simulate(150, 40, 3000, random_state=0).responses
PREAMBLE = """
import fastcf
log = fastcf.simulate(50, 20, 400, random_state=0).responses
cheap = fastcf.Bagging(fastcf.ItemMean(), random_state=0)  # compiles one small kernel
"""
COUNT_COMPILATIONS = """
from numba.core.event import install_recorder
with install_recorder("numba:compile") as compilations:
    for model in {}:
        model.fit(log).predict(log)
print(len(compilations.buffer))
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@contextmanager
def python(code, root=PACKAGE.parent, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", PREAMBLE + dedent(code)]
    with subprocess.Popen(
        command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def finish(child, timeout=300):
    output = child.communicate(timeout=timeout)[0]
    assert child.returncode == 0
    return output.strip()


def run(code, **options):
    with python(code, **options) as child:
        return finish(child)


def test_it_runs_where_nothing_can_be_written(tmp_path):
    # Permissions do not bind root, but nobody can make a folder where a file stands.
    copy = tmp_path / "fastcf"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(copy.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    (blocked := tmp_path / "blocked").touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "NUMBA_CACHE_DIR"], blocked)
    before = set(tmp_path.rglob("*"))
    output = run("cheap.fit(log).predict(log); print(fastcf.__path__[0])", root=tmp_path, **folders)
    assert copy.samefile(output)
    assert set(tmp_path.rglob("*")) == before


def test_two_processes_fill_one_cache_and_a_third_compiles_nothing(tmp_path):
    code, cache = COUNT_COMPILATIONS.format("[cheap]"), {"NUMBA_CACHE_DIR": tmp_path}
    with python(code, **cache) as first, python(code, **cache) as second:
        assert int(finish(first)) + int(finish(second)) > 0
    assert run(code, **cache) == "0"


def test_a_second_process_compiles_nothing_for_any_model():
    log = fastcf.simulate(50, 20, 400, random_state=0).responses
    for model in PREDICTORS.values():
        clone(model).fit(log).predict(log)
    code = "from tests.models.conftest import PREDICTORS" + COUNT_COMPILATIONS.format(
        "PREDICTORS.values()"
    )
    assert run(code, root=Path(__file__).parents[1]) == "0"


def test_parallel_grid_search_on_a_cold_cache(tmp_path):
    code = """
        from sklearn.model_selection import GridSearchCV
        grid = {"n_estimators": [1, 2]}
        searches = [GridSearchCV(cheap, grid, cv=2, n_jobs=n, error_score="raise") for n in (2, 1)]
        for search in searches:
            print(search.fit(log).cv_results_["mean_test_score"])
    """
    parallel, serial = run(code, NUMBA_CACHE_DIR=tmp_path).splitlines()
    assert parallel == serial


@posix_only
def test_fitting_again_in_a_forked_pool():
    code = """
        import multiprocessing, threading
        log = fastcf.simulate(3000, 100, 150_000, random_state=0).responses
        def fit(_):
            likelihood = fastcf.IRT(n_jobs=2).fit(log).log_likelihood_
            return likelihood, any(t.name.startswith("fastcf") for t in threading.enumerate())
        first = fit(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(first[1], pool.map_async(fit, range(2)).get(120) == [first, first])
    """
    assert run(code) == "True True"


@posix_only
def test_ctrl_c_stops_a_long_fit():
    code = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        log = fastcf.simulate(5000, 200, 600_000, random_state=0).responses
        model = fastcf.GradientIRT(n_iter=1, n_jobs=2).fit(log)
        try:
            threading.Timer(0.5, lambda: print("fitting", flush=True)).start()
            model.set_params(n_iter=10**6).fit(log)
        except KeyboardInterrupt:
            print(len(model.history_))
    """
    with python(code) as child:
        assert child.stdout.readline() == "fitting\n"
        child.send_signal(signal.SIGINT)
        assert finish(child, timeout=30) == "2"  # and the earlier fit is intact


@pytest.mark.parametrize("name", PREDICTORS)
def test_predicting_from_several_threads_at_once(name):
    expected = clone(PREDICTORS[name]).fit(LOG).predict_proba(LOG)
    model = clone(PREDICTORS[name]).fit(LOG)  # it has yet to derive what predictions need
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: model.predict_proba(LOG[n::12]), range(12)))
    for n, result in enumerate(results):
        assert_array_equal(result, expected[n::12])


def signatures():
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("fastcf.kernels.")]
    kernels = [k for module in modules for k in vars(module).values() if isinstance(k, Dispatcher)]
    return {(k.__name__, s) for k in kernels if k.stats.cache_path for s in k.signatures}


@pytest.mark.parametrize("name", PREDICTORS)
def test_no_kernel_compiles_again_for_an_incidental_type_or_layout(name, tmp_path):
    model = clone(PREDICTORS[name]).fit(LOG)
    model.fold_in(LOG[:99]).predict(LOG)
    before = signatures()

    pairs = np.asfortranarray(LOG.iloc[::-1, :2], np.int16)
    pairs.flags.writeable = False
    for key, value in model.get_params(deep=False).items():
        if type(value) in (int, float):
            model.set_params(**{key: np.int32(value) if type(value) is int else np.float32(value)})
    model.fit(pairs, LOG["correct"].to_numpy(float)[::-1])
    model.save(tmp_path / "model.npz")
    joblib.dump(model, tmp_path / "model.pkl")
    read_only = joblib.load(tmp_path / "model.pkl", mmap_mode="r")
    for version in model, fastcf.load(tmp_path / "model.npz"), read_only:
        version.predict(pairs)
        version.fold_in(pairs[:1], [True]).predict(pairs[::-1])

    compiled = {kernel for kernel, _ in before}
    assert compiled or name.startswith(("item-mean", "autoencoder"))  # these have no kernel
    assert not {(kernel, s) for kernel, s in signatures() - before if kernel in compiled}


def test_threads_still_help_after_the_main_thread_has_ended():
    code = """
        import threading
        from fastcf.kernels.runtime.threads import run
        def late():
            threading.main_thread().join()
            meeting = threading.Barrier(2, timeout=30)
            run(lambda *span: meeting.wait(), [(0, 1), (1, 2)], 2)
            print(len(fastcf.IRT(n_jobs=2).fit(log).predict(log)))
        threading.Thread(target=late).start()
    """
    assert run(code) == "400"


@pytest.mark.parametrize(("name", "is_cached"), [("fastcf.zip", True), ("app.pyz", False)])
def test_it_runs_from_a_zip(tmp_path, name, is_cached):
    with ZipFile(archive := tmp_path / name, "w") as contents:
        for path in PACKAGE.rglob("*.*"):
            if "__pycache__" not in path.parts:
                contents.write(path, path.relative_to(PACKAGE.parent))
    code = "print(len(cheap.fit(log).predict(log)), fastcf.__path__[0])"
    output = run(code, root=tmp_path, PYTHONPATH=archive, HOME=tmp_path, XDG_CACHE_HOME=tmp_path)
    assert output == f"400 {archive / 'fastcf'}"
    assert any(tmp_path.rglob("*.nbc")) or not is_cached
