import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcf.data.grouping import group
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.neighbours import knn
from fastcf.reference.neighbours import knn as reference

KS = np.array([1, 2, 11, 300, 2**31 - 1])


@pytest.fixture
def paths(monkeypatch):
    """The names of the prediction kernels that have run."""
    taken = set()

    def spy_on(name):
        kernel = getattr(knn, f"_predict_by_{name}")
        monkeypatch.setattr(knn, f"_predict_by_{name}", lambda *a: (taken.add(name), kernel(*a)))

    spy_on("bits")
    spy_on("walk")
    return taken


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("path", "shape", "n_answers", "mixed_repeats"),
    [
        ("bits", (97, 65), 3000, False),
        ("bits", (70, 200), 9000, False),
        ("bits", (900, 3), 4000, False),  # ties of more donors than a byte counts
        ("walk", (300, 400), 600, False),  # many rows share nothing
        ("walk", (97, 65), 3000, True),
        ("walk", (1, 1), 3, True),
    ],
)
def test_predictions_match_the_reference(paths, path, shape, n_answers, mixed_repeats, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(shape, size=(n_answers, 2)).T
    values = rng.integers(2, size=shape, dtype=np.uint8)[rows, columns]
    if mixed_repeats:
        values = rng.integers(2, size=n_answers, dtype=np.uint8)
    counts = bootstrap_counts(np.arange(3, dtype=np.uint64) + seed, n_answers)
    counts[0] = 1

    by_row = group(rows, columns, np.arange(n_answers), *shape)
    by_column = group(columns, rows, np.arange(n_answers), *shape[::-1])
    table = knn.Ballots(
        *(side._replace(value=values[side.value]) for side in (by_row, by_column)),
        *(counts.take(side.value, axis=1) for side in (by_row, by_column, by_column)),
    )
    asked = rng.integers(shape, size=(200, 2)).T
    pairs = group(*asked, np.arange(200, dtype=np.uint32), *shape)
    means, n_votes = knn.knn_predict(table, pairs, KS, 2)

    assert paths == {path}
    for member, votes, weights in zip(means, n_votes, counts, strict=True):
        matrix = reference.mean_matrix(rows, columns, values, weights, shape)
        assert_allclose(member, reference.knn_predict(matrix, *asked, KS), atol=1e-12)
        donors = ~np.isnan(reference.distances(matrix, matrix)[asked[0]] + matrix.T[asked[1]])
        assert_allclose(votes, np.minimum(KS[:, None], donors.sum(axis=1)))


def test_the_reference_shares_ties_and_skips_strangers():
    distance, values = np.array([[0.1, 0.5, 0.5, 0.5, np.nan]]), np.array([1.0, 1, 0, 0, 1])
    assert_allclose(reference.shared_means(distance, values, [1, 2, 9]), [[1], [2 / 3], [1 / 2]])
