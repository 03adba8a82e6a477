"""The autoencoder by hidden size and by penalty, and with the library's defaults."""

from collections.abc import Iterator
from pathlib import Path

from sklearn.base import clone

from fastcf import Autoencoder, plots
from fastcf.progress import track
from reproduce.results import Result, at_least
from reproduce.study import Splits, panels

SEEDS = range(3)
SHORTFALL = 0.01
DEFAULTS_REACH = 0.695
BY_SIZE = {
    10: {"validation": 0.6862828111769687, "test": 0.6821902342647473},
    50: {"validation": 0.6816257408975445},
    100: {"validation": 0.6747106971493085},
    200: {"validation": 0.6703358735534858},
    500: {"validation": 0.6603161162856337},
}
BY_PENALTY = {
    0.001: {"validation": 0.68077900084674},
    0.01: {"validation": 0.6809201241885408, "test": 0.676545300592718},
    0.1: {"validation": 0.6711826136042901},
    1.0: {"validation": 0.6690657634772792},
}


def run(splits: Splits, out: Path) -> Iterator[Result]:
    for size, figures in track(BY_SIZE.items(), "Autoencoder by size", show=True):
        models = _fit(splits, size, l2=0.0)
        for split, published in figures.items():
            runs = _at_best_epoch(models, splits, split)
            yield Result(f"{size} units, {split}", runs, published, at_least(published - SHORTFALL))
        if size == 10:
            with panels(out / "autoencoder.png", "Training", "Validation") as (left, right):
                plots.history(models[0], "train_loss", ax=left)
                plots.history(models[0], "validation_accuracy", ax=right)

    # `l2` counts once in the objective, and an epoch takes a step for each user.
    for reading, times in ("once", 1), ("at every step", splits.train["user_id"].nunique()):
        for penalty, figures in track(BY_PENALTY.items(), f"Penalty {reading}", show=True):
            models = _fit(splits, 10, l2=penalty * times)
            for split, published in figures.items():
                runs = _at_best_epoch(models, splits, split)
                yield Result(f"Penalty {penalty:g} {reading}, {split}", runs, published)

    models = [Autoencoder(random_state=seed).fit(splits.train) for seed in SEEDS]
    for split, target in ("validation", at_least(DEFAULTS_REACH)), ("test", None):
        runs = [model.score(splits.held_out[split]) for model in models]
        yield Result(f"Library defaults, {split}", runs, target=target)


def _fit(splits: Splits, size: int, l2: float) -> list[Autoencoder]:
    n_epochs = 30 if size == 10 else 12  # the wider networks peak sooner, and cost more
    template = Autoencoder(size, l2=l2, protocol="report", n_epochs=n_epochs)
    models = [clone(template).set_params(random_state=seed) for seed in SEEDS]
    return [model.fit(splits.train, validation=splits.validation) for model in models]


def _at_best_epoch(models: list[Autoencoder], splits: Splits, split: str) -> list[float]:
    """Each model's accuracy at the epoch of its best validation accuracy."""
    curves = [model.history_["validation_accuracy"] for model in models]
    if split == "validation":
        return [curve.max() for curve in curves]
    # With the same seed, a shorter fit retraces the longer one.
    return [
        clone(model).set_params(n_epochs=curve.idxmax()).fit(splits.train).score(splits.test)
        for model, curve in zip(models, curves, strict=True)
    ]
