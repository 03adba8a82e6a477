"""The items as the kernels see them: their skills, and the tokens that name them."""

import numpy as np

from fastcf.arrays import Array, Codes, Rows
from fastcf.data.skills import Skills
from fastcf.kernels.tracing.features import (
    AFTER_SET,
    MOST_SKILLS,
    N_COLUMNS,
    SKILL,
    SKILL_SET,
)
from fastcf.kernels.tracing.layout import Course


def course_of(skills: Skills, skill_set: Codes, tokens: Codes) -> Course:
    """The course of the items that `skill_set` and `tokens` cover. The last is a generic one."""
    start = skills.by_item.start[: len(tokens)]
    start = np.append(start, start[-1])
    return Course(start, skills.by_item.column, skill_set, tokens, len(skills.names))


def new_course(skills: Skills) -> Course:
    """A course in which every possible token has a number of its own."""
    skill_set = _skill_sets(skills)
    n_rows, n_skills = len(skill_set), len(skills.names)
    tokens = 1 + n_skills + np.arange(n_rows * N_COLUMNS, dtype=np.uint32).reshape(n_rows, -1)
    for column in SKILL_SET, AFTER_SET, AFTER_SET + 1:
        tokens[:, column] = tokens[skill_set, column]
    tokens[:, SKILL : SKILL + MOST_SKILLS] = _narrowest_skills(skills.by_item, n_rows)
    return course_of(skills, skill_set, tokens)


def _skill_sets(skills: Skills) -> Codes:
    """A code for each item and the generic one, equal where their skills are."""
    # A set is known by the sum of its skills' random 64-bit keys.
    keys = np.random.default_rng(0).integers(2**64, size=len(skills.names), dtype=np.uint64)
    sums = np.zeros(skills.by_item.n_rows + 1, np.uint64)
    np.add.at(sums, skills.by_item.row, keys[skills.by_item.column])
    return np.unique(sums, return_inverse=True)[1].astype(np.uint32)


def _narrowest_skills(by_item: Rows, n_rows: int) -> Array:
    """One more than the codes of each item's skills with the fewest items, padded with zeros."""
    item, skill = by_item.row, by_item.column
    skill = skill[np.lexsort((np.bincount(skill)[skill], item))]
    rank = np.arange(len(item)) - by_item.start[item]
    chosen, kept = np.zeros((n_rows, MOST_SKILLS), np.uint32), rank < MOST_SKILLS
    chosen[item[kept], rank[kept]] = skill[kept] + 1
    return chosen


def with_tagged_items(skills: Skills, course: Course, tagged: Array) -> tuple[Codes, Codes, Array]:
    """The sets and tokens of a course in which the `tagged` items have just got their `skills`.

    Then for each of those an older item with the same skills, whose tokens it shares, or -1.
    """
    n_rows, generic = skills.by_item.n_rows + 1, len(course.tokens) - 1
    skill_set, tokens = _skill_sets(skills), course.tokens[np.minimum(range(n_rows), generic)]
    older = np.setdiff1d(range(generic), tagged)
    twin_of_set = np.full(n_rows, -1)
    twin_of_set[skill_set[older]] = older
    twins = twin_of_set[skill_set[tagged]]

    # A skill's token is known from any item that has that skill alone.
    alone = older[skills.by_item.lengths[older] == 1]
    of_skill = np.zeros(len(skills.names) + 1, np.uint32)
    of_skill[skills.by_item.column[skills.by_item.start[alone]] + 1] = tokens[alone, SKILL]
    tokens[tagged] = 0
    tokens[tagged, SKILL : SKILL + MOST_SKILLS] = of_skill[
        _narrowest_skills(skills.by_item, n_rows)[tagged]
    ]
    shared = np.r_[SKILL_SET, SKILL : SKILL + MOST_SKILLS, AFTER_SET, AFTER_SET + 1]
    tokens[np.ix_(tagged[twins >= 0], shared)] = tokens[np.ix_(twins[twins >= 0], shared)]
    return skill_set, tokens, twins
