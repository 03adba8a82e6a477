import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit
from sklearn.base import clone

import fastcf
from fastcf import ShortForm
from fastcf.cli import main
from fastcf.scores.short_form import search
from fastcf.scores.short_form.covariance import Covariance

pytestmark = pytest.mark.filterwarnings("ignore:.*may lie outside")


def sheet(n_users, n_items, top=1, seed=0):
    """The items depend on their number alone."""
    a, b, _ = fastcf.simulate(1, n_items, discrimination_sd=0.5, random_state=0).items.to_numpy().T
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.binomial(top, expit(a * (rng.normal(size=(n_users, 1)) - b))))


def long(table):
    return (
        table.rename_axis(index="user_id", columns="item_id").stack().rename("score").reset_index()
    )


def judged(form, new, top=1, kept=1.0):
    """The mean error and the coverage."""
    scores = form.full_scores(long(new[form.items_]).sample(frac=kept, random_state=0))
    truth = new.mean(axis=1)[scores.index] / top
    inside = (scores["low"] - 1e-9 <= truth) & (truth <= scores["high"] + 1e-9)
    return (scores["score"] - truth).abs().mean(), inside.mean()


@pytest.fixture(scope="module")
def form():
    return ShortForm(12).fit(long(sheet(400, 60)))


@pytest.mark.parametrize(("filled", "top"), [(1, 1), (0.25, 1), (1, 4), (0.6, 4)])
@pytest.mark.parametrize(("extrapolate", "share"), [(True, 0.85), (False, 0.8)])
def test_it_beats_random_items_and_knows_its_error(filled, top, extrapolate, share):
    form = ShortForm(12, extrapolate=extrapolate).fit(
        long(sheet(900, 80, top)).sample(frac=filled, random_state=0)
    )
    error, coverage = judged(form, new := sheet(2000, 80, top, seed=1), top)
    assert error < share * (new.iloc[:, :12].mean(axis=1) - new.mean(axis=1)).abs().mean() / top
    assert 0.92 < coverage < 0.975 and form.error_ == pytest.approx(error, rel=0.12)


def test_a_dozen_users_and_thousands_of_items():
    new = sheet(300, 3000, seed=9)
    forms = (ShortForm(30).fit(long(sheet(12, 3000, seed=seed))) for seed in range(10, 18))
    error, coverage = np.mean([judged(form, new) for form in forms], axis=0)
    assert coverage > 0.92 and error < 0.08


@pytest.mark.parametrize("needs", [[0, 0], [0, 3], [2, 2]])
def test_the_search_finds_the_best_set(needs):
    covariance = Covariance(sheet(200, 14).to_numpy(np.float32), np.ones(14))
    members = np.array([np.arange(14) < 5, np.arange(14) % 4 == 0])
    sets = map(np.array, itertools.combinations(range(14), 4))
    allowed = [items for items in sets if (members[:, items].sum(axis=1) >= needs).all()]
    best = min(allowed, key=lambda items: covariance.of(items).regression()[1])
    quotas = search.Quotas(members, np.array(needs), np.ones(14))
    assert search.choose(covariance, 4, quotas, np.random.default_rng(0)).tolist() == best.tolist()


def test_shares_by_skill():
    log, skills = long(sheet(200, 60)), pd.DataFrame({"item_id": range(60)})
    skills["skill"] = ["a"] * 30 + ["b"] * 20 + ["c"] * 10
    for shares, expected in (None, [6, 4, 2]), ({"a": 0.25, "c": 0.75}, [3, 9]):
        form = ShortForm(12, skills=skills, shares=shares).fit(log)
        assert skills["skill"][form.items_].value_counts(sort=False).tolist() == expected
    with pytest.raises(ValueError, match="12 items of the skill 'c', and there are 10"):
        ShortForm(12, skills=skills, shares={"c": 1}).fit(log)


def test_families_of_users_are_recognised(tmp_path):
    rng, parents = np.random.default_rng(0), sheet(40, 100).to_numpy()
    table = pd.DataFrame(parents[rng.integers(40, size=900)] ^ (rng.random((900, 100)) < 0.01))
    form = ShortForm(15).fit(long(table[:600]))
    error = judged(form, table[600:])[0]
    form.save(tmp_path / "form")
    assert judged(fastcf.load(tmp_path / "form"), table[600:])[0] == error
    form._pattern_weights[:] = 0
    assert error < 0.7 * judged(form, table[600:])[0]


def test_gaps_widen_the_interval(form):
    with pytest.warns(UserWarning, match="lack answers to some of the form's 12 items"):
        assert 0.93 < judged(form, sheet(1000, 60, seed=1), kept=0.5)[1] < 0.985


def test_a_new_best_user_brings_a_warning_and_an_open_interval():
    table = sheet(800, 60)
    truth = table.mean(axis=1)
    form = ShortForm(15).fit(long(table[truth < 0.7]))
    with pytest.warns(UserWarning, match="may lie outside the range .* to 0.68"):
        assert judged(form, table[truth > 0.8])[1] > 0.9
    with warnings.catch_warnings(action="error"):
        form.full_scores(long(table[form.items_][table[form.items_].sum(axis=1) == 7]))


def test_the_whole_test_is_its_own_form():
    table = sheet(50, 6).assign(always=1, never=0)
    scores = ShortForm(8).fit(long(table)).full_scores(long(table))
    assert_allclose(scores.loc[:, :"high"], np.tile(table.mean(axis=1), (3, 1)).T)


def test_files_pickles_and_refits_agree(form, tmp_path):
    form.save(tmp_path / "form")
    refitted, new = clone(form).fit(long(sheet(400, 60))[::-1]), long(sheet(9, 60, seed=1))
    for other in fastcf.load(tmp_path / "form"), pickle.loads(pickle.dumps(form)), refitted:
        assert other.items_.equals(form.items_)
        assert_frame_equal(other.full_scores(new), form.full_scores(new))


def test_refusals(form):
    answers, items = pd.DataFrame({"user_id": 0, "item_id": form.items_, "score": 1}), form.items_
    with pytest.raises(ValueError, match="score of 2 on item .* outside its range"):
        form.full_scores(answers.assign(score=2))
    with pytest.raises(ValueError, match="None of these answers is to an item of the form"):
        form.full_scores(answers.assign(item_id="x"))
    with pytest.raises(ValueError, match="n_items is 12, and the log has 5"):
        form.fit(long(sheet(20, 5)))
    with pytest.raises(ValueError, match="at least 5 users"):
        form.fit(long(sheet(3, 20)))
    assert form.items_.equals(items)


def test_the_commands(form, tmp_path, monkeypatch):
    def run(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    monkeypatch.chdir(tmp_path)
    long(sheet(400, 60)).to_csv("full.csv", index=False)
    (new := long(sheet(9, 60, seed=1)[form.items_])).to_csv("new.csv", index=False)
    listed = run("shorten full.csv -n 12 -o form.npz").stdout.split()
    assert listed == ["item_id", *map(str, form.items_)]
    run("fit full.csv --model irt -o irt.npz")
    for name in "form", "irt":
        run(f"score {name}.npz new.csv -o scores.csv")
        expected = (form if name == "form" else fastcf.load("irt.npz")).full_scores(new)
        pd.testing.assert_frame_equal(pd.read_csv("scores.csv", index_col="user_id"), expected)
    run("fit full.csv --model item-mean -o mean.npz")
    assert "need a short form or an IRT" in run("score mean.npz new.csv", 1).output
    assert "only `fastcf score`" in run("predict form.npz new.csv", 1).output
    assert "SKILL=SHARE" in run("shorten full.csv --share a -o form.npz", 2).output
