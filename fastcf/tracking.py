"""What a model provides so that a `Session` can follow one user live."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import pandas as pd

from fastcf.arrays import Array


def fingerprint(kind: str, identity: Iterable[Array | pd.Index]) -> str:
    """Of all that a session's state depends on. `fold_in` and `without_users` leave it as it is."""
    digest = hashlib.sha256(kind.encode())
    for part in identity:
        is_ids = isinstance(part, pd.Index)
        digest.update(json.dumps(list(map(str, part))).encode() if is_ids else part.tobytes())
    return digest.hexdigest()[:16]


class Catalogue:
    """A model's items as its sessions look them up, and the fingerprint that their states carry."""

    def __init__(self, items: pd.Index, fingerprint: str, earlier: Iterable[str] = ()) -> None:
        """`earlier` has the model's fingerprints from before it gained its latest items."""
        self.fingerprint, self.accepted = fingerprint, [fingerprint, *earlier]
        self.ids: list[int | str] = items.tolist()
        # By id, and by its text. A look-up here is a thousand times quicker than in pandas.
        self.codes = {key: code for code, id_ in enumerate(self.ids) for key in (id_, str(id_))}


class Tracker:
    """A model's own part of a session: what it knows of one user, and how it chooses items.

    Items are codes, and times are as the user gave them. A method that refuses its input raises
    ValueError before it changes anything.
    """

    catalogue: Catalogue
    state_version = 1  # of what `save` gives; `restore` takes the earlier ones too

    def predict(self, item: int, time: Any) -> Any:
        raise NotImplementedError

    def update(self, item: int, answer: int, time: Any, evidence: Any) -> None:
        """Take in an answer, as `category` gave it."""
        raise NotImplementedError

    def choose(self, among: Array | None, target: float | None, time: Any) -> int:
        raise NotImplementedError

    def done(self) -> bool:
        raise NotImplementedError

    def ability(self) -> tuple[float, float]:
        """The estimate and its standard error."""
        raise NotImplementedError

    def mastery(self, time: Any) -> pd.DataFrame:
        raise AttributeError("mastery needs a Tracer that was fitted with skills=.")

    def due(self, target: float) -> pd.Series:
        raise ValueError(
            "due needs a Tracer that was fitted with times. Fit an older saved model again."
        )

    def save(self) -> dict[str, Any] | str:
        """All that `restore` needs, as JSON's types. Whole numbers must be below 2**53."""
        raise NotImplementedError

    def restore(self, saved: Any) -> None:
        """Undo `save`, on a new tracker. Any exception is reported as a damaged state.

        The checksum has passed, but anyone can make one: check whatever a kernel indexes with.
        """
        raise NotImplementedError

    def category(self, item: int, answer: Any) -> int | None:
        """The category that a number stands for, or None if it is no answer to this item."""
        return int(answer) if answer in (0, 1) else None

    def allowed_answers(self, item: int) -> str:
        return "0 or 1"

    def id_of(self, item: int) -> Any:
        return self.catalogue.ids[item]

    def met_item(self, item_id: int | str) -> int | None:
        """The code of an item that the model does not know, if this user has answered it."""
        return None

    def unknown_item(self, item_id: int | str) -> int:
        """A code for an item that the model does not know, if the tracker can use one."""
        raise ValueError(f"The model does not know the item {item_id!r}.")
