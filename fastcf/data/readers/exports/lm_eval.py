"""lm-evaluation-harness: a folder for each model, with a file of samples for each task."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from fastcf.checks import warn
from fastcf.data.cells import text
from fastcf.data.readers.errors import Option, ReadError, ReadWarning
from fastcf.data.readers.json_lines import json_objects
from fastcf.data.readers.marks import Request
from fastcf.data.readers.sources import as_utf8, contents
from fastcf.data.readers.table import Table

_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.:-]+)\.jsonl(?:\.gz)?")

Measure = tuple[str, str]  # a metric, and the filter that took the answer from the model's text


def sample_files(source: Any) -> dict[tuple[str, str], Path]:
    """The latest file for each model and task, if `source` is such a file or a folder of them."""
    if not isinstance(source, str | os.PathLike):
        return {}
    path = Path(source).expanduser().absolute()
    runs = defaultdict(list)
    for file in sorted(path.rglob("samples_*")) if path.is_dir() else [path]:
        if name := _FILE_NAME.fullmatch(file.name):
            runs[file.parent, name[1]].append(file)
    if repeated := [files for files in runs.values() if len(files) > 1]:
        warn(f"Some tasks were run twice. The latest run is read, such as {repeated[0][-1]}.")
    folders = {folder for folder, _ in runs}
    are_apart = len({folder.name for folder in folders}) == len(folders)
    return {
        (folder.resolve().name if are_apart else folder.relative_to(path).as_posix(), task): files[
            -1
        ]
        for (folder, task), files in runs.items()
    }


def read_samples(files: dict[tuple[str, str], Path], source: str, request: Request) -> Table:
    """A long table of one measure for each task: the first, unless the request names another."""
    wanted = {part.strip() for part in text(request.score).split(",") if part.strip()}
    chosen: dict[str, Measure] = {}
    offered: dict[str, list[Measure]] = {}
    rows, places = [], []
    for (model, task), file in files.items():
        samples = _samples(file)
        if task not in chosen:
            offered[task] = list(samples)
            chosen[task] = next((m for m in samples if wanted <= set(m)), offered[task][0])
        if chosen[task] not in samples:
            raise ReadError(f"{file} lacks {_label(chosen[task])!r}, which the other models have.")
        for document, (line, value) in samples[chosen[task]].items():
            rows.append((model, f"{task}/{document}", value))
            places.append((file, line))
    if not any(wanted <= set(measure) for measure in chosen.values()):
        known = sorted({_label(measure) for measures in offered.values() for measure in measures})
        raise ReadError(f"{source} has no measure {request.score!r}. It has {known}.")
    for task, measure in chosen.items():
        others = [other for other in offered[task] if other != measure]
        if others and not (wanted and wanted <= set(measure)):
            warn(
                ReadWarning(
                    f"{source}: {task} is read by its first metric and filter, "
                    f"{_label(measure)!r}. Choose another as in ",
                    Option(request.score_option, _label(others[0])), ".",
                )
            )  # fmt: skip
            break
    cells = pd.DataFrame(rows, dtype=object)
    return Table.of(
        source, ["model", "item", "score"], cells, lambda row: "{}, line {}".format(*places[row])
    )


def _label(measure: Measure) -> str:
    """As the harness names a result."""
    return ",".join(filter(None, measure))


def _samples(file: Path) -> dict[Measure, dict[str, tuple[int, str]]]:
    """For each measure, each document's line and value."""
    samples: dict[Measure, dict[str, tuple[int, str]]] = defaultdict(dict)
    data = as_utf8(contents(file, str(file)), str(file), "utf-8-sig")
    for line, pairs in json_objects(data, str(file)):
        fields = dict(pairs)
        # Older versions list no metrics, and repeat a document without naming the filter.
        numeric = [
            n
            for n, value in fields.items()
            if isinstance(value, int | float) and n not in ("doc_id", "target")
        ]
        listed = fields.get("metrics")
        metrics = (
            [name for name in listed if name in numeric] if isinstance(listed, list) else numeric
        )
        if "doc_id" not in fields or not metrics:
            raise ReadError(
                f"{file}, line {line}: expected a doc_id, and a metric that is a number."
            )
        for metric in metrics:
            documents = samples[metric, text(fields.get("filter"))]
            documents.setdefault(text(fields["doc_id"]), (line, text(fields[metric])))
    if not samples:
        raise ReadError(f"{file} is empty.")
    return samples
