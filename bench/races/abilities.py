"""`MultiIRT` by plain maximum likelihood, from a table to loadings that can be read."""

from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fastcf
from bench import data
from bench.abilities import battery
from bench.races import Race, race
from bench.races.irt import R

WARM_UP = "extract.mirt(mirt(x[1:200, 1:5], 1, verbose = FALSE), 'logLik')"
SAT12_GROUPS = "23233212111313121133113133132312"  # as in the example of mirt's bfactor


def sat12() -> tuple[pd.DataFrame, pd.DataFrame]:
    marks = fastcf.read_marks(data.folder("irt-reference") / "SAT12.csv")
    return marks, pd.DataFrame({"item_id": marks["item_id"].unique(), "skill": [*SAT12_GROUPS]})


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

    return Race(
        ours, lambda: r.timed(f"extract.mirt({fit}, 'logLik')"), check, lambda: r.timed(WARM_UP)
    )


@race("abilities", "SAT12, general and three groups", "R's mirt", slow=True)
def passages() -> Race:
    marks, skills = sat12()
    fit = f"bfactor(x, c({', '.join(SAT12_GROUPS)}), verbose = FALSE)"
    return against_r(marks, fit, skills=skills, general=True)


@race("abilities", "SAT12, against the fastest peer", "Python's mirt", slow=True)
def passages_in_python() -> Race:
    peer = pytest.importorskip("mirt")
    marks, skills = sat12()
    wide = marks.pivot(index="user_id", columns="item_id", values="score")[skills["item_id"]]

    def ours(threads: int) -> Any:
        model = fastcf.MultiIRT(skills=skills, general=True, priors=False, n_jobs=threads)
        return model.fit(marks), model.loadings_

    def check(result: Any, theirs: Any) -> str:
        gain = result[0].log_likelihood_ - theirs.log_likelihood
        assert gain > -1
        return f"log-likelihood {gain:+.1f}"

    return Race(
        ours, lambda: peer.bfactor(wide.to_numpy(int), skills["skill"].to_numpy(int) - 1), check
    )


@race("abilities", "`bfi`, two exploratory factors", "R's mirt", slow=True)
def two_factors() -> Race:
    marks = fastcf.read_marks(data.folder("bfi") / "responses.csv")
    return against_r(marks, "mirt(x, 2, verbose = FALSE)", n_dimensions=2)


@race("abilities", "`bfi`, five correlated scales", "R's mirt by MH-RM", slow=True)
def five_scales() -> Race:
    """R's likelihood is itself a noisy estimate here, so the correlations are compared."""
    marks = fastcf.read_marks(data.folder("bfi") / "responses.csv")
    skills = fastcf.read_skills(data.folder("bfi") / "skills.csv")
    r = R("mirt", marks.pivot(index="user_id", columns="item_id", values="score"))
    scales = "A = 1-5\\n C = 6-10\\n E = 11-15\\n N = 16-20\\n O = 21-25\\n COV = A*C*E*N*O"
    fit = f"mirt(x, mirt.model('{scales}'), method = 'MHRM', calcLL = FALSE, verbose = FALSE)"

    def ours(threads: int) -> pd.DataFrame:
        return fastcf.MultiIRT(skills=skills, priors=False, n_jobs=threads).fit(marks).correlations_

    def check(correlations: pd.DataFrame, theirs: np.ndarray) -> str:
        gap = np.abs(correlations.abs().to_numpy().ravel() - np.abs(theirs[1:])).max()
        assert gap < 0.03
        return f"correlations within {gap:.3f}"

    return Race(
        ours, lambda: r.timed(f"coef({fit}, simplify = TRUE)$cov"), check, lambda: r.timed(WARM_UP)
    )


@race("abilities", "20,000 x 80, general and 16 passages", "our `IRT`")
def many_passages() -> Race:
    rng, passage = np.random.default_rng(0), np.arange(80) // 5
    slopes, on_passage = rng.uniform(0.8, 1.8, 80), rng.uniform(0.4, 1, 80)
    log_odds = slopes * rng.normal(size=(20_000, 1)) + rng.normal(size=80)
    log_odds += on_passage * rng.normal(size=(20_000, 16))[:, passage]
    wide = pd.DataFrame((rng.random(log_odds.shape) < expit(log_odds)) * 1)
    log = wide.rename_axis(index="user_id", columns="item_id").stack().reset_index(name="correct")

    def ours(threads: int) -> pd.DataFrame:
        model = fastcf.MultiIRT(skills=dict(enumerate(passage)), general=True, n_jobs=threads)
        return model.fit(log).loadings_

    def check(loadings: pd.DataFrame, _: Any) -> str:
        missed = np.sqrt(np.mean((loadings["general"] - slopes) ** 2))
        assert missed < 0.05
        return f"general slopes' error {missed:.3f}"

    return Race(ours, lambda: fastcf.IRT().fit(log).parameters_, check)


@race("abilities", "1M answers, 2,000 items, 10 skills", "our `IRT`")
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
