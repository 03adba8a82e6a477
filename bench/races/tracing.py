"""Tracer's kernels beside their NumPy references, and its session beside `fold_in`."""

import copy
import json
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import fastcf
from bench import data
from bench.races import Race, race
from fastcf.kernels.tracing import (
    descent,
    effects,
    features,
    mastery,
    network,
    ratings,
    recall,
    repeats,
)
from fastcf.models.tracer.training import new_trainee
from fastcf.reference.tracing import descent as plain_descent
from fastcf.reference.tracing import effects as plain_effects
from fastcf.reference.tracing import features as plain_features
from fastcf.reference.tracing import mastery as plain_mastery
from fastcf.reference.tracing import network as plain_network
from fastcf.reference.tracing import ratings as plain_ratings
from fastcf.reference.tracing import repeats as plain_repeats
from fastcf.reference.tracing import retention as plain_retention

N_USERS, N_ITEMS, N_ANSWERS = 2000, 1000, 200_000
N_STEPS, BREAK = 200, 1800.0


def kernel(label: str) -> Any:
    return race("kernels", f"Tracer's {label}", "NumPy")


def close(ours: Any, theirs: Any) -> None:
    for mine, expected in zip(
        *(x if isinstance(x, tuple) else [x] for x in (ours, theirs)), strict=True
    ):
        assert_allclose(mine, expected, atol=2e-3)


@cache
def model() -> fastcf.Tracer:
    settings = {"n_skills": 20, "learning": 0.2, "unevenness": 0.5, "random_state": 0}
    log, _, _, skills = fastcf.simulate(N_USERS, N_ITEMS, N_ANSWERS, **settings)
    return fastcf.Tracer(skills, random_state=0).fit(log)


def to_describe() -> tuple[Any, ...]:
    answers, predictor = model()._clock.scaled(model()._history), model()._predictor
    return (
        answers,
        predictor.course,
        repeats.repeats(*answers[:3]),
        predictor.profile[2 * answers.item],
    )


def described(threads: int = 1) -> Any:
    answers, course, *_ = arguments = to_describe()
    figures, tokens = features.describe_rows(
        *arguments,
        known := np.zeros(N_USERS, np.int64),
        features.n_features(True, 0),
        BREAK,
        threads,
    )
    recall.recall_rows(answers, course, model()._predictor.recall, known, figures, threads)
    return figures, tokens


def on_one_thread(ours: Any, plain: Any, *arguments: Any) -> Race:
    return Race(lambda _: ours(*arguments), partial(plain, *arguments), close)


@kernel("repeats")
def repeated_items() -> Race:
    return on_one_thread(repeats.repeats, plain_repeats.repeats, *model()._history[:3])


@kernel("ratings")
def rated() -> Race:
    given = to_describe()[:2]
    return Race(partial(ratings.abilities, *given), partial(plain_ratings.abilities, *given), close)


@kernel("item effects")
def item_effects() -> Race:
    answers, course = to_describe()[:2]
    given = (
        answers.item,
        ratings.abilities(answers, course, 1),
        np.ones(N_USERS, bool),
        N_ITEMS,
        1.0,
    )
    return on_one_thread(effects.slot_effects, plain_effects.slot_effects, answers, *given)


@kernel("features")
def descriptions() -> Race:
    arguments = to_describe()
    ours = partial(
        features.describe_rows, *arguments, np.zeros(N_USERS, np.int64), features.N_BASIC, BREAK
    )
    return Race(ours, partial(plain_features.describe_rows, *arguments, BREAK), close)


@kernel("memory")
def memories() -> Race:
    (answers, course, *_), out = to_describe(), described()[0]
    answers = answers._replace(item=answers.item % 50)  # so that items come back
    weights = model()._predictor.recall._replace(in_review=recall.NO_WEIGHTS, longest_answer=BREAK)

    def ours(threads: int) -> Any:
        recall.recall_rows(answers, course, weights, np.zeros(N_USERS, np.int64), out, threads)
        return out[:, features.RATED_LOG_ODDS]

    def agree_on_reviews(log_odds: Any, theirs: Any) -> None:
        is_review = out[:, features.N_BASIC] > np.log1p(BREAK + 0.5)
        assert is_review.any()
        close(log_odds[is_review], theirs[1][is_review])

    plain = partial(plain_retention.retained, answers, course, weights.retention, BREAK)
    return Race(ours, plain, agree_on_reviews)


@kernel("mastery")
def masteries() -> Race:
    given = *to_describe()[:3], BREAK
    return Race(partial(mastery.lessons, *given), partial(plain_mastery.lessons, *given), close)


@kernel("predictions")
def predictions() -> Race:
    arguments = model()._predictor.networks, *described()
    plain = partial(plain_network.corrections, *arguments)
    return Race(partial(network.corrections, *arguments), plain, close)


@kernel("epoch")
def epoch() -> Race:
    rng, (_, vectors, scaling) = np.random.default_rng(0), model()._predictor.networks
    examples, n_tokens = descent.Examples(*described(), model()._correct), vectors.shape[1]
    rates = descent.Rates(2e-3, 1e-4, 1e-3, np.full(n_tokens, 0.02, np.float32))
    arguments = examples, rng.permutation(N_ANSWERS), scaling, rates

    def trained(train: Any, *more: Any) -> Any:
        train(trainee := new_trainee(n_tokens, copy.deepcopy(rng)), *arguments, *more)
        return trainee

    def predict_alike(*trainees: Any) -> None:
        """Rounding flips a unit here and there, so the two paths part a little."""
        ours, theirs = (
            network.corrections(
                network.Networks(
                    weights[descent.AVERAGE].view(network.WEIGHTS), vectors[None], scaling
                ),
                *examples[:2],
                1,
            )
            for weights, vectors, _ in trainees
        )
        assert np.corrcoef(ours, theirs)[0, 1] > 0.99

    plain = partial(trained, plain_descent.train, network.WEIGHTS)
    return Race(lambda _: trained(descent.train), plain, predict_alike)


@race("session", f"{N_STEPS} times predict and update, assist09", "`IRT.fold_in`", slow=True)
def live() -> Race:
    train, test, skills = data.tutor_log("assist09")
    tracer, irt = fastcf.Tracer(skills, random_state=0).fit(train), fastcf.IRT().fit(train)
    test = test[test["item_id"].isin(train["item_id"])]
    rows = test[test["user_id"] == test["user_id"].mode()[0]][:N_STEPS]
    answers = rows[["item_id", "correct"]].to_numpy().tolist()

    def ours(_: int) -> list[float]:
        session, chances = tracer.session(), []
        for item, correct in answers:
            chances.append(session.predict(item))
            session.update(item, correct)
        return chances

    def by_fold_in(rows: pd.DataFrame) -> list[float]:
        current, chances = irt, []
        for row in range(len(rows)):
            chances.append(current.predict_proba(rows[row : row + 1])[0, 1])
            current = current.fold_in(rows[row : row + 1])
        return chances

    def check(chances: list[float], _: Any) -> str:
        assert_allclose(chances, tracer.predict_sequence(rows), atol=1e-6)
        return "equal to `predict_sequence`"

    return Race(ours, partial(by_fold_in, rows), check, partial(by_fold_in, rows[:3]))


@cache
def service() -> tuple[fastcf.Tracer, pd.DataFrame, pd.Series]:
    """A model of algebra05, its log, and the median and the busiest student."""
    train, _, skills = data.tutor_log("algebra05")
    users = train.groupby("user_id").size().sort_values().index
    students = pd.Series(users[[len(users) // 2, -1]], ["median", "busiest"])
    return fastcf.Tracer(skills, random_state=0).fit(train), train, students


@race("session", "A request, algebra05's median student", "`fold_in` of their log", "median")
@race("session", "The same, for its busiest", "`fold_in` of their log", "busiest")
def request(which: str) -> Race:
    """From the stored text, through one update, to the text to store."""
    tracer, log, students = service()
    rows, deployed = log[log["user_id"] == students[which]], tracer.without_users()
    stored = json.dumps(deployed.fold_in(rows[:-1]).session(students[which]).state())
    item, correct, time = rows[["item_id", "correct", "time"]].to_numpy()[-1].tolist()

    def ours(_: int) -> str:
        session = deployed.session(state=json.loads(stored))
        session.update(item, correct, time)
        return json.dumps(session.state())

    def afresh() -> str:
        return json.dumps(deployed.fold_in(rows).session(students[which]).state())

    def check(state: str, expected: str) -> str:
        assert state == expected
        return f"equal states, of {len(state) // 1000} kB"

    return Race(ours, afresh, check)


@race("session", "`next_item`, among algebra05's items", "`recommend`")
def choice() -> Race:
    tracer, _, students = service()
    session = tracer.session(user := students["median"])

    def check(item: int, table: pd.DataFrame) -> str:
        assert abs(session.predict(item) - 0.7) < abs(table["probability"][0] - 0.7) + 1e-6
        return f"as near the target, among {len(tracer.item_ids_):,}"

    return Race(lambda _: session.next_item(), partial(tracer.recommend, user, 1), check)
