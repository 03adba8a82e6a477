"""Options, misconceptions and wrong keys on real data: `python -m bench.choices`."""

import time
import warnings

import numpy as np
import pandas as pd

import fastcf
from bench import data
from bench.exams import print_table
from fastcf.scores.options import PERHAPS

FILES = {"Eedi": "eedi-choices/responses.csv.gz", "Swedish SAT": "swedish-sat/verbal.csv.gz"}


def read(path, **options):
    folder, file = path.split("/")
    return fastcf.read_marks(data.folder(folder) / file, **options)


def seconds(model, *answers):
    started = time.perf_counter()
    model.fit(*answers)
    return time.perf_counter() - started


def options():
    for name, path in FILES.items():
        marks = read(path)
        is_held = np.random.default_rng(0).random(len(marks)) < 0.2
        models = [fastcf.ChoiceModel(random_state=0), fastcf.FactorModel(random_state=0)]
        fold = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        loss, train = fastcf.compare(marks, models=models, cv=[fold])["log_loss"], marks[~is_held]
        ratio = seconds(models[0], train) / seconds(models[1], train, train["score"])
        yield (
            {"": name} | {f"`{k}`": f"{v:.4f}" for k, v in loss.items()} | {"Time": f"{ratio:.1f}x"}
        )


def shuffled(marks, rng):
    """Each item's wrong choices, among those who were wrong."""
    wrong = marks[marks["score"] == 0].groupby("item_id")["choice"].transform(rng.permutation)
    return marks.assign(choice=wrong.reindex(marks.index).fillna(marks["choice"]))


def recurrence(found, others):
    """Among other users' wrong answers to a set's items: how often its option is chosen beyond the
    usual, by those who chose one of its options on another item, less by those who did not."""
    wrong = others[others["score"] == 0].merge(found, on="item_id", suffixes=("", "_of_set"))
    wrong["is_chosen"] = wrong["choice"] == wrong["choice_of_set"]
    by_option = wrong.groupby(["misconception", "item_id", "choice_of_set"])["is_chosen"]
    wrong["excess"] = wrong["is_chosen"] - by_option.transform("mean")
    user = ["misconception", "user_id"]
    sums = [wrong.groupby(keys)["excess"].transform("sum") for keys in (user, [*user, "item_id"])]
    elsewhere = sums[0] - sums[1]
    return wrong["excess"][elsewhere > 1e-9].mean() - wrong["excess"][elsewhere < -1e-9].mean()


def misconceptions(n_shuffles=10):
    def sets_in(marks):
        return fastcf.ChoiceModel(n_sweeps=12, random_state=0).fit(marks).misconceptions().options

    for name, path in FILES.items():
        marks, rng = read(path), np.random.default_rng(0)
        is_held = marks["user_id"].isin(
            pd.Series(marks["user_id"].unique()).sample(frac=0.25, random_state=0)
        )
        found = sets_in(marks[~is_held])
        n_false = sum(len(sets_in(shuffled(marks, rng))) > 0 for _ in range(n_shuffles))
        yield {
            "": name,
            "Sets": sets_in(marks)["misconception"].nunique(),
            "Sets in three quarters of the users": found["misconception"].nunique(),
            "Their lift in the rest": f"{recurrence(found, marks[is_held]):+.1%}"
            if len(found)
            else "",
            "Shuffles with any set": f"{n_false} of {n_shuffles}",
        }


def classes(n_classes=200):
    sets = {"FIMS": read("exams/fims-choices.csv", key=data.folder("exams") / "fims-key.csv")}
    for name, marks in (sets | {"Swedish SAT": read(FILES["Swedish SAT"])}).items():
        rows, marks = [], marks[["user_id", "item_id", "choice", "key"]].dropna()
        for rng in map(np.random.default_rng, range(1000, 1000 + n_classes)):
            users, items = (
                rng.permutation(marks[c].unique())[:n]
                for c, n in (("user_id", 26), ("item_id", 20))
            )
            sound = marks[marks["user_id"].isin(users) & marks["item_id"].isin(items)]
            others = marks.loc[
                (marks["item_id"] == items[0]) & (marks["choice"] != marks["key"]), "choice"
            ]
            keys = sound["key"].mask(sound["item_id"] == items[0], rng.choice(others.unique()))
            spoilt, unspoilt = map(fastcf.suspect_items, (sound.assign(key=keys), sound))
            rows.append({
                "A planted key comes first": spoilt.index[0] == items[0],
                "A sound class has a chance over a quarter": unspoilt["wrong_key"].max() > PERHAPS,
            })  # fmt: skip
        yield {"Classes of 26": name} | pd.DataFrame(rows).mean().map("{:.0%}".format).to_dict()


def mmlu():
    ranked = fastcf.suspect_items(read("mmlu-redux/responses.csv.gz"))
    labels = pd.read_csv(data.folder("mmlu-redux") / "labels.csv", index_col=0)["error_type"]
    is_wrong = labels[ranked.index] == "wrong_groundtruth"
    for n in 50, 200, len(ranked):
        expected = ranked["wrong_key"].iloc[:n].sum()
        yield {
            "The first": f"{n:,}",
            "Wrong keys": is_wrong.iloc[:n].sum(),
            "Sum of `wrong_key`": round(expected),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for table in options, misconceptions, classes, mmlu:
        print_table(table())
