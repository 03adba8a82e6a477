"""What `IRT` and `OrdinalIRT` can both be asked."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import check_choice, check_count, check_memory, warn
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.kernels.irt import quadrature
from fastcf.models.base.right_wrong import Recommender
from fastcf.models.irt import calibration, diagnostics, identification, reliability, scoring
from fastcf.models.irt.checks import Checks
from fastcf.models.irt.expectation import Sample
from fastcf.models.irt.fitted import NO_ANSWERS
from fastcf.models.irt.standard_errors import Errors, standard_errors
from fastcf.models.irt.traits import Coding

_SUMMARIES = "items_", "groups_", "coefficients_", "reliability_", "alpha_"


class MarginalIRT(Checks, Recommender):
    _share_name: ClassVar[str]  # of the column that gives the share of the marks

    @property
    def _scores(self) -> Floats:
        """The marks of each cell."""
        return 1.0 * self._family.category_of_cell

    @property
    def _full_marks(self) -> Floats:
        return self._scores[self._family.offsets[1:] - 1]

    @property
    def _marking(self) -> diagnostics.Marking:
        return diagnostics.Marking(self._scores, self._full_marks, self._share_name)

    @property
    def parameters_(self) -> pd.DataFrame:
        """By item id: the parameters alone, which cost nothing to read."""
        self._check_fitted()
        family = self._point.family
        values = np.where(np.isnan(self._given), family.reported(self._estimate), self._given)
        return pd.DataFrame(values.T, self._items.ids.rename("item_id"), family.names)

    @property
    def population_(self) -> tuple[float, float]:
        """The mean and standard deviation of ability, over all groups."""
        self._check_fitted()
        mean, spread = self._point.population.pooled.tolist()
        return mean, spread

    @cached_property
    def items_(self) -> pd.DataFrame:
        """By item id: the parameters with their standard errors, counts, fit and a flag.

        A parameter that is held has a standard error of 0, and one without a finite estimate inf.
        """
        return self._summary("items_", self._item_table)

    @cached_property
    def groups_(self) -> pd.DataFrame:
        """By group: the mean and standard deviation of ability, apart from any covariates."""
        self._check_fitted()
        if not len(self._group_names):
            raise AttributeError("groups_ needs a model that was fitted with groups=.")
        return self._summary("groups_", self._group_table)

    @cached_property
    def coefficients_(self) -> pd.DataFrame:
        """By term: the regression of ability on the covariates, in their own units."""
        self._check_fitted()
        if not len(self._terms):
            raise AttributeError("coefficients_ needs a model that was fitted with covariates=.")
        return self._summary("coefficients_", self._coefficient_table)

    @cached_property
    def reliability_(self) -> float:
        """var(ability) / (var(ability) + mean(ability_se ** 2)) over the fitted users."""
        return self._summary("reliability_", self._reliability)

    @cached_property
    def alpha_(self) -> float:
        """Cronbach's alpha; on an incomplete log, for a record of the mean length."""
        return self._summary("alpha_", self._alpha)

    @cached_property
    def users_(self) -> pd.DataFrame:
        """By user id: the posterior mean and standard deviation of ability, counts and fit."""
        self._check_fitted()
        columns = diagnostics.user_table(self._posterior, self._marking)
        table = pd.DataFrame(columns).iloc[:-1].set_axis(self._users.ids.rename("user_id"))
        self._warn_of_doubts(table["ability_se"])
        return table

    def abilities(self, method: str = "eap") -> pd.DataFrame:
        """By user id: `ability` and `ability_se`.

        "eap" is the posterior mean, as in `users_`. "wle" is Warm's weighted likelihood estimate,
        which is not drawn towards the population's mean, or towards that of the user's group.
        """
        check_choice("method", method, ["eap", "wle"])
        self._check_fitted()
        if method == "eap":
            ability, variance = (part[:-1] for part in self._posterior.abilities)
            error = np.sqrt(variance)
        else:
            cells = self._shard(self._answers).by_user
            ability, error = scoring.weighted_likelihood(self._point, cells)
        index = self._users.ids.rename("user_id")
        table = pd.DataFrame({"ability": ability, "ability_se": error}, index)
        self._warn_of_doubts(table["ability_se"])
        return table

    def score_table(self, items: Any = None) -> pd.DataFrame:
        """By total score on `items`, or on all: `ability`, `ability_se` and `percentile`."""
        self._check_fitted()
        codes = np.arange(len(self._items))
        if items is not None:
            listed = list(items) if pd.api.types.is_list_like(items) else [items]
            ids = pd.Series(listed, name="items", dtype=object).drop_duplicates()
            codes = self._items.encode(ids)
            if not len(codes) or UNSEEN in codes:
                raise ValueError(
                    f"items must be known to the model; got {ids[codes < 0].tolist()[:3]}."
                )
        return scoring.score_table(self._point, self._scores, codes)

    def item_information(self, abilities: Any) -> pd.DataFrame:
        """Each item's Fisher information (columns) at each ability (rows)."""
        self._check_fitted()
        abilities = np.atleast_1d(np.asarray(abilities, float))
        if abilities.ndim > 1 or not np.isfinite(abilities).all():
            raise ValueError("abilities must be a finite number, or a sequence of them.")
        family = self._point.family
        size = len(abilities) * family.n_cells * len(family.kinds)
        check_memory(24 * size, "This table of information")
        index, columns = pd.Index(abilities, name="ability"), self._items.ids.rename("item_id")
        return pd.DataFrame(family.information(self._estimate, abilities).T, index, columns)

    def test_information(self, abilities: Any) -> pd.Series:
        """The information of all the items together at each ability."""
        return self.item_information(abilities).sum(axis=1).rename("information")

    def recommend(
        self, user_id: Any, n: int = 5, *, target: float = 0.7, by: str = "target"
    ) -> pd.DataFrame:
        """The `n` unanswered items to ask next, best first.

        `by="target"` takes those whose chance of success, or expected share of the marks, is
        nearest `target`. `by="information"` takes those expected to tell most about the user's
        ability, and adds that as a column.
        """
        check_choice("by", by, ["target", "information"])
        model = self._meeting(pd.Series([user_id], name="user_id", dtype=object))
        if by == "target":
            return Recommender.recommend(model, user_id, n, target=target)
        check_count("n", n)
        table, users, items = model._unanswered(user_id)
        family, parameters, population = self._point
        at_nodes = family.information(parameters, population.nodes)
        table["information"] = model._integrate(at_nodes, users, items)
        return table.nlargest(n, "information").reset_index(drop=True)

    def without_users(self) -> Self:
        """A small copy with nothing about any user, to ship or to serve.

        It keeps `items_` and the other summaries. New users come through `fold_in` or `session`.
        """
        self._check_fitted()
        model = copy.copy(self)
        model._kept = {name: getattr(self, name) for name in self._summaries}
        model._users = Vocabulary(pd.Index([], dtype=np.int64))
        model._answers = model._training = NO_ANSWERS
        model._user_groups, model._user_terms = map(np.copy, self._traits.select(slice(0)))
        model.groups = model.covariates = None
        return model

    @classmethod
    def _from_table(cls, model: str, table: Any, population: Any, **others: Any) -> Self:
        bank = cls(model, fixed_items=table.copy(), population=population, **others)
        with bank._stand_in() as fitted:
            try:
                fitted._become_bank()
            except ValueError as error:  # the caller never passed anything of that name
                raise ValueError(str(error).replace("fixed_items", "The table", 1)) from None
            table = fitted.parameters_.assign(n_answers=0, flag="")
            fitted._kept = {"items_": table, "reliability_": np.nan, "alpha_": np.nan}
        return bank

    # Summaries of the training answers.

    @property
    def _summaries(self) -> list[str]:
        absent = {"groups_": not len(self._group_names), "coefficients_": not len(self._terms)}
        return [name for name in _SUMMARIES if not absent.get(name)]

    def _summary(self, name: str, work_out: Callable[[Sample], Any]) -> Any:
        self._check_fitted()
        if name in self._kept:
            return copy.copy(self._kept[name])
        return work_out(self._training_sample(name))

    def _errors(self, sample: Sample) -> Errors:
        if "errors" not in self._worked_out:
            design = self._design(sample)
            self._worked_out["errors"] = standard_errors(sample, design, self._full_estimate)
        return self._worked_out["errors"]

    @cached_property
    def _worked_out(self) -> dict[str, Errors]:
        return {}

    def _item_table(self, sample: Sample) -> pd.DataFrame:
        self._warn_of_streaming(sample)
        fit = self._design(sample), self._full_estimate, self._errors(sample)
        return calibration.item_table(sample, *fit, self.parameters_, self._marking)

    def _group_table(self, sample: Sample) -> pd.DataFrame:
        (means, spreads), n = self._moments, self._design(sample).census.n
        of_means, of_log_spreads = self._errors(sample).population[: 2 * len(n)].reshape(2, -1)
        columns = {
            "mean": means,
            "mean_se": of_means,
            "sd": spreads,
            "sd_se": spreads * of_log_spreads,
        }
        return pd.DataFrame(columns | {"n_users": n.astype(int)}, self._group_names.rename("group"))

    def _coefficient_table(self, sample: Sample) -> pd.DataFrame:
        units = self._terms["unit"].to_numpy(float)
        errors = self._errors(sample).population[-len(units) :]
        columns = {"coefficient": self._coefficients / units, "coefficient_se": errors / units}
        names = Coding(self._group_names, self._terms).names
        return pd.DataFrame(columns, pd.Index(names, name="term"))

    def _reliability(self, sample: Sample) -> float:
        return reliability.reliability(sample, self._design(sample), self._point)

    def _alpha(self, sample: Sample) -> float:
        return reliability.consistency(sample, self._point, self._scores).alpha

    def _warn_of_streaming(self, sample: Sample) -> None:
        if self._scale != "neither" and not self._unit_is_held:
            identification.warn_of_streaming(sample, self._point)

    def _warn_of_doubts(self, errors: pd.Series) -> None:
        """About abilities. The users who calibrate the items also set the scale."""
        if self._scale != "neither" and (n_users := self._training.n_rows):
            if n_users == len(self._users):
                self._warn_of_streaming(self._posterior)
            doubt = self.population_[1] * np.sqrt(1.5 / n_users)
            if doubt > 0.7 * errors.median():  # then under 90% of the intervals would cover
                warn(
                    "ability_se takes the items and the scale as known, but they rest on only "
                    f"{n_users:,} users. It serves to compare those users with each other. Against "
                    f"a wider population, each ability is uncertain by a further {doubt:.2f} or so."
                )

    # Predictions.

    @cached_property
    def _chances(self) -> Floats:
        """Of each cell at each node."""
        family, items, population = self._point
        return np.exp(family.log_table(items, population.nodes, self._threads))

    @cached_property
    def _cell_shares(self) -> Floats:
        """Each cell's share of its item's marks."""
        family, scores = self._point.family, self._scores
        lowest = scores[family.offsets[:-1]].clip(max=0)[family.item_of_cell]
        return (scores - lowest) / (self._full_marks[family.item_of_cell] - lowest)

    def _expected_shares(self, items: Array, abilities: Floats) -> Floats:
        """[item, ability]."""
        family, cells = self._point.family.select(items), self._point.family.cells_of(items)
        chances = np.exp(family.log_table(self._estimate[:, items], abilities, self._threads))
        return family.by_item(chances * self._cell_shares[cells, None])

    @cached_property
    def _shares(self) -> Floats:
        """The expected share of each item's marks at each node, and then the items' mean."""
        shares = self._expected_shares(np.arange(len(self._items)), self._point.population.nodes)
        return np.vstack([shares, shares.mean(axis=0)])

    def _integrate(self, table: Floats, users: Array, rows: Array) -> Floats:
        """The mean of each row of `table` under its user's posterior. UNSEEN is the last one."""
        weights = self._posterior.weights
        users, rows = users % len(weights), rows % len(table)
        return quadrature.expectations(weights, table, users, rows, self._threads)

    def _probabilities(self, users: Array, items: Array) -> Floats:
        return self._integrate(self._shares, users, items).clip(1e-12, 1 - 1e-12)
