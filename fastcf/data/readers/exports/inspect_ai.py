"""Inspect's logs: a file for each model and task, with every sample's scores in each epoch."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fastcf.checks import refusing_damage, warn
from fastcf.data.cells import NOT_A_SCORE, score, text
from fastcf.data.readers.errors import Option, ReadError, ReadWarning
from fastcf.data.readers.exports.runs import Questions, Run, name_models
from fastcf.data.readers.request import Request
from fastcf.data.readers.sources import contents
from fastcf.data.readers.table import Table

_OPENING = re.compile(rb'\s*\{(?=.*"eval"\s*:\s*\{)(?=.*"(status|version)"\s*:)', re.DOTALL)
_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_OF_THE_CONNECTION = re.compile(r"connections|retries|timeout|cache|batch")  # no part of a result
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer


class _Log(NamedTuple):
    run: Run
    arguments: dict[str, Any]  # of the task
    options: dict[str, str]  # those, and the solvers and the settings of generation
    questions: dict[str, str]  # a digest of each sample's input, by its id
    scores: pd.DataFrame  # by id and epoch, with a column for each scorer


def read(source: Any, request: Request) -> Table | None:
    """A long table of scores, with one scorer for each task."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser().absolute()
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    if not (found := [log for file in files if _is_log(file) and (log := _log(file))]):
        return None
    if unscored := [log.run.file for log in found if not len(log.scores.columns)]:
        if len(unscored) == len(found):
            raise ReadError(f"{source} has no sample with a score.")
        warn(f"{len(unscored):,} logs have no scores, and are left out, such as {unscored[0]}.")
    found = list(_with_own_tasks([log for log in found if len(log.scores.columns)]))
    logs = {log.run: log for log in _in_parts(list(_as_variants(found)))}
    _check_scorer(str(source), [log.scores for log in logs.values()], request)
    named, parts = name_models(list(logs), path), []
    for task in dict.fromkeys(run.task for _, run in named):
        own, questions = (
            [(model, logs[run]) for model, run in named if run.task == task],
            Questions(),
        )
        scorer = _scorer(str(source), {log.run.file: log.scores for _, log in own}, request)
        for model, log in own:
            names = dict(zip(log.questions, questions.names(log.questions.items()), strict=True))
            part = log.scores[scorer].rename("score").reset_index()
            parts.append(
                part.assign(item=f"{task}/" + part["item"].map(names), model=model, task=task)
            )
    cells = pd.concat(parts, ignore_index=True)
    if (is_unscored := cells["score"].isna()).any():
        warn(f"{source}: {is_unscored.sum():,} samples have no score, and are left out.")
    cells = cells[~is_unscored].reset_index(drop=True)
    cells = cells.drop(columns=[name for name in ("attempt", "task") if cells[name].nunique() == 1])
    return Table.of(str(source), cells.columns, cells, lambda row: f"sample {cells['item'][row]}")


def _is_log(file: Path) -> bool:
    if file.suffix not in (".json", ".eval") or not file.is_file():
        return False
    with file.open("rb") as stream:
        return file.suffix == ".eval" or bool(_OPENING.match(stream.read(1000)))


def _log(file: Path) -> _Log | None:
    """None for the manifest of a set, which lists the other logs."""
    with refusing_damage(f"{file} is damaged or is not one of Inspect's logs", "Run it again."):
        log = _unzipped(file) if file.suffix == ".eval" else json.loads(contents(file, str(file)))
        if "eval" not in log:
            return None
        about, questions, rows = log["eval"], {}, {}
        for sample in log.get("samples") or []:
            questions[id_ := text(sample["id"])] = _digest(sample)
            rows[id_, sample["epoch"]] = dict(_values(sample.get("scores") or {}))
        index = pd.MultiIndex.from_tuples(rows, names=["item", "attempt"])
        scores = pd.DataFrame(list(rows.values()), index).dropna(axis=1, how="all")
        _check_accuracy(file, log.get("results") or {}, scores)
        n_alike = Counter(
            questions.values()
        )  # where inputs repeat, only the id tells which is which
        questions = {id_: d + id_ * (n_alike[d] > 1 and d != "") for id_, d in questions.items()}

        # A run that broke off never replaces one that finished.
        time = "(unfinished) " * (log.get("status") != "success") + about["created"]
        plan, arguments = log.get("plan") or {}, dict(about.get("task_args") or {})
        steps = plan.get("steps") or []
        options = {
            f"{s['solver']}.{k}": v for s in steps for k, v in (s.get("params") or {}).items()
        }
        options |= {"solver": "+".join(step["solver"] for step in steps)} | arguments
        options |= (about.get("model_generate_config") or {}) | (plan.get("config") or {})
        settings = json.dumps(about.get("model_args"))
        run = Run(about["model"], about["task"].rpartition("/")[2], time, settings, file)
        return _Log(
            run,
            arguments,
            {k: str(v) for k, v in options.items() if not _OF_THE_CONNECTION.search(k)},
            questions,
            scores,
        )


def _unzipped(file: Path) -> dict[str, Any]:
    """A `.eval` log as a JSON one has it. Samples are parsed in turn, since each may be large."""
    from fastcf.data.readers.archives import ZipFile, member

    def parts() -> Iterator[Any]:
        with ZipFile(file) as archive:
            names = dict.fromkeys(archive.namelist())  # a sample that was tried again comes twice
            header = "header.json" if "header.json" in names else "_journal/start.json"
            for name in header, *filter(_SAMPLE.fullmatch, names):
                yield json.loads(member(archive, name))

    header = next(samples := parts())
    return {"eval": header["eval"], **header, "samples": samples}


def _digest(sample: dict[str, Any]) -> str:
    """Of what was asked. Messages have random ids, and options may have been shuffled."""
    asked = sample.get("input")
    if isinstance(asked, list):
        asked = [message.get("content") for message in asked]
    question = json.dumps([asked, sorted(sample.get("choices") or [])], sort_keys=True)
    return sha256(question.encode()).hexdigest() if asked else ""


def _with_own_tasks(logs: list[_Log]) -> Iterator[_Log]:
    """Arguments that choose other questions, as a subject does, make another task."""
    for task in dict.fromkeys(log.run.task for log in logs):
        own = [log for log in logs if log.run.task == task]
        asked: dict[str, set[str]] = defaultdict(set)
        for log in own:
            asked[json.dumps(log.arguments)] |= set(log.questions.values())
        first_like = {
            arguments: next(
                other
                for other, theirs in asked.items()
                if 2 * len(ours & theirs) >= min(len(ours), len(theirs))
            )
            for arguments, ours in asked.items()
        }
        kinds = {each: json.loads(each) for each in first_like.values()}
        for log in own:
            kind = kinds[first_like[json.dumps(log.arguments)]]
            telling = [
                f"{k}={v}" for k, v in kind.items() if any(v != o.get(k) for o in kinds.values())
            ]
            name = f"{task}({', '.join(telling)})" if telling else task
            yield log._replace(run=log.run._replace(task=name))


def _as_variants(logs: list[_Log]) -> Iterator[_Log]:
    """A model that ran one task in two ways is two users, each named by what differs."""
    for model in dict.fromkeys(log.run.model for log in logs):
        own = sorted((log for log in logs if log.run.model == model), key=lambda log: log.run.time)
        varied: dict[str, str] = {}  # with its earliest value
        for task in dict.fromkeys(log.run.task for log in own):
            options = pd.DataFrame([log.options for log in own if log.run.task == task])
            if "solver" in options and options["solver"].nunique() > 1:
                options = options.dropna(axis=1)  # each solver has parameters of its own
            options = options.loc[:, options.nunique(dropna=False) > 1].fillna("None")
            varied = options.iloc[0].to_dict() | varied  # type: ignore[assignment]
        for log in own:
            has_rivals = sum(other.run.task == log.run.task for other in own) > 1
            values = {k: log.options.get(k, "None" if has_rivals else v) for k, v in varied.items()}
            name = (
                f"{model}({', '.join(f'{k}={v}' for k, v in values.items())})" if values else model
            )
            yield log._replace(run=log.run._replace(model=name))


def _in_parts(logs: list[_Log]) -> Iterator[_Log]:
    """Runs of one task that share no question add to each other, as those of two ranges do."""
    parts: dict[tuple[str, str], list[set[str]]] = defaultdict(list)
    for log in logs:
        known, asked = (
            parts[log.run.model, log.run.task],
            {d or i for i, d in log.questions.items()},
        )
        part = next((at for at, others in enumerate(known) if others & asked), len(known))
        known += [asked] * (part == len(known))
        yield log._replace(run=log.run._replace(part=part))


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
            not isinstance(stated, int | float)
            or result["name"] not in scores
            or result.get("reducer") not in (None, "mean")
        ):
            continue
        ours = scores[result["name"]].groupby("item").mean().mean()
        if min(abs(ours - stated), abs(ours - stated / 100)) > 1e-3:  # some give a percentage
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
