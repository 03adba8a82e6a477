"""Most tests here use Dask's in-process scheduler, which is quick."""

import os

import dask
import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster

from fastcf.models.base import sharding

LOST = "no longer reaches"


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 500)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def cluster():
    settings = {"threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    environment = os.environ.copy()  # a cluster writes its workers' settings into it
    with LocalCluster(n_workers=2, **settings) as cluster:
        yield cluster
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def client(cluster, small_shards):
    with Client(cluster) as client:
        yield client


def spread(table, n_partitions=3):
    return dd.from_pandas(table.reset_index(drop=True), npartitions=n_partitions)
