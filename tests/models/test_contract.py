"""What every model promises about ids, its inputs' forms, scikit-learn, new users and threads."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV

import fastcf
from fastcf import ItemMean, OrdinalIRT, ShortForm, Tracer, UnseenIdsWarning, evaluate, simulate
from fastcf.models.base import Model
from tests.models.conftest import (
    MODELS,
    PUBLIC,
    chances,
    not_for,
    of_classifiers,
    of_pairs,
    of_unknown_items,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*(lack answers|outside the range)")

PAIR = ["user_id", "item_id"]


def answers(user, items, correct):
    return pd.DataFrame({"user_id": user, "item_id": items, "correct": correct})


def test_every_exported_model_is_under_contract():
    under_contract = {*map(type, MODELS.values()), fastcf.ChoiceModel}
    assert {cls for cls in PUBLIC if issubclass(cls, Model)} == under_contract


@of_classifiers
def test_predictions_agree_with_each_other_and_beat_chance(fitted, held_out):
    assert is_classifier(fitted) and fitted.classes_.tolist() == [0, 1]
    both = fitted.predict_proba(held_out)
    assert both.shape == (len(held_out), 2) and both.min() >= 0
    assert_allclose(both.sum(axis=1), 1)
    assert_array_equal(fitted.predict(held_out), both[:, 1] >= 0.5)
    assert fitted.score(held_out) == np.mean(fitted.predict(held_out) == held_out["correct"])
    assert fitted.score(held_out, sample_weight=fitted.predict(held_out) == held_out.correct) == 1
    assert evaluate(fitted, held_out)["auc"] > 0.65
    assert fitted.predict_proba(held_out[:0]).shape == (0, 2)


@of_pairs
def test_a_prediction_does_not_depend_on_what_else_is_asked(fitted, held_out):
    rows = [5, 3, 3, 599]
    assert_array_equal(chances(fitted, held_out.iloc[rows]), chances(fitted, held_out)[rows])


@pytest.mark.parametrize(
    "rename",
    [
        lambda ids: "élève " + ids.astype(str),
        lambda ids: ids - 2**62,
        lambda ids: ids.astype(np.uint64) + np.uint64(2**63 - 20),
        lambda ids: ids.astype("category"),
    ],
    ids=["text", "negative", "around 2**63", "categorical"],
)
def test_any_ids_give_the_same_model(model, fitted, train, held_out, rename):
    def renamed(frame):
        return frame.assign(user_id=rename(frame.user_id), item_id=rename(frame.item_id))

    model.fit(renamed(train))
    assert_array_equal(chances(model, renamed(held_out)), chances(fitted, held_out))
    if not isinstance(model, ShortForm):
        assert set(model.recommend(renamed(train).user_id.iloc[0]).item_id) < {
            *renamed(train).item_id
        }


def test_an_integer_and_its_text_are_one_id(model, fitted, train, held_out):
    as_text = dict.fromkeys(PAIR, str)
    expected = chances(fitted, held_out)
    assert_array_equal(chances(fitted, held_out.astype(as_text)), expected)
    model.fit(pd.concat([train[:1000].astype(as_text), train[1000:]]))
    assert_array_equal(chances(model, held_out), expected)


@of_pairs
def test_a_leading_zero_makes_another_id(fitted):
    with pytest.warns(UnseenIdsWarning, match="user ids.*'007'"):
        fitted.predict([["007", 1]])


@of_unknown_items
def test_unseen_ids_get_sensible_chances_without_a_warning(fitted, train):
    by_item, by_user = (train.groupby(key)["correct"].mean() for key in ["item_id", "user_id"])
    pairs = [
        ["new", by_item.idxmin()],
        ["new", by_item.idxmax()],
        [by_user.idxmin(), "new"],
        [by_user.idxmax(), "new"],
        ["new", "new"],
    ]
    hard, easy, weak, strong, neither = chances(fitted, pairs)
    assert 0 < hard < neither < easy < 1
    assert 0 < weak <= neither <= strong < 1
    assert neither == pytest.approx(train["correct"].mean(), abs=0.05)


@of_unknown_items
@pytest.mark.parametrize("role", ["user", "item"])
def test_warns_at_the_caller_when_no_id_is_known(fitted, held_out, role):
    with pytest.warns(UnseenIdsWarning, match=f"None of these {role} ids") as caught:
        result = fitted.predict_proba(held_out.assign(**{f"{role}_id": "stranger"}))
    assert [warning.filename for warning in caught] == [__file__]
    assert ((result > 0) & (result < 1)).all()


@of_pairs
def test_every_repeat_counts(model, train):
    user, item = train[PAIR].iloc[0]
    results = []
    for repeats in [0] * 30 + [1], [1] * 30 + [0]:
        model.fit(pd.concat([train, answers(user, item, repeats)]))
        results.append(chances(model, [[user, item]])[0])
    assert results[0] < results[1]


@not_for(Tracer, because="it follows the order of answers")
def test_row_order_does_not_matter(model, train, held_out):
    repeated = pd.concat([train, train[:300].assign(correct=lambda rows: 1 - rows.correct)])
    expected = chances(model.fit(repeated), held_out)
    shuffled = repeated.sample(frac=1, random_state=0)
    assert_array_equal(chances(model.fit(shuffled), held_out), expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda log: (log[PAIR], log["correct"].astype(bool)),
        lambda log: (np.asfortranarray(log[PAIR], np.int16), log["correct"].to_numpy(np.float32)),
        lambda log: (log[PAIR].to_numpy().tolist(), log["correct"].tolist()),
        lambda log: (log.assign(correct=7), log["correct"].reset_index(drop=True)),
        lambda log: (log.assign(when="noon").iloc[:, ::-1].convert_dtypes(),),
        lambda log: (log.set_axis(["Student", "question_id", "is_correct"], axis=1),),
    ],
    ids=["frame and y", "arrays", "lists", "y wins", "other columns", "usual names"],
)
def test_forms_of_input(model, fitted, train, held_out, form):
    model.fit(*form(train))
    assert_array_equal(chances(model, form(held_out)[0]), chances(fitted, held_out))


def test_fit_neither_changes_nor_keeps_its_input(model, fitted, train, held_out):
    pairs, correct = train[PAIR].to_numpy(copy=True), train["correct"].to_numpy(np.uint8, copy=True)
    model.fit(pairs, correct)
    assert_array_equal(np.column_stack([pairs, correct]), train)
    pairs[:], correct[:] = 0, 0
    assert_array_equal(chances(model, held_out), chances(fitted, held_out))


@of_unknown_items
@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
def test_a_refit_forgets_the_first_fit(model, fitted, train, held_out):
    pairs = [*held_out[PAIR].to_numpy().tolist(), [0, "new"]]
    chances(model.fit(held_out), pairs)
    assert_array_equal(chances(model.fit(train), pairs), chances(fitted, pairs))


def test_clone_and_pickle(fitted, template, held_out):
    assert repr(fitted) == repr(template)
    assert vars(clone(fitted)).keys() == template.get_params(deep=False).keys()
    revived = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(chances(revived, held_out), chances(fitted, held_out))


@of_classifiers
@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_grid_search(model, fitted, train, held_out, scoring):
    grid = {name: [value] for name, value in model.get_params(deep=False).items()}
    data = (train[PAIR], train["correct"]) if scoring else (train,)
    search = GridSearchCV(model, grid, scoring=scoring, cv=2, error_score="raise").fit(*data)
    assert search.best_score_ > 0.55
    assert_array_equal(chances(search, held_out), chances(fitted, held_out))


@of_unknown_items
def test_fold_in_changes_neither_the_original_nor_other_users(fitted, held_out):
    others = pd.concat([held_out[held_out["user_id"] != 3], answers([4, "x"], ["x", 4], 1)])
    expected = chances(fitted, others)
    state = pickle.dumps(fitted)  # after predicting, which fills the ids' caches
    newer = fitted.fold_in(answers(["new", 3] * 20, range(40), 1))
    assert pickle.dumps(fitted) == state
    assert_array_equal(chances(newer, others), expected)
    assert_array_equal(chances(newer.fold_in(answers(-1, range(9), 0)), others), expected)


@of_pairs
@pytest.mark.parametrize("user", ["new", 3])
def test_fold_in_learns(fitted, user):
    asked = answers(user, range(25, 40), 0)
    wrong, right = (fitted.fold_in(answers(user, [*range(25)] * 2, c)) for c in (0, 1))
    gain = chances(right, asked).mean() - chances(wrong, asked).mean()
    assert gain == 0 if isinstance(fitted, ItemMean) else gain > 0.05


@of_pairs
@not_for(Tracer, because="it learns new items from their answers")
def test_fold_in_leaves_out_unknown_items(fitted):
    given, asked = answers("new", [0, 1, "odd"], 1), answers("new", range(40), 0)
    with pytest.warns(UnseenIdsWarning, match="1 of 3 answers.*'odd'"):
        newer = fitted.fold_in(given)
    assert_array_equal(chances(newer, asked), chances(fitted.fold_in(given[:2]), asked))
    with pytest.warns(UnseenIdsWarning, match="1 of 1 answers"):
        same = fitted.fold_in(given[2:])
    with pytest.warns(UnseenIdsWarning, match="None of these user ids"):
        same.predict(asked)


@of_pairs
def test_recommend_gives_the_unanswered_items_nearest_the_target(fitted, train):
    unanswered = sorted(set(train["item_id"]) - set(train["item_id"][train["user_id"] == 3]))
    everything = fitted.recommend("3", 1000, target=0.4)
    assert sorted(everything["item_id"]) == unanswered
    outlook = everything["expected_share" if isinstance(fitted, OrdinalIRT) else "probability"]
    assert_allclose(outlook, chances(fitted, everything.assign(user_id=3)), rtol=1e-12)
    assert (outlook - 0.4).abs().is_monotonic_increasing
    assert fitted.recommend(3, 2, target=0.4).equals(everything[:2])
    assert fitted.fold_in(answers(3, unanswered, 1)).recommend(3).empty
    with pytest.warns(UnseenIdsWarning):
        assert len(fitted.recommend("stranger")) == 5


@pytest.fixture(scope="module")
def large_log():
    """Large enough that every kernel splits its work into several chunks."""
    return simulate(3000, 1100, 270_000, random_state=0).responses


def test_results_are_identical_on_any_number_of_threads(model, large_log):
    if "n_jobs" not in model.get_params(deep=False):
        pytest.skip("runs on one thread")
    one, two, eight = (
        chances(model.set_params(n_jobs=n).fit(large_log[300:]), large_log[:300]) for n in (1, 2, 8)
    )
    assert_array_equal(one, two)
    assert_array_equal(one, eight)


def test_the_seed_matters(model, fitted, train, held_out):
    if "random_state" not in model.get_params(deep=False):
        pytest.skip("draws nothing")
    model.set_params(random_state=np.random.RandomState(1)).fit(train)
    assert not np.array_equal(chances(model, held_out), chances(fitted, held_out))
