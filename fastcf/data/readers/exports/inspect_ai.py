"""Inspect's JSON logs: a file for each model and task, with every sample's scores in each epoch."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from fastcf.checks import refusing_damage, warn
from fastcf.data.cells import NOT_A_SCORE, score, text
from fastcf.data.readers.errors import Option, ReadError, ReadWarning
from fastcf.data.readers.exports.runs import Run, name_models
from fastcf.data.readers.request import Request
from fastcf.data.readers.sources import contents
from fastcf.data.readers.table import Table

_OPENING = re.compile(rb'\s*\{(?=.*"eval"\s*:\s*\{)(?=.*"(status|version)"\s*:)', re.DOTALL)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer


def read(source: Any, request: Request) -> Table | None:
    """A long table of scores, with one scorer for each task."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser().absolute()
    files = sorted(path.rglob("*.json")) if path.is_dir() else [path]
    logs = dict(_log(file) for file in files if _is_log(file))
    if not logs and (path.suffix == ".eval" or (path.is_dir() and any(path.rglob("*.eval")))):
        raise ReadError(
            f"{source} is in Inspect's binary format. Convert it with: "
            f"inspect log convert {source} --to json --output-dir FOLDER"
        )
    if not logs:
        return None
    if not (scored := [run for run, samples in logs.items() if len(samples.columns)]):
        raise ReadError(f"{source} has no sample with a score.")
    _check_scorer(str(source), [logs[run] for run in scored], request)
    named = name_models(scored, path)
    scorers = {
        task: _scorer(
            str(source), {run.file: logs[run] for _, run in named if run.task == task}, request
        )
        for task in dict.fromkeys(run.task for _, run in named)
    }
    parts = [
        logs[run][scorers[run.task]].rename("score").reset_index().assign(model=model)
        for model, run in named
    ]
    cells = pd.concat(parts, ignore_index=True)
    if (is_unscored := cells["score"].isna()).any():
        warn(f"{source}: {is_unscored.sum():,} samples have no score, and are left out.")
    cells = cells[~is_unscored].reset_index(drop=True)
    cells = cells.drop(columns=["attempt"] * (cells["attempt"].nunique() == 1))
    return Table.of(str(source), cells.columns, cells, lambda row: f"sample {cells['item'][row]}")


def _is_log(file: Path) -> bool:
    if file.suffix != ".json" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(_OPENING.match(stream.read(1000)))


def _log(file: Path) -> tuple[Run, pd.DataFrame]:
    """The run, and its scores by item and epoch, with a column for each scorer."""
    with refusing_damage(f"{file} is damaged or is not one of Inspect's logs", "Run it again."):
        log = json.loads(contents(file, str(file)))
        about, samples = log["eval"], log.get("samples") or []
        task = about["task"].rpartition("/")[2]
        settings = json.dumps([about.get("model_args"), about.get("model_generate_config")])
        index = [(f"{task}/{text(sample['id'])}", sample["epoch"]) for sample in samples]
        scores = pd.DataFrame(
            [dict(_values(sample.get("scores") or {})) for sample in samples],
            pd.MultiIndex.from_tuples(index, names=["item", "attempt"]),
        ).dropna(axis=1, how="all")
        # A run that broke off never replaces one that finished.
        time = (
            about["created"] if log["status"] == "success" else f"(unfinished) {about['created']}"
        )
        _check_accuracy(file, log.get("results") or {}, scores)
        of_task = json.dumps(about.get("task_args"))
        return Run(about["model"], task, time, settings, file, of_task), scores


def _values(scores: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """A scorer gives one value, or several by name."""
    for scorer, result in scores.items():
        value = result["value"]
        for name, part in value.items() if isinstance(value, dict) else [(scorer, value)]:
            number = _GRADES.get(text(part), score(part))
            yield name, math.nan if number == NOT_A_SCORE else number


def _check_accuracy(file: Path, results: dict[str, Any], scores: pd.DataFrame) -> None:
    for result in results.get("scores") or []:
        stated = result["metrics"].get("accuracy", {}).get("value")
        if (
            stated is None
            or result["name"] not in scores
            or result.get("reducer") not in (None, "mean")
        ):
            continue
        if abs((ours := scores[result["name"]].groupby("item").mean().mean()) - stated) > 1e-3:
            warn(f"{file}: its samples average {ours:.3f}, but its own total is {stated:.3f}.")


def _scorer(source: str, logs: dict[Path, pd.DataFrame], request: Request) -> Any:
    """Of one task's logs: the one that was asked for, or else the first that they all have."""
    known = list(dict.fromkeys(scorer for samples in logs.values() for scorer in samples))
    shared = [scorer for scorer in known if all(scorer in samples for samples in logs.values())]
    scorer = request.score if request.score in known else (shared or known)[0]
    if lacking := [file for file, samples in logs.items() if scorer not in samples]:
        raise ReadError(
            f"{lacking[0]} lacks the scorer {scorer!r}, by which other runs of its task are read. "
            "Score it again, or move it away."
        )
    if request.score is None and (others := [each for each in known if each != scorer]):
        advice = "Choose another as in ", Option(request.score_option, others[0]), "."
        warn(ReadWarning(f"{source} is read by the scorer {scorer!r}. ", *advice))
    return scorer


def _check_scorer(source: str, logs: list[pd.DataFrame], request: Request) -> None:
    known = sorted({scorer for samples in logs for scorer in samples})
    if request.score is not None and request.score not in known:
        raise ReadError(f"{source} has no scorer {request.score!r}. It has {known}.")
