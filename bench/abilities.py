"""`MultiIRT` against simulated truth and on held-out answers: `python -m bench.abilities 20`."""

import ast
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import fastcf
from bench import data
from bench.exams import print_table


class Battery(NamedTuple):
    answers: pd.DataFrame
    skills: pd.DataFrame
    slopes: np.ndarray
    abilities: np.ndarray
    correlation: float


def battery(
    seed: int, n_users: int, n_skills: int, length: int, share: float = 1, correlation: float = 0.5
) -> Battery:
    """Right/wrong items, `length` for each skill, of which each user meets this `share`."""
    rng, skill = np.random.default_rng(seed), np.arange(n_skills).repeat(length)
    slopes, intercepts = rng.uniform(0.8, 2, len(skill)), rng.normal(size=len(skill))
    shared, own = rng.normal(size=(n_users, 1)), rng.normal(size=(n_users, n_skills))
    abilities = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    n_pairs = n_users * len(skill)
    user, item = np.divmod(rng.choice(n_pairs, int(share * n_pairs), replace=False), len(skill))
    correct = rng.random(len(user)) < expit(
        slopes[item] * abilities[user, skill[item]] + intercepts[item]
    )
    answers = pd.DataFrame({"user_id": user, "item_id": item, "correct": correct.astype(int)})
    skills = pd.DataFrame({"item_id": np.arange(len(skill)), "skill": skill})
    return Battery(answers, skills, slopes, abilities, correlation)


def recovery(truth: Battery) -> dict[str, float]:
    model = fastcf.MultiIRT(skills=truth.skills).fit(truth.answers)
    slopes, errors = model.loadings_.sum(axis=1), model.loadings_se_.sum(axis=1)
    pairs = np.tril_indices(truth.abilities.shape[1], -1)
    missed = model.correlations_.to_numpy()[pairs] - truth.correlation
    abilities = model.abilities()
    return {
        "Slopes' bias": slopes.sum() / truth.slopes.sum() - 1,
        "Correlations' bias": missed.mean(),
        "Slopes covered": np.mean(abs(slopes - truth.slopes) < 1.96 * errors),
        "Correlations covered": np.mean(
            abs(missed) < 1.96 * model.correlations_se_.to_numpy()[pairs]
        ),
        "Abilities covered": np.mean(
            abs(abilities - truth.abilities[abilities.index]) < 1.96 * model.abilities_se()
        ),
    }


def eedi_subjects() -> pd.DataFrame:
    """Number, Algebra, Geometry and Measure, and the like: the second level of Eedi's tree."""
    questions = pd.read_csv(data.folder("eedi-csc311") / "question_meta.csv")
    subjects = questions["subject_id"].map(ast.literal_eval).explode()
    names = pd.read_csv(data.folder("eedi-csc311") / "subject_meta.csv", index_col=0)["name"]
    broad = subjects.map(names).where(
        lambda name: name.isin(["Number", "Algebra", "Geometry and Measure"])
    )
    skill = broad.groupby(level=0).first().fillna("Other")
    return pd.DataFrame({"item_id": questions["question_id"], "skill": skill})


def held_out(train: pd.DataFrame, test: pd.DataFrame, model: fastcf.MultiIRT) -> dict[str, str]:
    models = {"`IRT`": fastcf.IRT(), "`MultiIRT`": model}
    return {
        name: f"{fastcf.evaluate(each.fit(train), test)['log_loss']:.4f}"
        for name, each in models.items()
    }


if __name__ == "__main__":
    rows = []
    for length, n_users, share in (5, 2000, 1), (20, 2000, 1), (5, 5000, 0.4), (20, 5000, 0.2):
        runs = pd.DataFrame(
            recovery(battery(seed, n_users, 4, length, share)) for seed in range(int(sys.argv[1]))
        )
        design = {"Items a skill": length, "Users": n_users, "Met": f"{share:.0%}"}
        rows.append(design | runs.mean().map("{:.3f}".format).to_dict())
    print_table(rows)

    five = fastcf.read_responses(data.folder("benchmarks") / "five.csv.gz")
    is_held = np.random.default_rng(0).random(len(five)) < 0.2
    eedi = (
        fastcf.read_responses(data.folder("eedi-csc311") / f"{part}_data.csv")
        for part in ("train", "test")
    )
    print_table([
        {"Log loss": "`five`"} | held_out(five[~is_held], five[is_held], fastcf.MultiIRT(5)),
        {"Log loss": "Eedi, by subject"} | held_out(*eedi, fastcf.MultiIRT(skills=eedi_subjects())),
    ])  # fmt: skip
