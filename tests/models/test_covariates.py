"""Covariates set the priors of every model that takes them, and speak for ids with no answers."""

import pickle
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.base import clone

import fastcf
from bench.newcomers import OF_LENGTH, noise, school
from fastcf import IRT, Bagging, FactorModel, MultiIRT, OrdinalIRT, Tracer, compare, evaluate
from fastcf.cli import main
from fastcf.covariates.regression import Explainer
from fastcf.data.ids import Vocabulary
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.tracer import leads

LOG, USERS, ITEMS, ABILITY, DIFFICULTY = school(0)
NEW_USER, NEW_ITEM = LOG["user_id"] >= 480, LOG["item_id"] >= 96
TRAIN = LOG[~NEW_USER & ~NEW_ITEM]
TABLES = {"covariates": USERS, "item_covariates": ITEMS}
MODELS = IRT(), MultiIRT(1), FactorModel(n_sweeps=60, random_state=0), Tracer(random_state=0)


def fit(model, log=TRAIN, **tables):
    return clone(model).set_params(**tables).fit(log)


def loss(model, rows):
    return evaluate(model, LOG[rows])["log_loss"]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return fit(request.param, **TABLES)


@pytest.fixture(scope="module")
def plain(model):
    return fit(model, covariates=None, item_covariates=None)


@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
def test_newcomers_are_predicted_better_and_noise_costs_little(model, plain):
    tables = {
        "covariates": noise(USERS.index, "user"),
        "item_covariates": noise(ITEMS.index, "item"),
    }
    with pytest.warns(UserWarning, match="no two (user|item)s share a 'name'"):
        noisy = fit(model, **tables)
    for rows in NEW_USER & ~NEW_ITEM, NEW_ITEM & ~NEW_USER, NEW_USER & NEW_ITEM:
        assert loss(model, rows) < loss(plain, rows) - 0.02
        assert loss(noisy, rows) < loss(plain, rows) + 0.004


def test_rows_that_come_later_count_as_those_given_at_the_fit(model):
    early = fit(model, covariates=USERS[:480], item_covariates=ITEMS[:96])
    later = early.fold_in(covariates=USERS[480:].reset_index(), item_covariates=ITEMS[96:])
    assert np.corrcoef(*(each.predict_proba(LOG)[:, 1] for each in (later, model)))[0, 1] > 0.99
    assert loss(later, NEW_USER & NEW_ITEM) == pytest.approx(
        loss(model, NEW_USER & NEW_ITEM), abs=0.005
    )
    np.testing.assert_array_equal(later.predict_proba(TRAIN), early.predict_proba(TRAIN))
    assert len(early.item_ids_) == 96 and len(early.covariates) == 480


def test_a_prior_helps_a_few_answers_and_many_overrule_it(model, plain):
    is_first = NEW_USER & ~NEW_ITEM & (LOG.groupby("user_id").cumcount() < 3)
    rest = NEW_USER & ~NEW_ITEM & ~is_first
    assert (
        loss(model.fold_in(LOG[is_first]), rest) < loss(plain.fold_in(LOG[is_first]), rest) - 0.005
    )
    weakest = USERS.loc[
        [pd.Series(ABILITY).groupby(USERS["class"].array).transform("mean").idxmin()]
    ]
    answers = pd.DataFrame({"user_id": "ace", "item_id": range(96), "correct": 1})
    known = model.fold_in(covariates=weakest.set_axis(["ace"]))
    assert known.predict_proba(answers)[:, 1].mean() < 0.45
    assert known.fold_in(answers).predict_proba(answers)[:, 1].mean() > 0.8


def test_it_is_stored_whole(model, tmp_path):
    model.save(tmp_path / "model.npz")
    more = ITEMS[:2].set_axis(["x", "y"])
    pairs = pd.concat([LOG[::40], LOG[:2].assign(item_id=more.index)])
    expected = model.fold_in(item_covariates=more).predict_proba(pairs)
    for copy in fastcf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(
            copy.fold_in(item_covariates=more).predict_proba(pairs), expected
        )


def test_threads_change_nothing(model):
    np.testing.assert_array_equal(fit(model, n_jobs=1).predict_proba(LOG), model.predict_proba(LOG))


@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
def test_awkward_tables(model, plain):
    users = USERS.assign(year=2027, age=np.where(USERS.index % 3, USERS.index % 7, np.nan))[50:]
    with pytest.warns(UserWarning, match="'year' is the same for every user"):
        fitted = fit(model, covariates=users)
    assert loss(fitted, NEW_USER) < loss(plain, NEW_USER) - 0.02
    strangers = pd.DataFrame({"class": ["new", None], "private": 0.5, "age": 3}, ["a", "b"])
    chances = fitted.fold_in(covariates=strangers).predict_proba([["a", 0], ["b", 0]])[:, 1]
    np.testing.assert_allclose(chances, plain.predict_proba([["a", 0]])[0, 1], atol=0.08)

    worded = ITEMS.astype({"length": object})
    worded.loc[[7, 100], "length"] = "about 3"
    with pytest.raises(ValueError, match="'length' holds 'about 3'"):
        fit(model, item_covariates=worded)
    with pytest.raises(ValueError, match="'length' holds 'about 3'"):
        model.fold_in(item_covariates=worded.set_axis(worded.index + 500))
    with pytest.raises(ValueError, match="no column 'class'"):
        model.fold_in(covariates=strangers[["private"]])
    with pytest.raises(ValueError, match="needs a model that was fitted with some"):
        plain.fold_in(item_covariates=ITEMS)
    with pytest.raises(ValueError, match="None of the items"):
        fit(model, item_covariates=ITEMS.rename(index="q{}".format))


@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
def test_a_code_among_numbers_and_labels_that_come_back_as_numbers(model):
    users = pd.DataFrame(
        {"grade": ABILITY + np.sin(USERS.index), "class": USERS["class"].str.replace("c", "0")}
    )
    sound, users.loc[7, "grade"] = fit(model, covariates=users[:480].copy()), 999
    with pytest.warns(UserWarning, match="'grade' holds 999"):
        coded = fit(model, covariates=users[:480])
    expected = loss(sound.fold_in(covariates=users[480:]), NEW_USER)
    found = loss(coded.fold_in(covariates=users[480:].astype({"class": int})), NEW_USER)
    assert found == pytest.approx(expected, abs=0.003)


def test_a_small_class_is_not_fitted_to_noise():
    noisy, known = noise(USERS.index, "user", 6).iloc[:, :6], LOG["user_id"] < 30
    plain, with_noise = (
        loss(fit(IRT(), LOG[known], covariates=each), LOG["user_id"] >= 29)
        for each in (None, noisy)
    )
    assert with_noise < plain + 0.01


def test_an_unanswered_item_changes_no_check_of_fit():
    log = fastcf.simulate(500, 10, 5000, random_state=0).responses
    model = IRT(item_covariates=ITEMS[["length"]][:10]).fit(log)
    grown = model.fold_in(item_covariates=ITEMS[:12])
    assert grown.overall_fit() == model.overall_fit()
    for check in "item_fit", "person_fit", "local_dependence":
        pd.testing.assert_frame_equal(getattr(grown, check)(), getattr(model, check)())
    with pytest.warns(UserWarning, match="keep their parameters"):
        grown.fold_in(item_covariates=ITEMS[:12].assign(length=2.0))


def test_a_new_item_may_be_worded_in_reverse():
    items = ITEMS.assign(is_reversed=ITEMS.index % 3 == 0)
    log = LOG.assign(correct=LOG["correct"] ^ (LOG["item_id"] % 3 == 0))
    model = MultiIRT(skills=dict(enumerate("ab" * 60)), item_covariates=items).fit(log[~NEW_ITEM])
    pairs = log[log["item_id"] == 99]
    assert np.corrcoef(model.predict_proba(pairs)[:, 1], ABILITY[pairs["user_id"]])[0, 1] < -0.5


def test_ids_of_classes_may_be_whole_numbers(model):
    numbered = fit(model, covariates=USERS.assign(**{"class": pd.factorize(USERS["class"])[0]}))
    assert loss(numbered, NEW_USER) == pytest.approx(loss(model, NEW_USER), abs=0.004)


@pytest.mark.parametrize("kind", [IRT(), Tracer(random_state=0)])
def test_a_session_starts_from_the_covariates(kind):
    fitted = fit(kind, **TABLES)
    session, stranger = fitted.session(500), fitted.session()
    assert session.ability_se < 0.9 * stranger.ability_se
    assert session.predict(100) == pytest.approx(fitted.predict_proba([[500, 100]])[0, 1], abs=1e-4)
    grown = fitted.fold_in(item_covariates=ITEMS[:1].set_axis(["later"]))
    resumed = grown.session(state=session.state())
    assert resumed.ability == pytest.approx(session.ability)
    resumed.update("later", 1)
    answered = grown.fold_in(pd.DataFrame({"user_id": [500], "item_id": "later", "correct": 1}))
    assert resumed.predict(3) == pytest.approx(answered.predict_proba([[500, 3]])[0, 1], abs=1e-4)


@pytest.mark.parametrize("kind", [IRT(), MultiIRT(1), Tracer(random_state=0)])
def test_a_shipped_copy_keeps_no_user_and_no_rare_level(kind, tmp_path):
    users = USERS.assign(SECRET_flag=1 + (USERS.index < 3))
    users.loc[:8, "class"] = "SECRET"
    fitted = fit(kind, covariates=users)
    (shipped := fitted.without_users()).save(tmp_path / "model.npz")
    with ZipFile(tmp_path / "model.npz") as file:
        stored = b"".join(map(file.read, file.namelist())) + pickle.dumps(shipped)
    assert b"SECRET" not in stored and shipped.covariates is None
    served = fastcf.load(tmp_path / "model.npz").fold_in(covariates=users[480:])
    assert loss(served, NEW_USER & ~NEW_ITEM) < loss(fitted, NEW_USER & ~NEW_ITEM) + 0.004


def test_a_tracer_forgets_the_rows_of_the_users_that_it_drops():
    dropped = fit(Tracer(), covariates=USERS).without_users([3, 4])
    assert set(USERS.index) - set(dropped.covariates.index) == {3, 4}
    pairs = (pd.Series(ABILITY, name="pair").rank() // 2).map("p{}".format)
    fitted = fit(Tracer(), covariates=pairs)
    assert fitted._starting_ratings[:, 0].std() > 0.3
    assert not fitted.without_users(range(0, 480, 2))._starting_ratings[:, 0].any()


def test_no_lead_in_a_tracer_holds_its_users_own_answers():
    log, users, items, _, _ = school(0, n_users=90, n_items=60, n_each=30)
    start, item = np.arange(91, dtype=np.uint32) * 30, log["item_id"].to_numpy(np.uint32)
    nothing, is_early = np.zeros(len(log), np.float32), items["template"].to_numpy()[item] < "t5"
    by_user, by_item = (
        Explainer.of(each, Vocabulary(each.index), "", 1) for each in (users, items)
    )

    def found(own):
        correct = np.where(log["user_id"] == 0, own, log["correct"])
        answers = Sequences(start, item, correct, np.empty(0), nothing, nothing, nothing)
        rng, counted = np.random.default_rng(0), np.ones(90, bool)
        of_items = leads.of_items(by_item, answers, 2 * item, nothing, counted, rng)
        contrast = (2 * is_early - 1)[:30] @ of_items.by_slot[2 * item[:30]]
        return np.r_[
            leads.of_users(by_user, answers)[1][[0, 6], 0], contrast[[of_items.fold[0], 0]]
        ]

    own, classmate = (found(1) - found(0))[:2]
    in_training, in_use = (found(is_early) - found(~is_early))[2:]
    assert abs(own) < classmate / 4 and abs(in_training) < in_use / 4


@pytest.mark.parametrize("labels", [["a"], ["a", "b"]])
def test_priors_are_those_of_a_fit_without_the_row(labels):
    rng, n = np.random.default_rng(0), 80
    table = pd.DataFrame(
        {"x": rng.normal(size=n), "a": rng.integers(12, size=n), "b": rng.integers(4, size=n)}
    )
    y = (
        table["x"] + np.sin(table["a"]) + np.cos(2 * table["b"]) + rng.normal(0, 0.5, n)
    ).to_numpy()
    table, noises = table.astype({"a": str, "b": str})[["x", *labels]], rng.uniform(0.05, 0.4, n)
    explainer = Explainer.of(table, Vocabulary(table.index), "covariates", 1)
    # Further outputs are smoothed under the first one's variances, so these show its weights.
    found = explainer.explain(np.column_stack([y, np.eye(n)]), noises, n_learned=1)
    smoother, intercepts = found.priors.mean[:, 1:], y.mean()
    assert -3 / n < smoother.diagonal().min() < smoother.diagonal().max() < 0  # by the intercept
    assert smoother.max() > 0.1
    assert np.var(y - intercepts - found.priors.mean[:, 0]) < 0.55 * y.var()


def test_many_levels_many_numbers_and_one_that_stands_out():
    rng, n = np.random.default_rng(0), 6000
    group, numbers = rng.integers(1800, size=n), rng.normal(size=(n, 60))
    truth = rng.normal(0, 0.6, 1800)[group] + rng.normal(0, 0.6, 900)[group // 2] + numbers[:, 7]
    table = pd.DataFrame(numbers).assign(group=group.astype(str), school=(group // 2).astype(str))
    y, (old, new) = (
        truth + rng.normal(0, 0.5, n),
        map(Vocabulary, (table.index[:5000], table.index[5000:])),
    )
    explainer = Explainer.of(table.rename_axis("user_id"), old, "covariates", 2)
    regression = explainer.explain(y[:5000, None], np.full(5000, 0.1)).regression
    mean, variance = regression.forecast(table, new, "covariates")
    error = np.mean((y[5000:] - mean[:, 0] - regression.intercept) ** 2)
    assert error < 0.5 and variance.mean() + 0.1 == pytest.approx(error, rel=0.25)
    effects = regression.table(0)["coefficient"][:60]
    assert effects["7"] == pytest.approx(1, abs=0.05) and effects.drop("7").abs().max() < 0.02


def test_a_row_never_moves_its_own_prior_under_several_large_labels():
    rng, group = np.random.default_rng(0), np.arange(6000) // 2
    table = pd.DataFrame({"class": group, "school": group // 2}).astype(str)
    y = rng.normal(size=3000)[group] + rng.normal(size=1500)[group // 2] + rng.normal(size=6000)
    explainer = Explainer.of(table, Vocabulary(table.index), "covariates", 1)
    moved = explainer.explain(
        np.column_stack([y, np.eye(6000, 1)]), np.full(6000, 0.3), n_learned=1
    )
    own, *others = moved.priors.mean[:4, 1]
    assert abs(own) < 1e-3 and max(others) > 0.1


def test_a_level_is_as_doubtful_as_its_evidence_wherever_it_sorts():
    rng, group = np.random.default_rng(0), np.append(np.arange(400) // 5, 80)
    table = pd.DataFrame({"class": group, "school": group // 4}).astype(str)
    asked = pd.DataFrame({"class": "new", "school": ["0", "20", "new"]}).rename_axis("user_id")
    y, noises = (
        rng.normal(size=21)[group // 4] + rng.normal(0, 0.3, 401),
        np.append(np.full(400, 0.05), 5),
    )
    explainer, found = Explainer.of(table, Vocabulary(table.index), "covariates", 1), []
    for odd in 0, 19:
        regression, priors, *_ = explainer.explain((y + 6 * (group // 4 == odd))[:, None], noises)
        found.append(
            regression.forecast(asked, Vocabulary(asked.index), "covariates").variance[:, 0]
        )
        assert priors.variance[-1] > 3 * priors.variance[0]
    assert all(3 * known < thin < unknown for known, thin, unknown in found)
    assert found[0][2] == pytest.approx(found[1][2], rel=0.6)


def test_irt_gives_new_items_parameters_with_honest_errors():
    model = IRT("rasch", **TABLES).fit(TRAIN)
    for items in model.items_, model.without_users().items_:
        gaps = items["difficulty"] - DIFFICULTY
        z = (gaps[96:] - gaps[:96].mean()) / items["difficulty_se"][96:]
        assert 0.65 < np.sqrt((z**2).mean()) < 1.4
        assert (items["n_answers"][96:] == 0).all() and (items["discrimination"] == 1).all()
    estimate, error, is_shrunk = model.item_coefficients_.loc["length"]
    assert abs(estimate - OF_LENGTH) < 2.5 * error and not is_shrunk
    assert len(model.score_table()) == 97 and len(model.item_fit()) == 96

    # Its answers count for less than they would if its parameters were known.
    asked = pd.DataFrame({"user_id": "a", "item_id": range(96, 120), "correct": [0, 1] * 12})
    banks = (
        model.without_users(),
        IRT.from_parameters(model.parameters_, population=model.population_),
    )
    ours, as_known = (bank.fold_in(asked).users_["ability_se"].item() for bank in banks)
    assert ours > 1.02 * as_known


def test_a_new_item_with_partial_credit_takes_the_scale_that_it_names():
    marks = LOG.assign(item_id=LOG["item_id"] % 30).drop_duplicates(["user_id", "item_id"])
    marks["score"] = marks.pop("correct") * np.where(
        marks["item_id"] % 2, 1 + marks["user_id"] % 2, 1
    )
    with pytest.warns(UserWarning, match="4 items .* column max_score"):
        assert len(OrdinalIRT(item_covariates=ITEMS[:34]).fit(marks).item_ids_) == 30
    table = ITEMS[:34].assign(max_score=1 + ITEMS.index[:34] % 2)
    for model in OrdinalIRT({0: "3pl", 1: "graded"}), MultiIRT(1):
        chances = fit(model, marks, item_covariates=table).predict_proba([[0, 32], [0, 33]])
        assert (chances > 0).tolist() == [[True, True, False], [True, True, True]]


def test_a_guessing_floor_and_a_shifted_scale_carry_over():
    bank = pd.DataFrame({"discrimination": 1.0, "difficulty": DIFFICULTY[:20] + 3})
    model = IRT(guess=0.1, fixed_items=bank, item_covariates=ITEMS).fit(TRAIN)
    new = model.parameters_[96:]
    assert (new["difficulty"] - DIFFICULTY[96:]).mean() == pytest.approx(3, abs=0.4)
    np.testing.assert_allclose(new["guess"], 0.1)


def test_bagging_and_dask_take_them_too():
    bagged = Bagging([fit(each, **TABLES) for each in MODELS[::2]], 1, random_state=0).fit(TRAIN)
    expected = fit(IRT(), **TABLES)
    assert loss(bagged, NEW_USER & NEW_ITEM) < loss(expected, NEW_USER & NEW_ITEM) + 0.02
    frame = pytest.importorskip("dask.dataframe").from_pandas(TRAIN, npartitions=3)
    found = fit(IRT(), frame, **TABLES).predict_proba(LOG[::50])
    np.testing.assert_allclose(found, expected.predict_proba(LOG[::50]), atol=2e-3)


@pytest.mark.parametrize("protocol", ["new-users", "new-items"])
def test_compare_shows_whether_they_help(protocol):
    board = compare(LOG, models=[IRT()], protocol=protocol, cv=3, **TABLES)
    assert board["verdict"].to_dict() == {"IRT + covariates": "best", "IRT": "worse"}
    with pytest.raises(ValueError, match="No model here has room for covariates"):
        compare(LOG, models=[fastcf.ALS()], covariates=USERS)


def test_the_commands_take_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"log": TRAIN, "pairs": LOG[NEW_USER & NEW_ITEM]}.items():
        table.to_csv(f"{name}.csv", index=False)
    for name, table in {"users": USERS, "old": ITEMS[:96], "items": ITEMS}.items():
        table.to_csv(f"{name}.csv")
    for line in (
        "fit log.csv --model irt --covariates users.csv --item-covariates old.csv -o m.npz",
        "predict m.npz pairs.csv --item-covariates items.csv -o out.csv",
        "compare log.csv --model irt --protocol new-items --item-covariates items.csv",
    ):
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == 0 and "does not know" not in result.output
    assert "irt + covariates" in result.output
    expected = fit(IRT(), **TABLES).predict_proba(LOG[NEW_USER & NEW_ITEM])[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv")["probability"], expected, atol=1e-4)
