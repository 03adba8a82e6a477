"""`option_counts`: who chose what, and whether another option should be the key."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.scores.classical import rest_abilities
from fastcf.scores.keys import ABILITIES, Choices, weigh_options

_FEWEST_CHOOSERS = 3
# Log odds past the bar, which takes no account of misconceptions. A test whose wrong options are
# uneven has them. Chosen on classes cut from every other pupil of FIMS: at 0, a quarter of them are
# told that a sound key is wrong, and at 2, 4%. A doubt from -2.5 up, or on a popular option, finds
# 80% of the keys planted there.
_PROBABLY, _PERHAPS = 2.0, -2.5
_POPULAR, _LEAD = 0.4, 2  # the share that chose an option, and how many times the key's that is


def option_counts(marks: Any) -> pd.DataFrame:
    """Count who chose each option of each item, and look for keys that are wrong.

    Parameters
    ----------
    marks : DataFrame[user_id, item_id, score, choice]
        As from `read_marks`, for a file that holds choices. Blank choices are not counted.

    Returns
    -------
    DataFrame
        By ``item_id`` and ``choice``: ``n_answers`` and ``proportion``; ``ability``, the mean of
        those who chose it, in standard deviations and from their other answers; ``is_key``; and
        ``better_key``, which is true of an option that should probably be the key instead.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastcf import option_counts, read_marks
    >>> sheet = pd.DataFrame({"student": ["KEY", "ann", "bob", "cy"], "Q1": list("ABAB")})
    >>> option_counts(read_marks(sheet))[["n_answers", "is_key"]].to_dict("list")
    {'n_answers': [1, 2], 'is_key': [True, False]}
    """
    responses = Responses.of_marks(marks, blanks=True).refusing_raters("option_counts")
    if not responses.has_choices:
        raise ValueError(
            "option_counts needs a column 'choice'. fastcf.read_marks gives one if the file holds "
            "the options that users chose."
        )
    return count_options(responses.where(~responses.is_blank)).drop(columns="is_rival")


def count_options(responses: Responses) -> pd.DataFrame:
    """As `option_counts`, with `is_rival`: an option that casts some doubt on the key."""
    answers = pd.DataFrame({
        "item": responses.item,
        "choice": responses.choice,
        "ability": rest_abilities(responses),
        "is_right": responses.share == 1,
        "is_wrong": responses.score <= 0,
    }).dropna(subset="choice")  # fmt: skip
    by_option = answers.groupby(["item", "choice"], sort=False)
    options = by_option.agg(
        n_answers=("ability", "size"),
        ability=("ability", "mean"),
        is_key=("is_right", "all"),
        is_distractor=("is_wrong", "all"),
    ).reset_index()
    options["evidence"], unevenness = _evidence(
        options, by_option.ngroup().to_numpy(), answers["ability"].to_numpy()
    )
    by_item = options.groupby("item")
    options["proportion"] = options["n_answers"] / by_item["n_answers"].transform("sum")
    is_best = options["evidence"] == by_item["evidence"].transform("max")
    n_right = (options["n_answers"] * options["is_key"]).groupby(options["item"]).transform("sum")
    is_popular = (options["proportion"] >= _POPULAR) & (options["n_answers"] >= _LEAD * n_right)
    is_judged = options["evidence"].notna() & (options["n_answers"] >= _FEWEST_CHOOSERS)
    options["better_key"] = is_judged & is_best & (options["evidence"] > _PROBABLY * unevenness)
    options["is_rival"] = is_judged & (is_popular | is_best & (options["evidence"] > _PERHAPS))
    options = pd.concat([options, _unchosen_keys(responses, options)], ignore_index=True)
    order = Vocabulary.of(options["choice"])[1]
    options = options.iloc[np.lexsort((order, options["item"]))]
    index = pd.MultiIndex.from_arrays(
        [responses.items.ids[options["item"].to_numpy(int)], options["choice"]],
        names=["item_id", "choice"],
    )
    return options[
        ["n_answers", "proportion", "ability", "is_key", "better_key", "is_rival"]
    ].set_axis(index)


def _evidence(options: pd.DataFrame, option: Array, ability: Floats) -> tuple[Floats, float]:
    """What `weigh_options` gives, by option. `option` and `ability` are by answer."""
    evidence = np.full(len(options), np.nan)
    # Not judged: partial credit, and an option that is right in one version and wrong in another.
    is_plain = (
        (options["is_key"] | options["is_distractor"]).groupby(options["item"]).transform("all")
    )
    if not is_plain.any():
        return evidence, 1.0
    levels = np.rint(np.interp(ability, ABILITIES, range(len(ABILITIES)))).astype(int)
    counts = np.bincount(option * len(ABILITIES) + levels, minlength=len(options) * len(ABILITIES))
    counts = counts.reshape(len(options), -1)

    # An item's accepted options count as one key, which is there even if nobody chose it.
    item = pd.factorize(options["item"][is_plain])[0]
    is_wrong = options["is_distractor"][is_plain].to_numpy()
    keys = np.zeros((item.max() + 1, len(ABILITIES)), int)
    np.add.at(keys, item[~is_wrong], counts[is_plain][~is_wrong])
    item = np.concatenate([np.arange(len(keys)), item[is_wrong]])
    counts = np.concatenate([keys, counts[is_plain][is_wrong]])
    n_seen = np.bincount(item)
    # A small class leaves some options unchosen, so the test's usual number stands in.
    n_options = np.maximum(n_seen, max(np.quantile(n_seen, 0.75, method="higher"), 2))
    order = item.argsort(kind="stable")
    factors, unevenness = weigh_options(Choices(counts[order], item[order], n_options))
    evidence[np.flatnonzero(is_plain)[is_wrong]] = factors[order.argsort()][len(keys) :]
    return evidence, unevenness


def _unchosen_keys(responses: Responses, options: pd.DataFrame) -> pd.DataFrame:
    """A row for the key of each item on which nobody chose it."""
    keys = pd.DataFrame({"item": responses.item, "choice": responses.key})
    keys = keys.dropna().drop_duplicates().drop_duplicates("item", keep=False)
    has_none_right = responses.sum_by_item(responses.score > 0)[keys["item"]] == 0
    keys = keys[has_none_right & keys["item"].isin(options["item"])]
    was_chosen = pd.MultiIndex.from_frame(keys).isin(
        pd.MultiIndex.from_frame(options[["item", "choice"]])
    )
    return keys[~was_chosen].assign(
        n_answers=0, proportion=0.0, is_key=True, better_key=False, is_rival=False
    )
