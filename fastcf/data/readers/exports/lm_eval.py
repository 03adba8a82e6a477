"""lm-evaluation-harness: a folder for each model, with a file of samples for each task."""

import json
import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fastcf.checks import warn
from fastcf.data.cells import text
from fastcf.data.readers.errors import Option, ReadError, ReadWarning
from fastcf.data.readers.exports.runs import Questions, Run, name_models
from fastcf.data.readers.json_lines import json_objects
from fastcf.data.readers.request import Request
from fastcf.data.readers.sources import as_utf8, contents
from fastcf.data.readers.table import Table

_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.:-]+)\.jsonl(?:\.gz)?")
_NOT_METRICS = {"doc_id", "target"}
_LIKELIHOODS = re.compile(r"perplexity|bits_per_byte|likelihood")  # which are no marks

Measure = tuple[str, str]  # a metric, and the filter that took the answer from the model's text


class Logged(NamedTuple):
    line: int
    document: str
    digest: str  # of the question, where the harness gave one
    value: str


def read(source: Any, request: Request) -> Table | None:
    """A long table of one measure for each task: the first, unless the request names another."""
    if not (files := _sample_files(source)):
        return None
    wanted = {part.strip() for part in text(request.score).split(",") if part.strip()}
    chosen: dict[str, Measure] = {}
    offered: dict[str, list[Measure]] = {}
    questions: dict[str, Questions] = defaultdict(Questions)
    rows, places, skipped = [], [], set()
    for (model, task), file in files.items():
        if not (samples := _samples(file)):
            skipped.add(task)
            continue
        if task not in chosen:
            offered[task] = sorted(samples, key=lambda m: bool(_LIKELIHOODS.search(m[0])))
            chosen[task] = next((m for m in offered[task] if wanted <= set(m)), offered[task][0])
        if chosen[task] not in samples:
            raise ReadError(f"{file} lacks {_label(chosen[task])!r}, which the other models have.")
        found = samples[chosen[task]]
        names = questions[task].names((sample.document, sample.digest) for sample in found)
        for sample, name in zip(found, names, strict=True):
            rows.append((model, f"{task}/{name}", sample.value, task))
            places.append((file, sample.line))
    if not rows:
        raise ReadError(f"{source} has no task with a metric that is a number for each document.")
    if skipped:
        warn(f"{source}: tasks with no number for each document are left out: {sorted(skipped)}.")
    _check_choice(str(source), wanted, chosen, offered, request)
    cells = pd.DataFrame(rows, dtype=object)
    header = ["model", "item", "score", "task"][: 3 + (len(chosen) > 1)]
    return Table.of(
        str(source),
        header,
        cells.iloc[:, : len(header)],
        lambda row: "{}, line {}".format(*places[row]),
    )


def _sample_files(source: Any) -> dict[tuple[str, str], Path]:
    """The file for each model and task, if `source` is such a file or a folder of them."""
    if not isinstance(source, str | os.PathLike):
        return {}
    path = Path(source).expanduser().absolute()
    files = sorted(path.rglob("samples_*")) if path.is_dir() else [path]
    runs = [
        Run(file.parent.resolve().name, name[1], name[2], _settings(file.parent, name[2]), file)
        for file in files
        if (name := _FILE_NAME.fullmatch(file.name))
    ]
    return {(model, run.task): run.file for model, run in name_models(runs, path)}


def _settings(folder: Path, time: str) -> str | None:
    """What tells one checkpoint from another, from the results that the run wrote beside it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        config = json.loads((folder / f"results_{time}.json").read_bytes())["config"]
        return json.dumps([config["model_args"], config.get("gen_kwargs")])
    return None


def _check_choice(
    source: str,
    wanted: set[str],
    chosen: dict[str, Measure],
    offered: dict[str, list[Measure]],
    request: Request,
) -> None:
    if not any(wanted <= set(measure) for measure in chosen.values()):
        known = sorted({_label(measure) for measures in offered.values() for measure in measures})
        raise ReadError(f"{source} has no measure {request.score!r}. It has {known}.")
    for task, measure in chosen.items():
        others = [m for m in offered[task] if m != measure and not _LIKELIHOODS.search(m[0])]
        if others and not (wanted and wanted <= set(measure)):
            warn(
                ReadWarning(
                    f"{source}: {task} is read by its first metric and filter, "
                    f"{_label(measure)!r}. Choose another as in ",
                    Option(request.score_option, _label(others[0])), ".",
                )
            )  # fmt: skip
            break


def _label(measure: Measure) -> str:
    """As the harness names a result."""
    return ",".join(filter(None, measure))


def _samples(file: Path) -> dict[Measure, list[Logged]]:
    samples: dict[Measure, list[Logged]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    data = as_utf8(contents(file, str(file)), str(file), "utf-8-sig")
    for line, pairs in json_objects(data, str(file)):
        fields = dict(pairs)
        if "doc_id" not in fields:
            raise ReadError(f"{file}, line {line}: expected a doc_id.")
        # Older versions list no metrics, and repeat a document without naming the filter.
        document, named = text(fields["doc_id"]), text(fields.get("filter"))
        seen[document, named] += 1
        if (repeat := seen[document, named]) > 1:
            named = f"{named} filter {repeat}".strip()
        listed = fields["metrics"] if isinstance(fields.get("metrics"), list) else fields
        for metric in map(text, listed):
            if metric not in _NOT_METRICS and isinstance(fields.get(metric), int | float):
                sample = Logged(line, document, text(fields.get("doc_hash")), text(fields[metric]))
                samples[metric, named].append(sample)
    if not seen:
        raise ReadError(f"{file} is empty.")
    return samples
