"""Fits over a local Dask cluster: the figures of docs/cluster.md. It needs Linux.

python -m bench.cluster write FOLDER --millions 100
python -m bench.cluster race FOLDER
python -m bench.cluster kill FOLDER
python -m bench.cluster write OTHER --millions 100 --timed
python -m bench.cluster tracer OTHER [--kill]
python -m bench.cluster tracer-accuracy
"""

import os
import pickle
import re
import signal
import threading
import time
import timeit
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import click
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bench import data
from fastcf import IRT, Tracer
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import statistics
from fastcf.models.base import sharding
from fastcf.models.base.cluster import Cluster
from fastcf.models.base.partitions import each

N_ITEMS, ANSWERS_FOR_A_USER, ROWS_IN_A_FILE = 10_000, 100, 1_000_000
N_WORKERS = 2
FOLDER = click.argument("folder", type=click.Path(path_type=Path))


@click.group()
def main():
    pass


@main.command()
@FOLDER
@click.option("--millions", default=100)
@click.option("--timed", is_flag=True, help="With times, and each file later than the last.")
def write(folder, millions, timed):
    """Simulate 2PL answers, with each user's spread over all the files. It can be resumed."""
    rng = np.random.default_rng(0)
    slope, difficulty = rng.lognormal(0, 0.3, N_ITEMS), rng.normal(size=N_ITEMS)
    ability = rng.normal(size=millions * ROWS_IN_A_FILE // ANSWERS_FOR_A_USER)
    folder.mkdir(exist_ok=True)
    for part in range(millions):
        if not (file := folder / f"{part:04}.parquet").exists():
            rng = np.random.default_rng([1, part])
            user, item = (rng.integers(n, size=ROWS_IN_A_FILE) for n in (len(ability), N_ITEMS))
            correct = rng.random(len(user)) < expit(
                slope[item] * (ability[user] - difficulty[item])
            )
            table = {"user_id": user, "item_id": item, "correct": correct.astype(np.int8)}
            if timed:
                table["time"] = 1.6e9 + 600 * (part + rng.random(len(user)))
            pd.DataFrame(table).to_parquet(draft := folder / ".draft")
            draft.rename(file)


@contextmanager
def warm_cluster(folder, job=lambda some: IRT(tol=1).fit(some).items_):
    """Two workers of one thread and 2 GB, which have loaded their kernels. So has the client."""
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with (
        LocalCluster(n_workers=N_WORKERS, host="127.0.0.1", **settings) as cluster,
        Client(cluster) as client,
    ):
        some = pd.read_parquet(min(folder.glob("*.parquet"))).query("user_id < 1000")

        def warm_up():
            job(some)

        client.run(warm_up)
        warm_up()
        yield client


def peak_gb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024e-9


@contextmanager
def stopwatch(name):
    start = time.perf_counter()
    yield
    print(f"  {name}: {time.perf_counter() - start:.0f} s", flush=True)


def timed_fit(read, n_jobs=None):
    with stopwatch("from the files to items_"):
        model = IRT(n_jobs=n_jobs).fit(read())
        model.items_  # noqa: B018
    return model


def seconds_for(job):
    return np.median(timeit.repeat(job, number=1, repeat=5))


def project(model, n_answers=10**9, n_workers=32):
    """Print an exact cycle's time, here and on a larger cluster where no steps overlap."""
    sample, calibration = model.store_.cluster, model.calibration_
    spec, point = calibration.specification(sample), calibration.point
    expected = sample.total(statistics, point)
    of_sums = seconds_for(lambda: sample.total(statistics, point))
    of_client = seconds_for(lambda: em.Cycle(spec, calibration.estimate, expected, 1).update())
    print(f"  a cycle: {of_sums + of_client:.1f} s")

    n_shards = sharding.count_shards(n_answers)
    down, up = len(pickle.dumps(point)), len(pickle.dumps(expected))
    # Each level of the tree fetches up to three sums; the last goes by the scheduler to the client.
    in_turn = (n_workers + 1) * down + (3 * np.ceil(np.log2(n_shards) / 2) + 2) * up
    steps = {
        "workers": of_sums * N_WORKERS / model.items_["n_answers"].sum() * n_answers / n_workers,
        "scheduler": seconds_for(lambda: sample.sum(each("empty", int, range(n_shards)))),
        "client": of_client,
    }
    print(f"Projection, not measured: {n_answers:,} answers on {n_workers} workers")
    print("  " + ", ".join(f"{name} {seconds:.2f} s" for name, seconds in steps.items()))
    for gigabits in 1, 10:
        network = 8e-9 * in_turn / gigabits
        print(
            f"  {in_turn / 1e6:.0f} MB in turn at {gigabits} Gbit/s, {network:.2f} s: "
            f"a cycle takes {sum(steps.values()) + network:.1f} s"
        )


@main.command()
@FOLDER
def race(folder):
    """On the cluster, and then in memory on as many threads."""
    with warm_cluster(folder) as client:
        print("Cluster")
        pids = client.run(os.getpid)
        spread = timed_fit(lambda: dd.read_parquet(folder))
        assert client.run(os.getpid) == pids, "a worker was restarted"
        peaks = " and ".join(f"{peak_gb(pid):.2f}" for pid in pids.values())
        print(f"  peak GB: client with scheduler {peak_gb(os.getpid()):.2f}, workers {peaks}")
        project(spread)
    print("In memory", flush=True)
    whole = timed_fit(lambda: pd.read_parquet(folder), N_WORKERS)
    print(f"  peak GB: {peak_gb(os.getpid()):.2f}, on {whole._threads} threads")
    gap = (spread.items_.drop(columns="flag") - whole.items_.drop(columns="flag")).abs().max().max()
    print(f"items_ differs by at most {gap:.1g}.")
    assert gap < whole.tol and spread.items_["flag"].equals(whole.items_["flag"])


@main.command()
@FOLDER
def kill(folder):
    """Fit twice, and the second time kill a worker during the third cycle."""
    with warm_cluster(folder) as client:
        calm = timed_fit(lambda: dd.read_parquet(folder)).items_
        victim, cycles, make_cycle = min(client.run(os.getpid).values()), [], em.Cycle

        def cycle(*arguments):
            cycles.append(None)
            if len(cycles) == 3:
                threading.Timer(0.05, os.kill, [victim, signal.SIGKILL]).start()
            return make_cycle(*arguments)

        with patch.object(em, "Cycle", cycle):
            troubled = timed_fit(lambda: dd.read_parquet(folder)).items_
        assert victim not in client.run(os.getpid).values()
    pd.testing.assert_frame_equal(troubled, calm, check_exact=True)
    print("With a worker killed, items_ is the same to the last bit.")


@main.command()
@FOLDER
@click.option("--kill", is_flag=True, help="Kill a worker once the shards are folded in.")
def tracer(folder, kill):
    """Fit all the files but the last ten, follow those, and fold them in."""
    files = sorted(folder.glob("*.parquet"))
    early, late = dd.read_parquet(files[:-10]), dd.read_parquet(files[-10:])
    with warm_cluster(folder, lambda some: Tracer().fit(some)) as client:
        pids, total = client.run(os.getpid), Cluster.sum

        def kill_and_sum(*arguments):
            os.kill(min(pids.values()), signal.SIGKILL)
            return total(*arguments)

        with (
            patch.object(Cluster, "sum", kill_and_sum if kill else total),
            stopwatch(f"fit of {len(early):,}"),
        ):
            model = Tracer(random_state=0).fit(early)
        with stopwatch(f"predict_sequence of {len(late):,}"):
            chances = model.predict_sequence(late).compute()
        with stopwatch("fold_in of those"):
            model.fold_in(late)
        alive = client.run(os.getpid).values()
        print(f"  workers restarted: {len({*alive} - {*pids.values()})}")
        peaks = " and ".join(f"{peak_gb(pid):.2f}" for pid in alive)
        print(f"  peak GB: client with scheduler {peak_gb(os.getpid()):.2f}, workers {peaks}")
        print(f"  AUC {roc_auc_score(late['correct'].compute(), chances):.10f}")


@main.command()
def tracer_accuracy():
    """AUC on test users. These logs fit in one shard, so they are also cut into smaller ones."""
    for name in data.TUTOR_LOGS:
        train, test, skills = data.tutor_log(name)

        def auc(log, test=test, skills=skills):
            chances = Tracer(skills, random_state=0).fit(log).without_users().predict_sequence(test)
            return f"{roc_auc_score(test['correct'], chances):.4f}"

        print(f"{name}, {len(train):,} answers: {auc(train)} in memory", end="")
        for n_shards in 1, 2, 4, 8:
            with patch.object(sharding, "MOST_ANSWERS_IN_A_SHARD", len(train) // n_shards + 1):
                print(f", {auc(dd.from_pandas(train, npartitions=7))} in {n_shards}", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
