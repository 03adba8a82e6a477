"""What covariates say of items: of their priors in a fit, and of items that nobody has answered.

An item's *level* is the mean of its intercepts. Arrays of parameters are [parameter, item].
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats
from fastcf.checks import require, warn
from fastcf.covariates.design import varying
from fastcf.covariates.regression import Explainer, Forecast, Regression
from fastcf.covariates.tables import by_id, numbers_in
from fastcf.covariates.terms import affordable_terms, coefficient_table, term_values
from fastcf.data.ids import UNSEEN, Vocabulary, index_of
from fastcf.storage.state import ANY, Saved

NAME = "item_covariates"
ITEM_LEVEL = 0  # the regression's first output. Each slope follows, as a share of their mean size


class Explanation(NamedTuple):
    regression: Annotated[Regression, Saved()]
    # By item: its level from its own answers, and the variance of that.
    levels: Annotated[Floats, Saved("items")]
    noise: Annotated[Floats, Saved("items", within=(0, np.inf))]

    @classmethod
    def learn(
        cls, table: Any, items: Vocabulary, measured: Floats, noise: Floats, threads: int
    ) -> tuple[Self, Floats]:
        """From [output, item]. It also gives each item's departure from the others' mean."""
        explainer = Explainer.of(table, items, NAME, threads)
        found = [explainer.explain(y[:, None], v) for y, v in zip(measured, noise, strict=True)]
        regression = Regression.beside([each.regression for each in found])
        departures = np.array([each.priors.mean[:, 0] for each in found])
        return cls(regression, measured[ITEM_LEVEL].copy(), noise[ITEM_LEVEL].copy()), departures

    def coefficients(
        self, table: Any, items: Vocabulary, slope: float, threads: int
    ) -> pd.DataFrame:
        """On the difficulty of an item with this slope. A few terms are not shrunk."""
        table = varying(by_id(table, items, NAME), NAME)
        terms = affordable_terms(table[np.isfinite(self.noise)], NAME, 3)  # they predict nothing
        found = Explainer(table, NAME, threads, terms["column"].unique()).explain(
            self.levels[:, None], self.noise, unshrunk=term_values(terms, table, NAME), caution=0
        )
        errors = np.sqrt(found.covariance.diagonal())
        in_full = coefficient_table(terms, found.unshrunk[:, 0], errors).assign(shrunk=False)
        both = pd.concat([in_full, found.regression.table(ITEM_LEVEL).assign(shrunk=True)])
        return both.assign(
            coefficient=both["coefficient"] / -slope, coefficient_se=both["coefficient_se"] / slope
        )


class NewItems(NamedTuple):
    """Items that are known by their covariates alone, in the order in which they came."""

    ids: Annotated[Vocabulary, Saved("new")]
    like: Annotated[NDArray[np.int64], Saved("new")]  # a fitted item with its scale and family
    parameters: Annotated[Floats, Saved("of new", "new")]
    covariance: Annotated[Floats, Saved("of new", "of new", "new")]
    # Doubt about them flattens the item's mean curve by this factor (MacKay 1992).
    flattening: Annotated[Floats, Saved("new", within=(0, 1))]
    earlier: Annotated[NDArray[np.int64], Saved(ANY)]  # how many there were before each batch

    @classmethod
    def expected(
        cls,
        ids: Vocabulary,
        like: Array,
        sort: Array,
        fitted: Floats,
        is_level: Array,
        forecast: Forecast,
    ) -> Self:
        """Each has its forecast, and otherwise the mean and spread of the fitted items of its sort.

        The slopes are the first parameters.
        """
        levels = (fitted * is_level).sum(axis=0) / is_level.sum(axis=0)
        shapes, (mean, variance), steps = fitted - is_level * levels, forecast, is_level[:, like]
        parameters = steps * mean[:, ITEM_LEVEL]
        covariance = steps[:, None] * steps * variance[:, ITEM_LEVEL]
        for code in np.unique(sort[like]):
            alike, own = shapes[:, sort == code], sort[like] == code
            parameters[:, own] += alike.mean(axis=1)[:, None]
            covariance[..., own] += np.diag(alike.var(axis=1))[..., None]
        slopes, doubt = fitted[: mean.shape[1] - 1], variance[:, ITEM_LEVEL].copy()
        for row, own in enumerate(slopes[:, like] != 0 if np.ptp(slopes) else []):
            unit = slope_unit(slopes)
            parameters[row] = own * unit * mean[:, 1 + row]
            covariance[row, row] = own * unit**2 * variance[:, 1 + row]
            doubt += covariance[row, row]
        flattening = (1 + np.pi / 8 * doubt) ** -0.5
        return cls(
            ids, like.astype(np.int64), parameters, covariance, flattening, np.zeros(1, np.int64)
        )

    def after(self, older: Self | None) -> Self:
        """Any that are among the `older` stay as they were, since sessions may have asked them."""
        if older is None:
            return self
        is_new = (places := older.ids.find(self.ids.ids)) == UNSEEN
        if not np.allclose(
            older.parameters[:, places[~is_new]], self.parameters[:, ~is_new], atol=1e-4
        ):
            warn("Items that the model knows keep their parameters until it is fitted again.")
        if not is_new.any():
            return older
        ids = Vocabulary(index_of([*older.ids.ids.tolist(), *self.ids.ids[is_new].tolist()]))
        later = *(each[..., is_new] for each in self[1:-1]), self.earlier + len(older.ids)
        return type(self)(
            ids, *(np.concatenate(pair, axis=-1) for pair in zip(older[1:], later, strict=True))
        )

    def with_fitted(self, fitted: Vocabulary) -> tuple[Vocabulary, Array]:
        """All the ids, and for each the fitted item that it is, or is like."""
        ids = Vocabulary(index_of([*fitted.ids.tolist(), *self.ids.ids.tolist()]))
        return ids, np.append(np.arange(len(fitted)), self.like)

    def check(self, fitted: Vocabulary, n_parameters: int) -> None:
        problem = "the new items do not match"
        require(np.isin(self.like, range(len(fitted))).all(), problem)
        require(np.isin(self.earlier, range(len(self.ids))).all(), problem)
        require((fitted.find(self.ids.ids) == UNSEEN).all(), problem)
        require(len(self.parameters) == n_parameters, problem)


def slope_unit(slopes: Floats) -> float:
    return float(np.abs(slopes).sum() / max(np.count_nonzero(slopes), 1))


def fitted_alike(
    ids: Vocabulary, table: Any, fitted: pd.DataFrame, skills: Array | None
) -> tuple[Array, Array]:
    """For each new id a fitted item with its maximum and skills, or -1; and each fitted one's sort.

    `fitted` has the columns max_score and skills, and others in which a sort must also agree. Of
    several sorts that would do, the commonest is taken.
    """
    sort = fitted.groupby(list(fitted)).ngroup().to_numpy()
    commonest = fitted.iloc[np.argsort(-np.bincount(sort)[sort], kind="stable")]
    commonest = commonest[["max_score", "skills"]].drop_duplicates()
    rows, maxima = by_id(table, ids, NAME, strict=False), fitted["max_score"].unique()
    stated = numbers_in(rows[["max_score"]], NAME)[:, 0] if "max_score" in rows else np.nan
    wanted = pd.DataFrame(
        {"max_score": stated, "skills": "" if skills is None else skills}, rows.index
    )
    wanted = wanted.fillna({"max_score": maxima[0]}) if len(maxima) == 1 else wanted
    places = pd.MultiIndex.from_frame(commonest).get_indexer(pd.MultiIndex.from_frame(wanted))
    if (is_unlike := places < 0).any():
        warn(
            f"{is_unlike.sum():,} items of {NAME} have no answers and are left out, such as "
            f"{ids.ids[is_unlike].tolist()[0]!r}. Each needs the maximum of a fitted item, in a "
            "column max_score if those differ" + ", and its skills" * (skills is not None) + "."
        )
    return np.where(is_unlike, -1, commonest.index[places]), sort
