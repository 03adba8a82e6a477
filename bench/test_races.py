from functools import lru_cache

import pytest

from bench.races import (  # noqa: F401
    ENTRIES,
    ONE_THREAD,
    OURS,
    abilities,
    adaptive,
    files,
    imputer,
    irt,
    irt_kernels,
    kernels,
    models,
    programmes,
    rankings,
    tracing,
)
from fastcf.kernels.runtime.threads import thread_count

RUNS = [
    pytest.param(entry, runner, id=f"{entry.table}: {entry.label}: {runner}")
    for entry in ENTRIES
    for runner in [OURS, *[ONE_THREAD] * (entry.table == "kernels"), entry.rival]
]


@lru_cache(maxsize=1)
def prepared(entry):
    """The race, and our result, whose first call also does any compiling."""
    race = entry.prepare()
    return race, race.ours(thread_count(None))


@pytest.mark.benchmark(min_rounds=5, max_time=1)
@pytest.mark.parametrize(("entry", "runner"), RUNS)
def test_race(benchmark, entry, runner):
    """Each side's first call is untimed: it compiles, loads and fills caches."""
    race, ours = prepared(entry)
    benchmark.group = entry.label
    benchmark.extra_info.update(table=entry.table, row=entry.label, runner=runner)
    if runner != entry.rival:
        benchmark(race.ours, 1 if runner == ONE_THREAD else thread_count(None))
    else:
        (race.warm_up or race.rival)()
        theirs = benchmark.pedantic(race.rival) if entry.slow else benchmark(race.rival)
        benchmark.extra_info["remark"] = race.check(ours, theirs)
