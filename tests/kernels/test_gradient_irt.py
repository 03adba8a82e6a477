import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcf.data.grouping import group
from fastcf.kernels.irt.gradient import group_answers, irt_gradient, irt_scores
from fastcf.reference.irt import gradient as reference


def problem(n_users, n_items, n_answers):
    rng = np.random.default_rng(n_answers)
    users, items, correct = rng.integers([n_users, n_items, 2], size=(n_answers, 3)).T
    counts = rng.integers(4, size=(2, n_answers), dtype=np.uint8)
    parameters = rng.normal(0, 2, (2, n_users)), rng.normal(0, 2, (2, n_items))
    return (users, items, correct.astype(np.uint8)), counts, *parameters


def grouped(answers, counts, guess, n_users, by_user):
    order = 1 if by_user else -1
    positions = np.arange(counts.shape[1])
    table = group(*answers[:2][::order], positions, *(n_users, len(guess))[::order])
    coded = table._replace(value=answers[2][table.value])
    return group_answers(coded, counts[:, table.value], guess, by_user)


@pytest.mark.parametrize("by_user", [True, False])
@pytest.mark.parametrize("guesses", [(0, 0), (0.25, 0.25), (0, 0.5)])
@pytest.mark.parametrize("size", [(1, 1, 1), (50, 9, 67), (300, 70, 130_000)])
def test_gradient_and_scores_match_the_reference(size, guesses, by_user):
    answers, counts, ability, difficulty = problem(*size)
    guess = np.linspace(*guesses, size[1])
    table = grouped(answers, counts, guess, size[0], by_user)
    gradients, scores = (f(table, ability, difficulty, 2) for f in (irt_gradient, irt_scores))
    for member in range(2):
        arguments = answers, counts[member], guess, ability[member], difficulty[member]
        assert_allclose(gradients[member], reference.irt_gradient(*arguments, by_user), atol=1e-10)
        assert_allclose(scores[:, member], reference.irt_scores(*arguments))


def test_extreme_parameters_stay_finite():
    answers, counts, ability, difficulty = problem(50, 9, 500)
    table = grouped(answers, counts, np.linspace(0, 0.5, 9), 50, by_user=True)
    for kernel in irt_gradient, irt_scores:
        assert np.isfinite(kernel(table, 1e4 * ability, 1e4 * difficulty, 1)).all()


@pytest.mark.parametrize("by_user", [True, False])
def test_the_reference_gradient_matches_finite_differences(by_user):
    answers, counts, ability, difficulty = problem(5, 5, 60)
    given = answers, counts[0], 0.25

    def at(step):
        moved = ability[0] + step * by_user, difficulty[0] + step * (not by_user)
        return reference.irt_scores(*given, *moved)[0]

    slopes = [(at(step) - at(-step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    gradient = reference.irt_gradient(*given, ability[0], difficulty[0], by_user)
    assert_allclose(gradient, slopes, atol=1e-6)
