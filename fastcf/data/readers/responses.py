"""`read_responses` and `read_marks`: any table of answers as one row for each."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from fastcf.checks import check_choice
from fastcf.data.readers.errors import ReadError
from fastcf.data.readers.keys import read_key
from fastcf.data.readers.layouts import find_marks
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.sources import Format
from fastcf.data.readers.sparse import read_npz, read_sparse


def read_responses(
    source: Any,
    *,
    user: Hashable = None,
    item: Hashable = None,
    correct: Hashable = None,
    exclude: str | Iterable[Hashable] = (),
    key: Any = None,
    blank: str = "skip",
    partial: str = "refuse",
    time: Hashable = None,
    keep: str | Iterable[Hashable] = (),
    layout: str | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
) -> pd.DataFrame:
    """Read right and wrong answers from a file, a DataFrame or a matrix.

    Parameters
    ----------
    source : path, DataFrame, 2-D array or sparse matrix
        A long table (a row for each answer) or a wide one (a row for each user, a column for
        each item). Files may be CSV, TSV, either of them gzipped, xlsx, Parquet, py-irt's
        JSON Lines or a SciPy sparse ``.npz``. Exports of Moodle, Canvas, Gradescope and other
        programs are recognised, and so are folders of Parquet files or lm-evaluation-harness logs.
    user, item, correct : str, optional
        The columns to use, where they do not have a usual name.
    exclude : list of str
        Columns to leave out, such as the totals of a wide table.
    key : path, mapping or Series, optional
        The right choice for each item, when `source` holds the letters that users chose.
        ``"A or B"``, or a list, accepts either.
    blank : {"skip", "wrong"}
        Whether an empty cell is no answer, or a wrong one.
    partial : {"refuse", "wrong"}
        Whether partial credit is an error, or a wrong answer. `read_marks` keeps it.
    time : str, optional
        A column of numbers or dates, which is returned as ``time``.
    keep : list of str
        Other columns to return.
    layout : {"long", "wide"}, optional
        Told from the columns' names by default.
    sheet : str or int, optional
        A sheet's name, or its position from 0. Needed if several sheets hold data.
    encoding : str
        The encoding of `source` and `key`, where they are text files.
    delimiter : str, optional
        The character between cells. A comma, semicolon or tab is recognised without it.

    Returns
    -------
    DataFrame
        ``user_id``, ``item_id`` and ``correct``, in the input's order. ``correct`` is int8, or
        float with NaN where a long table has no answer. A file's ids are int64 if all in the
        column are plain integers, and otherwise text as typed.

    Raises
    ------
    ValueError
        If the input is damaged or ambiguous. The message names the place and the way out.

    Examples
    --------
    >>> from fastcf import read_responses
    >>> read_responses([[1, 0], [float("nan"), 1]])
       user_id  item_id  correct
    0        0        0        1
    1        0        1        0
    2        1        1        1
    """
    check_choice("partial", partial, ["refuse", "wrong"])
    exclude, keep = _listed(exclude), _listed(keep)
    if _is_sparse(source):
        return _read_sparse(
            source, layout, blank, user, item, correct, key, time, sheet, *exclude, *keep
        )
    right_choices = None if key is None else read_key(key, encoding)
    extras = [name for name in (time, *keep) if name is not None]
    request = Request(
        user, item, correct, "correct", right_choices, layout, partial == "wrong", extras
    )
    marks = _read(source, Format(sheet, encoding, delimiter), request, exclude, blank)
    marks = marks.right_or_wrong(partial)
    answers = _to_frame(marks, {"correct": marks.scores}, time, keep)
    if answers["correct"].dtype != np.int8 and answers["correct"].notna().all():
        answers["correct"] = answers["correct"].astype(np.int8)
    return answers


def read_marks(
    source: Any,
    *,
    user: Hashable = None,
    item: Hashable = None,
    score: Hashable = None,
    exclude: str | Iterable[Hashable] = (),
    key: Any = None,
    blank: str = "skip",
    time: Hashable = None,
    keep: str | Iterable[Hashable] = (),
    layout: str | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
) -> pd.DataFrame:
    """Read marks, with any partial credit, from whatever `read_responses` reads.

    Parameters
    ----------
    source : path, DataFrame, 2-D array or sparse matrix
    user, item, score : str, optional
        The columns to use, where they do not have a usual name.
    exclude, key, blank, time, keep, layout, sheet, encoding, delimiter
        As for `read_responses`. With ``blank="wrong"``, an empty cell scores 0.

    Returns
    -------
    DataFrame
        ``user_id``, ``item_id``, ``score`` and ``max_score``, in the input's order. ``max_score``
        is NaN where the file does not say, and ``score`` where a long table has no answer.
        ``choice`` and ``key`` follow, where the file has them or `key` is given.

    Raises
    ------
    ValueError
        If the input is damaged or ambiguous, or a score is above its maximum.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastcf import read_marks
    >>> read_marks(pd.DataFrame({"student": ["Out of", "ann"], "Q1": [1, 1], "Q2": [4, 2.5]}))
      user_id item_id  score  max_score
    0     ann      Q1    1.0        1.0
    1     ann      Q2    2.5        4.0
    """
    exclude, keep = _listed(exclude), _listed(keep)
    if _is_sparse(source):
        log = _read_sparse(
            source, layout, blank, user, item, score, key, time, sheet, *exclude, *keep
        )
        return log.assign(score=log.pop("correct").astype(float), max_score=1.0)
    right_choices = None if key is None else read_key(key, encoding)
    extras = [name for name in (time, *keep) if name is not None]
    request = Request(user, item, score, "score", right_choices, layout, True, extras)
    marks = _read(source, Format(sheet, encoding, delimiter), request, exclude, blank)
    fields = {
        "score": marks.scores.astype(float),
        "max_score": np.nan if marks.maxima is None else marks.maxima,
        "choice": marks.choices,
        "key": marks.keys,
    }
    return _to_frame(
        marks, {n: field for n, field in fields.items() if field is not None}, time, keep
    )


def _listed(names: str | Iterable[Hashable]) -> list[Hashable]:
    return [names] if isinstance(names, str) else list(names)


def _read(
    source: Any, saved: Format, request: Request, exclude: list[Hashable], blank: str
) -> Marks:
    check_choice("blank", blank, ["skip", "wrong"])
    if request.layout not in (None, "long", "wide"):
        raise ValueError(f'layout must be "long" or "wide", not {request.layout!r}.')
    marks = find_marks(source, saved, request, exclude)
    marks.check_maxima()
    return marks.blanks_as_zero() if blank == "wrong" else marks


def _to_frame(
    marks: Marks, fields: dict[str, Any], time: Hashable, keep: list[Hashable]
) -> pd.DataFrame:
    taken = {"user_id", "item_id", *fields, *([] if time is None else ["time"])}
    if clashes := [name for name in keep if name in taken]:
        raise ReadError(f"The result has a column {clashes[0]!r} of its own, so it cannot be kept.")
    table = marks.table
    kept = {name: table.named(name)[0] for name in keep}
    frame = marks.to_frame(fields, None if time is None else table.named(time)[0], kept)
    if marks.program:
        # Such a program has marked the blanks itself, so a report must not fill the gaps.
        frame.attrs["program"] = marks.program
    return frame


def _is_sparse(source: Any) -> bool:
    is_npz = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"
    return is_npz or scipy.sparse.issparse(source)


def _read_sparse(source: Any, layout: str | None, blank: str, *options: Any) -> pd.DataFrame:
    if layout not in (None, "wide") or blank != "skip" or any(x is not None for x in options):
        raise ValueError("A sparse matrix is read as users by items, and takes no options.")
    if scipy.sparse.issparse(source):
        return read_sparse(source, "the matrix")
    return read_npz(Path(source).expanduser())
