"""Tracer as a service meets it: each answer is predicted when its question is shown.

`python -m bench.live` prints the tables of flashcards and of replays in docs/next-answer.md.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fastcf
from bench import data
from bench.exams import print_table
from fastcf.evaluation.metrics import metrics

FLASHCARDS = "reviews.csv", "anki.csv.gz"
_RATES = 0.3, 0.1, 0.03, 0.01, 0.003


class Replay(NamedTuple):
    """Chances, by row."""

    live: np.ndarray  # when the question is shown
    forecast: np.ndarray  # just after the user's previous answer to the item; NaN if there is none


def replay(session: Any, rows: pd.DataFrame, shown: pd.Series, evidence: Any = ()) -> Replay:
    """One user's rows through their session, which is updated at the times that the log states."""
    shown_at, chances = shown.tolist(), Replay(*np.full((2, len(rows)), np.nan))
    again = pd.Series(range(len(rows))).groupby(rows["item_id"].to_numpy()).shift(-1, fill_value=-1)
    with warnings.catch_warnings(action="ignore", category=fastcf.UnseenIdsWarning):
        for step, (row, later) in enumerate(zip(rows.to_dict("records"), again, strict=True)):
            item, given = row["item_id"], {name: row[name] for name in evidence}
            chances.live[step] = session.predict(item, shown_at[step])
            session.update(item, row["correct"], row["time"], evidence=given or None)
            if later >= 0:
                chances.forecast[later] = session.predict(item, shown_at[later])
    return chances


def shown_times(log: pd.DataFrame) -> pd.Series:
    """Each answer's time less the seconds that it took, but not before the answer before."""
    shown = log["time"] - pd.to_timedelta(log["seconds"], unit="s")
    return shown.clip(lower=log["time"].shift().fillna(shown))


def is_on_a_later_day(log: pd.DataFrame) -> np.ndarray:
    day = log["time"].dt.floor("D")
    return (day > day.groupby(log["item_id"]).shift()).to_numpy()


def moving_average(log: pd.DataFrame, n_known: int) -> np.ndarray:
    """Of the later-day reviews before each row, at the rate that did best on the known rows."""
    results = log["correct"].where(is_on_a_later_day(log))
    means = [
        results.ewm(alpha=rate, ignore_na=True).mean().shift().fillna(0.9).clip(0.02, 0.98)
        for rate in _RATES
    ]
    known = results[:n_known].dropna()
    return min(means, key=lambda mean: _loss(mean[known.index], known)).to_numpy()


def _loss(chances: Any, correct: Any) -> float:
    return metrics(np.asarray(chances), np.asarray(correct, int))["log_loss"]


def flashcards() -> Iterator[dict[str, Any]]:
    """The last fifth of each log, after a fit to the rest."""
    from bench import fsrs_peer

    cells: dict[str, dict[str, str]] = {}
    for name in FLASHCARDS:
        log = fastcf.read_responses(data.folder("flashcards") / name)
        n_known = int(0.8 * len(log))
        counted = is_on_a_later_day(log) & (np.arange(len(log)) >= n_known)
        correct = log["correct"].to_numpy()[counted]
        chances = {
            "A moving average of recent reviews": moving_average(log, n_known),
            "FSRS, optimised, with ratings": fsrs_peer.chances(log, n_known),
        }
        for label, evidence in {"with no evidence": [], "with ratings": ["rating"]}.items():
            tracer = fastcf.Tracer(evidence=evidence, random_state=0).fit(log[:n_known])
            session = tracer.without_users().session()
            live, forecast = replay(session, log, shown_times(log), evidence)
            chances[f"`Tracer` {label}, live"] = live
        chances["The same, by `predict_sequence`"] = np.append(
            np.zeros(n_known), tracer.predict_sequence(log[n_known:])
        )
        chances["The same, forecast just after the card's previous review"] = forecast
        for label, chance in chances.items():
            scores = metrics(chance[counted], correct) | {"mean": chance[counted].mean()}
            cells.setdefault(label, {})[name] = "{log_loss:.4f} / {auc:.3f} / {mean:.3f}".format(
                **scores
            )
        cells.setdefault("The share that was recalled", {})[name] = f"{correct.mean():.3f}"
        days = (session.due() - log["time"].max()).dt.total_seconds() / 86_400
        shares = (days == 0).mean(), days.between(0, 30, "right").mean(), (days > 30).mean()
        cells.setdefault("Cards due at the end: now, in a month, later, never", {})[name] = (
            ", ".join(f"{share:.0%}" for share in (*shares, days.isna().mean()))
        )
    for label, row in cells.items():
        yield {"": label} | row


def tutor_replay() -> Iterator[dict[str, Any]]:
    """The log does not say when a step was shown. DataShop takes the time of the answer before, if
    that is within ten minutes."""
    train, test, skills = data.tutor_log("algebra05")
    tracer = fastcf.Tracer(skills, random_state=0).fit(train)
    pause, live = test.groupby("user_id")["time"].diff(), pd.Series(np.nan, test.index)
    shown = test["time"] - pause.where(pause <= 600, pause.median())
    for _, rows in test.groupby("user_id"):
        live[rows.index] = replay(tracer.session(), rows, shown[rows.index]).live
    untimed = fastcf.Tracer(skills, random_state=0).fit(train.drop(columns="time"))
    for label, chances in {
        "`predict_sequence`": tracer.predict_sequence(test),
        "Live": live.to_numpy(),
        "With no times": untimed.predict_sequence(test),
    }.items():
        scores = metrics(chances, test["correct"].to_numpy())
        yield {
            "algebra05": label,
            "Log loss": f"{scores['log_loss']:.4f}",
            "AUC": f"{scores['auc']:.3f}",
        }


if __name__ == "__main__":
    for table in flashcards, tutor_replay:
        print_table(table())
