import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import calibration_curve
from sklearn.exceptions import NotFittedError

from fastcf import IRT, KNN, GradientIRT, OrdinalIRT, link, plots, simulate
from fastcf.plots.observed import observed_proportions

Figure = pytest.importorskip("matplotlib.figure").Figure

LOG = simulate(300, 20, 4000, guess=0.2, random_state=0).responses
TRAIN, TEST = LOG[800:], LOG[:800]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def irt():
    return IRT(guess=0.2).fit(TRAIN)


@pytest.fixture(scope="module")
def gradient():
    return GradientIRT(guess=0.2, random_state=0).fit(TRAIN, validation=TEST)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bins_by_pandas(model, answers, n_bins):
    ability = answers["user_id"].map(model.users_["ability"])
    n_bins = np.clip(len(answers) // 8, 1, n_bins)
    bins = (ability.round(9).rank() - 0.5) / (len(answers) / n_bins) // 1
    groups = answers.assign(ability=ability).groupby(bins)
    return np.array([groups["ability"].mean(), groups["correct"].mean(), groups.size()])


@pytest.mark.parametrize(
    "log",
    [TRAIN, simulate(200, 4, 800, random_state=0).responses, TRAIN[:250]],
    ids=["sparse", "tied abilities", "few answers"],
)
def test_observed_proportions_match_a_groupby_of_each_item(log):
    model = GradientIRT(random_state=0).fit(log)
    seen = np.array(observed_proportions(model, n_bins=5))
    for row, (_, answers) in enumerate(log.groupby("item_id")):
        filled = seen[2, row] > 0
        assert_allclose(seen[:, row, filled], bins_by_pandas(model, answers, 5))
        assert np.isnan(seen[:2, row, ~filled]).all()


def test_an_item_without_answers_has_a_curve_and_no_dots(irt, ax):
    model = IRT(fixed_items=irt.items_).fit(TRAIN[TRAIN["item_id"] != 3])
    plots.response_curves(model, 3, ax=ax)
    assert len(ax.lines) == 1
    assert len(ax.collections[0].get_offsets()) == 0


def test_response_curves_pass_through_the_models_predictions(gradient, ax):
    assert plots.response_curves(gradient, ["7", 2], ax=ax) is ax
    assert legend(ax) == ["7", "2"]
    for item, line, dots in zip([7, 2], ax.lines, ax.collections, strict=True):
        pairs = pd.DataFrame({"user_id": gradient.users_.index, "item_id": item})
        drawn = np.interp(gradient.users_["ability"], *line.get_data())
        assert_allclose(drawn, gradient.predict_proba(pairs)[:, 1], atol=1e-3)
        expected = bins_by_pandas(gradient, TRAIN[TRAIN["item_id"] == item], 8)
        assert_allclose(dots.get_offsets().T, expected[:2])


def test_response_curves_of_several_models(irt, gradient, ax):
    plots.response_curves({"a": irt, "b": gradient}, 4, observed=False, ax=ax)
    assert legend(ax) == ["a, 4", "b, 4"]
    assert not ax.collections
    ability, chances = ax.lines[0].get_data()
    item = irt.items_.loc[4]
    odds = (chances - 0.2) / (1 - chances)
    assert_allclose(np.log(odds), item["discrimination"] * (ability - item["difficulty"]))


def test_ids_are_shown_as_they_are(ax):
    from matplotlib import rc_context

    names = [r"$\nonsense{$", "_first", "from $5 to $6"]
    log = TRAIN[TRAIN["item_id"] < 3]
    model = GradientIRT(random_state=0).fit(log.assign(item_id=np.take(names, log["item_id"])))
    plots.response_curves(model, names, ax=ax)
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f"{name}</text>" in svg.getvalue() for name in names)


def test_information_and_its_standard_error(irt, ax):
    assert plots.information(irt, ax=ax) is ax
    ability, total = ax.lines[0].get_data()
    assert_allclose(total, irt.test_information(ability))
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), 1 / np.sqrt(total))


def test_wright_map_counts_everything_and_is_not_stretched_by_one_item(irt, ax):
    bank = irt.items_.copy()
    bank.loc[0, ["discrimination", "difficulty"]] = 0.001, 500.0
    model = IRT(fixed_items=bank).fit(TRAIN)
    assert plots.wright_map(model, ax=ax) is ax
    users, items = ax.containers
    assert_allclose([users.datavalues.sum(), items.datavalues.sum()], [-1, 1])
    assert items.datavalues[-1] == 1 / 20
    assert ax.get_ylim()[1] < 10
    centres = [bar.get_center()[1] for bar in users]
    assert -users.datavalues @ centres == pytest.approx(model.users_["ability"].mean(), abs=0.05)


def test_calibration_matches_scikit_learn(irt, ax):
    assert plots.calibration(irt, TEST, ax=ax) is ax
    observed, predicted = calibration_curve(
        TEST["correct"], irt.predict_proba(TEST)[:, 1], n_bins=10, strategy="uniform"
    )
    assert_allclose(ax.lines[1].get_data(), [predicted, observed])
    assert legend(ax) == ["IRT"]


def test_calibration_draws_the_rows_left_in_a_comparison(ax):
    table = pd.DataFrame({"auc": [0.7, 0.8]}, ["a", "b"])
    table.attrs["calibration"] = {"a": [[0.5, 0.5, 9]], "b": [[0.2, 0.1, 5], [0.8, 0.9, 4]]}
    plots.calibration(table[1:], ax=ax)
    assert legend(ax) == ["b"]
    assert_array_equal(ax.lines[1].get_data(), [[0.2, 0.8], [0.1, 0.9]])


@pytest.mark.parametrize(
    ("metric", "columns"),
    [
        (None, ["train_log_likelihood"]),
        ("accuracy", ["train_accuracy", "validation_accuracy"]),
        ("validation_log_likelihood", ["validation_log_likelihood"]),
    ],
)
def test_history_draws_the_chosen_columns(gradient, ax, metric, columns):
    assert plots.history(gradient, metric, ax=ax) is ax
    for line, column in zip(ax.lines, columns, strict=True):
        assert_array_equal(line.get_data(), [range(17), gradient.history_[column]])


def test_history_gives_each_model_one_colour(gradient, ax):
    plots.history({"a": gradient, "b": gradient}, "accuracy", ax=ax)
    assert legend(ax) == ["a, train", "a, validation", "b, train", "b, validation"]
    a, also_a, b, also_b = (line.get_color() for line in ax.lines)
    assert a == also_a != b == also_b


def test_validation_curve_runs_in_the_order_of_the_parameter(ax):
    scores = KNN().fit(TRAIN).score_neighbors(TEST, n_neighbors=[9, 1, 5])
    assert plots.validation_curve(scores, ax=ax) is ax
    assert_array_equal(ax.lines[0].get_data(), [[1, 5, 9], scores[[1, 5, 9]]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("n_neighbors", "Accuracy")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda irt, _: plots.response_curves(irt, [1, "Q9"]), "does not know the item 'Q9'"),
        (lambda irt, _: plots.response_curves(irt, []), "items is empty"),
        (lambda *_: plots.response_curves({}, 1), "models is empty"),
        (lambda *_: plots.wright_map(KNN()), "needs an IRT or a GradientIRT; got KNN"),
        (lambda _, gradient: plots.information(gradient), "must be an IRT"),
        (lambda irt, _: plots.calibration(irt), "needs answers"),
        (lambda *_: plots.calibration(TEST), "that compare returned"),
        (lambda *_: plots.calibration(TEST, TEST), "leave out X"),
        (lambda irt, _: plots.history(irt), "keeps no history_"),
        (lambda _, gradient: plots.history(gradient, "auc"), "no 'auc'; its columns are"),
        (lambda *_: plots.validation_curve([0.5]), "a Series or a DataFrame"),
    ],
)
def test_bad_requests_are_explained(irt, gradient, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(irt, gradient)


@pytest.mark.parametrize("draw", [plots.history, plots.wright_map])
def test_an_unfitted_model_says_so(draw):
    with pytest.raises(NotFittedError):
        draw(GradientIRT())


def test_a_missing_matplotlib_names_the_extra(gradient, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="needs matplotlib.*'plots' extra"):
        plots.history(gradient)


def test_matplotlib_and_pyplot_are_loaded_only_when_needed():
    script = """
import sys, pandas, fastcf.plots
assert "matplotlib" not in sys.modules
import matplotlib.figure
scores = pandas.Series([0.6, 0.7])
fastcf.plots.validation_curve(scores, ax=matplotlib.figure.Figure().subplots())
assert "matplotlib.pyplot" not in sys.modules
matplotlib.use("agg")
assert fastcf.plots.validation_curve(scores) is matplotlib.pyplot.gca()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_wright_map_names_each_threshold(ax):
    bank = pd.DataFrame({"threshold_1": [-1, 0.0], "threshold_2": [1, np.nan]}, ["$a", "b"])
    model = OrdinalIRT("pcm", fixed_items=bank).fit([[0, "b"], [1, "b"]], [0, 1])
    names = sorted((text.xy[1], text.get_text()) for text in plots.wright_map(model, ax=ax).texts)
    assert [name for _, name in names] == [r"\$a.1", "b", r"\$a.2"]
    assert not plots.wright_map(model, names=False, ax=Figure().subplots()).texts


def test_category_curves_add_up_to_one(ax):
    bank = pd.DataFrame({"threshold_1": [-1.0], "threshold_2": 1, "discrimination": 2}, ["essay"])
    lines = plots.category_curves(OrdinalIRT.from_parameters(bank), "essay", ax=ax).lines
    assert legend(ax) == ["0", "1", "2"] and lines[1].get_ydata().argmax() == 60
    assert_allclose(sum(line.get_ydata() for line in lines), 1)


def test_option_curves_show_the_key_rising(ax):
    marks = LOG.assign(choice=np.where(LOG["correct"], "B", np.resize(["A", "C"], len(LOG))))
    item = LOG["item_id"].mode()[0]
    lines = plots.option_curves(marks, item, ax=ax).lines
    assert legend(ax) == ["A", "B (key)", "C"] and np.diff(lines[1].get_ydata()[[0, -1]]) > 0.1
    assert_allclose(sum(line.get_ydata() for line in lines), 1)
    with pytest.raises(ValueError, match="in a column 'choice'"):
        plots.option_curves(LOG, item)


def test_drift_sets_the_drifted_anchor_apart(irt, ax):
    old = irt.parameters_
    plots.drift(link(old.assign(difficulty=old["difficulty"] + (old.index == 4)), old), ax=ax)
    drifted = ax.containers[1][0]
    assert legend(ax) == ["Stable", "Has drifted"] and drifted.get_xdata() == pytest.approx([1])
    assert ax.get_yticklabels()[drifted.get_ydata()[0]].get_text() == "4"
