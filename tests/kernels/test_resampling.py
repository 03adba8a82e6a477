import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from fastcf.evaluation.metrics import losses
from fastcf.kernels.bootstrap.scores import bootstrap_scores
from fastcf.reference.bootstrap import scores as reference
from fastcf.reference.bootstrap.counts import bootstrap_counts


@pytest.mark.parametrize("decimals", [1, 2, 12])
def test_replicates_match_the_reference_and_scikit_learn(decimals):
    rng = np.random.default_rng(decimals)
    users = rng.integers(40, size=900, dtype=np.uint32)
    chances = rng.uniform(0.1, 0.9, 900).round(decimals)
    correct = (rng.random(900) < chances).astype(np.uint8)
    seeds = rng.integers(2**63, size=21, dtype=np.uint64)
    arguments = users, correct, chances, losses(chances, correct), seeds
    scores = bootstrap_scores(*arguments, 2)
    assert_allclose(scores, reference.bootstrap_scores(*arguments), rtol=1e-12)

    weights = {"sample_weight": bootstrap_counts(seeds, 40)[-1, users].astype(float)}
    expected = [metric(correct, chances, **weights) for metric in (log_loss, roc_auc_score)]
    assert_allclose(scores[:, -1], [*expected, accuracy_score(correct, chances >= 0.5, **weights)])
