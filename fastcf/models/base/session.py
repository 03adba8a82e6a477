"""One user, live. `Session` checks what it is given, and a model's `Tracker` does the rest."""

import base64
import hashlib
import json
import operator
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_number, refusing_damage
from fastcf.data.ids import factorize
from fastcf.tracking import Tracker

_BOOLEANS = frozenset({bool, np.bool_})  # which hash as 0 and 1, but are not ids


class Session:
    """One user's answers as they come. A model's `session` method makes it.

    A call that raises an error leaves the session as it was. The model is never changed, so any
    number of threads may each run their own session on it.
    """

    def __init__(self, model: Any, tracker: Tracker, state: Any = None) -> None:
        self._model, self._tracker, self._codes = model, tracker, tracker.catalogue.codes
        if state is not None:
            self._restore(state)

    def predict(self, item_id: Any, time: Any = None) -> Any:
        """P(correct) if the user answered this item next; with marks, the expected score."""
        return self._tracker.predict(self._code(item_id), time)

    def update(
        self,
        item_id: Any,
        answer: Any,
        time: Any = None,
        *,
        evidence: Mapping[str, Any] | None = None,
    ) -> None:
        """Take in the user's answer to an item: 0 for wrong and 1 for right, or a score.

        `evidence` has this answer's values of the columns in a `Tracer`'s own `evidence`.
        """
        item = self._code(item_id)
        is_number = type(answer) is int or isinstance(answer, Real | np.bool_)
        category = self._tracker.category(item, answer) if is_number else None
        if category is None:
            allowed = self._tracker.allowed_answers(item)
            raise ValueError(f"An answer to item {item_id!r} must be {allowed}; got {answer!r}.")
        self._tracker.update(item, category, time, evidence)

    def next_item(
        self, target: float | None = None, *, among: Iterable[Any] | None = None, time: Any = None
    ) -> Any:
        """The id of the item to ask next.

        Parameters
        ----------
        target : float, optional
            The chance of success to aim at. By default, the model's `session` says how it chooses.
        among : list of item ids, optional
            The items to choose from. By default, those that the user has not answered.
        time : number or datetime, optional
            When the item will be asked.
        """
        if target is not None:
            check_number("target", target, high=np.nextafter(1, 2))
        choices = None if among is None else self._known_codes(among)
        return self._tracker.id_of(self._tracker.choose(choices, target, time))

    @property
    def done(self) -> bool:
        """Whether there is nothing more to ask."""
        return self._tracker.done()

    @property
    def ability(self) -> float:
        """The estimate of the user's overall ability."""
        return self._tracker.ability()[0]

    @property
    def ability_se(self) -> float:
        """The standard error of `ability`."""
        return self._tracker.ability()[1]

    @property
    def mastery(self) -> pd.Series:
        """By skill, the chance of a right answer when it first comes up in the next sitting."""
        return self._tracker.mastery(None)["mastery"]

    @property
    def mastered(self) -> pd.Series:
        """By skill, whether that chance is high and the user's own answers bear it out."""
        return self._tracker.mastery(None)["mastered"]

    def mastery_at(self, time: Any) -> pd.DataFrame:
        """By skill, the columns of `Tracer.mastery_` if the user answers nothing until `time`."""
        return self._tracker.mastery(time)

    def due(self, target: float = 0.9) -> pd.Series:
        """For each item that the user has met, when its chance falls to `target`; soonest first.

        The chance is that of a later sitting. Items that are below it already are due at the time
        of the user's last answer, the weakest first. One that does not fall that far in a century
        has NaN, or NaT.
        """
        check_number("target", target, high=1)
        return self._tracker.due(target)

    def state(self) -> dict[str, Any]:
        """The session as a dict that `json.dumps` takes, for `model.session(state=...)`.

        Its checksum finds damage, and not forgery: keep it where the user cannot edit it.
        """
        state = {
            "version": self._tracker.state_version,
            "model": self._tracker.catalogue.fingerprint,
            "user": self._tracker.save(),
        }
        return state | {"checksum": _checksum(state)}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the state, and so names nothing internal."""
        return operator.call, (partial(self._model.session, state=self.state()),)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """The release of format 2 pickled a `Tracer`'s session attribute by attribute."""
        vars(self).update(vars(attributes["_model"].session()))
        self._tracker.restore(
            _saved_from_pickle(vars(attributes["_tracker"]), self._tracker.catalogue.ids)
        )

    def _restore(self, state: Any) -> None:
        damage = "The session's state is damaged", "Pass what Session.state() returned, unchanged."
        with refusing_damage(*damage):
            state = json.loads(state) if isinstance(state, str | bytes) else state
            if not isinstance(state, Mapping):
                raise ValueError(f"it is a {type(state).__name__}, not a dict")
            version, fingerprint, user = state["version"], state["model"], state["user"]
            if state["checksum"] != _checksum({k: state[k] for k in state if k != "checksum"}):
                raise ValueError("its checksum does not match")
        if version not in range(1, self._tracker.state_version + 1):
            raise ValueError("The session's state is from a newer release of fastcf: upgrade it.")
        if fingerprint not in self._tracker.catalogue.accepted:
            raise ValueError(
                "The session's state was made by a different model. After a refit, start a new "
                "session and give it the user's answers."
            )
        with refusing_damage(*damage):
            self._tracker.restore(user)

    def _code(self, item_id: Any) -> int:
        try:
            if type(item_id) not in _BOOLEANS:
                return self._codes[item_id]
        except (KeyError, TypeError):
            pass
        id_ = _checked_id(item_id)
        code = self._codes.get(str(id_))
        return self._tracker.unknown_item(id_) if code is None else code

    def _known_codes(self, ids: Iterable[Any]) -> Array:
        is_list = isinstance(ids, Iterable) and not isinstance(ids, str)
        if not is_list or not (listed := list(ids)):
            raise ValueError(f"among must be a list of at least one item id; got {ids!r}.")
        return np.array(list(map(self._known_code, listed)))

    def _known_code(self, item_id: Any) -> int:
        id_ = item_id if type(item_id) in (int, str) else _checked_id(item_id)
        code = self._codes.get(id_)
        code = self._codes.get(str(id_), self._tracker.met_item(id_)) if code is None else code
        if code is None:
            raise ValueError(f"The model does not know the item {id_!r}.")
        return code


def _checked_id(value: Any) -> Any:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str) and value.strip():
        return value
    try:
        return factorize(pd.Series([value], dtype=object))[1].tolist()[0]
    except ValueError:
        raise ValueError(
            f"{value!r} is not an item id. Ids are integers or strings that are not blank."
        ) from None


def _checksum(state: Mapping[str, Any]) -> str:
    """Of the values alone, since a database may sort the keys, or write 1.0 as 1 and -0.0 as 0."""

    def number(text: str) -> float:
        return float(text) + 0.0

    if isinstance(user := state["user"], str):  # which may be long, and which nothing rewrites
        state = {**state, "user": hashlib.sha256(user.encode()).hexdigest()}
    plain = json.loads(json.dumps(state, allow_nan=False), parse_int=number, parse_float=number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def _saved_from_pickle(tracker: dict[str, Any], ids: list[Any]) -> dict[str, Any]:
    """A pickled tracker's attributes, as its `save` would have given them."""
    names = dict(enumerate(ids)) | {item: text for text, item in tracker["_strangers"].items()}
    return {
        "rows": list(range(len(tracker["_state"]))),
        "tallies": base64.b64encode(tracker["_state"].tobytes()),
        "items": [
            [str(names[item]), *met] for item, met in tracker["_met"].items() if item in names
        ],
    }
