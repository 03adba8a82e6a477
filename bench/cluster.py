"""One IRT fit over a local Dask cluster: the figures of docs/cluster.md. It needs Linux.

python -m bench.cluster write FOLDER --millions 100
python -m bench.cluster race FOLDER
python -m bench.cluster kill FOLDER
"""

import os
import pickle
import re
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import click
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from scipy.special import expit

from fastcf import IRT
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import statistics
from fastcf.models.irt import cluster as shards

N_ITEMS, ANSWERS_FOR_A_USER, ROWS_IN_A_FILE = 10_000, 100, 1_000_000
N_WORKERS = 2
FOLDER = click.argument("folder", type=click.Path(path_type=Path))


@click.group()
def main():
    pass


@main.command()
@FOLDER
@click.option("--millions", default=100)
def write(folder, millions):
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
            pd.DataFrame(table).to_parquet(draft := folder / ".draft")
            draft.rename(file)


@contextmanager
def warm_cluster(folder):
    """Two workers of one thread and 2 GB, which have loaded their kernels. So has the client."""
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with (
        LocalCluster(n_workers=N_WORKERS, host="127.0.0.1", **settings) as cluster,
        Client(cluster) as client,
    ):
        some = pd.read_parquet(min(folder.glob("*.parquet"))).query("user_id < 1000")

        def warm_up():
            IRT(tol=1).fit(some).items_  # noqa: B018

        client.run(warm_up)
        warm_up()
        yield client


def peak_gb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024e-9


def bytes_sent():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def timed_fit(read, n_jobs=None):
    """The model, and what it cost from the files to `items_`."""
    cost, em_fit, total = Counter(), em.fit, shards.ClusterSample.total

    def timed_em(*arguments):
        cost["waiting"], start, sent = 0, time.perf_counter(), bytes_sent()
        result = em_fit(*arguments)
        cycles, seconds = result.n_iter, time.perf_counter() - start
        cost.update(before=start - began, cycle=seconds / cycles)
        cost.update(sums=cost["waiting"] / cycles, sent=(bytes_sent() - sent) / cycles)
        return result

    def timed_total(*arguments):
        start = time.perf_counter()
        result = total(*arguments)
        cost["waiting"] += time.perf_counter() - start
        return result

    began = time.perf_counter()
    with (
        patch.object(em, "fit", timed_em),
        patch.object(shards.ClusterSample, "total", timed_total),
    ):
        model = IRT(n_jobs=n_jobs).fit(read())
        n_answers = model.items_["n_answers"].sum()
    assert model.n_iter_ < 40, "EM ran in stages, which these counts do not allow for"
    print(
        f"  {time.perf_counter() - began:.1f} s to items_, {cost['before']:.1f} s of it before the "
        f"first of {model.n_iter_} cycles; a cycle takes {cost['cycle']:.2f} s, or "
        f"{1e9 * cost['cycle'] / n_answers:.1f} ns an answer",
        flush=True,
    )
    return model, cost


def nothing(shard):
    return 0


def project(model, cost, n_answers=10**9, n_workers=32):
    """Print a cycle's time on a larger cluster, with every step counted as waiting for the last."""
    sample, measured = model.store_.cluster, model.items_["n_answers"].sum()
    start = time.perf_counter()
    for _ in range(5):
        sample.total(nothing, None)
    for_a_shard = (time.perf_counter() - start) / 5 / len(sample.shards)
    down, up = (
        len(pickle.dumps(x))
        for x in (model.calibration_.point, sample.total(statistics, model.calibration_.point))
    )
    print(f"  parameters {down / 1e6:.1f} MB, a sum {up / 1e6:.1f} MB, ", end="")
    print(f"all traffic {cost['sent'] / 1e6:.0f} MB a cycle")

    n_shards = shards.count_shards(n_answers)
    # Each level of the tree fetches up to three sums; the last goes by the scheduler to the client.
    in_turn = (n_workers + 1) * down + (3 * np.ceil(np.log2(n_shards) / 2) + 2) * up
    steps = {
        "workers": cost["sums"] * N_WORKERS / measured * n_answers / n_workers,
        "scheduler": for_a_shard * n_shards,
        "client": cost["cycle"] - cost["sums"],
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
        spread, cost = timed_fit(lambda: dd.read_parquet(folder))
        assert client.run(os.getpid) == pids, "a worker was restarted"
        peaks = " and ".join(f"{peak_gb(pid):.2f}" for pid in pids.values())
        print(f"  peak GB: client with scheduler {peak_gb(os.getpid()):.2f}, workers {peaks}")
        project(spread, cost)
    print("In memory", flush=True)
    whole, own_cost = timed_fit(lambda: pd.read_parquet(folder), N_WORKERS)
    print(f"  peak GB: {peak_gb(os.getpid()):.2f}, on {whole._threads} threads")
    gap = (spread.items_.drop(columns="flag") - whole.items_.drop(columns="flag")).abs().max().max()
    print(f"A cycle costs {cost['cycle'] / own_cost['cycle']:.2f} times as much on the cluster.")
    print(f"items_ differs by at most {gap:.1g}.")
    assert gap < whole.tol and spread.items_["flag"].equals(whole.items_["flag"])


@main.command()
@FOLDER
def kill(folder):
    """Fit twice, and the second time kill a worker during the third cycle."""
    with warm_cluster(folder) as client:
        calm = timed_fit(lambda: dd.read_parquet(folder))[0].items_
        victim, cycles, make_cycle = min(client.run(os.getpid).values()), [], em._Cycle

        def cycle(*arguments):
            cycles.append(None)
            if len(cycles) == 3:
                threading.Timer(0.05, os.kill, [victim, signal.SIGKILL]).start()
            return make_cycle(*arguments)

        with patch.object(em, "_Cycle", cycle):
            troubled = timed_fit(lambda: dd.read_parquet(folder))[0].items_
        assert victim not in client.run(os.getpid).values()
    pd.testing.assert_frame_equal(troubled, calm, check_exact=True)
    print("With a worker killed, items_ is the same to the last bit.")


if __name__ == "__main__":
    main()
