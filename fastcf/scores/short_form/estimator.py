"""The ShortForm estimator."""

from types import MappingProxyType
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats, Singles
from fastcf.blas import one_blas_thread
from fastcf.checks import check_count, require, warn
from fastcf.data.grouping import group, pair_means
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.responses import Responses
from fastcf.data.shares import check_supply, skill_shares
from fastcf.data.skills import used_skills
from fastcf.irt.inference.full_scores import interval_table, outer_percents
from fastcf.irt.inference.outsiders import allowing_for_outsiders, readiness
from fastcf.models.base import Model, UnseenIdsWarning
from fastcf.models.parameters import generator
from fastcf.numerics import check_flag
from fastcf.registry import public
from fastcf.scores.short_form import intervals, search, strata
from fastcf.scores.short_form.covariance import Covariance, Covariation
from fastcf.scores.short_form.families import families
from fastcf.scores.short_form.patterns import Patterns
from fastcf.scores.short_form.search import Quotas
from fastcf.scores.short_form.sheet import Sheet, complete
from fastcf.storage.state import Saved

_FOLDS, _FOLDS_OF_FEW, _FEW_USERS, _FEWEST_USERS = 5, 10, 100, 5
_MOST_ITEMS, _ENOUGH_TO_EXTRAPOLATE = 2000, 10
_USERS_FOR_PATTERNS, _WORTHWHILE = 500, 0.99  # they must take a hundredth off the error
_MOST_GAIN = 1.2  # without patterns, errors rose by up to 17% on benchmarks and simulated families
_ENOUGH_TO_VOUCH, _OF_THE_USUAL = 100, 0.5  # users of an item; or that much of a well-used one
_HUGE = 1e30


class _Form(NamedTuple):
    """Items, and how to estimate the total from their marks."""

    items: Array
    weights: Floats  # in their plain mean; or empty, if they were not chosen to have one
    moments: Covariation
    patterns: Patterns


@public
class ShortForm(Model):
    """The few items that best predict the score on all of them.

    Parameters
    ----------
    n_items : int
    extrapolate : bool
        Choose items that also hold for users better or worse than any in the fit. Without it, the
        form is a little more exact for users like those, and far less for others.
    skills : DataFrame[item_id, skill], optional
        Balance the form by skill.
    shares : dict by skill, optional
        The least share of the form for each skill. By default, its share of the full test.
    random_state : int, optional
        The default is fixed, so that the same log gives the same form.

    Attributes
    ----------
    items_ : Index
        The ids of the chosen items.
    error_ : float
        The mean absolute error of a full score, by cross-validation of the whole fit.

    Examples
    --------
    >>> from fastcf import ShortForm, simulate
    >>> log = simulate(300, 40, 12_000, random_state=0).responses
    >>> form = ShortForm(10).fit(log)
    >>> list(form.full_scores(log.query("user_id == 0 and item_id in @form.items_")))
    ['score', 'low', 'high', 'outside']
    """

    _state_version = 3
    _used_parts = MappingProxyType({"skills": used_skills})

    _users: Annotated[Vocabulary, Saved("users", empty=True)]  # nobody
    _items: Annotated[Vocabulary, Saved("items")]
    _chosen: Annotated[NDArray[np.int64], Saved("form", within=(0, 2**31))]
    _weights: Annotated[Floats, Saved("strata", within=(0, 1), empty=True)]
    _limits: Annotated[Floats, Saved(2, "items")]  # the lowest and highest marks
    _means: Annotated[Floats, Saved("variables", within=(-_HUGE, _HUGE))]  # as `Covariation`
    _covariance: Annotated[Floats, Saved("variables", "variables", within=(-_HUGE, _HUGE))]
    _pattern_marks: Annotated[Singles, Saved("patterns", "form", empty=True)]
    _pattern_weights: Annotated[Floats, Saved("patterns", empty=True)]
    _pattern_unit: Annotated[float, Saved(within=(1e-9, _HUGE))]
    _margins: Annotated[Floats, Saved(3, "bands")]  # as shares
    _score_range: Annotated[Floats, Saved(2, within=(0, 1))]
    error_: Annotated[float, Saved()]
    # Of the estimate without the patterns. A form that has none has just the same.
    _linear_margins: Annotated[Floats, Saved(3, "bands")]
    _linear_error: Annotated[float, Saved()]

    def __init__(
        self,
        n_items: int = 30,
        *,
        extrapolate: bool = True,
        skills: Any = None,
        shares: Any = None,
        random_state: Any = 0,
    ):
        self.n_items = n_items
        self.extrapolate = extrapolate
        self.skills = skills
        self.shares = shares
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the items, from a complete or a sparse log of answers or of marks."""
        return self._fit_afresh(X, y)

    @property
    def items_(self) -> pd.Index:
        self._check_fitted()
        return self._items.ids[self._chosen].rename("item_id")

    def full_scores(self, X: Any, y: Any = None) -> pd.DataFrame:
        """Each user's share of the marks on the full test, from their answers to the form.

        Answers to other items are not used. A user who lacks some of the form gets a wider
        interval, and so does one who may lie outside the fitted range; each brings a warning.

        Returns
        -------
        DataFrame[score, low, high, outside], by user id
            The 95% interval includes the luck of the unasked answers.
        """
        users, marks = self._form_marks(X, y)
        totals, from_gaps = self._totals(marks)
        lowest, highest = self._limits[:, self._chosen]
        gained, lost = np.nansum(marks - lowest, axis=1), np.nansum(highest - marks, axis=1)
        possible = np.stack([gained / self._out_of, 1 - lost / self._out_of])
        scores = self._as_share(totals)
        ends = intervals.ends(self._margins, scores, from_gaps / self._out_of)
        estimates = np.vstack([scores, ends]).clip(*possible)

        fitted = self._score_range
        if len(self._weights):
            ready = readiness(len(self._chosen), _ENOUGH_TO_EXTRAPOLATE)
            mixed, is_outside = self._with_outsiders(estimates, marks, ready)
            return interval_table(mixed.clip(*possible), is_outside, users.ids, fitted)

        # These items are not typical, so their plain mean can only hint that a user is outside.
        # Nothing says how far past the range such a user is, or past a form that they aced.
        has_room = np.abs(fitted - [0, 1]) > self.error_
        is_extreme = (np.stack([gained, lost]) == 0) & has_room[:, None]
        is_beyond = intervals.beyond(estimates, fitted) | is_extreme
        if self.extrapolate:  # a form from before that choice was there
            _, low, high = self._with_outsiders(estimates, marks, readiness(len(self._chosen)))[0]
            is_beyond |= np.stack([low < fitted[0], high > fitted[1]])
        is_beyond &= estimates[1:] != possible
        estimates[1:] = np.where(is_beyond, possible, estimates[1:])
        return interval_table(estimates, is_beyond.any(axis=0), users.ids, fitted)

    def without_users(self) -> Self:
        """A copy with no user's answers, to ship. It asks the same items.

        It lacks any correction from fitted users who answered alike, and has the `error_` and the
        intervals that were measured without that.
        """
        form: Self = self._copy_to_ship()
        form._pattern_marks, form._pattern_weights, form._pattern_unit = Patterns.none(
            len(self._chosen)
        )
        form._margins, form.error_ = self._linear_margins, self._linear_error
        form._score_range = outer_percents(*self._score_range)
        return form

    # Fitting.

    def check_parameters(self) -> None:
        check_count("n_items", self.n_items, high=_MOST_ITEMS)
        check_flag("extrapolate", self.extrapolate)
        generator(self.random_state)

    @one_blas_thread()
    def _learn(self, X: Any, y: Any) -> None:
        marks = Responses.of_marks(X, y).refusing_raters("ShortForm")
        if len(marks.items) < self.n_items:
            raise ValueError(f"n_items is {self.n_items:,}, and the log has {len(marks.items):,}.")
        if len(marks.users) < _FEWEST_USERS:
            raise ValueError(
                f"A short form needs at least {_FEWEST_USERS} users to learn from, and the log has "
                f"{len(marks.users)}."
            )
        marks.refuse_codes()
        marks.warn_of_copies()
        self._users = Vocabulary.empty()
        self._items, self._limits = marks.items, marks.limits
        rng, quotas = generator(self.random_state), self._quotas(marks)
        sheet = complete(marks, rng)
        totals = sheet.marks.sum(axis=1, dtype=np.float64)
        truth, family = self._as_share(totals), _families(sheet)
        n_users = int(family.max()) + 1

        held_out = self._as_share(self._cross_validate(sheet, family, totals, quotas, rng))
        linear, corrected = np.abs(held_out.clip(0, 1) - truth).mean(axis=1)
        with_patterns = bool(corrected < _WORTHWHILE * linear)
        estimates = held_out[int(with_patterns)]
        self.error_, self._linear_error = (
            float(corrected if with_patterns else linear),
            float(linear),
        )
        self._score_range = np.array([truth.min(), truth.max()]).clip(0, 1)

        form = self._form(sheet.marks, totals, quotas, with_patterns, rng)
        self._chosen, (self._means, self._covariance) = form.items.astype(np.int64), form.moments
        self._weights = form.weights
        modelled = float(np.sqrt(form.moments.regression()[1])) / self._out_of
        self._margins, self._linear_margins = (
            intervals.margins(each, truth - each, n_users, modelled)
            for each in (estimates, held_out[0])
        )
        self._pattern_marks, self._pattern_weights, self._pattern_unit = form.patterns

    def _quotas(self, marks: Responses) -> Quotas:
        shares = skill_shares(self.skills, self.shares, self._items)
        members = np.zeros((len(shares), len(self._items)), bool)
        for row, share in zip(members, shares, strict=True):
            check_supply(share, len(share.items), self.n_items)
            row[list(share.items)] = True
        # An item that few answered has mostly drawn marks, which fit the model too well.
        n_users = marks.sum_by_item(marks.is_first_attempt)
        support = (
            n_users / min(_ENOUGH_TO_VOUCH, _OF_THE_USUAL * np.percentile(n_users, 75))
        ).clip(max=1)
        return Quotas(members, np.array([share.of(self.n_items) for share in shares], int), support)

    def _cross_validate(
        self, sheet: Sheet, family: Array, totals: Floats, quotas: Quotas, rng: np.random.Generator
    ) -> Floats:
        """Each row's estimate by a form made without its family: [linear or corrected, row]."""
        n_users = int(family.max()) + 1
        n_folds = min(_FOLDS if n_users >= _FEW_USERS else _FOLDS_OF_FEW, n_users)
        folds, estimates = rng.permutation(n_users)[family] % n_folds, np.empty((2, len(totals)))
        with_patterns = sheet.users[-1] + 1 >= _USERS_FOR_PATTERNS and not sheet.is_drawn
        for fold in range(n_folds):
            kept = folds != fold
            form = self._form(sheet.marks[kept], totals[kept], quotas, with_patterns, rng)
            marks = sheet.marks[np.ix_(~kept, form.items)]
            estimates[:, ~kept] = form.moments.estimate(marks)
            estimates[1, ~kept] += form.patterns.correction(marks)
        return estimates

    def _form(
        self,
        marks: Singles,
        totals: Floats,
        quotas: Quotas,
        with_patterns: bool,
        rng: np.random.Generator,
    ) -> _Form:
        covariance = Covariance(marks, self._limits[1] - self._limits[0])
        if self.extrapolate:
            items, weights = strata.choose(
                marks, self._limits, covariance, self.n_items, quotas, rng
            )
        else:
            items, weights = search.choose(covariance, self.n_items, quotas, rng), np.zeros(0)
        moments, marks = covariance.of(items), marks[:, items]
        if not with_patterns:
            return _Form(items, weights, moments, Patterns.none(len(items)))
        return _Form(items, weights, moments, Patterns.fit(marks, totals - moments.estimate(marks)))

    # Scoring.

    @property
    def _out_of(self) -> float:
        return float((self._limits[1] - self._limits[0]).sum())

    def _as_share(self, totals: Floats) -> Floats:
        return (totals - self._limits[0].sum()) / self._out_of

    def _form_marks(self, X: Any, y: Any) -> tuple[Vocabulary, Floats]:
        """The users, and their marks as [user, item of the form] with NaN for any gap."""
        self._check_fitted()
        responses = Responses.of_marks(X, y).refusing_raters("ShortForm")
        users, user, scores = responses.users, responses.user, responses.score
        item = self._items.find(responses.items.ids)[responses.item]
        item_ids = responses.items.ids[responses.item]
        place = pd.Index(self._chosen).get_indexer(item)
        if not (used := place >= 0).any():
            raise ValueError(
                "None of these answers is to an item of the form, whose ids look like "
                f"{self.items_.tolist()[0]!r}."
            )
        if (unknown := item == UNSEEN).any():
            warn(
                f"{unknown.sum():,} of {len(item):,} answers are left out, since the full test "
                f"does not have their items, such as {item_ids[unknown].tolist()[0]!r}.",
                UnseenIdsWarning,
            )
        lowest, highest = self._limits[:, item]
        if (odd := used & ((scores < lowest - 1e-9) | (scores > highest + 1e-9))).any():
            row = int(odd.argmax())
            raise ValueError(
                f"A score of {scores[row]:g} on item {item_ids[[row]].tolist()[0]!r} is "
                f"outside its range, which is {lowest[row]:g} to {highest[row]:g}."
            )
        shape = len(users), len(self._chosen)
        rows, marks = (
            pair_means(group(user[used], place[used], scores[used], *shape)),
            np.empty(shape),
        )
        marks[:], marks[rows.row, rows.column] = np.nan, rows.value
        if (lacking := rows.lengths < shape[1]).any():
            warn(
                f"{lacking.sum():,} of {len(users):,} users, such as "
                f"{users.ids[lacking].tolist()[0]!r}, lack answers to some of the form's "
                f"{shape[1]:,} items. Their scores rest on the others, with wider intervals."
            )
        return users, marks

    def _with_outsiders(
        self, estimates: Floats, marks: Floats, ready: Floats
    ) -> tuple[Floats, Array]:
        plain, n_answers = self._plain_scores(marks), (~np.isnan(marks)).sum(axis=1)
        return allowing_for_outsiders(
            estimates,
            plain,
            n_answers,
            len(self._items),
            self._score_range,
            np.full(len(marks), ready),
        )

    def _plain_scores(self, marks: Floats) -> Floats:
        """The weighted mean of each user's marks, allowing for how hard any gaps are."""
        lowest, highest = self._limits[:, self._chosen]
        usual, departures = self._means[:-1] - lowest, marks - self._means[:-1]
        weights = self._weights if len(self._weights) else np.full(len(lowest), 1 / len(lowest))
        per_mark, answered = weights / (highest - lowest), ~np.isnan(marks) @ weights
        start = usual @ per_mark if len(self._weights) else self._as_share(self._means[-1:])
        return start + np.nan_to_num(departures) @ per_mark / answered.clip(1e-12)

    def _totals(self, marks: Floats) -> tuple[Floats, Floats]:
        """Each user's estimated total, and the standard deviation of the error that gaps add."""
        moments = Covariation(self._means, self._covariance)
        patterns = Patterns(self._pattern_marks, self._pattern_weights, self._pattern_unit)
        totals, variances = np.zeros((2, len(marks)))
        of_whole_form = moments.regression()[1]
        masks, kind = np.unique(~np.isnan(marks), axis=0, return_inverse=True)
        for code, users in pd.Series(kind.ravel()).groupby(kind.ravel()).indices.items():
            answered = np.flatnonzero(masks[code])
            own = moments.select(answered)
            totals[users] = own.estimate(marks[np.ix_(users, answered)])
            if masks[code].all():
                totals[users] += patterns.correction(marks[users])
            else:
                variances[users] = max(own.regression()[1] - of_whole_form, 0)
        return totals, np.sqrt(variances)

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 2 did not measure its estimate without the patterns, so that is allowed for."""
        state = super()._upgrade(state, version)
        if version == 2:
            loss = _MOST_GAIN if len(state["pattern_weights"]) else 1.0
            margins = state["margins"] * np.array([[1], [loss], [loss]])
            state |= {"linear_margins": margins, "linear_error": state["error"] * loss}
            state |= {"weights": np.zeros(0)}
        return state

    def _check_state(self) -> None:
        super()._check_state()
        chosen, covariance = self._chosen, self._covariance
        is_sound = (np.diff(chosen) > 0).all() and chosen[-1] < len(self._items)
        require(is_sound and len(self._means) == len(chosen) + 1, "ShortForm's items do not match")
        require(len(self._weights) in (0, len(chosen)), "ShortForm's weights do not match")
        require((self._limits[0] < self._limits[1]).all(), "ShortForm has an item with no marks")
        is_definite = np.linalg.eigvalsh(covariance[:-1, :-1]).min() > 0
        require(is_definite, "ShortForm.covariance is not a covariance")


def _families(sheet: Sheet) -> Array:
    """Of each row. Each user is their own where the marks are mostly drawn, or nearly all alike."""
    if sheet.is_drawn:
        return sheet.users
    first_rows = np.flatnonzero(np.diff(sheet.users, prepend=-1))
    family = families(sheet.marks[first_rows])[sheet.users]
    return family if family.max() + 1 >= _FEWEST_USERS else sheet.users
