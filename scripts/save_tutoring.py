"""Save a `Tracer` with times, evidence and trained networks, and a state from the midst of its use.

`save_fixtures.py` runs it for each new set. A released set must never change.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastcf

LOG, _, _, SKILLS = fastcf.simulate(
    100, 30, 2000, n_skills=3, learning=0.3, forgetting=0.2, random_state=0
)
_RETRIES = LOG[LOG["correct"] == 0].eval("time = time + 1").eval("correct = index % 7 > 0")
_REVIEWS = LOG[::2].eval("time = time + 4_000_000").eval("correct = correct != (index % 5 == 0)")
LOG = pd.concat([LOG, _RETRIES, _REVIEWS], ignore_index=True).astype({"correct": int})
LOG["seconds"] = 3 + np.arange(len(LOG)) % 11 + 4 * (1 - LOG["correct"])
KNOWN, STRANGER = LOG[LOG["user_id"] > 0], LOG[LOG["user_id"] == 0]
END = 9_000_000


def results(model: fastcf.Tracer) -> dict[str, Any]:
    """What the model reports, as JSON's types."""
    pairs = KNOWN[:20].assign(time=END)
    return {
        "predict_sequence": model.predict_sequence(STRANGER).tolist(),
        "predict_proba": model.predict_proba(pairs)[:, 1].tolist(),
        "mastery": model.mastery_["mastery"][:20].tolist(),
        "mastery_at": model.mastery_at(END)["mastery"][:20].tolist(),
    }


def begun_session(model: fastcf.Tracer) -> Any:
    session = model.session(7)
    session.update("unknown", 1, END, evidence={"seconds": 5})
    return session


def continuation(session: Any) -> list[float]:
    steps = []
    for step, (item, pause) in enumerate([(3, 20), ("unknown", 70), (3, 200_000), (8, 200_010)]):
        steps.append(session.predict(item, END + pause))
        session.update(item, step % 2, END + pause, evidence={"seconds": 4 * step})
    waits = [np.log(session.due(target) - END).mean() for target in (0.1, 0.2, 0.4)]
    return [*steps, *session.mastery, *waits]


def main(folder: Path) -> None:
    folder.mkdir()  # never over a released set
    warnings.simplefilter("ignore")
    fastcf.Tracer(SKILLS, evidence=["seconds"], random_state=0).fit(KNOWN).save(
        folder / "tracer.npz"
    )
    session = begun_session(model := fastcf.load(folder / "tracer.npz"))
    expected = {"results": results(model), "state": session.state()}
    expected["continuation"] = continuation(session)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
