"""Nearest neighbours: the published figures replayed, and the library's own rule beside them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fastcf import KNN, plots
from fastcf.progress import track
from reproduce.legacy_knn import LegacyKNN
from reproduce.results import Result, Target, exactly
from reproduce.study import Splits, panels

# The published accuracy, and the one that a separate NumPy program found with ties shared.
FIGURES = {
    "user": {
        ("validation", 1): (0.6244707874682472, 0.633926),
        ("validation", 6): (0.6780976573525261, 0.677110),
        ("validation", 11): (0.6895286480383855, 0.688964),
        ("validation", 16): (0.6755574372001129, 0.676122),
        ("validation", 21): (0.6692068868190799, 0.668784),
        ("validation", 26): (0.6522720858029918, 0.650437),
        ("test", 11): (0.6841659610499576, 0.683319),
    },
    "item": {
        ("validation", 1): (0.607112616426757, 0.647756),
        ("validation", 6): (0.6542478125882021, 0.666243),
        ("validation", 11): (0.6826136042901496, 0.684025),
        ("validation", 16): (0.6860005644933672, 0.687553),
        ("validation", 21): (0.6922099915325995, 0.689670),
        ("validation", 26): (0.69037538808919, 0.692916),
        ("test", 21): (0.6816257408975445, 0.680497),
    },
}


def run(splits: Splits, out: Path) -> Iterator[Result]:
    with panels(out / "knn.png", "KNN by user", "KNN by item", sharey=True) as row:
        for ax, by in zip(row, FIGURES, strict=True):
            scores = _scores(splits, by)
            curves = scores.loc["validation"].rename_axis(index="k", columns="validation accuracy")
            plots.validation_curve(curves, ax=ax)
            yield from _results(by, scores)


def _scores(splits: Splits, by: str) -> pd.DataFrame:
    legacy, model = LegacyKNN(splits.train, by), KNN(by=by).fit(splits.train)
    scores = {
        (split, k): {
            "2020 rule": legacy.score(splits.held_out[split], k),
            "ties shared": model.set_params(n_neighbors=k).score(splits.held_out[split]),
        }
        for split, k in track(FIGURES[by], f"KNN by {by}", show=True)
    }
    return pd.DataFrame(scores).T


def _results(by: str, scores: pd.DataFrame) -> Iterator[Result]:
    for rule in scores:
        for (split, k), (published, shared) in FIGURES[by].items():
            target = exactly(published) if rule == "2020 rule" else _rounds_to(shared)
            name = f"By {by}, {rule}, k={k}, {split}"
            yield Result(name, scores[rule][split, k], published, target)


def _rounds_to(value: float) -> Target:
    return Target(f"{value:.6f}", value - 5e-7, value + 5e-7)
