"""Earlier states of a `Tracer`, each as the next version holds it."""

from typing import Any

import numpy as np

from fastcf.kernels.tracing.features import N_BASIC
from fastcf.kernels.tracing.network import N_HIDDEN, N_TOP, N_WEIGHTS, WEIGHTS
from fastcf.models.tracer.clock import Clock
from fastcf.models.tracer.evidence import N_QUANTILES
from fastcf.models.tracer.mastery import by_ratings
from fastcf.models.tracer.predictor import NO_RECALL
from fastcf.storage.state import state_of, to_plain
from fastcf.tracking import fingerprint

_WEIGHTS_IN_VERSION_2 = np.dtype([
    ("first", np.float32, (N_BASIC, N_HIDDEN)),
    ("second", np.float32, (N_HIDDEN, N_TOP)),
    ("bias", np.float32, N_TOP),
    ("last", np.float32, N_TOP),
    ("direct", np.float32, N_BASIC),
])  # fmt: skip


def from_version_2(state: dict[str, Any], kind: str) -> dict[str, Any]:
    """It had no memory or evidence, and its mastery was the ratings'."""
    old = np.ascontiguousarray(state["weights"]).ravel().view(_WEIGHTS_IN_VERSION_2)
    weights = np.zeros(len(old), WEIGHTS)
    for name, layer in _WEIGHTS_IN_VERSION_2.fields.items():  # type: ignore[union-attr]
        weights[name][:, : layer[0].shape[0]] = old[name]
    names, (_, skills, _) = map(to_plain, state["skills"])
    identity = (
        to_plain(state["items"])[: len(state["tokens"]) - 1],
        names,
        skills,
        state["tokens"],
        state["weights"],
        state["totals"][: 2 * state["n_trained_items"]],
    )
    judge, clock = (
        by_ratings(state["skill_easiness"]),
        Clock.unchecked(state["clock"], state.pop("usual_gap")),
    )
    return state | {
        "fingerprint": fingerprint(kind, identity),
        "clock": state_of(clock),
        "weights": weights.view(np.float32).reshape(-1, N_WEIGHTS),
        "recall": NO_RECALL,
        "evidence_names": [],
        "evidence_quantiles": np.zeros((0, 2, N_QUANTILES)),
        "answer_evidence": np.zeros((len(state["item"]), 0), np.float32),
        "mastery_weights": judge.weights,
        "mastery_intercepts": judge.intercepts,
    }
