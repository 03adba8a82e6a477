"""`read_responses` and `read_marks`: any table of answers as one row for each."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.checks import check_choice
from fastcf.data.readers.details import with_details, with_tasks
from fastcf.data.readers.keys import read_key
from fastcf.data.readers.layouts import find_marks
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.scores import with_maxima, with_omissions
from fastcf.data.readers.sources import Format
from fastcf.data.readers.sparse import is_sparse, read_sparse
from fastcf.remarks import is_listening, remarks


def read_responses(
    source: Any,
    *,
    user: Hashable = None,
    item: Hashable = None,
    correct: Hashable = None,
    items: str | Iterable[Hashable] = (),
    exclude: str | Iterable[Hashable] = (),
    rater: Hashable = None,
    task: Hashable = None,
    missing: Any = (),
    omitted: Any = (),
    max_score: Any = None,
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
        programs are recognised, and so are folders of Parquet files, and the logs of
        lm-evaluation-harness and Inspect.
    user, item, correct : str, optional
        The columns to use, where they do not have a usual name.
    items : list of item ids
        The only items to read: in a wide table, their columns.
    exclude : list of str
        Columns to leave out, such as the totals of a wide table.
    rater, task : str, optional
        Their columns, where they do not have a usual name. If items' ids start again in each
        task, they become "task/id".
    missing : value, list or mapping
        Codes for no answer, such as 9 or "skipped". They are read as empty cells. Where a number
        is a real mark on other items, give it by item, as in ``{"Q2": 9}``.
    omitted : value, list or mapping
        Codes for a question that was given and left blank, which scores 0. The codes in `missing`
        then mean that it was not given.
    max_score : number, mapping or str, optional
        What every item is out of, what each is out of, or the column that says so.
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
        ``user_id``, ``item_id`` and ``correct``, in the input's order unless its attempts or
        times show that a user's rows are out of order. ``correct`` is int8, or
        float with NaN where a long table has no answer. A file's ids are int64 if all in the
        column are plain integers, and otherwise text as typed. Any ``rater`` and ``task`` follow.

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
    lists = map(_listed, [keep, exclude, items, missing])
    request = Request(
        "correct", partial == "wrong", user, item, correct, key, layout, blank, time, *lists
    )
    request = request._replace(
        rater=rater, task=task, max_score=max_score, omitted=_listed(omitted)
    )
    marks = _read(source, Format(sheet, encoding, delimiter), request)
    return marks.right_or_wrong(partial).to_answers(request)


def read_marks(
    source: Any,
    *,
    user: Hashable = None,
    item: Hashable = None,
    score: Hashable = None,
    items: str | Iterable[Hashable] = (),
    exclude: str | Iterable[Hashable] = (),
    rater: Hashable = None,
    task: Hashable = None,
    missing: Any = (),
    omitted: Any = (),
    max_score: Any = None,
    key: Any = None,
    reverse: str | Iterable[Hashable] = (),
    scale: Iterable[Any] | Mapping[Any, float] = (),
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
    reverse : list of item ids
        Items that are worded the other way round. Their lowest and highest scores swap.
    scale : list or mapping
        A questionnaire's labels from the lowest, which score 0, 1, 2 and so on; or a mapping
        from each label to its score.
    items, exclude, rater, task, missing, omitted, max_score, key, blank, time, keep, layout
    sheet, encoding, delimiter
        As for `read_responses`. With ``blank="wrong"``, an empty cell scores 0.

    Returns
    -------
    DataFrame
        ``user_id``, ``item_id``, ``score`` and ``max_score``, in the input's order. ``max_score``
        is NaN where the file does not say, and ``score`` where a long table has no answer.
        ``choice``, ``key``, ``attempt``, ``rater``, ``task`` and ``user_name`` follow, where the
        file has them.
        An export may add ``blank``, ``n_unmarked``, ``extra_credit`` and ``blanks_scored``.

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
    lists = map(_listed, [keep, exclude, items, missing, reverse])
    request = Request("score", True, user, item, score, key, layout, blank, time, *lists)
    request = request._replace(
        rater=rater, task=task, max_score=max_score, omitted=_listed(omitted)
    )
    request = request._replace(scale=scale if isinstance(scale, Mapping) else _listed(scale))
    return _read(source, Format(sheet, encoding, delimiter), request).to_marks(request)


def read_all_or_nothing(source: Any, **options: Any) -> pd.DataFrame:
    """What `read_responses` reads with ``partial="wrong"``, as a table of marks."""
    saved = _pop_format(options)
    request = Request("correct", True, **options)
    return _read(source, saved, request).right_or_wrong("wrong").to_marks(request)


def read_to_predict(source: Any, as_marks: bool, **options: Any) -> pd.DataFrame:
    """What either reader gives, with an index that sorts its rows back into the input's order."""
    saved = _pop_format(options)
    partial = options.pop("partial", "refuse")
    request = Request("score" if as_marks else "correct", as_marks or partial == "wrong", **options)
    marks = _read(source, saved, request)
    marks = replace(marks, evidence={**marks.evidence, "": pd.Series(range(len(marks.table)))})
    marks = marks if as_marks and partial == "refuse" else marks.right_or_wrong(partial)
    return (marks.to_marks if as_marks else marks.to_answers)(request).set_index("")


def read_with_roles(source: Any, **options: Any) -> tuple[str, list[tuple[str, str]], pd.DataFrame]:
    """The layout, each column's name and role, and what `read_marks` gives."""
    saved = _pop_format(options)
    marks = _read(source, saved, request := Request("score", True, **options))
    table = marks.table
    table.note(marks.columns, "item" if not marks.is_long else "mark")
    roles = [(name, table.roles.get(at, "not read")) for at, name in enumerate(table.header.texts)]
    plain = (
        "long, with a row for each answer" if marks.is_long else "wide, with a column for each item"
    )
    return marks.layout or plain, roles, marks.to_marks(request)


def _pop_format(options: dict[str, Any]) -> Format:
    return Format(**{name: options.pop(name) for name in Format._fields if name in options})


def _listed(values: Any) -> Any:
    if isinstance(values, Mapping):
        return [values]
    return [] if values is None else list(values) if pd.api.types.is_list_like(values) else [values]


def _read(source: Any, saved: Format, request: Request) -> Marks:
    """All of the reading. The functions above differ only in the table that they make of it."""
    check_choice("blank", request.blank, ["skip", "wrong"])
    if request.layout not in (None, "long", "wide"):
        raise ValueError(f'layout must be "long" or "wide", not {request.layout!r}.')
    if is_sparse(source):
        named = request.user, request.item, request.score, request.key, saved.sheet
        has_options = any(x is not None for x in (*named, *request.extras, *request.exclude))
        if has_options or request.layout == "long" or request.blank != "skip":
            raise ValueError("A sparse matrix is read as users by items, and takes no options.")
        source, request = read_sparse(source), request._replace(layout="long")
    if request.key is not None:
        request = request._replace(key=read_key(request.key, saved.encoding))
    marks = with_tasks(find_marks(source, saved, request), request)
    if worths := request.worths.values():
        is_choice = np.zeros(1, bool) if marks.keys is None else pd.notna(marks.keys)
        marks = replace(marks, maxima=np.where(is_choice, 1.0, max(worths)), lowest=min(worths))
    marks = with_maxima(marks, request)
    marks.check_maxima(request)
    marks = with_omissions(marks.reversed(request.reverse), request)
    marks = with_details(marks.blanks_as_zero() if request.blank == "wrong" else marks, request)
    if is_listening():
        remarks().source = str(marks.table.source)
        for row in np.flatnonzero(~marks.has_row.any(axis=1)):
            user = str(marks.users.iloc[row])
            name = marks.details["user_name"][row] if "user_name" in marks.details else None
            remarks().absent[user,] = name or user
    return marks
