"""Checks of what an IRT model assumes, each with a plain verdict."""

from typing import Any

import pandas as pd

from fastcf.checks import check_count
from fastcf.models.irt.checks import dependence, dimensions, items, people
from fastcf.models.irt.fitted import FittedIRT


class Checks(FittedIRT):
    """Flags control their error over the whole test, so sound data rarely gets any."""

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
        table = items.item_fit(self._training_sample("item_fit"), self._free.sum(axis=0))
        return table.set_axis(self._items.ids.rename("item_id"))

    def person_fit(self) -> pd.DataFrame:
        """Whether each user's answers are like those of others of their ability.

        Returns
        -------
        DataFrame, by user id
            `statistic` is Drasgow's Zh, which is negative when easy items are missed and hard ones
            passed, and `p_value` its lower tail. `random` is the chance that the user answered at
            random. Then `flag` and `verdict`.
        """
        self._check_fitted()
        table = people.person_fit(self._posterior).iloc[:-1]
        return table.set_axis(self._users.ids.rename("user_id"))

    def local_dependence(self, n: int = 20) -> pd.DataFrame:
        """The `n` pairs of items that have most in common beyond ability, worst first.

        Returns
        -------
        DataFrame[item_1, item_2, n_users, q3, p_value, flag, verdict]
            `q3` is Yen's correlation between their residuals, for pairs with 20 users or more.
        """
        sample = self._training_sample("local_dependence")
        return dependence.worst_pairs(sample, self._items.ids, check_count("n", n))

    def dimensionality(self) -> dict[str, Any]:
        """Whether the items measure a second trait.

        Returns
        -------
        dict
            `statistic` and `p_value`; `correlation`, between the residuals of typical items that
            the second trait touches; `items`, those that it sets apart; `flag` and `verdict`.
        """
        return dimensions.second_dimension(self._training_sample("dimensionality"), self._items.ids)
