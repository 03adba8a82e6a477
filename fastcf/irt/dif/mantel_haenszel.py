"""Mantel and Haenszel's (1959) test, of two groups' odds of a right answer among matched users."""

import numpy as np
from scipy.special import chdtrc

from fastcf.arrays import Array
from fastcf.data.grouping import row_sums
from fastcf.irt.dif.study import Findings, Study
from fastcf.irt.inference.item_fit import is_complete, strata
from fastcf.irt.inference.items import rest_forecasts
from fastcf.kernels.irt.quadrature import NODES

_ANSWERS_IN_A_STRATUM = 8


def mantel_haenszel(study: Study, freed: Array) -> Findings:
    """Users are matched on the items that are not `freed`."""
    answers, n_items = study.sample.answers, study.family.n_items
    by_total = is_complete(study.sample)
    stratum, item = (_by_total_score if by_total else _by_other_answers)(study, freed)
    tables = np.bincount(4 * stratum + 2 * study.group + answers.value, study.weight, 4 * len(item))
    (wrong_1, right_1), (wrong_2, right_2) = tables.reshape(-1, 2, 2).T.swapaxes(0, 1)
    first, second, right = wrong_1 + right_1, wrong_2 + right_2, right_1 + right_2
    n = (first + second).clip(2)
    terms = [
        (right_1 * wrong_2 - wrong_1 * right_2) / n,  # right answers beyond those expected
        first * second * right * (wrong_1 + wrong_2) / (n**2 * (n - 1)),
        right_1 * wrong_2 / n,
        wrong_1 * right_2 / n,
    ]
    alike = (
        right_1 + wrong_2
    ) / n  # for the effect's error, by Robins, Breslow and Greenland (1986)
    terms += [alike * terms[2], alike * terms[3] + (1 - alike) * terms[2], (1 - alike) * terms[3]]
    excess, variance, above, below, *parts = (np.bincount(item, term, n_items) for term in terms)
    # The usual correction for continuity would all but silence the thin tables of a sparse log.
    gap = np.abs(excess) - 0.5 * (by_total & (np.abs(excess) >= 0.5))
    tested = np.where(study.tested & (variance > 0), 1.0, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic, effect = tested * gap**2 / variance, tested * np.log(above / below)
        error = np.sqrt(
            (parts[0] / above**2 + parts[1] / (above * below) + parts[2] / below**2) / 2
        )
    by_group = (np.column_stack([0 * tested, values]) for values in (effect, error))
    return Findings(statistic, tested, chdtrc(1, statistic), *by_group)


def _by_total_score(study: Study, freed: Array) -> tuple[Array, Array]:
    """Each answer's stratum, and each stratum's item. The total includes the item under test."""
    answers, n_items = study.sample.answers, study.family.n_items
    is_freed = freed[answers.column]
    totals = row_sums(answers, answers.value * ~is_freed).astype(np.int64).repeat(answers.lengths)
    stratum = answers.column.astype(np.int64) * (n_items + 1) + totals + answers.value * is_freed
    return stratum, np.arange(n_items).repeat(n_items + 1)


def _by_other_answers(study: Study, freed: Array) -> tuple[Array, Array]:
    """Totals on different items cannot be compared, so the model's estimates stand in."""
    shard = study.apart(study.refit(freed, study.common))
    standing = rest_forecasts(shard, np.tile(NODES, (shard.point.family.n_items, 1, 1)))[:, 0]
    items = study.sample.answers.column
    return strata(items, standing, study.family.n_items, _ANSWERS_IN_A_STRATUM)
