"""Compile time, and time and peak memory as the data grows."""

import json
import os
import subprocess
import sys
import time

import pytest

import fastcf
from bench.data import EEDI_SHAPE, FULL_EEDI_SHAPE
from bench.jobs import MODELS, PROCESS, SHORTENED

pytestmark = pytest.mark.skipif(not PROCESS.exists(), reason="reads peak memory as Linux gives it")

SIZES = {
    "1.59M answers": (11_897, 2761, 1_590_000),
    "15.9M answers": FULL_EEDI_SHAPE,
}
MATRICES = {"10,000 x 50": (10_000, 50, 400_000), "100,000 x 50": (100_000, 50, 4_000_000)}
GROWING = [name for name in MODELS if name != "FactorModel"] + list(SHORTENED)


def measure(benchmark, name, shape, **environment):
    command = [sys.executable, "-m", "bench.jobs", name, *map(str, shape)]
    output = benchmark.pedantic(
        subprocess.check_output, [command], {"env": os.environ | environment}
    )
    return json.loads(output)


@pytest.mark.parametrize("name", [*MODELS, "KNNImputer"])
def test_compile_time(benchmark, name, tmp_path):
    shape = (500, 50, 20_000) if name == "KNNImputer" else EEDI_SHAPE
    result = measure(benchmark, name, shape, NUMBA_CACHE_DIR=str(tmp_path))
    cells = {"Compiling": f"{result['compiling']:.1f} s"}
    benchmark.extra_info.update(table="compiling", row=f"`{name}`", cells=cells)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *((name, size) for name in GROWING for size in SIZES),
        *(("KNNImputer", size) for size in MATRICES),
    ],
)
def test_growth(benchmark, name, size):
    result = measure(benchmark, name, (SIZES | MATRICES)[size])
    cells = {size: "{seconds:.1f} s, {megabytes:,.0f} MB (+{added:,.0f})".format(**result)}
    table = "growth" if size in SIZES else "imputer growth"
    benchmark.extra_info.update(table=table, row=f"`{name}`", cells=cells)


def test_first_report(benchmark, tmp_path):
    """Of three pairs of runs, each on a cache of its own, the one with the middle ratio."""
    fastcf.simulate(500, 30, 15_000, random_state=0).responses.to_csv(
        tmp_path / "marks.csv", index=False
    )

    def seconds(cache):
        command = [
            sys.executable,
            "-c",
            "from fastcf.cli import main; main()",
            "report",
            "marks.csv",
        ]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        started = time.perf_counter()
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
        return time.perf_counter() - started

    pairs = benchmark.pedantic(lambda: [(seconds(cache), seconds(cache)) for cache in "abc"])
    first, later = sorted(pairs, key=lambda pair: pair[0] / pair[1])[1]
    cells = {"First": f"{first:.1f} s", "Later": f"{later:.1f} s", "Ratio": f"{first / later:.1f}"}
    benchmark.extra_info.update(table="first report", row="500 students, 30 questions", cells=cells)
