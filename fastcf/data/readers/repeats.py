"""A column that tells a user's repeated answers apart must have a role, or be left out by name."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.cells import NOT_A_SCORE, score
from fastcf.data.columns import in_words
from fastcf.data.readers.details import detail_columns
from fastcf.data.readers.errors import Option, Part, ReadWarning
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

# The starts of words that hint at a column's role. The first role that fits decides.
_HINTS = {
    "rater": "rater|marker|grader|judge|worker|annotat|coder|reviewer|scorer|examiner|evaluator"
    "|assessor|reader|observer|labell?er|referee|teacher|expert|interviewer",
    "task": "task|subset|bench|dataset|scenario|suite|categor|tests?$|test |exam(?!ple)|quiz|assess"
    "|subject|topic|domain|section|split|language|paper|part(?!i)|booklet|form(?!a)|block|config",
    "attempt": "attempt|tr(y|ies)$|trial|epoch|rep($| |eat|etit|lic)|run($| )|seed|sample|round"
    "|opportunit|view|order|count($| )|seq|session|sitting|day|week|time|date|wave|occasion"
    "|position|row($| )|generation",
    "item": "item|question|example|instance|problem|prompt|exercise|doc|qid|stimul",
}
_MOST_ROWS = 100_000  # of whole users, which are enough to tell
_MOST_ATTEMPTS = 100  # past which a column numbers the rows
_CLASHES_LEFT = 0.05  # as a share of those that a column of chance values would leave
_FEWEST_BY_CHANCE = 7  # a column of numbers then has under 1 chance in 1,000 of leaving none
_BY_DESIGN = 0.3  # of the rows are repeats, as when ids start again


def columns_of_repeats(table: Table, request: Request) -> list[int]:
    """Those that let a user have several rows."""
    named = table.all_named({request.rater, request.task} - {None})
    return [*named, *table.usual("rater"), *table.usual("task"), *table.usual("attempt")]


def refuse_ignored(
    table: Table,
    unread: Sequence[int],
    keys: Sequence[Any],
    request: Request,
    scores: Array | None = None,
) -> None:
    """`keys` has each row's ids, the user's first.

    `scores` are a long table's. In a wide one, the `unread` columns would otherwise be items.
    """
    claimed = {*detail_columns(table), *table.all_named(request.extras), *table.times()}
    if not (columns := [column for column in unread if column not in claimed]):
        return
    user, is_long = pd.factorize(keys[0])[0], scores is not None
    if (sizes := np.bincount(user)).max(initial=0) < 2:
        return
    is_sampled = sizes.cumsum()[user] <= max(_MOST_ROWS, sizes[0])
    table, hints = table.where(is_sampled), {c: _hint(table.header[c], is_long) for c in columns}
    attempts = [column for column in columns if is_long and hints[column] == "attempt"]
    answer = _joined(
        *(np.asarray(ids[is_sampled]) for ids in keys),
        *(table.distinct(column)[0] for column in _known_keys(table, attempts, request)),
    )
    if not _n_clashes(answer):
        return
    are_copies = scores is not None and _n_clashes(answer, scores[is_sampled]) == _n_clashes(answer)
    is_by_design = 1 - (answer.max() + 1) / len(answer) >= _BY_DESIGN
    columns = [column for column in columns if column not in attempts]
    of_tasks = [column for column in columns if hints[column] == "task"]
    for found in *([column] for column in columns), *[of_tasks] * (len(of_tasks) > 1):
        hint = hints[found[0]]
        if are_copies and hint != "rater":  # such as a row for each skill
            continue
        if _tells_apart(table, found, answer, bool(hint and is_by_design), is_long):
            is_timed = request.time is not None or bool(table.times() + table.usual("attempt"))
            may_be_attempts = (
                is_timed and is_long and hint != "rater" and not (hint and is_by_design)
            )
            first = "attempt" if may_be_attempts else hint
            advice = _advice(replace(table, columns=columns), found, first, request, is_long)
            if not may_be_attempts:
                raise table.error(*advice)
            warn(ReadWarning(f"{table.source}: ", *advice, " They are read as attempts."))
            return


def _hint(name: Hashable, is_long: bool) -> str | None:
    roles = (role for role, starts in _HINTS.items() if re.search(rf"\b({starts})", in_words(name)))
    return next((role for role in roles if role != "item" or not is_long), None)


def _known_keys(table: Table, attempts: list[int], request: Request) -> list[int]:
    """The columns that may tell repeats apart."""
    numbered = [c for c in attempts if 1 < len(table.distinct(c)[1]) <= _MOST_ATTEMPTS]
    table.note(numbered, "not read, but may tell attempts apart")
    return [*columns_of_repeats(table, request), *table.all_named(request.keep), *numbered]


def _joined(*columns: Array) -> Array:
    """A code for each combination of their values."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(codes * len(codes) + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return codes


def _n_clashes(*columns: Array) -> int:
    """The pairs of rows that agree in all of them."""
    sizes = np.bincount(_joined(*columns))
    return int(sizes @ (sizes - 1)) // 2


def _tells_apart(
    table: Table, columns: list[int], answer: Array, is_hinted: bool, is_long: bool
) -> bool:
    """More surely than chance would, as a duration does not. A name or text needs less proof."""
    codes = _joined(*(table.distinct(column)[0] for column in columns))
    share_alike = 2 * _n_clashes(codes) / (len(codes) * (len(codes) - 1))
    by_chance, left = _n_clashes(answer) * share_alike, _n_clashes(answer, codes)
    is_text = (table.map(columns, score, float) == NOT_A_SCORE).mean() > 0.5
    is_a_label = 2 * (codes.max() + 1) <= len(codes) and (is_text or (is_hinted and is_long))
    fewest = _FEWEST_BY_CHANCE if not is_a_label else 0 if is_hinted else 1
    return bool(by_chance >= fewest and left <= _CLASHES_LEFT * by_chance)


def _advice(
    table: Table, columns: list[int], hint: str | None, request: Request, is_long: bool
) -> list[Part]:
    """The likeliest role comes first."""
    names, rest = [table.header.texts[column] for column in columns], table.drop(*columns)
    name = ",".join(names)
    ways: dict[str, list[Part]] = {
        "task": ["If it names tasks, each with its own items, pass ", Option("task", name), ". "],
        "rater": ["If it names raters, pass ", Option("rater", name), ". "],
        "attempt": ["If they are repeated attempts, pass ", request.also("exclude", names), ". "],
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
