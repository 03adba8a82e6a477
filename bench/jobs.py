"""Jobs that each run in a process of their own: python -m bench.jobs NAME USERS ITEMS ANSWERS."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

import fastcf

PROCESS = Path("/proc/self")
MODELS: dict[str, Callable[[], Any]] = {
    "KNN": fastcf.KNN,
    "GradientIRT": fastcf.GradientIRT,
    "Autoencoder": fastcf.Autoencoder,
    "Bagging(GradientIRT)": lambda: fastcf.Bagging(fastcf.GradientIRT()),
    "ALS": fastcf.ALS,
    "IRT": fastcf.IRT,
    "FactorModel": fastcf.FactorModel,
    "Tracer": fastcf.Tracer,
}
# Each sweep costs the same, and the default 200 take minutes on the largest log.
SHORTENED = {"FactorModel(n_sweeps=50)": lambda: fastcf.FactorModel(n_sweeps=50)}


def peak_megabytes() -> float:
    """The most memory held since `reset_peak`. `getrusage` would count the parent's peak too."""
    status = dict(line.split(":", 1) for line in (PROCESS / "status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def reset_peak() -> None:
    (PROCESS / "clear_refs").write_text("5")


def prepare(name: str, n_users: int, n_items: int, n_answers: int) -> Callable[[], Any]:
    """A fit with 100,000 predictions, or an imputation in which `n_answers` cells are present."""
    rng = np.random.default_rng(0)
    if name == "KNNImputer":
        matrix = rng.normal(size=(n_users, n_items))
        matrix[rng.random(matrix.shape) > n_answers / matrix.size] = np.nan
        return lambda: fastcf.KNNImputer().fit_transform(matrix)
    log = fastcf.simulate(n_users, n_items, n_answers, random_state=0).responses
    rows = rng.integers(n_answers, size=(2, 100_000))
    pairs = np.column_stack(
        [log["user_id"].to_numpy()[rows[0]], log["item_id"].to_numpy()[rows[1]]]
    )

    def job() -> None:
        model = (MODELS | SHORTENED)[name]().fit(log)
        assert getattr(model, "converged_", True)
        assert np.isfinite(model.predict_proba(pairs)).all()

    return job


def main(name: str, *shape: str) -> None:
    job, compiling = prepare(name, *map(int, shape)), event.TimingListener()
    reset_peak()
    before, started = peak_megabytes(), time.perf_counter()
    with event.install_listener("numba:compiler_lock", compiling):
        job()
    loading = compiling.duration if compiling.done else 0.0
    seconds = time.perf_counter() - started - loading
    memory = {"megabytes": peak_megabytes(), "added": peak_megabytes() - before}
    print(json.dumps({"seconds": seconds, "compiling": loading} | memory))


if __name__ == "__main__":
    main(*sys.argv[1:])
