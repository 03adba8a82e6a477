"""Save measuring models and live sessions, with all that they report, for later releases to match.

`save_fixtures.py` runs it for each new set. A released set must never change.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastcf

LOG, _, _, SKILLS = fastcf.simulate(120, 12, 1300, n_skills=2, learning=0.1, random_state=0)
ANSWERS = LOG.drop(columns="time")
USERS = pd.DataFrame(
    {"side": ["left", "right"] * 65, "age": np.arange(130) % 7, "bus": [*"aabbc"] * 26},
    pd.RangeIndex(130, name="user_id"),
)
# Right and wrong, marks in halves, and an essay whose many scores are merged into bands.
_WORTH = np.select([LOG["item_id"] == 0, LOG["item_id"] < 5], [LOG["user_id"] % 19, 1.5], 1)
_CREDIT = (LOG["item_id"] < 5) * (LOG["user_id"] % 3 == 0) / 2
MARKS = LOG[["user_id", "item_id"]].assign(score=LOG["correct"] * _WORTH + _CREDIT)
RATINGS = MARKS.assign(rater=np.array([*"pqrs"])[(LOG["user_id"] + LOG["item_id"] // 6) % 4])
_SUMMARIES = "parameters_", "items_", "users_", "groups_", "coefficients_", "categories_", "raters_"
_NUMBERS = "reliability_", "alpha_", "log_likelihood_", "aic_", "bic_", "n_iter_"


def models() -> dict[str, Any]:
    """One for each kind of state that an IRT model can be in, and a `Tracer`."""
    import dask.dataframe

    described: dict[str, Any] = {"groups": USERS["side"], "covariates": USERS[["age", "bus"]]}
    sampled: dict[str, Any] = {
        "weights": 1 + USERS["age"],
        "clusters": USERS.index.to_series() // 5,
    }
    grouped = fastcf.IRT(**described).fit(ANSWERS)
    return {
        "groups": grouped.fold_in(ANSWERS[:5].assign(user_id=125)),
        "groups-without-users": grouped.without_users().fold_in(ANSWERS[:5]),
        "3pl": fastcf.IRT("3pl").fit(ANSWERS),
        "rasch-plain": fastcf.IRT("rasch", priors=False).fit(ANSWERS),
        "anchored": fastcf.IRT(fixed_items=grouped.parameters_[:4]).fit(ANSWERS),
        "bank": fastcf.IRT.from_parameters(grouped.parameters_, population=(0.5, 1.2)),
        "gpcm": fastcf.OrdinalIRT(groups=USERS["side"]).fit(MARKS),
        "graded": fastcf.OrdinalIRT("graded").fit(MARKS.assign(score=MARKS["score"] / 2)),
        "mixed": fastcf.OrdinalIRT({1: "graded", 7: "3pl"}, **sampled).fit(MARKS),
        "raters": fastcf.OrdinalIRT().fit(RATINGS).fold_in(RATINGS[:5].assign(user_id=125)),
        "cluster": fastcf.IRT().fit(dask.dataframe.from_pandas(ANSWERS, npartitions=2)),
        "tracer": fastcf.Tracer(SKILLS, random_state=0).fit(LOG).without_users(),
    }


def results(model: Any) -> dict[str, Any]:
    """What a stored model reports, as JSON's types."""
    if isinstance(model, fastcf.Tracer):
        return {"predict_sequence": model.predict_sequence(LOG[:50]).tolist()}
    return reported(model, ANSWERS if isinstance(model, fastcf.IRT) else MARKS)


def reported(model: Any, log: pd.DataFrame) -> dict[str, Any]:
    """The same of an IRT model that was fitted to this log."""
    tables = {name: getattr(model, name) for name in _SUMMARIES if hasattr(model, name)}
    tables |= {"wle": model.abilities("wle"), "full_scores": model.full_scores(log[:40])}
    found = {name: table[-12:].reset_index().to_dict("list") for name, table in tables.items()}
    found |= {name: getattr(model, name) for name in _NUMBERS}
    return found | {"predict_proba": model.predict_proba(log[:10]).ravel().tolist()}


def begun_session(model: Any) -> Any:
    if isinstance(model, fastcf.Tracer):
        session = model.session()
        for step, item in enumerate([3, 5, 3, "unknown"]):
            session.update(item, step % 2, time=100 * step)
        return session
    rules = {"max_items": 6, "top": 2, "exclude": [1], "skills": SKILLS, "random_state": 0}
    session = model.session(125 if model.groups is not None else None, **rules)
    top = 1 if isinstance(model, fastcf.IRT) else 0.5
    for step in range(3):
        session.update(session.next_item(), step % 2 * top)
    return session


def continuation(session: Any, is_timed: bool) -> list[Any]:
    """What a session asks and reports as it goes on."""
    steps = []
    for step in range(2):
        time = 1000 * (step + 1) if is_timed else None
        item = session.next_item(time=time)
        chance = session.predict(item, time)
        session.update(item, 0, time)
        steps += [item, chance, session.ability, session.ability_se]
    return steps


def main(folder: Path) -> None:
    folder.mkdir()  # never over a released set
    warnings.simplefilter("ignore")
    pickled, expected = {}, {}
    for name, fitted in models().items():
        fitted.save(folder / f"{name}.npz")
        pickled[name] = model = fastcf.load(folder / f"{name}.npz")
        session, is_timed = begun_session(model), isinstance(model, fastcf.Tracer)
        expected[name] = {"results": results(model), "state": session.state()}
        expected[name]["continuation"] = continuation(session, is_timed)
    (folder / "models.pkl").write_bytes(pickle.dumps(pickled))
    (folder / "session.pkl").write_bytes(pickle.dumps(begun_session(pickled["tracer"])))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
