"""Save and pickle a small model of each kind, with its results, for every later release to open.

Run it, with a name for the new set, when a state or the file format changes. A released set
must never change.
"""

import itertools
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import save_allowances
import save_measurements
import save_tutoring
from sklearn.pipeline import make_pipeline

import fastcf
from fastcf.models.base import Model

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"


def example_log() -> tuple[pd.DataFrame, pd.DataFrame]:
    log, _, _, skills = fastcf.simulate(30, 8, 180, n_skills=2, random_state=0)
    return log.assign(item_id=_named(log)), skills.assign(item_id=_named(skills))


def _named(table: pd.DataFrame) -> pd.Series:
    return "Q" + table["item_id"].astype(str)


def fitted_models() -> tuple[dict[str, Model], pd.DataFrame]:
    """Models by file name, with a user folded into each; and pairs to predict, some unseen."""
    log, skills = example_log()
    members = [fastcf.KNN(3), fastcf.GradientIRT(), fastcf.IRT("rasch")]
    models: dict[str, Any] = {
        "als": fastcf.ALS(n_factors=2, random_state=0),
        "autoencoder": fastcf.Autoencoder(2, n_epochs=3, random_state=0),
        "bagging": fastcf.Bagging(members, 2, random_state=0),
        "factor-model": fastcf.FactorModel(n_factors=2, skills=skills, random_state=0),
        "gradient-irt": fastcf.GradientIRT(guess=0.2, random_state=0),
        "irt": fastcf.IRT(guess={f"Q{n}": n / 40 for n in range(8)}),
        "item-mean": fastcf.ItemMean(),
        "knn": fastcf.KNN(3),
        "multi-irt": fastcf.MultiIRT(2),
        "ordinal-irt": fastcf.OrdinalIRT("graded"),
        "tracer": fastcf.Tracer(skills, random_state=0),
    }
    late = pd.DataFrame({"user_id": 100, "item_id": ["Q0", "Q1"], "correct": [1, 0]})
    pairs = itertools.product([0, 1, 2, 100, 999], ["Q0", "Q3", "Q7", "new"])
    return (
        {name: model.fit(log).fold_in(late) for name, model in models.items()},
        pd.DataFrame(pairs, columns=["user_id", "item_id"]),
    )


def scorers() -> dict[str, Any]:
    """Models that hold no user and give full scores, by file name."""
    log, skills = example_log()
    return {
        "short-form": fastcf.ShortForm(4, skills=skills).fit(log),
        "irt-without-users": fastcf.IRT().fit(log).without_users(),
        "ordinal-irt-from-parameters": fastcf.OrdinalIRT.from_parameters(
            fastcf.OrdinalIRT().fit(log).parameters_
        ),
    }


def pickled_objects() -> dict[str, Any]:
    """All that a program may have pickled, beside the results that it gave."""
    (models, pairs), log = fitted_models(), example_log()[0]
    anchors = pd.DataFrame({"discrimination": 1.2, "difficulty": [-1.0, 0.5]}, ["Q0", "Q1"])
    passages = pd.DataFrame({"item_id": ["Q0", "Q1", "Q2", "Q3"], "skill": [*"aabb"]})
    models |= {
        "multi-irt-general": fastcf.MultiIRT(skills=passages, general=True).fit(log),
        "irt-3pl": fastcf.IRT("3pl").fit(log),
        "irt-anchored": fastcf.IRT(fixed_items=anchors).fit(log),
        "irt-rasch-plain": fastcf.IRT("rasch", priors=False).fit(log),
    }
    asked = {"predict_proba": pairs}
    entries = {name: _entry(model, asked) for name, model in models.items()}
    entries |= {name: _entry(model, {"full_scores": log}) for name, model in scorers().items()}

    rng = np.random.default_rng(0)
    floats = np.where(rng.random((20, 5)) < 0.3, np.nan, rng.normal(size=(20, 5)))
    for name, matrix, imputer in [
        ("imputer-floats", floats, fastcf.KNNImputer(n_neighbors=2, add_indicator=True)),
        ("imputer-bits", np.sign(floats).clip(0), fastcf.KNNImputer(weights="distance")),
        ("imputer-in-place", floats, fastcf.KNNImputer(copy=False)),
        ("imputer-marker", np.nan_to_num(floats, nan=-9), fastcf.KNNImputer(missing_values=-9)),
    ]:
        pipeline = make_pipeline(imputer)
        pipeline.fit_transform(matrix[5:].copy())
        entries[name] = _entry(pipeline, {"transform": matrix[:5]})
    return {
        "fitted": entries,
        "unfitted": [fastcf.KNN(3), fastcf.IRT("3pl"), fastcf.KNNImputer(), fastcf.UserKFold(3)],
        "others": [fastcf.WithinUserKFold(), fastcf.simulate(5, 4, 10, random_state=0)],
    }


def _entry(fitted: Any, calls: dict[str, Any]) -> dict[str, Any]:
    results = {name: getattr(fitted, name)(given.copy()) for name, given in calls.items()}
    tables = {name: getattr(fitted, name, None) for name in ["items_", "users_", "mastery_"]}
    tables = {name: table for name, table in tables.items() if isinstance(table, pd.DataFrame)}
    return {"object": fitted, "calls": calls, "results": results, "tables": tables}


def main(name: str) -> None:
    folder = FIXTURES / f"format-{name}"
    folder.mkdir()  # never over a released set
    models, pairs = fitted_models()
    for stem, model in models.items():
        model.save(folder / f"{stem}.npz")
    expected = {stem: model.predict_proba(pairs)[:, 1] for stem, model in models.items()}
    pairs.assign(**expected).to_csv(folder / "expected.csv", index=False, lineterminator="\n")
    (folder / "scorers").mkdir()
    for stem, model in scorers().items():
        model.save(folder / "scorers" / f"{stem}.npz")
        scores = model.full_scores(example_log()[0])
        scores.to_csv(folder / "scorers" / f"{stem}.csv", lineterminator="\n")
    (FIXTURES / f"pickles-{name}.pkl").write_bytes(pickle.dumps(pickled_objects()))
    save_measurements.main(FIXTURES / f"measurements-{name}")
    save_allowances.main(FIXTURES / f"allowances-{name}")
    save_tutoring.main(FIXTURES / f"tutoring-{name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
