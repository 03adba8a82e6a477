import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from bench.rankings import DRAWS, easy_and_hard_halves, equals_judged, on_draws, rates, trial
from fastcf import leaderboard, plots, simulate
from fastcf.cli import main
from fastcf.data.grouping import group
from fastcf.scores.leaderboard.two_way import TwoWay


@pytest.fixture(scope="module")
def marks():
    return trial(0, 0.5)[0]


@pytest.mark.parametrize("design", [{"n_samples": 4}, {"n_tasks": 6}, {"missing": 0.5}], ids=str)
def test_intervals_hold_and_equals_are_seldom_told_apart(design):
    found = rates(60, **design)
    assert found.iloc[:4].min() > 0.91 and found["Scores"] < 0.98
    assert found.iloc[4:].max() <= 0.1


def test_gaps_are_paired(marks):
    wide = marks.pivot(index="user_id", columns="item_id", values="correct").astype(float)
    board = leaderboard(marks, baseline="3", settle=0.05)
    differences = (wide - wide.loc[3]).loc[board.index]
    assert_allclose(board["score"], wide.mean(axis=1)[board.index])
    assert_allclose(board["gap"], differences.mean(axis=1), atol=1e-12)
    assert_allclose(board["gap_high"] - board["gap"], 1.96 * differences.sem(axis=1), rtol=0.07)
    assert_allclose(
        board["items_to_settle"], (2.8 * differences.std(axis=1) / 0.05) ** 2, rtol=0.15
    )
    assert board["score"].is_monotonic_decreasing and board["rank_low"].iloc[-1] > 1


def test_copies_of_samples_add_nothing(marks):
    pd.testing.assert_frame_equal(leaderboard(pd.concat([marks] * 3)), leaderboard(marks))


def test_a_model_gains_nothing_by_skipping_the_hard_items(marks):
    is_easy = marks.groupby("item_id")["correct"].transform("mean") > 0.5
    with pytest.warns(UserWarning, match="such as 4, lack some items"):
        board = leaderboard(marks[is_easy | (marks["user_id"] != 4)])
    pd.testing.assert_frame_equal(board, leaderboard(marks[is_easy]), check_exact=False)


def test_perfect_scores_ties_and_fractions():
    marks = pd.DataFrame(
        {"user_id": [*"abc"] * 20, "item_id": np.arange(60) // 3, "score": [1, 1, 0.25] * 20}
    )
    board = leaderboard(marks)
    assert board["score"].tolist() == pytest.approx([1, 1, 0.25]) and board["rank"].tolist() == [
        1,
        1,
        3,
    ]
    assert board["low"].iloc[0] == pytest.approx(0.82, abs=0.01)
    assert board["rank_high"].tolist() == [2, 2, 3]


def test_each_skill_has_a_column(marks):
    skills = pd.DataFrame({"item_id": range(400), "skill": ["score", "b", "c", "d"] * 100})
    board = leaderboard(marks, skills=skills).sort_index()
    own = marks[marks["item_id"] % 4 == 1].groupby("user_id")["correct"].mean()
    assert_allclose(board["b"], own)
    assert "score (skill)" in board


def test_refusals(marks):
    with pytest.raises(ValueError, match="baseline 'x' is not among"):
        leaderboard(marks, "x")
    with pytest.raises(ValueError, match="at least two items"):
        leaderboard(marks[marks["item_id"] == 0])


def test_the_command_and_the_figure(marks, tmp_path):
    marks.astype(int).to_csv(tmp_path / "marks.csv", index=False)
    arguments = ["leaderboard", str(tmp_path / "marks.csv"), "-o", str(tmp_path / "board.csv")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    board = leaderboard(marks)
    assert_allclose(pd.read_csv(tmp_path / "board.csv", index_col=0), board)
    lines = plots.leaderboard(board, 4, ax=Figure().subplots()).collections[0].get_segments()
    assert_allclose(np.array(lines)[..., 0], board[["low", "high"]][:4])


@pytest.mark.filterwarnings("ignore:.*lack some items")
@pytest.mark.parametrize("n_shared", [0, 40])
def test_equals_who_overlap_little_are_not_ranked_apart(n_shared):
    apart = []
    for seed in range(100):
        marks = trial(seed, 0)[0]
        first = (marks["user_id"] == 0) & (marks["item_id"] < 150 + n_shared)
        second = (marks["user_id"] == 1) & (marks["item_id"] >= 150)
        apart.append(leaderboard(marks[first | second])["rank_low"].max() > 1)
    assert np.mean(apart) <= 0.08


def test_a_run_that_has_barely_started_leaves_the_others_alone(marks):
    late = pd.DataFrame({"user_id": [99], "item_id": [0], "correct": [True]})
    with pytest.warns(UserWarning, match="lack some items"):
        board = leaderboard(pd.concat([marks, late]))
    assert_allclose(board["gap"].drop(99), leaderboard(marks)["gap"], atol=0.002)
    assert (
        board.loc[99, "rank_high"] == 11 and (board["gap_high"] - board["gap_low"]).median() < 0.3
    )


def test_two_tasks_never_narrow_an_interval(marks):
    halves = pd.DataFrame({"item_id": range(300), "skill": [0, 1] * 150})
    plain, clustered = leaderboard(marks), leaderboard(marks, skills=halves)
    assert (clustered["items_to_settle"] >= plain["items_to_settle"]).all()
    assert (clustered["low"] < plain["low"]).all()


def test_ratings_by_few_users_need_their_maximum(marks):
    ratings = marks[["user_id", "item_id"]].assign(
        score=np.random.default_rng(0).integers(11, size=3000)
    )
    with pytest.raises(ValueError, match="max_score"):
        leaderboard(ratings)
    board = leaderboard(ratings.assign(score=5, max_score=10))
    assert (board["score"].round(6) == 0.5).all() and (board["low"] < 0.499).all()


# Tasks


@pytest.fixture(scope="module")
def suite(marks):
    """Ids start again in each task, and the tasks differ in size."""
    task = np.select([marks["item_id"] < 50, marks["item_id"] < 100], ["a", "b"], "score")
    return marks.assign(task=task, item_id=marks["item_id"] % np.where(task == "score", 300, 50))


def test_tasks_are_fixed_and_count_alike(suite):
    wide = suite.groupby(["user_id", "task"])["correct"]
    board = leaderboard(suite).sort_index()
    assert_allclose(board[["a", "b", "score (task)"]], wide.mean().unstack())
    assert_allclose(board["score"], wide.mean().unstack().mean(axis=1))
    errors = np.sqrt((wide.sem() ** 2).unstack().sum(axis=1)) / 3
    assert_allclose(board["high"] - board["low"], 2 * 1.96 * errors, rtol=0.08)
    by_items = leaderboard(suite, average="items").sort_index()
    assert_allclose(by_items["score"], suite.groupby("user_id")["correct"].mean())


def test_a_user_who_lacks_a_task_has_no_rank_and_changes_no_other_row(suite):
    is_gone = (suite["user_id"] == 3) & (suite["task"] != "b")
    with pytest.warns(UserWarning, match="as 3 lacks 'a'"):
        board = leaderboard(suite[~is_gone], baseline=0)
    without = leaderboard(suite[suite["user_id"] != 3], baseline=0)
    pd.testing.assert_frame_equal(board[:-1], without, check_dtype=False)
    own = board.loc[3].dropna().to_dict()
    assert own == {"n_items": 50, "verdict": "lacks a task", "b": leaderboard(suite)["b"][3]}
    with pytest.raises(ValueError, match="lacks a task"), pytest.warns(UserWarning):
        leaderboard(suite[~is_gone], baseline=3)
    ax = plots.leaderboard(board, ax=Figure().subplots())
    assert ax.get_yticklabels()[-1].get_text() == "3 (lacks a task)"
    assert [text.get_text() for text in ax.get_legend().texts][-3:] == ["a", "b", "score (task)"]


def test_verdicts_follow_the_intervals(marks):
    twin = marks[marks["user_id"] == 0].assign(user_id=99)
    board = leaderboard(pd.concat([marks, twin]), baseline=0, settle=0.02)
    assert board["verdict"][[0, 99]].tolist() == ["baseline", "about the same"]
    assert ((board["verdict"] == "better") == (board["gap_low"] > 0)).all()
    assert ((board["verdict"] == "worse") == (board["gap_high"] < 0)).all()
    assert board["verdict"].nunique() > 3


# Gaps and judges


@pytest.mark.filterwarnings("ignore::scipy.stats.ConstantInputWarning")
@pytest.mark.parametrize("draw", [easy_and_hard_halves, equals_judged])
def test_intervals_hold_where_users_had_other_items_or_judges(draw):
    found = on_draws(draw, 60)
    assert found[["Scores", "From a baseline"]].min() > 0.88 and found["Ranks"] > 0.99
    assert found["Refused"] == 0


def test_two_of_six_real_judges_give_the_panels_order(data_dir):
    found = on_draws(DRAWS["`judged`, two of six judges"], 30)
    assert (
        found["Rank correlation"] > 0.85 > 0.6 > found["Of plain means"] and found["Scores"] > 0.9
    )


def test_judges_who_share_no_user_are_refused(marks):
    with pytest.raises(ValueError, match="harsh rater from a weak user"):
        leaderboard(marks.assign(judge=marks["user_id"] % 2))


def test_effects_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    row, column = np.nonzero(rng.random((30, 40)) < 0.3)
    weights, values = rng.uniform(0.5, 2, len(row)), rng.normal(size=len(row))
    design = np.hstack([np.eye(30)[row], np.eye(40)[column]])
    sums = design.T @ (weights * values)
    exact = np.linalg.solve(design.T * weights @ design + np.diag([0] * 30 + [0.1] * 40), sums)
    cells = group(row.astype(np.uint32), column.astype(np.uint32), weights, 30, 40)
    found = TwoWay(cells, 40, cells.value, 0.1).effects(sums[:30, None], sums[30:, None])
    assert_allclose(np.vstack(found)[:, 0], exact, atol=0.01)


def test_a_sample_of_rivals_gives_nearly_the_same_ranks(monkeypatch):
    marks = simulate(600, 200, 120_000, random_state=0).responses
    exact = leaderboard(marks)[["rank_low", "rank_high"]]
    monkeypatch.setattr("fastcf.scores.leaderboard.noise._MOST_PAIRS", 0)
    monkeypatch.setattr("fastcf.scores.leaderboard.noise._FEWEST_RIVALS", 300)
    assert 0 < (leaderboard(marks)[list(exact)] - exact).abs().mean(axis=None) < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_unfinished_run_a_tiny_task_or_a_spare_judge_leaves_the_board_standing(suite):
    board, is_hard = (
        leaderboard(suite),
        suite.groupby(["task", "item_id"])["correct"].transform("mean") < 0.4,
    )
    unfinished = leaderboard(suite[~is_hard | (suite["user_id"] != 3)])
    assert_allclose(
        unfinished["score"].drop(3), board["score"].drop(3)[unfinished.index.drop(3)], atol=1e-5
    )

    split = suite.assign(task=suite["task"] + (suite["item_id"] % 10).astype(str))
    tiny = leaderboard(split.assign(task=split["task"].mask(split["item_id"] == 299, "one")))
    assert (tiny["gap_high"] - tiny["gap_low"]).max() < 0.7

    checked = suite[(suite["user_id"] < 4) & (suite["item_id"] % 3 == 0)].assign(judge="human")
    judged = leaderboard(pd.concat([suite.assign(judge="main"), checked]))
    assert (judged["n_items"] == 300).all()
    assert_allclose(judged["score"], board["score"][judged.index], atol=0.03)
    stand_in = leaderboard(suite.assign(judge=np.where(suite.index == 0, "other", "main")))
    pd.testing.assert_frame_equal(stand_in, board)
    with pytest.raises(ValueError, match="row 0: the task is missing"):
        leaderboard(suite.assign(task=suite["task"].mask(suite.index == 0)))


def test_passages_that_tasks_share_are_drawn_once():
    marks, skills, _ = trial(0, 0.4, n_tasks=30)
    copies = pd.concat([marks.assign(task=k, item_id=marks["item_id"] + 300 * k) for k in range(4)])
    shared = pd.concat([skills.assign(item_id=skills["item_id"] + 300 * k) for k in range(4)])
    one, four = leaderboard(marks, skills=skills), leaderboard(copies, skills=shared)
    assert_allclose(
        (four["high"] - four["low"]).mean(), (one["high"] - one["low"]).mean(), rtol=0.1
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_filled_score_of_nothing_has_a_short_interval(marks):
    marks = marks.assign(correct=marks["correct"] & (marks["user_id"] != 0))
    assert leaderboard(marks.sample(frac=0.5, random_state=0)).loc[0, "high"] < 0.08
