"""`MultiIRT` by plain maximum likelihood, from a table to loadings that can be read."""

from typing import Any

import numpy as np
import pandas as pd

import fastcf
from bench import data
from bench.abilities import battery
from bench.races import Race, race
from bench.races.irt import R

SAT12_GROUPS = "23233212111313121133113133132312"  # as in the example of mirt's bfactor


def against_r(marks: pd.DataFrame, fit: str, **settings: Any) -> Race:
    r = R(
        "mirt",
        marks.pivot(index="user_id", columns="item_id", values="score")[marks["item_id"].unique()],
    )

    def ours(threads: int) -> Any:
        model = fastcf.MultiIRT(priors=False, n_jobs=threads, **settings).fit(marks)
        return model, model.loadings_, model.correlations_

    def check(result: Any, theirs: np.ndarray) -> str:
        gain = result[0].log_likelihood_ - theirs[1]
        assert gain > -1
        return f"log-likelihood {gain:+.1f}"

    def warm_up() -> None:
        r.timed("extract.mirt(mirt(x[1:200, 1:5], 1, verbose = FALSE), 'logLik')")

    return Race(ours, lambda: r.timed(f"extract.mirt({fit}, 'logLik')"), check, warm_up)


@race("abilities", "SAT12, general and three groups", "R's mirt", 20, slow=True)
def passages() -> Race:
    marks = fastcf.read_marks(data.folder("irt-reference") / "SAT12.csv")
    skills = pd.DataFrame({"item_id": marks["item_id"].unique(), "skill": [*SAT12_GROUPS]})
    fit = f"bfactor(x, c({', '.join(SAT12_GROUPS)}), verbose = FALSE)"
    return against_r(marks, fit, skills=skills, general=True)


@race("abilities", "`bfi`, two exploratory factors", "R's mirt", 100, slow=True)
def two_factors() -> Race:
    marks = fastcf.read_marks(data.folder("bfi") / "responses.csv")
    return against_r(marks, "mirt(x, 2, verbose = FALSE)", n_dimensions=2)


@race("abilities", "1M answers, 2,000 items, 10 skills", "our `IRT`", 1 / 30)
def sparse_log() -> Race:
    truth = battery(0, 20_000, 10, 200, 0.025)

    def check(correlations: pd.DataFrame, _: Any) -> str:
        missed = np.abs(correlations.to_numpy()[np.tril_indices(10, -1)] - truth.correlation).max()
        assert missed < 0.05
        return f"correlations within {missed:.2f} of the truth"

    return Race(
        lambda threads: (
            fastcf.MultiIRT(skills=truth.skills, n_jobs=threads).fit(truth.answers).correlations_
        ),
        lambda: fastcf.IRT().fit(truth.answers).parameters_,
        check,
    )
