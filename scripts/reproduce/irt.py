"""One-parameter IRT with and without guessing, over many random starts."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fastcf import GradientIRT, plots
from fastcf.progress import track
from reproduce.results import Result, Target, near
from reproduce.study import Splits, panels

SEEDS = range(40)
TOLERANCE = 0.006  # the paper's two runs of one setting are this far apart
PLAIN, GUESSING = "No guessing", "Guess 0.25"
SETTINGS = {  # guess, learning rate and iterations
    ("tuned", PLAIN): (0.0, 0.01, 16),
    ("tuned", GUESSING): (0.25, 0.035, 14),
    ("controlled", PLAIN): (0.0, 0.0225, 15),
    ("controlled", GUESSING): (0.25, 0.0225, 15),
}
PUBLISHED = [
    (PLAIN, "validation", "", 0.7087214225232854),
    (PLAIN, "test", "", 0.7039232289020604),
    (PLAIN, "validation", " (second run)", 0.7023708),
    (PLAIN, "test", " (second run)", 0.7022297),
    (GUESSING, "validation", "", 0.7125317),
    (GUESSING, "test", "", 0.7056167),
]

Fits = dict[tuple[str, str], list[GradientIRT]]


def run(splits: Splits, out: Path) -> Iterator[Result]:
    fits: Fits = {
        key: [_fit(splits, *setting, seed) for seed in SEEDS]
        for key, setting in track(SETTINGS.items(), "IRT", show=True)
    }
    scores = {key: _accuracies(models, splits) for key, models in fits.items()}
    for name, split, note, published in PUBLISHED:
        runs = scores["tuned", name][split]
        yield Result(f"{name}, tuned, {split}{note}", runs, published, near(published, TOLERANCE))
    for name in PLAIN, GUESSING:
        for split, runs in scores["controlled", name].items():
            yield Result(f"{name}, controlled, {split}", runs)
    # The two models of a seed share their start, so the differences are paired.
    gain = scores["controlled", GUESSING] - scores["controlled", PLAIN]
    lower, higher = Target("below 0", high=-1e-9), Target("above 0", low=1e-9)
    yield Result("Gain from guessing, train", gain["train"], target=lower)
    yield Result("Gain from guessing, validation", gain["validation"], target=higher)
    yield Result("Gain from guessing, test", gain["test"])
    _draw(fits, splits, out)


def _fit(splits: Splits, guess: float, rate: float, n_iter: int, seed: int) -> GradientIRT:
    model = GradientIRT(guess=guess, learning_rate=rate, n_iter=n_iter, random_state=seed)
    return model.fit(splits.train, validation=splits.validation)


def _accuracies(models: list[GradientIRT], splits: Splits) -> pd.DataFrame:
    return pd.DataFrame(
        {split: [model.score(log) for model in models] for split, log in splits._asdict().items()}
    )


def _draw(fits: Fits, splits: Splits, out: Path) -> None:
    """Plots of the first seed."""
    tuned, controlled = (
        {name: fits[experiment, name][0] for name in (PLAIN, GUESSING)}
        for experiment in ("tuned", "controlled")
    )
    with panels(out / "irt-likelihood.png", "Training", "Validation") as (left, right):
        plots.history(tuned[PLAIN], "train_log_likelihood", ax=left)
        plots.history(tuned[PLAIN], "validation_log_likelihood", ax=right)

    # The paper does not name its questions; these run from easy to hard.
    ranked = tuned[PLAIN].items_["difficulty"].sort_values().index
    items = ranked[[int(share * len(ranked)) for share in (0.02, 0.2, 0.5, 0.8, 0.98)]]
    with panels(out / "irt-curves.png", "Five questions", "The guessing floor") as (left, right):
        plots.response_curves(tuned[PLAIN], items, observed=False, ax=left)
        plots.response_curves(tuned, items[2], observed=False, ax=right)

    with panels(out / "irt-accuracy.png", "Tuned", "Controlled", sharey=True) as (left, right):
        plots.history(tuned, "accuracy", ax=left)
        plots.history(controlled, "accuracy", ax=right)
        left.set_ylim(bottom=0.64)  # the random start would flatten the rest
