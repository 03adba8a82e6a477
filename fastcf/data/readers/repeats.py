"""A column that tells a user's repeated answers apart must have a role, or be left out by name."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, score
from fastcf.data.readers.details import detail_columns
from fastcf.data.readers.errors import Option, Part, ReadWarning
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

# What a column's name hints at. The first that fits decides.
_HINTS = {
    "rater": "rater|marker|grader|judge|worker|annotat|coder|reviewer|scorer|examiner|evaluator"
    "|assessor|reader|observer|labell?er|referee|teacher|expert",
    "attempt": "attempt|^tr(y|ies)|trial|epoch|^rep|^run|seed|^sample|round|opportunit|view|order"
    "|count|seq|session|sitting|^day|week|time|date|wave|occasion|index|position|^row|generation",
    "task": "task|subset|bench|dataset|scenario|suite|categor|^test|^exam(?!ple)|quiz|assess"
    "|subject|topic|domain|section|split|language|^paper|^part|booklet|^form|block|config",
    "item": "item|question|example|instance|problem|prompt|exercise|^doc|^qid|stimul",
}
_MOST_ROWS = 100_000  # of whole users, which are enough to tell
_CLASHES_LEFT = 0.05  # as a share of those that a column of chance values would leave
_FEWEST_BY_CHANCE = 7  # a column of numbers then has under 1 chance in 1,000 of leaving none


def refuse_ignored(
    table: Table,
    unread: Sequence[int],
    keys: Sequence[pd.Series],
    request: Request,
    scores: Array | None = None,
) -> None:
    """`keys` has each row's ids, the user's first.

    `scores` are a long table's. In a wide one, the `unread` columns would otherwise be items.
    """
    claimed = {*detail_columns(table), *table.all_named(request.extras), *table.times()}
    if not (columns := [column for column in unread if column not in claimed]):
        return
    user = pd.factorize(keys[0])[0]
    if user.max(initial=0) + 1 == len(user):
        return
    is_sampled = np.bincount(user).cumsum()[user] <= max(_MOST_ROWS, np.bincount(user)[0])
    table, ids = table.where(is_sampled), pd.concat(keys, axis=1, ignore_index=True)[is_sampled]
    named = table.all_named({request.rater, request.task, *request.keep} - {None})
    for column in *named, *table.usual("rater"), *table.usual("task"):
        ids[len(ids.columns)] = table.distinct(column)[0]
    answer = ids.groupby(list(ids), sort=False).ngroup().to_numpy()
    if not _n_clashes(answer):
        return
    is_ordered = request.time is not None or bool(table.usual("attempt") or table.times())
    are_copies = scores is not None and _n_clashes(answer, scores[is_sampled]) == _n_clashes(answer)
    for column in columns:
        hint = _hint(table.header.simple[column])
        if hint == "attempt" and scores is not None:
            table.note(column, "tells attempts apart")
        elif _tells_apart(
            table, column, answer, is_hinted=hint is not None, is_long=scores is not None
        ):
            if are_copies and hint != "rater":  # such as a row for each skill
                continue
            advice = _advice(
                replace(table, columns=columns), column, hint, request, is_long=scores is not None
            )
            if hint is not None or not is_ordered:
                raise table.error(*advice)
            warn(ReadWarning(f"{table.source}: ", *advice, " They are read as attempts."))


def _hint(name: str) -> str | None:
    return next((role for role, words in _HINTS.items() if re.search(words, name)), None)


def _n_clashes(answer: Array, values: Array | None = None) -> int:
    """The pairs of rows that are of one answer, and have the same value."""
    if values is not None:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        answer = pd.factorize(answer * len(answer) + codes)[0]
    sizes = np.bincount(answer)
    return int(sizes @ (sizes - 1)) // 2


def _tells_apart(table: Table, column: int, answer: Array, is_hinted: bool, is_long: bool) -> bool:
    """More surely than chance would, as a duration does not. A name or text needs less proof."""
    codes = table.distinct(column)[0]
    shares = np.bincount(pd.factorize(codes)[0]) / len(codes)
    by_chance, left = _n_clashes(answer) * shares @ shares, _n_clashes(answer, codes)
    is_text = (table.map(column, score, float) == NOT_A_SCORE).mean() > 0.5
    is_a_label = len(shares) < len(codes) and (is_text or (is_hinted and is_long))
    fewest = _FEWEST_BY_CHANCE if not is_a_label else 0 if is_hinted else 1
    return bool(by_chance >= fewest and left <= _CLASHES_LEFT * by_chance)


def _advice(
    table: Table, column: int, hint: str | None, request: Request, is_long: bool
) -> list[Part]:
    """The likeliest role comes first."""
    name, rest = table.header.texts[column], table.drop(column)
    ways: dict[str, list[Part]] = {
        "task": ["If it names tasks, each with its own items, pass ", Option("task", name), ". "],
        "rater": ["If it names raters, pass ", Option("rater", name), ". "],
        "attempt": ["If they are repeated attempts, pass ", request.also("exclude", [name]), ". "],
    }
    if not is_long:
        is_marks = (rest.map(rest.columns, score, float) != NOT_A_SCORE).all(axis=0)
        marks = np.array(rest.names, object)[is_marks].tolist()
        named = Option("item", name), " and ", Option(request.score_option, next(iter(marks), None))
        ways["item"] = ["If it names the items, pass ", *named, ". "]
        hint = hint or ("item" if len(marks) == 1 else "rater")
    first = sorted(ways, key=lambda role: role != hint)
    opening = f"a user has several rows{' for one item' * is_long}, which {name!r} tells apart. "
    *parts, _ = opening, *(part for role in first for part in ways[role])
    return [*parts, "."]
