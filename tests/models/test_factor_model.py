import numpy as np
import pandas as pd
import pytest

from fastcf import ALS, IRT, FactorModel, evaluate, read_responses, read_skills, simulate


def loss(model, answers):
    return evaluate(model, answers)["log_loss"]


@pytest.fixture(scope="module")
def skilled():
    """Four distinct skills, which differ in difficulty too."""
    rng = np.random.default_rng(0)
    ability = rng.normal(0, 0.7, (400, 1)) + rng.normal(0, 1.2, (400, 4)) + [-1, 0, 0, 1]
    users, items = np.nonzero(rng.random((400, 120)) < 0.5)
    logits = ability[users, items % 4] + rng.normal(0, 0.5, 120)[items]
    log = pd.DataFrame({"user_id": users, "item_id": items, "correct": rng.logistic(logits) > 0})
    skills = pd.DataFrame({"item_id": range(120), "skill": list("abcd") * 30})
    return log.sample(frac=1, random_state=0), skills, ability


@pytest.mark.parametrize("model", [FactorModel(random_state=0), ALS(random_state=0)], ids=repr)
def test_factors_find_what_one_ability_cannot(model, skilled):
    train, test = skilled[0][4000:], skilled[0][:4000]
    assert loss(model.fit(train), test) < loss(IRT().fit(train), test) - 0.03


@pytest.mark.parametrize("model", [FactorModel(random_state=0), ALS(random_state=0)], ids=repr)
def test_folded_in_users_are_nearly_as_well_known_as_fitted_ones(model, skilled):
    train, test = skilled[0][4000:], skilled[0][:4000].query("user_id < 80")
    whole = loss(model.fit(train), test)
    folded = model.fit(train.query("user_id >= 80")).fold_in(train.query("user_id < 80"))
    assert loss(folded, test) < whole + 0.012


@pytest.mark.parametrize("guess", [0.0, 0.3])
def test_the_guessing_floor_is_learned(guess):
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.arange(600 * 60), 60)
    known = rng.normal(0, 1.5, 600)[users] - rng.normal(0, 1.5, 60)[items] > rng.normal(
        size=len(users)
    )
    correct = known | (rng.random(len(users)) < guess)
    model = FactorModel(random_state=0).fit(np.column_stack([users, items]), correct)
    assert model.guess_ == pytest.approx(guess, abs=0.03)


def test_exposure_reveals_a_users_level_before_their_answers_do():
    log, users, items, _ = simulate(3000, 100, 9000, targeting=0.9, unevenness=0, random_state=0)
    pairs = pd.DataFrame({"user_id": users.index, "item_id": items["difficulty"].abs().idxmin()})

    def agreement(model):
        return np.corrcoef(model.fit(log).predict_proba(pairs)[:, 1], users["ability"])[0, 1]

    assert agreement(FactorModel(random_state=0)) > agreement(IRT()) + 0.05


def test_new_items_are_predicted_from_their_skills(skilled):
    log, skills, _ = skilled
    train, test = log.query("item_id >= 24"), log.query("item_id < 24")
    with pytest.warns(UserWarning, match="item"):
        without = loss(FactorModel(random_state=0).fit(train), test)
    assert loss(FactorModel(skills=skills, random_state=0).fit(train), test) < without - 0.06


def test_mastery_follows_the_truth_and_sharpens_with_answers(skilled):
    log, skills, ability = skilled
    log = log.query("user_id >= 50 or item_id % 4 > 0")
    mastery = FactorModel(skills=skills, random_state=0).fit(log).mastery_
    assert np.corrcoef(mastery["mastery"], ability.ravel())[0, 1] > 0.85
    assert mastery["n_answers"].sum() == len(log)
    errors = mastery.query("skill == 'a'").groupby(mastery["n_answers"] > 0)["mastery_se"].mean()
    assert errors[False] > 1.4 * errors[True]


def test_skills_are_checked(train):
    with pytest.raises(ValueError, match="item_id and skill"):
        FactorModel(skills=["a"]).fit(train)
    with pytest.raises(ValueError, match="None of the items in skills"):
        FactorModel(skills=pd.DataFrame({"item_id": ["Q1"], "skill": "a"})).fit(train)
    with pytest.raises(AttributeError, match="skills="):
        _ = FactorModel(n_sweeps=10).fit(train).mastery_


def test_eedi(eedi, data_dir):
    held_out = pd.concat(eedi[1:])
    skills = read_skills(data_dir / "eedi-csc311" / "question_meta.csv")
    for given in None, skills:
        scores = evaluate(FactorModel(skills=given, random_state=0).fit(eedi[0]), held_out)
        assert scores["log_loss"] <= 0.5435
        assert scores["calibration_error"] <= 0.02


def test_a_dense_exam_does_not_suffer(data_dir):
    log = read_responses(data_dir / "ecpe" / "responses.csv").sample(frac=1, random_state=0)
    train, test = log[16000:], log[:16000]
    assert loss(FactorModel(random_state=0).fit(train), test) < loss(IRT().fit(train), test) + 0.003


@pytest.mark.parametrize("correct", [0, 1])
def test_one_more_answer_moves_its_skill_its_own_way(correct):
    log, _, _, skills = simulate(150, 60, 3000, n_skills=4, random_state=0)
    model = FactorModel(skills=skills, random_state=0).fit(log)
    new = pd.DataFrame({"user_id": range(150), "item_id": np.arange(150) % 60, "correct": correct})
    before, after = (m.mastery_.merge(new.merge(skills)) for m in (model, model.fold_in(new)))
    assert len(before) == 150
    assert ((after["mastery"] > before["mastery"]) == correct).all()


def test_answers_folded_in_one_by_one_add_up(skilled):
    """Each is far less than a level of the draws, and must not be lost to rounding."""
    log, skills, _ = skilled
    late = log.query("user_id < 40").groupby("user_id").head(25)
    model = stepwise = FactorModel(skills=skills, random_state=0).fit(log.drop(late.index))
    for _, answers in late.groupby(late.groupby("user_id").cumcount()):
        stepwise = stepwise.fold_in(answers)
    afresh = model.fold_in(log.query("user_id < 40").eval("user_id = user_id + 1000"))
    before, after, exact = model.mastery_[:160], stepwise.mastery_[:160], afresh.mastery_[-160:]
    gaps = [
        np.abs(each["mastery"].to_numpy() - exact["mastery"]).mean() for each in (before, after)
    ]
    assert gaps[1] < 0.5 * gaps[0]
    assert after["mastery_se"].mean() == pytest.approx(exact["mastery_se"].mean(), rel=0.1)


def test_a_large_bank_of_items_makes_a_small_file(tmp_path):
    log = simulate(3000, 18_000, 60_000, unevenness=0, random_state=0).responses
    FactorModel(n_sweeps=64, random_state=0).fit(log).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 14e6
