"""Tests of bias on a weighted or clustered sample (Rao and Scott 1981).

Each statistic is divided by its design effect: the variance of the groups' gap in the item's
residuals, over what the weighted likelihood takes that variance to be.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtri, fdtrc

from fastcf.arrays import Floats
from fastcf.irt.dif.study import Findings, Study
from fastcf.irt.inference.items import fit_sums


def design_effects(study: Study, n_clusters: int) -> Floats:
    """By item."""
    answers, users, shape = study.sample.answers, study.sample.background, study.compared.shape
    item, weight = answers.column.astype(np.intp), study.weight
    cell = np.ravel_multi_index((item, study.group), shape)

    def by_cell(values: Floats) -> Floats:
        return np.bincount(cell, values, np.prod(shape)).reshape(shape).astype(float)

    sizes, residuals = by_cell(weight), fit_sums(study.apart(study.common))[2].astype(float)
    residuals -= (by_cell(weight * residuals) / sizes.clip(min=1e-12)).flat[cell]
    shares = sizes / sizes.sum(axis=1, keepdims=True).clip(min=1e-12)
    cluster = users.cluster[answers.row] if n_clusters else answers.row
    if n_clusters and pd.Series(cluster).groupby(study.group).nunique().min() < 2:
        raise ValueError("dif needs two or more clusters in each group, to show how they differ.")
    real, assumed = np.zeros((2, shape[0]))
    for group in range(study.n_groups):
        scores = residuals * ((study.group == group) - shares[item, group])
        totals = csr_array((weight * scores, (item, cluster)), (shape[0], cluster.max() + 1))
        real += totals.power(2).sum(axis=1)
        assumed += np.bincount(item, weight * scores**2, shape[0])
    return (real + 1e-12) / (assumed + 1e-12) * (1 + 1 / (n_clusters or np.inf))


def corrected(findings: Findings, effects: Floats, n_units: int) -> Findings:
    """The design effects rest on `n_units` clusters or users, so chi-square becomes F."""
    chi_square = chdtri(findings.df, findings.p_value.clip(min=1e-300)) / effects
    return findings._replace(
        statistic=findings.statistic / effects,
        p_value=fdtrc(findings.df, max(n_units - 2, 1), chi_square / findings.df),
        errors=findings.errors * np.sqrt(effects)[:, None],
    )
