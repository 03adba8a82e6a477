"""Labels that people type, such as raters, groups and skills. "Ana" and " ANA" are one."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from fastcf.checks import warn
from fastcf.data.cells import folded

_SPACING = re.compile(r"(?<=[^\d\s])\s+|\s+(?=[^\d\s])")  # but "1 2" is not "12"


def unified(labels: pd.Series, noun: str, known: Iterable[Hashable] = ()) -> pd.Series:
    """With one spelling for each label: one of the `known`, or else its commonest."""
    if labels.dtype.kind != "O":
        return labels
    counts, known = labels.value_counts(sort=False), list(known)
    ranked = sorted((-n, word) for word, n in counts.items() if n and isinstance(word, str))
    words = [word for _, word in ranked]
    usual: dict[str, Hashable] = {}
    for word in *known, *words:
        usual.setdefault(_letters(word), word)
    kept = set(known)
    changes = {w: u for w in words if w not in kept and (u := usual[_letters(w)]) != w}
    if not changes:
        return labels
    if retyped := [word for word in changes if word.strip() != str(changes[word]).strip()]:
        warn(
            f"The {noun} {retyped[0]!r} and {changes[retyped[0]]!r} differ only in case or "
            "spacing, so they count as one, as do any others like them."
        )
    codes, distinct = pd.factorize(labels)
    spelled = np.array([*(changes.get(word, word) for word in distinct), None], object)
    return pd.Series(spelled[codes], labels.index, name=labels.name)


def _letters(label: Hashable) -> str:
    return " ".join(_SPACING.sub("", folded(label)).split())
