"""Which of a harness's runs are of one model, and which are checkpoints that share its name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fastcf.checks import warn


class Run(NamedTuple):
    model: str
    task: str
    time: str
    settings: str | None  # None if the run did not record them
    file: Path
    part: int = 0  # of the task, where runs share no question


class Questions:
    """Names a task's questions. An id may be only a position, which differs between runs."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, int], str] = {}
        self._taken: set[str] = set()

    def names(self, samples: Iterable[tuple[str, str]]) -> Iterator[str]:
        """From each one's id in this run, and a digest of its text if there is one."""
        seen: Counter[str] = Counter()  # a task may ask one question twice
        for id_, digest in samples:
            if not digest:
                yield id_
                continue
            seen[digest] += 1
            if (question := (digest, seen[digest])) not in self._names:
                self._names[question] = f"{id_}#{digest[:8]}" if id_ in self._taken else id_
                self._taken.add(id_)
            yield self._names[question]


def name_models(runs: list[Run], root: Path) -> list[tuple[str, Run]]:
    """Each run that counts, with its user: the model's name, unless that has a task twice."""
    by_model = defaultdict(list)
    for run in runs:
        by_model[run.model].append(run)
    named = []
    for model, own in by_model.items():
        if not _repeats_a_task(own):
            named += [(model, run) for run in own]
            continue
        by_folder = defaultdict(list)
        for run in own:
            by_folder[run.file.parent].append(run)
        for folder, there in by_folder.items():
            place = folder.relative_to(root).as_posix()
            label = (
                model
                if len(by_folder) == 1
                else place
                if folder.name == model
                else f"{place}/{model}"
            )
            named += (
                _checkpoints(label, there)
                if _repeats_a_task(there)
                else [(label, r) for r in there]
            )
    return named


def _repeats_a_task(runs: list[Run]) -> bool:
    return len({(run.task, run.part) for run in runs}) < len(runs)


def _checkpoints(model: str, runs: list[Run]) -> list[tuple[str, Run]]:
    """Runs are of one checkpoint only if they share their time or their recorded settings."""
    by_settings = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.time):
        by_settings[run.settings or run.time].append(run)
    if len(by_settings) > 1:
        warn(
            f"{model} has {len(by_settings)} runs that may be of different checkpoints, so each is "
            "a user of its own, named with its time. Move away any that you do not want."
        )
    named, n_at = [], Counter[str]()
    for same in by_settings.values():
        latest = {(run.task, run.part): run for run in same}
        if len(latest) < len(same):
            warn(
                f"Some tasks were run twice. The latest to finish is read, such as {same[-1].file}."
            )
        n_at[time := same[0].time] += 1
        label = f"{model}@{time}" + f" ({n_at[time]})" * (n_at[time] > 1)
        label = model if len(by_settings) == 1 else label
        named += [(label, run) for run in latest.values()]
    return named
