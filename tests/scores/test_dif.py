import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from bench.exams import exam
from fastcf import IRT, KNN, OrdinalIRT, dif, load, read_marks, read_responses
from fastcf.cli import main
from fastcf.irt.dif import likelihood_ratio


def biased(items, size=0.8):
    return lambda user, item, _: -size * (user % 2) * np.isin(item, items)


@pytest.mark.filterwarnings("ignore:Most items are flagged")
def test_against_r(data_dir):
    folder = data_dir / "exams"
    fims = read_responses(folder / "fims-choices.csv", key=folder / "fims-key.csv", blank="wrong")
    for name, marks, key in (
        ("timss", read_marks(folder / "timss.csv"), "gpcm"),
        ("fims", fims, "2pl"),
    ):
        expected = json.loads((folder / f"{name}.expected.json").read_text())
        country = pd.read_csv(folder / f"{name}-users.csv", index_col="user_id")["country"]
        ours = dif(marks, country, purify=False).loc[expected["items"]]
        assert_allclose(
            ours["statistic"], expected[f"{key}_by_country"]["item_lr_statistic"], atol=0.05
        )
    ours = dif(fims, country, method="mh", purify=False).loc[expected["items"]]
    for column in "odds_ratio", "statistic":
        assert_allclose(ours[column], expected["mantel_haenszel"][column], rtol=1e-6)


@pytest.mark.parametrize("method", ["lr", "mh"])
@pytest.mark.parametrize(("n_items", "share"), [(12, 1), (70, 0.5)])
def test_a_bias_is_told_from_a_real_gap(method, n_items, share):
    marks, users, _ = exam(
        2400, n_items, "pcm", sizes=(2,), share=share, gap=0.7, shift=biased([1])
    )
    table = dif(marks, users["side"], method=method)
    assert table.index[table["flag"]].tolist() == [1]
    assert table.loc[1, "effect"] == pytest.approx(0.8, abs=0.3)
    assert table.loc[1, "verdict"].endswith("harder for b")


@pytest.mark.parametrize("method", ["lr", "mh"])
def test_p_values_are_uniform_on_thin_items(method):
    marks, users, _ = exam(500, 900, sizes=(2,), share=0.08, gap=0.6)
    table = dif(marks, users["side"], method=method)
    assert 0.03 < (table["p_value"].dropna() < 0.05).mean() < 0.07 and not table["flag"].any()


@pytest.mark.filterwarnings("ignore:Most items are flagged")
@pytest.mark.parametrize("method", ["lr", "mh"])
def test_purifying_clears_the_fair_items(method):
    marks, users, _ = exam(8000, 12, "pcm", sizes=(2,), shift=biased([0, 1, 2], 1.0))
    assert dif(marks, users["side"], method=method, purify=False)["flag"].sum() > 5
    assert dif(marks, users["side"], method=method).query("flag").index.tolist() == [0, 1, 2]


def test_testing_all_at_once_is_close_to_refitting(monkeypatch):
    marks, users, _ = exam(800, 20, shift=biased([2]))
    refitted = dif(marks, users["side"])
    monkeypatch.setattr(likelihood_ratio, "_MOST_REFITS", 0)
    assert_allclose(
        dif(marks, users["side"])["statistic"], refitted["statistic"], rtol=0.15, atol=0.3
    )


def test_an_anchor_that_has_drifted_between_forms():
    marks, users, _ = exam(2000, 24, gap=0.5, shift=biased([10]))
    on_form = np.where(marks["user_id"] % 2, marks["item_id"] >= 8, marks["item_id"] < 16)
    table = dif(marks[on_form], users["side"])
    assert table.index[table["flag"]].tolist() == [10]
    assert (table["verdict"] == "too few answers").tolist() == [True] * 8 + [False] * 8 + [True] * 8
    assert table["p_value"].isna().sum() == 16


def test_three_groups_and_users_with_none():
    marks, _users, _ = exam(
        1800, 10, shift=lambda user, item, _: 1.0 * (user % 3 == 2) * (item == 4)
    )
    groups = pd.Series(list("xyz") * 600).drop(range(5))
    with pytest.warns(UserWarning, match="5 of 1,800 users have no group"):
        table = dif(marks, groups).query("flag")
    assert table[["df", "verdict"]].to_dict("index") == {
        4: {"df": 6, "verdict": "much easier for z"}
    }


def test_bad_requests():
    marks, users, _ = exam(90, 6)
    for message, settings in {
        "item.*1 has partial credit": {"method": "mh"},
        "exactly two groups; there are 3": {"method": "mh", "groups": pd.Series(list("xyz") * 30)},
        "at least two groups": {"groups": pd.Series("x", users.index)},
        "model must be": {"model": KNN()},
        "fixed_items": {"model": IRT(fixed_items=users)},
    }.items():
        with pytest.raises(ValueError, match=message):
            dif(marks, **{"groups": users["side"]} | settings)


def test_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marks, users, _ = exam(1000, 8, shift=biased([2]))
    marks.to_csv("marks.csv", index=False)
    users.rename_axis("user_id").to_csv("users.csv")

    def run(command):
        result = CliRunner().invoke(main, [*command.split(), "-o", "out"])
        assert result.exit_code == 0, result.output

    run("dif marks.csv --users users.csv --group side")
    assert pd.read_csv("out").query("flag")["item_id"].tolist() == [2]
    run("fit marks.csv --users users.csv --group side --covariate age")
    model = load((tmp_path / "out").rename("model"))
    assert list(model.groups_.index) == ["a", "b"] and list(model.coefficients_.index) == ["age"]
    for command, column, expected in [
        ("items model --checks", "threshold_1_se", model.items_["threshold_1_se"]),
        ("scores model --method wle --checks", "ability", model.abilities("wle")["ability"]),
        ("predict model marks.csv", "prediction", model.predict(marks)),
        (
            "predict model marks.csv",
            "probability",
            model.predict_proba(marks)[marks.index, 1 + marks["item_id"] % 3],
        ),
    ]:
        run(command)
        assert_allclose(pd.read_csv("out")[column], expected)
    result = CliRunner().invoke(main, ["fit", "marks.csv", "--users", "users.csv", "-o", "out"])
    assert "--users goes with --group" in result.output


@pytest.mark.parametrize("kind", ["gpcm", "graded"])
@pytest.mark.parametrize("lost", [{2: 1}, {1: 0}])
def test_a_group_that_never_reaches_a_category_finds_the_item_harder(kind, lost):
    marks, users, _ = exam(600, 8, "pcm", sizes=(3,))
    hit = (marks["item_id"] == 2) & (marks["user_id"].map(users["side"]) == "b")
    marks.loc[hit, "score"] = marks.loc[hit, "score"].replace(lost)
    item = dif(marks, users["side"], OrdinalIRT(kind)).loc[2]
    assert 0.2 < item["effect"] < 3 and item["verdict"].endswith("harder for b")


def test_a_shift_in_every_step_is_the_effect():
    marks, users, _ = exam(6000, 8, "pcm", sizes=(4,), gap=0.5, shift=biased([1]))
    assert dif(marks, users["side"]).loc[1, "effect"] == pytest.approx(0.8, abs=0.12)


@pytest.mark.parametrize("method", ["lr", "mh"])
def test_only_first_tries_count(method):
    marks, users, _ = exam(300, 6, sizes=(2,))
    retries = marks.assign(score=marks["user_id"] % 2)
    by_time = pd.concat([retries.assign(time=1), marks.assign(time=0)])
    for log in pd.concat([marks, retries]), by_time:
        with pytest.warns(UserWarning, match="1,800 of 3,600 answers are a user's later tries"):
            table = dif(log, users["side"], method=method)
        pd.testing.assert_frame_equal(table, dif(marks, users["side"], method=method))
