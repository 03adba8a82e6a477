"""The ChoiceModel estimator."""

import copy
import warnings
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.blas import one_blas_thread
from fastcf.checks import check_memory, require, warn
from fastcf.data.copies import CopiedRowsWarning
from fastcf.data.frames import split_pairs
from fastcf.data.grouping import group, merged, row_sums
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.reruns import are_held
from fastcf.models.base import Model, UnseenIdsWarning
from fastcf.models.base.model import warn_of_unscored_items
from fastcf.models.base.partitions import refuse_dask
from fastcf.models.choices import misconceptions
from fastcf.models.choices.menu import MOST_OPTIONS, Menu, choices_of
from fastcf.models.factor_model import FactorModel
from fastcf.models.parameters import generator
from fastcf.registry import public
from fastcf.storage.state import Saved

_LEAST_CHANCE = 1e-6  # in a score, of an option that the item was not known to have


@public
class ChoiceModel(Model):
    """The chance of each option of a multiple-choice item, from a sparse log.

    Two `FactorModel`s are fitted: one to right and wrong, and one to the steps that lead to each
    option. The chance of the key is the mean of theirs, and the second shares out the rest.

    Parameters
    ----------
    n_factors, n_sweeps, random_state, n_jobs
        As for `FactorModel`. On validation answers from Eedi and the Swedish SAT, 200 sweeps
        lower the log loss by under 0.002, and take over twice as long as 75.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastcf import ChoiceModel
    >>> marks = pd.DataFrame({"user_id": [1, 2, 3], "item_id": 7, "choice": [*"ABC"], "key": "A"})
    >>> list(ChoiceModel(random_state=0).fit(marks).predict_proba([[1, 7]]))
    ['A', 'B', 'C']
    """

    _users: Annotated[Vocabulary, Saved("users")]
    _items: Annotated[Vocabulary, Saved("items")]
    _menu: Annotated[Menu, Saved()]
    _ranks: Annotated[Rows, Saved("users", "items", within=(0, MOST_OPTIONS))]  # of the choices
    # Of keys, and of steps. Their ids are our codes.
    _members: Annotated[list[FactorModel], Saved()]

    def __init__(
        self,
        n_factors: int = 14,
        *,
        n_sweeps: int = 75,
        random_state: Any = None,
        n_jobs: int | None = None,
    ):
        self.n_factors = n_factors
        self.n_sweeps = n_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the columns user_id, item_id, key, and choice unless `y` is given.

        A row with no choice is left out.
        """
        return self._fit_afresh(X, y)

    def fold_in(self, X: Any, y: Any = None) -> Self:
        """A copy that also knows these choices, from new or known users, without a refit.

        Choices of items or options that it does not know are left out with a warning.
        """
        self._check_fitted()
        refuse_dask("ChoiceModel.fold_in", X, y)
        model: Self = copy.copy(self)
        if (known := self._known_answers(choices_of(X, y, "ChoiceModel"))) is None:
            return model
        responses, items = known
        ranks = self._menu.ranks(items, responses.choice)  # type: ignore[arg-type]
        if not (is_known := ranks != UNSEEN).all():
            warn(
                f"{(~is_known).sum():,} choices are left out, since the model does not know them "
                f"as options of their items, such as {responses.choice[~is_known][0]!r}.",  # type: ignore[index]
                UnseenIdsWarning,
            )
        if not is_known.any():
            return model
        responses, items, ranks = (
            responses.where(is_known),
            items[is_known],
            ranks[is_known].astype(np.uint8),
        )
        everyone = self._users.extended(responses.users.ids)
        users = everyone.find(responses.users.ids)[responses.user]
        if are_held(self._ranks, users, items, ranks, ranks > 0):
            return model
        model._users, steps = everyone, self._menu.steps(users, items, ranks)
        model._ranks = merged(self._ranks, (users, items, ranks), len(everyone), len(self._items))[
            0
        ]
        with warnings.catch_warnings(action="ignore", category=UnseenIdsWarning):  # untaken steps
            of_keys, of_steps = self._members
            firsts = steps[steps["item_id"] < len(self._items)]
            model._members = [of_keys.fold_in(firsts), of_steps.fold_in(steps)]
        return model

    @property
    def keys_(self) -> pd.Series:
        """By item id."""
        ids, menu = self.item_ids_, self._menu
        return pd.Series(menu.labels.ids[menu.label[menu.start[:-1]]], ids, name="key")

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """A row for each pair of user and item, and a column for each option.

        An option that the item lacks has 0, and an unknown item has NaN.
        """
        self._check_fitted()
        refuse_dask("ChoiceModel.predict_proba", X)
        (user_ids, item_ids), menu = split_pairs(X), self._menu
        users, items = self._codes("user", user_ids), self._items.encode(item_ids)
        warn_of_unscored_items(items, item_ids)
        check_memory(8 * len(items) * len(menu.labels), "A column for each option")
        known = np.flatnonzero(items != UNSEEN)
        table = np.full((len(items), len(menu.labels)), np.nan)
        table[known] = 0
        if len(known):
            options = menu.options_of(items[known])
            chances = self._chances(users[known], items[known], options)
            table[known[options.row], menu.label[options.column]] = chances
        return pd.DataFrame(table, item_ids.index, menu.labels.ids.rename("choice"))

    def predict(self, X: Any) -> Array:
        """The likeliest option, or None for an unknown item."""
        chances = self.predict_proba(X)
        likeliest = chances.columns.to_numpy(object)[chances.fillna(0).to_numpy().argmax(axis=1)]
        return np.where(chances.isna().all(axis=1), np.array(None), likeliest)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-probability of the options that were chosen."""
        return float(np.log(self.judged(X, y)["of_choice"]).mean())

    def judged(self, X: Any, y: Any = None) -> pd.DataFrame:
        """For `evaluate` and `compare`: each choice of a known item, beside its predictions."""
        self._check_fitted()
        if (known := self._known_answers(choices_of(X, y, "ChoiceModel"))) is None:
            raise ValueError("The model knows none of these items.")
        (responses, items), menu = known, self._menu
        users, options = (
            self._users.find(responses.users.ids)[responses.user],
            menu.options_of(items),
        )
        chances, ranks = self._chances(users, items, options), menu.ranks(items, responses.choice)  # type: ignore[arg-type]
        of_choice = row_sums(options, chances * (options.value == ranks[options.row]))
        return pd.DataFrame({
            "of_choice": of_choice.clip(min=_LEAST_CHANCE),
            "of_key": chances[options.start[:-1]],
            "is_key": ranks == 0,
            "is_likeliest": of_choice >= np.maximum.reduceat(chances, options.start[:-1]),
        })  # fmt: skip

    @one_blas_thread()
    def misconceptions(self) -> misconceptions.Misconceptions:
        """Sets of wrong options that the same users choose, beyond what ability explains.

        Returns
        -------
        Misconceptions
            A named tuple of two frames. `options` has a `misconception`, `item_id` and `choice`,
            with a `weight` up to 1, and its share of the wrong answers `among_leaners`, the quarter
            of users who lean to it most on other items, and `among_others`. `users` has each user's
            leaning to each, in standard deviations.
        """
        self._check_fitted()
        menu, held = self._menu, self._ranks
        is_wrong = held.value > 0
        # From right and wrong alone, so that no misconception is taken for ability.
        usual = np.bincount(held.column, is_wrong) / np.bincount(held.column).clip(min=1)
        abilities = row_sums(held, usual[held.column] - is_wrong) / (held.lengths + 5)
        residuals = misconceptions.Residuals.of(
            menu.options_of(held.column[is_wrong]),
            held.row[is_wrong],
            held.value[is_wrong],
            abilities / max(abilities.std(), 1e-9),
            menu.label,
        )
        table, leanings = misconceptions.find(residuals)
        option = table["option"].to_numpy(int)
        table["item_id"] = self._items.ids[np.searchsorted(menu.start, option, "right") - 1]
        table["choice"] = menu.labels.ids[menu.label[option]]
        names = pd.RangeIndex(1, leanings.shape[1] + 1, name="misconception")
        return misconceptions.Misconceptions(
            table[["misconception", "item_id", "choice", *misconceptions.FIGURES]],
            pd.DataFrame(leanings, self.user_ids_, names),
        )

    def check_parameters(self) -> None:
        self._member(0).check_parameters()

    def _member(self, seed: int, **more: Any) -> FactorModel:
        return FactorModel(
            self.n_factors, n_sweeps=self.n_sweeps, random_state=seed, n_jobs=self.n_jobs, **more
        )

    def _learn(self, X: Any, y: Any) -> None:
        refuse_dask("ChoiceModel.fit", X, y)
        responses, rng = choices_of(X, y, "ChoiceModel"), generator(self.random_state)
        self._users, self._items, self._menu = responses.users, responses.items, Menu.of(responses)
        ranks = self._menu.ranks(responses.item, responses.choice).astype(np.uint8)  # type: ignore[arg-type]
        n_items, seeds = len(self._items), rng.integers(2**31, size=2).tolist()
        self._ranks = group(responses.user, responses.item, ranks, len(self._users), n_items)
        steps = self._menu.steps(
            responses.user.astype(np.int64), responses.item.astype(np.int64), ranks
        )
        kinds = self._menu.kinds_of_step(steps["item_id"].unique())
        of_keys = self._member(seeds[0]).fit(steps[steps["item_id"] < n_items])
        with warnings.catch_warnings(action="ignore", category=CopiedRowsWarning):  # once is enough
            of_steps = self._member(seeds[1], skills=kinds).fit_with_sequels(steps, n_items)
        self._members = [of_keys, of_steps]

    def _chances(self, users: Array, items: Array, options: Rows) -> Floats:
        """By entry of `options`."""
        row, rank, (of_keys, of_steps) = options.row, options.value, self._members
        n_left = options.lengths[row] - rank
        steps = np.column_stack([users[row], self._menu.step_ids(items[row], rank)])
        is_learned = (n_left > 1) & np.isin(steps[:, 1], of_steps.item_ids_)
        taken = 1 / n_left  # where nobody came so far, the options that are left are alike
        with warnings.catch_warnings(action="ignore", category=UnseenIdsWarning):
            taken[is_learned] = of_steps.predict_proba(steps[is_learned])[:, 1]
            is_key = is_learned & (rank == 0)
            taken[is_key] = (taken[is_key] + of_keys.predict_proba(steps[is_key])[:, 1]) / 2
        left = np.ones(len(rank))
        for step in range(1, rank.max(initial=0) + 1):
            at = np.flatnonzero(rank == step)
            left[at] = left[at - 1] * (1 - taken[at - 1])
        return left * taken

    def _check_state(self) -> None:
        super()._check_state()
        self._menu.check(len(self._items))
        members = self._members
        are_fitted = all(isinstance(m, FactorModel) and m.__sklearn_is_fitted__() for m in members)
        is_sound = (self._ranks.value < self._menu.sizes[self._ranks.column]).all()
        require(are_fitted and len(members) == 2 and is_sound, "ChoiceModel's parts do not match")
