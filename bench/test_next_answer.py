"""Tracer beside its rivals on real, ordered logs, each predicting test users in sequence."""

import time

import numpy as np
import pytest

import fastcf
from bench import data
from fastcf.evaluation.metrics import metrics

peers = pytest.importorskip("bench.tracing_peers")

SMALL = 10_000


def tracer(train, test, skills):
    return fastcf.Tracer(skills, random_state=0).fit(train).predict_sequence(test)


def irt(train, test, _):
    return fastcf.IRT().fit(train).predict_sequence(test)


MODELS = {"`Tracer`": tracer, "DKT": peers.dkt, "Best-LR": peers.best_lr, "`IRT`": irt}


def cut(train):
    """Random users' whole sequences, up to the one that passes SMALL answers."""
    lengths = train.groupby("user_id").size().sample(frac=1, random_state=0)
    return train[train["user_id"].isin(lengths.index[lengths.cumsum() - lengths < SMALL])]


def contest(train, test, skills):
    scores = {}
    for name, model in MODELS.items():
        started = time.perf_counter()
        chances = model(train, test, skills)
        seconds = time.perf_counter() - started
        scores[name] = metrics(chances, test["correct"].to_numpy()) | {"seconds": seconds}
    return scores


def quickest_dkt(train, test, skills, best):
    """The seconds of its first hurried setting that is within 0.003 of its AUC."""
    for setting in peers.HURRIED:
        started = time.perf_counter()
        chances = peers.dkt(train, test, skills, *setting)
        seconds = time.perf_counter() - started
        if metrics(chances, test["correct"].to_numpy())["auc"] > best["auc"] - 0.003:
            return min(seconds, best["seconds"])
    return best["seconds"]


@pytest.mark.filterwarnings("ignore::UserWarning")  # IRT's, of items and users that it lacks
@pytest.mark.parametrize("size", ["whole", "small"])
@pytest.mark.parametrize("name", data.TUTOR_LOGS)
def test_next_answer(benchmark, name, size):
    train, test, skills = data.tutor_log(name)
    contest(cut(train), cut(train).eval("user_id = -1 - user_id"), skills)  # compiles and warms up
    scores = benchmark.pedantic(contest, [train if size == "whole" else cut(train), test, skills])
    assert np.argmin([score["log_loss"] for score in scores.values()]) == 0, scores

    cell = "{auc:.3f} / {log_loss:.3f} / {calibration_error:.3f}"
    cells = {model: cell.format(**score) for model, score in scores.items()}
    if size == "whole":
        ours, theirs = (
            scores["`Tracer`"]["seconds"],
            quickest_dkt(train, test, skills, scores["DKT"]),
        )
        cells["`Tracer` and DKT take"] = f"{ours:.1f} s, {theirs:.1f} s: **{theirs / ours:.1f}x**"
    table = "next answer" if size == "whole" else "next answer, small"
    benchmark.extra_info.update(table=table, row=name, cells=cells)
