"""Save a small model of each kind, with its predictions, for every later release to open.

Run it when a new format version is made. The files of a released version must never change.
"""

import itertools
from pathlib import Path

import pandas as pd

import fastcf
from fastcf.models.base import Model
from fastcf.storage.archive import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"


def fitted_models() -> tuple[dict[str, Model], pd.DataFrame]:
    """Models by file name, with a user folded into each; and pairs to predict, some unseen."""
    log, _, _, skills = fastcf.simulate(30, 8, 180, n_skills=2, random_state=0)
    log, skills = (
        table.assign(item_id="Q" + table["item_id"].astype(str)) for table in (log, skills)
    )
    members = [fastcf.KNN(3), fastcf.GradientIRT(), fastcf.IRT("rasch")]
    models: dict[str, Model] = {
        "als": fastcf.ALS(n_factors=2, random_state=0),
        "autoencoder": fastcf.Autoencoder(2, n_epochs=3, random_state=0),
        "bagging": fastcf.Bagging(members, 2, random_state=0),
        "factor-model": fastcf.FactorModel(n_factors=2, skills=skills, random_state=0),
        "gradient-irt": fastcf.GradientIRT(guess=0.2, random_state=0),
        "irt": fastcf.IRT(guess={f"Q{n}": n / 40 for n in range(8)}),
        "item-mean": fastcf.ItemMean(),
        "knn": fastcf.KNN(3),
    }
    late = pd.DataFrame({"user_id": 100, "item_id": ["Q0", "Q1"], "correct": [1, 0]})
    pairs = itertools.product([0, 1, 2, 100, 999], ["Q0", "Q3", "Q7", "new"])
    return (
        {name: model.fit(log).fold_in(late) for name, model in models.items()},
        pd.DataFrame(pairs, columns=["user_id", "item_id"]),
    )


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    models, pairs = fitted_models()
    for name, model in models.items():
        model.save(FOLDER / f"{name}.npz")
    expected = {name: model.predict_proba(pairs)[:, 1] for name, model in models.items()}
    pairs.assign(**expected).to_csv(FOLDER / "expected.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
