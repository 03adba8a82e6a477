"""Earlier states of a `Tracer` and of its sessions, each as the next version holds it."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastcf.arrays import Floats
from fastcf.data.ids import Vocabulary
from fastcf.kernels.tracing.features import N_BASIC
from fastcf.kernels.tracing.layout import TALLY, usual_priors
from fastcf.kernels.tracing.network import N_HIDDEN, N_TOP, N_WEIGHTS, WEIGHTS
from fastcf.kernels.tracing.recall import NO_WEIGHTS
from fastcf.models.tracer.clock import NO_LIMIT
from fastcf.models.tracer.easiness import ITEM_VARIANCE
from fastcf.models.tracer.evidence import N_QUANTILES, shared_range
from fastcf.models.tracer.mastery import by_ratings
from fastcf.models.tracer.packing import NAMED, Stored
from fastcf.storage.state import to_plain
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
    judge = by_ratings(state["skill_easiness"])
    clock = {"kind": state["clock"], "usual_gap": state.pop("usual_gap"), "scale": 1.0}
    clock |= {
        "moving_gap": 0.0,
        "longest_pause": NO_LIMIT,
        "earliest": -NO_LIMIT,
        "latest": NO_LIMIT,
    }
    return state | {
        "fingerprint": fingerprint(kind, identity),
        "clock": clock,
        "weights": weights.view(np.float32).reshape(-1, N_WEIGHTS),
        "recall": NO_WEIGHTS,
        "evidence_names": [],
        "evidence_quantiles": np.zeros((0, 2, N_QUANTILES)),
        "answer_evidence": np.zeros((len(state["item"]), 0), np.float32),
        "mastery_weights": judge.weights,
        "mastery_intercepts": judge.intercepts,
    }


def from_version_3(state: dict[str, Any]) -> dict[str, Any]:
    """Every pause counted, mastery was for the very next answer, and there was no retention.

    Nor were there covariates, or users on a cluster.
    """
    sittings = {"longest_answer": 0.0, "next_sitting": 0.0, "has_tied_retries": False}
    state = dict(state)
    state["in_practice"] = state.pop("recall")
    return state | {
        "clock": state["clock"] | sittings,
        "retention": NO_WEIGHTS,
        "in_review": NO_WEIGHTS,
        "evidence_limits": _shared_quantiles(state),
        "starting_ratings": usual_priors(len(state["start"]) - 1),
        "remote": {"n_users": 0, "namesakes": Vocabulary.empty()},
        "of_users": None,
        "of_items": None,
        "leads": np.zeros_like(state["prior"]),
        "item_variance": ITEM_VARIANCE,
    }


def _shared_quantiles(state: dict[str, Any]) -> Floats:
    """Its quantiles ran to the extremes, and it holds each answer's rank but not its value."""
    quantiles, start = state["evidence_quantiles"], state["start"]
    limits = np.array(quantiles[:, 0, [1, -2]], order="C")
    if len(start) < 2 or not len(quantiles):
        return limits
    reached = shared_range(
        state["answer_evidence"], np.arange(len(start) - 1).repeat(np.diff(start))
    )
    for column, ((values, ranks), (low, high)) in enumerate(zip(quantiles, reached, strict=True)):
        is_shared = (ranks > low - 1e-6) & (ranks < high + 1e-6)
        limits[column] = values[is_shared][[0, -1]] if is_shared.any() else np.median(values)
    return limits


def session_from_version_1(saved: Mapping[str, Any], n_evidence: int) -> Stored:
    """It listed every item by id. Memories had 13 fields and notes 2, before their evidence."""
    n_items, notes = len(saved["items"]), np.empty(0)
    ids, tries = [row[0] for row in saved["items"]], [row[1:] for row in saved["items"]]
    records = np.array(tries, float).reshape(n_items, 5)
    if "memories" in saved:
        memories = _inflated(saved["memories"]).reshape(13 + 2 * n_evidence, n_items).T
        records = np.hstack([records, np.insert(memories, [13] * 4, 0, axis=1)])
        notes = np.insert(_inflated(saved["notes"]).reshape(-1, 2 + 2 * n_evidence), [2] * 6, 0, 1)
    tallies = np.frombuffer(base64.b64decode(saved["tallies"]), TALLY)
    rows = np.array(saved["rows"], np.uint32)
    return Stored(rows, tallies, notes, np.full(n_items, NAMED), records, ids)


def _inflated(text: str) -> Floats:
    """It deflated the first byte of every number, then the second, and so on."""
    data = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.frombuffer(data.reshape(8, -1).T.tobytes(), "<f8")
