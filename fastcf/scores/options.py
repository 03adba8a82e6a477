"""Who chose what, and whether another option should be the key."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcf.arrays import Array, Floats
from fastcf.data.accepted import marks_by_key
from fastcf.data.frames import as_frame, split_pairs
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.scores.classical import rest_abilities
from fastcf.scores.keys import ABILITIES, Choices, weigh_options

_FEWEST_CHOOSERS, _CLEAR_LEAD = 3, 0.2
# From the log Bayes factor past the bar, and the log ratio of the counts, to the log odds of a
# wrong key. Fitted to classes of 26 from every other pupil of FIMS, with one key in fifty planted.
_BY_EVIDENCE, _BY_COUNTS, _PRIOR = 0.55, 0.33, -2.0
_WITHOUT_LURES = 2.5  # of evidence, which restores the bar where wrong options are evenly chosen
PROBABLY, PERHAPS = 0.5, 0.25
_POPULAR, _LEAD = 0.4, 2  # the share that chose an option, and how many times the key's that is
_FEWEST_FOR_NOBODY, _NEARLY_ALL = 10, 0.8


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
    return count_options(_choices_in(marks, "option_counts")).loc[:, :"better_key"]


def suspect_items(marks: Any) -> pd.DataFrame:
    """Rank every item by the chance that its key is wrong.

    Parameters
    ----------
    marks : DataFrame[user_id, item_id, choice, key or score]

    Returns
    -------
    DataFrame[wrong_key, key, better_key, reason], by item id, the likeliest first
        `better_key` is the option that would be the key if this one is wrong. `wrong_key` is NaN
        for an item that has partial credit, or no choices.

    Examples
    --------
    >>> from fastcf import read_marks
    >>> sheet = pd.DataFrame({"student": ["KEY", *"abc"], "Q1": [*"AAAB"], "Q2": [*"ABBB"]})
    >>> suspect_items(read_marks(sheet)).index.tolist()
    ['Q2', 'Q1']
    """
    responses = _choices_in(marks, "suspect_items").in_order()
    # On a resit, users choose what they were told the key is.
    options = count_options(responses.where(responses.is_first_attempt)).reset_index()
    by_item, keys = options.groupby("item_id"), options[options["is_key"]].groupby("item_id")
    rivals = options[~options["is_key"]].sort_values("log_odds", ascending=False, kind="stable")
    rivals = rivals.drop_duplicates("item_id").set_index("item_id")
    table = pd.DataFrame(index=Vocabulary.of(split_pairs(marks)[1])[0].ids.rename("item_id"))
    table["wrong_key"] = rivals["wrong_key"]
    table["key"], table["better_key"] = keys["choice"].agg(" or ".join), rivals["choice"]
    facts = table.assign(
        n=by_item["n_answers"].sum(),
        n_right=keys["n_answers"].sum(),
        n_rival=rivals["n_answers"],
        lead=rivals["ability"] - keys["ability"].mean(),
    ).fillna({"n": 0, "n_right": 0})
    table.loc[(facts["n"] > 0) & (facts["n"] == facts["n_right"]), "wrong_key"] = 0.0
    table["reason"] = [_reason(item) for item in facts.itertuples()]
    order = ["wrong_key", "log_odds"]
    ranked = table.assign(log_odds=rivals["log_odds"]).sort_values(order, ascending=False)
    return ranked.drop(columns="log_odds")


def _reason(item: Any) -> str:
    if not item.n or item.n == item.n_right:
        return "Everybody chose the key." if item.n else "It has no choices, or no key."
    if np.isnan(item.wrong_key):
        return "It has partial credit, or several versions."
    of_key = f"{item.n_right:,.0f}" if item.n_right else "nobody"
    counts = f"{item.n_rival:,.0f} of {item.n:,.0f} chose {item.better_key}, and {of_key} the key."
    if not abs(item.lead) > _CLEAR_LEAD:
        return counts
    return f"{counts} They did {'better' if item.lead > 0 else 'worse'} on the other items."


def _choices_in(marks: Any, consumer: str) -> Responses:
    frame = as_frame(marks)
    if {"choice", "key"} <= set(frame) and not {"score", "correct"} & set(frame):
        frame = frame.assign(score=marks_by_key(frame["choice"], frame["key"]), max_score=1)
    responses = Responses.of_marks(frame, blanks=True).refusing_raters(consumer)
    if not responses.has_choices:
        raise ValueError(
            f"{consumer} needs a column 'choice'. fastcf.read_marks gives one if the file holds "
            "the options that users chose."
        )
    return responses.where(~responses.is_blank)


def count_options(responses: Responses) -> pd.DataFrame:
    """As `option_counts`, with each option's chance of being the true key as `wrong_key`.

    One that `is_rival` casts some doubt on the key, and one that `is_lure` drew most of the users.
    """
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
    evidence = _evidence(options, by_option.ngroup().to_numpy(), answers["ability"].to_numpy())
    n_chose, by_item = options["n_answers"], options.groupby("item")
    options["proportion"] = n_chose / by_item["n_answers"].transform("sum")
    n_right = (n_chose * options["is_key"]).groupby(options["item"]).transform("sum")
    log_odds = _BY_EVIDENCE * evidence + _BY_COUNTS * np.log((n_chose + 1) / (n_right + 1)) + _PRIOR
    # Where nobody chose the key, ability tells nothing, and the key is always worth a look.
    is_deserted = (
        (n_right == 0) & (n_chose >= _FEWEST_FOR_NOBODY) & (options["proportion"] >= _NEARLY_ALL)
    )
    log_odds = log_odds.mask(is_deserted & log_odds.notna(), np.logaddexp(log_odds.fillna(0), -1))
    options["log_odds"], options["wrong_key"] = log_odds, expit(log_odds)  # which rounds to 1
    is_best = log_odds.groupby(options["item"]).rank(method="first", ascending=False) == 1
    is_best &= n_chose >= _FEWEST_CHOOSERS
    options["better_key"] = is_best & (options["wrong_key"] > PROBABLY)
    options["is_rival"] = options["better_key"] | (
        is_best & (options["wrong_key"] > PERHAPS) & (n_chose > n_right)
    )
    is_popular = (options["proportion"] >= _POPULAR) & (n_chose >= _LEAD * n_right)
    options["is_lure"] = is_popular & options["is_distractor"] & (n_chose >= _FEWEST_CHOOSERS)
    options = pd.concat([options, _unchosen_keys(responses, options)], ignore_index=True)
    order = Vocabulary.of(options["choice"])[1]
    options = options.iloc[np.lexsort((order, options["item"]))]
    index = pd.MultiIndex.from_arrays(
        [responses.items.ids[options["item"].to_numpy(int)], options["choice"]],
        names=["item_id", "choice"],
    )
    shown = ["n_answers", "proportion", "ability", "is_key", "better_key"]
    return options[[*shown, "log_odds", "wrong_key", "is_rival", "is_lure"]].set_axis(index)


def _evidence(options: pd.DataFrame, option: Array, ability: Floats) -> Floats:
    """What `weigh_options` gives, by option. `option` and `ability` are by answer."""
    evidence = np.full(len(options), np.nan)
    # Not judged: partial credit, and an option that is right in one version and wrong in another.
    is_plain = (
        (options["is_key"] | options["is_distractor"]).groupby(options["item"]).transform("all")
    )
    if not is_plain.any():
        return evidence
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
    factors += _WITHOUT_LURES * (1 - unevenness)
    evidence[np.flatnonzero(is_plain)[is_wrong]] = factors[order.argsort()][len(keys) :]
    return evidence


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
        n_answers=0, proportion=0.0, is_key=True, better_key=False, is_rival=False, is_lure=False
    )
