"""Save an IRT fit for each kind of log that calls for more than the plain model, with its results.

`save_fixtures.py` runs it for each new set. A released set must never change.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from save_measurements import reported
from scipy.special import expit

import fastcf

_USER, _ITEM = np.indices((240, 30)).reshape(2, -1)
# Hashes, which unlike a generator's stream are the same in every NumPy.
_LUCK = pd.util.hash_array(np.arange(len(_USER))) / 2.0**64
_ABILITY, _TASTE = np.sin(1.7 * _USER) * 1.4, np.cos(2.3 * _USER) * 3
_PAIRS = pd.DataFrame({"user_id": _USER, "item_id": _ITEM})


def _answers(log_odds: Any) -> pd.DataFrame:
    return _PAIRS.assign(correct=(expit(log_odds) > _LUCK).astype(int))


def _marks(level: Any, top: int) -> pd.DataFrame:
    score = np.round(top * expit(0.6 * level + 2 * _LUCK - 1))
    return _PAIRS.assign(score=score, max_score=top)


_YEAR, _RATER = _USER % 3, (_USER + _ITEM // 4) % 5
_BRIEF, _RARE = np.arange(len(_USER)) // 5, pd.util.hash_array(_USER * 99 + _ITEM) % 600
LOGS = {
    "booklets": _answers(_ABILITY + 1.3 * _YEAR - _ITEM / 10)[np.abs(_ITEM - 8 * _YEAR - 7) < 8],
    "second-trait": _answers(_ABILITY / 2 + _TASTE * (-1) ** _ITEM),
    "thin": _answers(np.sin(1.7 * _BRIEF) * 2 + np.sin(_RARE) * 2).assign(
        user_id=_BRIEF, item_id=_RARE
    )[:3000],
    "long-scales": _marks(_ABILITY, 30)[_ITEM < 3],
    "raters": _marks(_ABILITY - _RATER / 3, 4)
    .assign(rater=[f"rater {n}" for n in _RATER], item_id=_ITEM % 4)
    .loc[_ITEM < 8],
}


def several_abilities() -> fastcf.MultiIRT:
    """With every part of a design, and raters."""
    users = pd.Series(np.arange(240))
    return fastcf.MultiIRT(
        skills=dict(enumerate("aabb")),
        groups=users % 2,
        covariates=np.cos(users).to_frame("books"),
        weights=1 + users % 3,
        clusters=users // 8,
    ).fit(LOGS["raters"])


def choices() -> fastcf.ChoiceModel:
    options = np.array([*"AABC"])[(4 * _LUCK).astype(int)]
    model = fastcf.ChoiceModel(2, n_sweeps=10, random_state=0)
    return model.fit(_PAIRS.assign(choice=options, key="A")[_USER < 30])


def described() -> dict[str, Any]:
    """Each kind of model, with covariates of users and items, of whom some are yet to come."""
    users = pd.DataFrame({"class": np.sin(1.7 * np.arange(250)).round(1).astype(str)})
    items = pd.DataFrame({"length": np.arange(34) / 10})
    tables = {
        "covariates": users.rename_axis("user_id"),
        "item_covariates": items.rename_axis("item_id"),
    }
    models = fastcf.IRT(), fastcf.MultiIRT(1), fastcf.FactorModel(2, n_sweeps=10), fastcf.Tracer()
    return {
        f"described-{type(model).__name__.lower()}": model.set_params(**tables).fit(
            LOGS["booklets"]
        )
        for model in models
    }


def results(name: str, model: Any) -> dict[str, Any]:
    if name.startswith("described"):
        later = model.fold_in(item_covariates=pd.DataFrame({"length": 0.5}, ["later"]))
        pairs = [[user, item] for user in (0, 245) for item in (0, 32, "later")]
        return {"chances": later.predict_proba(pairs)[:, 1].tolist()}
    if isinstance(model, fastcf.ChoiceModel):
        return model.predict_proba(_PAIRS[:20]).to_dict("list")  # type: ignore[return-value]
    if isinstance(model, fastcf.MultiIRT):
        tables = {key: getattr(model, key) for key in ("groups_", "coefficients_", "raters_")}
        tables["abilities"] = model.fold_in(LOGS["raters"][:8].assign(user_id=1000)).abilities()
        return {key: table[-12:].reset_index().to_dict("list") for key, table in tables.items()}
    log = LOGS[name]
    newer = model.fold_in(log[:14].assign(user_id=1000))
    return reported(model, log) | {"newcomer": newer.abilities().loc[1000].tolist()}


def main(folder: Path) -> None:
    folder.mkdir()  # never over a released set
    warnings.simplefilter("ignore")
    expected, models = (
        {},
        {
            name: (fastcf.OrdinalIRT() if "score" in log else fastcf.IRT()).fit(log)
            for name, log in LOGS.items()
        },
    )
    models |= {"several": several_abilities(), "choices": choices()} | described()
    for name, model in models.items():
        model.save(folder / f"{name}.npz")
        expected[name] = results(name, fastcf.load(folder / f"{name}.npz"))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
