"""What every model has: ids, a fit that is all or nothing, and a state that can be saved."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastcf import __version__, storage
from fastcf.arrays import Array
from fastcf.checks import check_count, require, warn
from fastcf.data.frames import as_pandas, split_pairs
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.responses import Responses
from fastcf.kernels.runtime.threads import thread_count
from fastcf.registry import EXPORTS, public
from fastcf.storage.state import attributes_from, check_fields, fields, state_of, to_plain


@public
class UnseenIdsWarning(UserWarning):
    """Ids were given that the model does not know."""


def warn_of_unknown_items(n_left_out: int, n_answers: int, ids: pd.Index) -> None:
    warn(
        f"{n_left_out:,} of {n_answers:,} answers are left out, since the model "
        f"does not know their items, such as {ids[:1].tolist()[0]!r}.",
        UnseenIdsWarning,
    )


def warn_of_unscored_items(items: Array, ids: pd.Series) -> None:
    if (unknown := items == UNSEEN).any():
        warn(
            f"{unknown.sum():,} of {len(items):,} rows get NaN, since the model does not know "
            f"how their items are scored, such as {ids[unknown].tolist()[0]!r}.",
            UnseenIdsWarning,
        )


class Model(BaseEstimator):
    """The base of every model.

    A subclass declares its fitted state as attributes annotated with `Saved`; those are what files
    and pickles hold. Whatever follows from them is a `cached_property`. To change a released
    state, raise `_state_version` and extend `_upgrade`.
    """

    _state_version: ClassVar[int] = 2  # in version 1, the saved names were the attributes'

    _retired_names: ClassVar[frozenset[str]] = frozenset()  # of version 1, and no longer saved

    # For each parameter that may be a table, what gives only the parts of it that are used. The
    # rest could be anything, such as a whole log of answers, and must not be stored.
    _used_parts: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}

    _users: Vocabulary
    _items: Vocabulary

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `fastcf.load` reads."""
        self._check_fitted()
        storage.write(path, self.__record__(), _revive)

    @property
    def user_ids_(self) -> pd.Index:
        """The users whom it holds."""
        self._check_fitted()
        return self._users.ids.rename("user_id")

    @property
    def item_ids_(self) -> pd.Index:
        """The items that it knows."""
        self._check_fitted()
        return self._items.ids.rename("item_id")

    # What a subclass implements.

    def _learn(self, X: Any, y: Any) -> None:
        """Take the state that a training table gives. The model is a new one."""
        raise NotImplementedError

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter that no fit could use."""
        raise NotImplementedError

    def _extra_items(self) -> Iterable[pd.Series]:
        """Ids of items that the parameters describe, which are known even without answers."""
        return ()

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """A state of `version`, as the next version holds it."""
        if version == 1:
            return {name.strip("_"): value for name, value in state.items()}
        return state

    def _axis_lengths(self) -> dict[str, int]:
        """The lengths that named axes must have, where agreeing with each other is not enough."""
        return {}

    def _check_state(self) -> None:
        """Raise ValueError for a loaded state that the model could not safely use."""
        check_fields(self, self._axis_lengths())

    # Fitting.

    def __sklearn_is_fitted__(self) -> bool:
        return "_items" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _fit_afresh(self, X: Any, y: Any, **options: Any) -> Self:
        """Fit a new model and then take its state, so that an error or Ctrl-C changes nothing."""
        self.check_parameters()
        thread_count(getattr(self, "n_jobs", 1))
        fitted: Self = self._unfitted()
        fitted._learn(X, y, **options)
        self.__dict__ = self._without_caches() | vars(fitted)
        return self

    def _unfitted(self) -> Self:
        return type(self)(**self._parameters())

    def _parameters(self) -> dict[str, Any]:
        """With any library's tables as pandas, so that a fit and a file need know no other."""
        return {name: as_pandas(value) for name, value in self.get_params(deep=False).items()}

    def _stored_tables(self) -> dict[str, Any]:
        """What files, pickles and copies without users hold in place of the tables."""
        return {
            name: used(as_pandas(table))
            for name, used in self._used_parts.items()
            if (table := vars(self).get(name)) is not None
        }

    @property
    def _threads(self) -> int:
        return thread_count(getattr(self, "n_jobs", 1))

    # Ids.

    def _with_extra_items(self, items: Vocabulary) -> Vocabulary:
        for ids in self._extra_items():
            items = items.extended(ids)
        return items

    def _with_users(self, user_ids: pd.Series) -> Self:
        """The model, or a copy that also holds what can be found out about these users."""
        return self

    def _known_answers(self, responses: Responses) -> tuple[Responses, Array] | None:
        """The answers to items that the model knows, if there are any, and its codes for those."""
        items = self._items.find(responses.items.ids)[responses.item]
        if (is_unknown := items == UNSEEN).any():
            ids = responses.items.ids[responses.item[is_unknown]]
            warn_of_unknown_items(len(ids), len(items), ids)
        return None if is_unknown.all() else (responses.where(~is_unknown), items[~is_unknown])

    def _encode(self, X: Any) -> tuple[Array, Array]:
        """The codes of each pair's user and item, with UNSEEN for strangers."""
        self._check_fitted()
        user_ids, item_ids = split_pairs(X)
        return self._codes("user", user_ids), self._codes("item", item_ids)

    def _codes(self, role: str, ids: pd.Series) -> Array:
        known = self._users if role == "user" else self._items
        codes = known.encode(ids)
        if len(codes) and codes.max() == UNSEEN:
            like = f", and the known ones like {known.ids[:1].tolist()[0]!r}" if len(known) else ""
            warn(
                f"None of these {role} ids is known to the model: they look like "
                f"{ids.iloc[:1].tolist()[0]!r}{like}. Predictions are for a typical {role}.",
                UnseenIdsWarning,
            )
        return codes

    # Copies, files and pickles.

    def _without_caches(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).copy().items()  # another thread may be adding a cache
            if not isinstance(inspect.getattr_static(type(self), name, None), cached_property)
        }

    def __copy__(self) -> Self:
        """A copy that shares the fitted arrays, and forgets what was derived from them."""
        twin = object.__new__(type(self))
        twin.__dict__ = self._without_caches()
        return twin

    def _copy_to_ship(self) -> Self:
        """The start of `without_users`."""
        self._check_fitted()
        model: Self = copy.copy(self)
        model.__dict__.update(self._stored_tables())
        return model

    def _state(self) -> dict[str, Any]:
        return state_of(self) if self.__sklearn_is_fitted__() else {}

    def _restore(self, state: dict[str, Any], version: int) -> None:
        cls = type(self)
        if check_count("A state's version", version) > cls._state_version:
            raise storage.NewerVersionError(
                f"This {cls.__name__} was saved in state version {version}, and this fastcf "
                f"({__version__}) reads up to version {cls._state_version}: upgrade it."
            )
        if not state:
            return
        for older in range(version, cls._state_version):
            state = cls._upgrade(state, older)
        self.__dict__.update(attributes_from(state, cls))

    def __record__(self) -> storage.Record:
        name = type(self).__name__
        if _public_model(name) is not type(self):
            raise ValueError(f"Only fastcf's own models can be saved. Use pickle for a {name}.")
        parameters = self._parameters() | self._stored_tables()
        return storage.Record(name, self._state_version, parameters, self._state())

    @classmethod
    def __from_record__(cls, record: storage.Record) -> Self:
        """Undo `__record__`, and check all that the record holds."""
        model: Self = object.__new__(cls)
        model._restore(record.state, record.version)  # first: a newer one may have new parameters
        model.__dict__.update(vars(cls(**record.parameters)))
        if record.state:  # the estimator that an ensemble was given has none
            model.check_parameters()
            thread_count(getattr(model, "n_jobs", 1))
            model._check_state()
        return model

    def __getstate__(self) -> dict[str, Any]:
        fitted = {field.attribute for field in fields(type(self)).values()}
        attributes = self._without_caches() | self._stored_tables()
        return {
            "attributes": {k: v for k, v in attributes.items() if k not in fitted},
            "state": to_plain(self._state()),
            "state_version": self._state_version,
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if "state_version" not in pickled:
            pickled = self._sort_first_pickle(pickled)
        self.__dict__.update(self._defaults() | pickled["attributes"])
        self._restore(pickled["state"], pickled["state_version"])

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """Of the parameters, for a pickle that is older than some of them. A subclass need not list
        all of its bases'."""
        bases = [base for base in reversed(cls.__mro__) if issubclass(base, Model)]
        given = [each for base in bases for each in inspect.signature(base).parameters.values()]
        return {each.name: each.default for each in given if each.default is not each.empty}

    @classmethod
    def _sort_first_pickle(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        """The first release pickled one dict, of its state among parameters and anything else."""
        names = fields(cls).keys() | cls._retired_names
        state = {
            name: value
            for name, value in attributes.items()
            if name.strip("_") in names and name != name.strip("_") and "_items" in attributes
            if not (name.endswith("_") and f"_{name[:-1]}" in attributes)  # a subclass's `users_`
        }
        others = {name: value for name, value in attributes.items() if name not in state}
        return {"attributes": others, "state": state, "state_version": 1}

    def _get_fitted_attr_html(self, *args: Any, **kwargs: Any) -> Any:
        """scikit-learn's display reads every attribute, so it is shown only the stored ones."""
        stored = BaseEstimator()
        vars(stored).update(self._without_caches())
        table = stored._get_fitted_attr_html(*args, **kwargs)  # noqa: SLF001
        table.estimator_class = type(self)
        return table


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. It predicts exactly as it did, and can still `fold_in`.

    Nothing in the file is run as code, and everything in it is checked before use.

    Raises
    ------
    ValueError
        If the file is not a fastcf model, is truncated or damaged, or is from a newer release.
    """
    model = storage.read(path, _revive)
    require(model.__sklearn_is_fitted__(), f"{path} is damaged: its model is not fitted.")
    return model


def _public_model(name: Any) -> type[Model] | None:
    """Files name a class as pickles do, by its public name."""
    if not any(name in names for names in EXPORTS.values()):
        return None
    found = resolve_name(f"fastcf:{name}")
    return found if isinstance(found, type) and issubclass(found, Model) else None


def _revive(record: storage.Record) -> Model:
    if (cls := _public_model(record.kind)) is None:
        raise ValueError(
            f"{record.kind!r} is not one of fastcf's models, unless of a newer release"
        )
    return cls.__from_record__(record)
