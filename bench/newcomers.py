"""New users and new items, from their covariates: on real data, and against simulated truth.

`python -m bench.newcomers` prints the figures of docs/covariates.md.
"""

import sys
import time
import tracemalloc
import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone

import fastcf
from bench import data
from bench.combined import holds
from bench.exams import print_table
from bench.yearly import Rows, shares

MODELS = fastcf.IRT(), fastcf.FactorModel(random_state=0), fastcf.Tracer(random_state=0)
OF_LENGTH, OF_PRIVATE = 0.5, 0.4  # on an item's difficulty, and on a user's ability


class School(NamedTuple):
    log: pd.DataFrame
    users: pd.DataFrame  # class, and whether that is private
    items: pd.DataFrame  # template, and length
    ability: np.ndarray
    difficulty: np.ndarray


def school(seed: int, n_users: int = 600, n_items: int = 120, n_each: int = 25) -> School:
    """A Rasch log of classes of 15, and templates of 6 items."""
    rng, n_classes, n_templates = np.random.default_rng(seed), n_users // 15, n_items // 6
    group, template = np.arange(n_users) % n_classes, rng.permutation(n_items) % n_templates
    length = rng.normal(size=n_templates)[template] * 0.8 + rng.normal(size=n_items) * 0.6
    ability = rng.normal(0, 0.7, n_classes)[group] + OF_PRIVATE * (group % 2)
    ability += rng.normal(0, 0.7, n_users)
    difficulty = rng.normal(0, 0.8, n_templates)[template] + OF_LENGTH * length
    difficulty += rng.normal(0, 0.5, n_items)
    user = np.arange(n_users).repeat(n_each)
    item = np.concatenate([rng.choice(n_items, n_each, replace=False) for _ in range(n_users)])
    correct = rng.random(len(user)) < expit(ability[user] - difficulty[item])
    return School(
        pd.DataFrame({"user_id": user, "item_id": item, "correct": correct.astype(int)}),
        pd.DataFrame({"class": [f"c{n}" for n in group], "private": group % 2}).rename_axis(
            "user_id"
        ),
        pd.DataFrame({"template": [f"t{n}" for n in template], "length": length}).rename_axis(
            "item_id"
        ),
        ability,
        difficulty,
    )


def noise(ids: Any, role: str, n_columns: int = 50) -> pd.DataFrame:
    """Numbers and a label that mean nothing, and a label for each id."""
    rng, ids = np.random.default_rng(0), pd.Index(pd.unique(ids), name=f"{role}_id")
    table = pd.DataFrame(rng.normal(size=(len(ids), n_columns)), ids).add_prefix("x")
    return table.assign(
        label=rng.integers(len(ids) // 5, size=len(ids)).astype(str), name=ids.astype(str)
    )


def loss(model: Any, train: pd.DataFrame, test: pd.DataFrame, **tables: Any) -> float:
    return fastcf.evaluate(clone(model).set_params(**tables).fit(train), test)["log_loss"]


def _row(name: str, train: pd.DataFrame, test: pd.DataFrame, **tables: Any) -> dict[str, str]:
    losses = {
        f"`{type(each).__name__}`": f"{loss(each, train, test, **tables):.4f}" for each in MODELS
    }
    return {"Known": name} | losses


def new_words() -> Rows:
    folder = data.folder("wordbank")
    words = pd.read_csv(folder / "items.csv", index_col=0)[["category"]]
    words = words.join(pd.read_csv(folder / "vectors.csv.gz", index_col=0))
    log = fastcf.read_responses(folder / "responses.csv.gz").sample(frac=1, random_state=0)
    is_new, turn = log["item_id"].isin(words.index[::5]), log.groupby("item_id").cumcount()
    for n in 0, 5, 20:
        train, test = log[~is_new | (turn < n)], log[is_new & (turn >= n)]
        yield _row(f"{n} answers" if n else "Nothing", train, test)
        if not n:
            yield _row("Noise", train, test, item_covariates=noise(words.index, "item"))
        yield _row(
            f"{n} answers, category and vectors" if n else "Category and vectors",
            train,
            test,
            item_covariates=words,
        )


def new_pupils() -> Rows:
    folder = data.folder("timss-austria")
    pupils = pd.read_csv(folder / "users.csv", index_col=0)
    log = fastcf.read_responses(folder / "responses.csv", partial="wrong")
    is_new = log["user_id"].isin(pupils.index[4::5])
    for name, table in {
        "Nothing": None,
        "Noise": noise(pupils.index, "user"),
        "School": pupils[["school"]],
    }.items():
        yield _row(name, log[~is_new], log[is_new], covariates=table)


def new_questions() -> Rows:
    log, skills, losses = data.eedi("train"), data.skills("eedi-csc311"), defaultdict(list)
    for fifth in range(5):
        train, test = log[log["item_id"] % 5 != fifth], log[log["item_id"] % 5 == fifth]
        # Without skills, it predicts an unknown item by the student's own smoothed rate.
        losses["The student's own mean"].append(loss(MODELS[1], train, test))
        losses["`FactorModel(skills=...)`"].append(loss(MODELS[1], train, test, skills=skills))
    yield {name: f"{np.mean(each):.4f}" for name, each in losses.items()}


def coverage(n_times: int = 200) -> Rows:
    for n_users, n_items in (150, 36), (900, 180):
        hits = defaultdict(list)
        for seed in range(n_times):
            log, users, items, ability, difficulty = school(seed, n_users, n_items)
            is_new = log["item_id"] % 6 == 0
            model = fastcf.IRT("rasch", covariates=users, item_covariates=items).fit(log[~is_new])
            origin = (difficulty - model.items_["difficulty"].sort_index())[1::6].mean()
            new = model.items_.loc[items.index[::6]]
            hits["A new item's difficulty"] += holds(new, "difficulty", difficulty[::6] - origin)
            of_items, of_users = model.item_coefficients_, model.coefficients_
            hits["An item feature"] += holds(of_items.loc[["length"]], "coefficient", OF_LENGTH)
            hits["A feature of classes"] += holds(
                of_users.loc[["private"]], "coefficient", OF_PRIVATE
            )
            session = model.session(exclude=items.index[items.index % 6 > 0].tolist())
            rng, own = np.random.default_rng(seed), ability[seed % n_users]
            while not session.done:
                item = session.next_item()
                session.update(item, int(rng.random() < expit(own - difficulty[item])))
            hits["Ability, from new items alone"].append(
                abs(session.ability - own + origin) < 1.96 * session.ability_se
            )
        yield {"Users x items": f"{n_users} x {n_items}"} | shares(hits)


def cost() -> Rows:
    log, users, _, _ = fastcf.simulate(20_000, 2000, 1_000_000, random_state=0)
    ability, rng = users["ability"], np.random.default_rng(0)

    def measure(model: Any) -> np.ndarray:
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            model.fit(log)
            seconds.append(time.perf_counter() - started)
        tracemalloc.start()
        model.fit(log)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([min(seconds), peak])

    plain = [measure(clone(each)) for each in MODELS]
    for n_columns, n_levels in (40, 500), (400, 5000):
        numbers = rng.normal(size=(len(ability), n_columns)) + 0.05 * ability.to_numpy()[:, None]
        ranks = (ability + rng.normal(0, 1.5, len(ability))).rank() * n_levels // len(ability)
        table = pd.DataFrame(numbers, ability.index).assign(label=ranks.astype(int).astype(str))
        row = {"Columns, levels": f"{n_columns}, {n_levels:,}"}
        for model, base in zip(MODELS, plain, strict=True):
            ratios = measure(clone(model).set_params(covariates=table)) / base
            row[f"`{type(model).__name__}`"] = "{:.1f}, {:.1f}".format(*ratios)
        yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for table in new_words, new_pupils, new_questions, coverage, cost:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(table())
