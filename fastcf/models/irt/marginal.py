"""What `IRT` and `OrdinalIRT` can both be asked. Each answer comes from `fastcf.irt`."""

from functools import cached_property, partial
from operator import attrgetter
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.checks import check_choice, check_count, warn
from fastcf.data.ids import listed
from fastcf.irt.adaptive.examiner import Examiner
from fastcf.irt.adaptive.rules import RuleArguments, Rules
from fastcf.irt.adaptive.tracker import AdaptiveTracker
from fastcf.irt.fit.allowances import allowance_table
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.fit.guessing import with_guessing
from fastcf.irt.inference import abilities, dependence, dimensions, overall_fit, totals
from fastcf.irt.inference.classification import classification_table, density_of_takers, takers
from fastcf.irt.inference.errors import ItemCovariance
from fastcf.irt.inference.full_scores import Curves, full_scores
from fastcf.irt.inference.item_fit import item_fit
from fastcf.irt.inference.items import information_table, with_new_rows
from fastcf.irt.inference.person_fit import person_fit
from fastcf.irt.survey import plausible
from fastcf.irt.survey.tables import Survey
from fastcf.models.base import UnseenIdsWarning
from fastcf.models.base.session import Session
from fastcf.models.irt.fitted import FittedIRT
from fastcf.models.parameters import generator


class MarginalIRT(FittedIRT):
    _tracker: ClassVar[type[AdaptiveTracker]]

    # Estimates.

    @property
    def parameters_(self) -> pd.DataFrame:
        """By item id: the parameters alone, which cost nothing to read.

        Unless every item is scored 0, 1, 2, ..., the columns score_0, score_1, ... give what each
        category is worth. Where they are needed, floor_0, floor_1, ... give the limits of bands,
        and max_score the maxima. A graded model adds a column `graded`, of ones.
        """
        return self.calibration_.parameter_table()

    @property
    def population_(self) -> tuple[float, float]:
        """The mean and standard deviation of ability, over all groups."""
        mean, spread = self.calibration_.population.pooled
        return mean, spread

    @cached_property
    def items_(self) -> pd.DataFrame:
        """By item id: the parameters with their standard errors, counts, fit and a flag.

        A parameter that is held has a standard error of 0, and one without a finite estimate inf.
        """
        table, new = self._summaries.items, self._new_items
        return with_new_rows(table, self.served_, new) if new else table.copy()

    @cached_property
    def groups_(self) -> pd.DataFrame:
        """By group: the mean and standard deviation of ability, apart from any covariates."""
        if (table := self._summaries.groups) is None:
            raise AttributeError("groups_ needs a model that was fitted with groups=.")
        return table.copy()

    @cached_property
    def coefficients_(self) -> pd.DataFrame:
        """By term: the regression of ability on the covariates, in their own units."""
        if (table := self._summaries.coefficients) is None:
            raise AttributeError("coefficients_ needs a model that was fitted with covariates=.")
        return table.copy()

    @cached_property
    def raters_(self) -> pd.DataFrame:
        """By rater: `severity` on the scale of ability, with its error; counts, fit and a flag.

        `agreement` is the share of other raters' marks for the same answers that are the same, and
        `near_agreement` the share within one category.
        """
        if (table := self._summaries.raters) is None:
            raise AttributeError(
                "raters_ needs marks with a column 'rater' that names two or more."
            )
        return table.copy()

    @property
    def allowances_(self) -> pd.DataFrame:
        """By allowance: how large this fit found it, its error, and its `weight` from 0 to 1."""
        return allowance_table(self.calibration_.facts.allowances, self._summaries.exposure_error)

    @property
    def reliability_(self) -> float:
        """var(ability) / (var(ability) + mean(ability_se ** 2)) over the fitted users."""
        return self._summaries.reliability

    @property
    def alpha_(self) -> float:
        """Cronbach's alpha; on an incomplete log, for a record of the mean length."""
        return self._summaries.alpha

    log_likelihood_ = property(attrgetter("calibration_.convergence.log_likelihood"))
    aic_ = property(attrgetter("calibration_.convergence.aic"))
    bic_ = property(attrgetter("calibration_.convergence.bic"))
    converged_ = property(attrgetter("calibration_.convergence.converged"))
    n_iter_ = property(attrgetter("calibration_.convergence.n_iter"))

    @cached_property
    def users_(self) -> pd.DataFrame:
        """By user id: the posterior mean and standard deviation of ability, counts and fit.

        It is a Dask frame if the answers were one.
        """
        return self._by_user(abilities.user_table)

    def abilities(self, method: str = "eap") -> pd.DataFrame:
        """By user id: `ability` and `ability_se`, as a Dask frame if the answers were one.

        "eap" is the posterior mean, as in `users_`. "wle" is Warm's weighted likelihood estimate,
        which is not drawn towards the population's mean, or towards that of the user's group.
        """
        check_choice("method", method, ["eap", "wle"])
        return self._by_user(partial(abilities.ability_table, method=method))

    def score_table(
        self, items: Any = None, *, method: str = "eap", scale: Any = (0, 1)
    ) -> pd.DataFrame:
        """By total score on `items`, or on the test: `ability`, `ability_se` and `percentile`.

        The percentile is among the fitted users, unless a `population` was given. `method` is as
        for `abilities`. With `scale=(500, 100)`, an ability is reported as 500 + 100 * ability.
        """
        calibration = self.calibration_
        cohort = (
            self._summaries.cohort if self.population is None else calibration.population.pooled
        )
        return totals.score_table(calibration, items, cohort, method, scale)

    def classification(self, cuts: Any, items: Any = None) -> pd.DataFrame:
        """How well each cut on the total score sorts the users. A total at the cut passes.

        If `items` is one of several forms, the users are those who sat it.

        Returns
        -------
        DataFrame, by cut
            `ability` is where the expected total reaches the cut. `accuracy` is the share of users
            who land on their true side of it, and `false_pass` and `false_fail` are the rest.
            `consistency` is the share who would get the same result twice, and `kappa` is that
            beyond chance.
        """
        summaries = self._summaries
        calibration, density = self.served_, None
        if items is not None and self.n_iter_:
            sat = partial(
                takers, calibration, totals.items_on_test(calibration, items), self._threads
            )
            density = density_of_takers(calibration, self._store.gather(sat))
        density = summaries.density if density is None else density
        return classification_table(calibration, cuts, items, summaries.cohort, density)

    def item_information(self, abilities: Any) -> pd.DataFrame:
        """Each item's Fisher information (columns) at each ability (rows)."""
        return information_table(self.calibration_, abilities)

    def test_information(self, abilities: Any, items: Any = None) -> pd.Series:
        """The information of `items`, or of the test's, together at each ability."""
        chosen = totals.items_on_test(self.calibration_, items)
        return self.item_information(abilities).iloc[:, chosen].sum(axis=1).rename("information")

    def _survey(self, purpose: str) -> Survey:
        if self.store_.n_on_cluster or not len(self._users):
            raise ValueError(
                f"{purpose} needs users' answers in memory, and this model has none there. Fit a "
                "model with fixed_items=this.parameters_ to some, with their weights and clusters."
            )
        held, has_clusters = self._store.held, self._calibration.sampling.n_clusters > 0
        sampler = partial(plausible.plausible_values, self.posteriors_.shard)
        return Survey(
            held.ids.ids, held.background, self._store.training.n_rows, has_clusters, None, sampler
        )

    # Checks. Flags control their error over the whole test, so sound data rarely gets any.

    def item_fit(self) -> pd.DataFrame:
        """Whether each item's answers follow its curve.

        Returns
        -------
        DataFrame, by item id
            `statistic`, `df` and `p_value` are Orlando and Thissen's S-X2. On an incomplete log,
            users are grouped by their ability on their other answers, and not by total score.
            `rmsd` is how far the observed share of the marks strays from the curve, beyond chance.
            Then `flag` and `verdict`. Sort by `suspicion` to rank the items that may be mis-keyed,
            however few their answers: it is the log-likelihood ratio of a reversed item against a
            typical one.
        """
        shard = self._training("item_fit")
        return item_fit(self._calibration, shard)

    def person_fit(self) -> pd.DataFrame:
        """Whether each user's answers are like those of others of their ability.

        If the training answers show guessing that the model lacks, it is allowed for.

        Returns
        -------
        DataFrame, by user id
            `statistic` is Drasgow's Zh, which is negative when easy items are missed and hard ones
            passed, and `p_value` its lower tail. `random` is the chance that the user answered at
            random. Then `flag` and `verdict`.
        """
        if self.store_.n_on_cluster:
            raise ValueError(
                "person_fit needs the users' answers in memory, and this model's went to a Dask "
                "cluster. Use without_users().fold_in(answers).person_fit() on some of them."
            )
        shard, calibration = self.posteriors_.shard.independent(), self.served_
        may_refit = calibration.constraints.priors and self._store.training.n_rows
        if may_refit and (
            point := with_guessing(calibration, self._training("person_fit", calibration))
        ):
            shard = Shard(shard.answers, shard.offsets, shard.background, self._threads).at(point)
        return person_fit(shard).iloc[:-1].set_axis(self.user_ids_)

    def local_dependence(self, n: int = 20) -> pd.DataFrame:
        """The `n` pairs of items that have most in common beyond ability, worst first.

        Returns
        -------
        DataFrame[item_1, item_2, n_users, q3, p_value, flag, verdict]
            `q3` is Yen's correlation between their residuals, for pairs with 20 users or more.
        """
        shard = self._training("local_dependence")
        return dependence.worst_pairs(shard, self._calibration.items.ids, check_count("n", n))

    def overall_fit(self) -> dict[str, Any]:
        """Whether the model reproduces the correlations between the items.

        Returns
        -------
        dict
            `srmsr` is the root mean square of what it misses, and `srmsr_by_chance` about what a
            true model would. `m2`, `df`, `p_value` and `rmsea` are NaN unless half the users
            answered every item, and there are at most about 75 items.
        """
        shard = self._training("overall_fit")
        return overall_fit.of_one_trait(self._calibration, shard)

    def dimensionality(self) -> dict[str, Any]:
        """Whether the items measure a second trait.

        Returns
        -------
        dict
            `statistic` and `p_value`; `correlation`, between the residuals of typical items that
            the second trait touches; `items`, those that it sets apart; `flag` and `verdict`;
            and `n_dimensions`, a number to try in `MultiIRT`.
        """
        return dimensions.second_dimension(
            self._training("dimensionality"), self._calibration.items.ids
        )

    # Asking fewer questions.

    def recommend(
        self, user_id: Any, n: int = 5, *, target: float = 0.7, by: str = "target"
    ) -> pd.DataFrame:
        """The `n` unanswered items to ask next, best first.

        `by="target"` takes those whose chance of success, or expected share of the marks, is
        nearest `target`. `by="information"` takes those expected to tell most about the user's
        ability, and adds that as a column.
        """
        check_choice("by", by, ["target", "information"])
        if by == "target":
            return super().recommend(user_id, n, target=target)
        model: Self = self._with_users(listed([user_id], "user_id"))
        table, users, items = model._unanswered(user_id)
        table["information"] = model.posteriors_.information(users, items)
        return table.nlargest(check_count("n", n), "information").reset_index(drop=True)

    def session(
        self,
        user_id: Any = None,
        *,
        state: Any = None,
        groups: Any = None,
        covariates: Any = None,
        random_state: Any = None,
        **rules: Unpack[RuleArguments],
    ) -> Session:
        """Give one user an adaptive test. The model itself never changes.

        `next_item` gives the item that is expected to tell most about the user's ability, and the
        estimate is the one that `fold_in` would give.

        Parameters
        ----------
        user_id : optional
            A known user starts from their earlier answers, and is not asked those items again.
        state : dict, optional
            What `state()` of an earlier session returned. It holds the rules too.
        max_items, min_items : int
            The test's length. By default it runs until the bank is used up.
        stop_se : float, optional
            Stop when `ability_se` is down to this.
        cut, confidence : float
            Stop when the ability `cut` is outside the estimate's interval of this confidence.
        top : int
            Choose at random among this many of the best items.
        max_exposure : float, optional
            The largest share of users, whoever they are, who may be asked any one item.
        exposure_for : (mean, standard deviation), optional
            Hold that cap only for users with these abilities, which leaves better items to ask.
        exclude : list of item ids, optional
            Never choose these.
        skills : DataFrame[item_id, skill], optional
            Balance the test by skill.
        shares : dict by skill, optional
            The least share of the test for each skill. By default, its share of the bank.
        groups, covariates : optional
            As for `fold_in`. They give a new `user_id` their prior.
        random_state : int, optional
            For `top` and `max_exposure`. Each user needs a different one, which is the default.

        Examples
        --------
        >>> from fastcf import IRT, simulate
        >>> session = IRT.from_parameters(simulate(random_state=0).items).session(max_items=10)
        >>> while not session.done:
        ...     session.update(session.next_item(), 1)
        >>> session.ability > 2
        True
        """
        asked = Rules.of(self._items, rules)
        tracker = self._tracker(self.examiner_, asked)
        if user_id is None and not (groups is None and covariates is None):
            raise ValueError("groups and covariates need a user_id, to look up in them.")
        if user_id is not None and state is not None:
            raise ValueError("Give a user_id or a state, not both: a state has the user's past.")
        if state is None:
            ids = None if user_id is None else listed([user_id], "user_id")
            user = None if ids is None else self._look_up(ids, groups, covariates)
            if user is not None and (user.marking.rater >= 0).any():
                raise ValueError(
                    f"A session cannot start from {user_id!r}'s marks, since raters gave them. "
                    "Start it with no user_id, and fold its answers in afterwards."
                )
            has_tables = groups is not None or covariates is not None or self._has_backgrounds
            is_blank = not (len(self._users) or self._store.n_on_cluster or has_tables)
            if user is not None and is_blank:
                warn(
                    f"This model holds no users, so {user_id!r} starts with no earlier answers. "
                    "To carry on with a test, pass its stored state as state=.",
                    UnseenIdsWarning,
                )
            tracker.begin(user, None if random_state is None else generator(random_state))
        session = Session(self, tracker, state)
        if state is not None and asked not in (Rules(), tracker.rules):
            raise ValueError("These rules differ from the state's own. Pass the state alone.")
        return session

    def full_scores(
        self, X: Any, y: Any = None, *, groups: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """Each user's share of the marks on all the model's items, from their answers in `X` alone.

        Outside the range of the fitted users' scores, it leans on the user's own marks.

        Returns
        -------
        DataFrame[score, low, high, outside], by user id
            The 95% interval includes the luck of the unasked answers.
        """
        responses, items, categories = self._scorable(X, y)
        shard = self._shard_of(responses, items, categories, groups, covariates)
        return full_scores(
            self._curves,
            shard,
            responses,
            items,
            self._loadings,
            self._summaries.score_range,
        )

    @property
    def covariance_(self) -> ItemCovariance | None:
        found = self._summary.covariance if self._summary else self._summariser.exact_covariance
        return found.with_items(self._new_items.covariance) if found and self._new_items else found

    @property
    def _loadings(self) -> Floats:
        loadings = self._summaries.loadings
        return np.pad(loadings, [(0, len(self._items) - len(loadings)), (0, 0)])

    @cached_property
    def examiner_(self) -> Examiner:
        calibration, new = self.served_, self._new_items
        earlier = (len(self._calibration.items) + new.earlier).tolist() if new else []
        return Examiner(calibration, self._loadings, type(self).__name__, earlier, self._threads)

    @cached_property
    def _curves(self) -> Curves:
        return Curves.of(self.calibration_)
