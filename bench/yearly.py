"""How links, surveys' errors and raters' corrections fare, on simulated truth and on real data.

`python -m bench.yearly` prints the figures of docs/equating.md, docs/surveys.md and docs/raters.md.
"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import fastcf
from bench import data, programmes
from bench.exams import covered, print_table

Rows = Iterator[dict[str, Any]]
CUTS = [22, 36, 50]
ESSAYS = {"essay_luck": 0.7, "by_item": True}


def shares(hits: dict[str, list[Any]]) -> dict[str, str]:
    return {name: f"{100 * np.mean(each):.1f}%" for name, each in hits.items()}


def equating(n_times: int = 100) -> Rows:
    drifts = {
        "No drift": lambda _: np.zeros(13),
        "One anchor drifts by 0.5": lambda _: 0.5 * (np.arange(13) == 2),
        "Three drift by 0.5": lambda _: 0.5 * (np.arange(13) < 3),
        "All drift a little (sd 0.1)": lambda seed: np.random.default_rng(seed).normal(0, 0.1, 13),
    }
    for name, drift in drifts.items():
        hits, errors = defaultdict(list), []
        for seed in range(n_times):
            years = programmes.two_years(seed, drift=drift(seed))
            new, old = (
                fastcf.OrdinalIRT(items["model"]).fit(marks)
                for marks, items in zip(years[:2], years[2:], strict=True)
            )
            rows, link = fastcf.equate(new, old).loc[CUTS], fastcf.link(new, old)
            truth = [years.true_score(cut) for cut in CUTS]
            errors += [*(rows["equated"] - truth)]
            hits["Cuts covered"] += [*covered(rows, truth, "equated")]
            hits["Constants covered"] += [
                abs(link.intercept - programmes.NEW_COHORT[0]) < 1.96 * link.intercept_se,
                abs(link.slope - programmes.NEW_COHORT[1]) < 1.96 * link.slope_se,
            ]
            flags, is_planted = link.anchors["flag"].to_numpy(), drift(seed) == 0.5
            hits["Another anchor named"].append(flags[~is_planted].any())
            if is_planted.any():
                hits["Drifted ones named"] += [*flags[is_planted]]
        sizes = {"Bias": f"{np.mean(errors):+.2f}", "Mean error": f"{np.mean(np.abs(errors)):.2f}"}
        yield {"Forms": name} | sizes | shares(hits)


def real_equating(n_times: int = 100) -> Rows:
    """Two samples of an exam's users each keep a form of its items. All users give the truth."""
    marks = fastcf.read_marks(data.folder("ecpe") / "responses.csv")
    sheet = marks.pivot(index="user_id", columns="item_id", values="score")
    hits = defaultdict(lambda: defaultdict(list))
    for seed in range(n_times):
        rng = np.random.default_rng(seed)
        items = rng.permutation(sheet.columns)
        forms = [sheet[items[:19]], sheet[items[9:]]]
        whole = [fastcf.OrdinalIRT().fit(fastcf.read_marks(form)) for form in forms]
        samples = [
            form.sample(1000, replace=True, random_state=rng, ignore_index=True) for form in forms
        ]
        fits = [fastcf.OrdinalIRT().fit(fastcf.read_marks(sample)) for sample in samples]
        is_right = samples[0][items[10]] == 1
        samples[0].loc[~is_right & (rng.random(1000) < 0.5), items[10]] = 1  # it has leaked
        leaked = fastcf.OrdinalIRT().fit(fastcf.read_marks(samples[0]))
        for method, own in ((each, hits[each]) for each in ("true", "observed")):
            truth = fastcf.equate(*whole, method)["equated"].loc[9:17]
            own["Covered"] += [*covered(fastcf.equate(*fits, method), truth, "equated")]
            own["A sound anchor named"].append(fastcf.link(*fits).anchors["flag"].any())
            own["A leaked one named"].append(
                fastcf.link(leaked, fits[1]).anchors["flag"][items[10]]
            )
    for method, own in hits.items():
        yield {"Method": method} | shares(own)


def surveys(n_times: int = 200) -> Rows:
    designs = {
        "Weights": (0.0, [], False),
        "Weights and schools, with `clusters=`": (0.2, ["school"], False),
        "The same, with a jackknife too": (0.2, ["school"], True),
        "The jackknife without `clusters=`": (0.2, [], True),
    }
    truth = programmes.true_population(1.5)
    for name, (between, clusters, has_replicates) in designs.items():
        hits, bias = defaultdict(list), []
        for seed in range(n_times):
            marks, users, items = programmes.survey(seed, between=between)
            given = {"weights": users["weight"], "clusters": users[clusters] if clusters else None}
            model = fastcf.OrdinalIRT(fixed_items=items, **given).fit(marks)
            replicates = users[["zone", "half"]] if has_replicates else None
            table = model.population_summary(users["side"], [1.5], replicates)
            bias.append((table - truth)["above_1.5"].mean())
            for column in truth:
                hits[f"`{column}`"] += [*covered(table, truth[column], column)]
        yield {"Sample": name, "Bias of the share": f"{100 * np.mean(bias):+.2f}"} | shares(hits)


def weighted_fits(n_times: int = 200) -> Rows:
    for n_schools, size in (100, 20), (12, 100):
        hits = defaultdict(list)
        for seed in range(n_times):
            marks, users, items = programmes.survey(seed, n_schools, size)
            given = {
                "weights": users["weight"],
                "clusters": users["school"],
                "groups": users["side"],
            }
            model = fastcf.OrdinalIRT(items["model"].replace("3pl", "2pl"), **given).fit(marks)
            hits["Discrimination"] += [
                *covered(model.items_, items["discrimination"], "discrimination")
            ]
            hits["Threshold"] += [*covered(model.items_, items["threshold_1"], "threshold_1")]
            hits["Group's mean"] += [*covered(model.groups_, [0, programmes.SIDE_GAP], "mean")]
        yield {"Sample": f"{n_schools} schools of {size}"} | shares(hits)


def placebo_schools(n_times: int = 200) -> Rows:
    folder = data.folder("timss-austria")
    marks, users = (
        fastcf.read_marks(folder / "responses.csv"),
        pd.read_csv(folder / "users.csv", index_col=0),
    )
    for name, given in {
        "Weights only": {"weights": users["weight"]},
        "`clusters=`": {"clusters": users["school"]},
        "Both": {"weights": users["weight"], "clusters": users["school"]},
    }.items():
        hits, plain = defaultdict(list), fastcf.OrdinalIRT(**given).fit(marks)
        for seed in range(n_times):
            schools = np.random.default_rng(seed).permutation(users["school"].unique())
            half = users["school"].isin(schools[::2])
            groups = fastcf.OrdinalIRT(groups=half, **given).fit(marks).groups_
            hits["`groups_`"] += [*~covered(groups, 0, "mean")]
            hits["`population_summary`"] += [*~covered(plain.population_summary(half), 0, "gap")]
        yield {"Given": name} | shares(hits)


def raters(n_times: int = 30) -> Rows:
    designs = {  # users, raters, items and the raters of each, then what else they share
        "5 criteria, 2 of 16 raters": (400, 16, 5, 2, {}),
        "The same, with a halo": (400, 16, 5, 2, {"halo": 0.6}),
        "3 essays with their own luck, 2 raters each": (600, 20, 3, 2, ESSAYS),
        "1 mark, 3 of 1,100 raters": (3600, 1100, 1, 3, {}),
        "4 criteria, 1 of 30 raters": (600, 30, 4, 1, {}),
        "A class of 30, 2 of 4 raters": (30, 4, 4, 2, {}),
    }
    for name, (*sizes, options) in designs.items():
        hits, figures = defaultdict(list), defaultdict(list)
        for seed in range(n_times):
            marks, ability, severity = programmes.rated(*sizes, **options, seed=seed)
            model = fastcf.OrdinalIRT().fit(marks)
            ignoring = fastcf.OrdinalIRT().fit(marks.drop(columns="rater"))
            own_scale = (ability - ability.mean()) / ability.std()
            hits["Ability"] += [*covered(model.users_, own_scale, "ability")]
            hits["Ignoring raters"] += [*covered(ignoring.users_, own_scale, "ability")]
            truth = severity[model.raters_.index.str[1:].astype(int)] / ability.std()
            hits["Severity"] += [*covered(model.raters_, truth, "severity")]
            figures["`reliability_`"].append(model.reliability_)
            figures["True reliability"].append(
                np.corrcoef(model.users_["ability"], ability)[0, 1] ** 2
            )
        yield {"Design": name} | shares(hits) | {k: f"{np.mean(v):.2f}" for k, v in figures.items()}


def held_out_raters(n_times: int = 50) -> Rows:
    """Essays that nearly every rater marked are scored from two raters, and from two others."""
    marks = fastcf.read_marks(data.folder("essays") / "ratings.csv")
    is_common = marks.groupby("user_id")["rater"].transform("nunique") > 10
    for name, columns in {"With raters": [], "Ignoring them": ["rater"]}.items():
        gaps, errors = [], []
        for user, own in marks[is_common].groupby("user_id"):
            model = fastcf.OrdinalIRT().fit(marks[marks["user_id"] != user].drop(columns=columns))
            rng, raters = np.random.default_rng(user), own["rater"].unique()
            pairs = np.concatenate(
                [rng.permutation(raters)[:4].reshape(2, 2) for _ in range(n_times)]
            )
            new = pd.concat(
                own[own["rater"].isin(pair)].assign(user_id=-1 - k) for k, pair in enumerate(pairs)
            )
            scores = (
                model.fold_in(new.drop(columns=columns))
                .abilities("wle")
                .loc[-1 - np.arange(len(pairs))]
            )
            gaps += [*np.diff(scores["ability"])[::2]]
            errors += [*np.hypot(scores["ability_se"][::2].to_numpy(), scores["ability_se"][1::2])]
        yield {
            "Scored": name,
            "Root mean square gap": f"{np.sqrt(np.mean(np.square(gaps))):.2f}",
        } | shares({"Within 1.96 errors": np.abs(gaps) < 1.96 * np.array(errors)})


TABLES = equating, real_equating, surveys, weighted_fits, placebo_schools, raters, held_out_raters

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for table in TABLES:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(table())
