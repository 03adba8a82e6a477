"""Surveys and raters, from a table to the figures that a report would print."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import fastcf
from bench import data, programmes
from bench.races import Race, race
from bench.races.irt import R

# The same steps as ours, but with 10 plausible values to our 40. Abilities are standardised.
JACKKNIFE = (
    "m <- TAM::tam.mml.2pl(x[1:174], Y = cbind(1 * (x$sex == 'male')), pweights = x$weight, "
    "verbose = FALSE); pv <- TAM::tam.pv(m, nplausible = 10, verbose = FALSE)$pv[-1]; "
    "mu <- mean(sapply(pv, weighted.mean, x$weight)); "
    "s <- sqrt(mean(sapply((pv - mu)^2, weighted.mean, x$weight))); "
    "w <- sapply(unique(x$zone), \\(k) x$weight * ifelse(x$zone == k, 2 * x$half, 1)); "
    "d <- svrepdesign(data = x[c('sex', 'weight')], weights = ~weight, repweights = w, "
    "type = 'other', scale = 1, rscales = 1, mse = TRUE); "
    "both <- mitools::MIcombine(lapply((pv - mu) / s, \\(v) svyby(~v, ~sex, update(d, v = v), "
    "svymean))); c(coef(both), sqrt(diag(vcov(both))))"
)
# The same for three domains and a regression, with 40 values.
SUBSCALES = (
    "Q <- diag(3)[c({domains}), ]; boy <- 1 * (x$sex == 'male'); "
    "m <- TAM::tam.mml.2pl(x[1:174], Q = Q, Y = cbind(boy), pweights = x$weight, "
    "control = list(snodes = 1000, maxiter = 60), verbose = FALSE); "
    "pv <- TAM::tam.pv(m, nplausible = 40, verbose = FALSE)$pv[-1]; "
    "w <- sapply(unique(x$zone), \\(k) x$weight * ifelse(x$zone == k, 2 * x$half, 1)); "
    "d <- svrepdesign(data = x[c('sex', 'weight')], weights = ~weight, repweights = w, "
    "type = 'other', scale = 1, rscales = 1, mse = TRUE); "
    "c(sapply(1:3, \\(k) {{ v <- pv[seq(k, 120, 3)]; "
    "v <- v - mean(sapply(v, weighted.mean, x$weight)); "
    "v <- v / sqrt(mean(sapply(v^2, weighted.mean, x$weight))); "
    "a <- mitools::MIcombine(lapply(v, \\(v) svyby(~v, ~sex, update(d, v = v), svymean))); "
    "b <- mitools::MIcombine(lapply(v, \\(v) svyglm(v ~ sex, update(d, v = v)))); "
    "c(coef(a), coef(b)[2], sqrt(c(diag(vcov(a)), vcov(b)[2, 2]))) }}))"
)
FACETS = (
    "f <- TAM::tam.mml.mfr(x[-(1:2)], facets = x['rater'], pid = x$user_id, verbose = FALSE, "
    "formulaA = ~ item + item:step + rater)$xsi.facets; f$xsi[f$facet == 'rater']"
)


@race("irt", "TIMSS Austria's means by sex, with a jackknife", "R's TAM and survey", slow=True)
def jackknife() -> Race:
    folder = data.folder("timss-austria")
    wide, users = (
        pd.read_csv(folder / f"{name}.csv", index_col=0) for name in ("responses", "users")
    )
    marks, r = fastcf.read_marks(wide), R("survey", wide.join(users))

    def ours(threads: int) -> pd.DataFrame:
        model = fastcf.OrdinalIRT(weights=users["weight"], n_jobs=threads).fit(marks)
        return model.population_summary(users["sex"], replicates=users)

    def check(table: pd.DataFrame, theirs: np.ndarray) -> str:
        gap = (np.abs(table["mean"] - theirs[1:3]) / theirs[3:]).max()
        ratio = np.abs(table["mean_se"] / theirs[3:] - 1).max()
        assert gap < 0.2 and ratio < 0.1
        return f"means within {gap:.2f} errors, and errors within {ratio:.0%}"

    return Race(ours, lambda: r.timed(f"set.seed(0); {JACKKNIFE}"), check)


@race(
    "abilities",
    "TIMSS Austria's three domains by sex, and a regression",
    "R's TAM and survey",
    slow=True,
)
def subscales() -> Race:
    folder = data.folder("timss-austria")
    wide, users = (
        pd.read_csv(folder / f"{name}.csv", index_col=0) for name in ("responses", "users")
    )
    skills, marks = fastcf.read_skills(folder / "skills.csv"), fastcf.read_marks(wide)
    domains = pd.factorize(skills.set_index("item_id")["skill"][wide.columns], sort=True)[0] + 1
    r, script = R("survey", wide.join(users)), SUBSCALES.format(domains=",".join(map(str, domains)))

    warm_up = "TAM::tam.mml.2pl(x[1:174], control = list(maxiter = 2), verbose = FALSE)$iter"

    def ours(threads: int) -> np.ndarray:
        model = fastcf.MultiIRT(skills=skills, weights=users["weight"], n_jobs=threads).fit(marks)
        means = model.population_summary(users["sex"], replicates=users)[["mean", "mean_se"]]
        gaps = model.regression(users[["sex"]], replicates=users)[1::2]
        return np.hstack([means.to_numpy().reshape(3, 2, 2), gaps.to_numpy()[:, None]])

    def check(table: np.ndarray, theirs: np.ndarray) -> str:
        values, errors = theirs[1:].reshape(3, 2, 3).swapaxes(0, 1)
        table, by_sex = table.copy(), users.groupby("sex")["weight"].sum()
        table[:, :2, 0] -= np.average(table[:, :2, 0], 1, by_sex, keepdims=True)  # as TAM's are
        gap = (np.abs(table[..., 0] - values) / errors).max()
        # TAM's plausible values take the population as known, which leaves out some of the error.
        excess = table[..., 1] / errors - 1
        assert gap < 0.2 and excess.min() > -0.1
        larger = f"{excess.min():.0%} to {excess.max():.0%}"
        return f"estimates within {gap:.2f} errors, and errors {larger} larger"

    return Race(ours, lambda: r.timed(f"set.seed(0); {script}"), check, lambda: r.run(warm_up))


@race("irt", "`raters_`, 10,000 ratings by 100 raters", "R's TAM", False, slow=True)
@race("irt", "`raters_` of `essays`, 615 ratings", "R's TAM", True)
def facets(is_real: bool) -> Race:
    if is_real:
        marks = fastcf.read_marks(data.folder("essays") / "ratings.csv")
    else:
        marks = programmes.rated(5000, 100, 5, 2).marks
    wide = marks.pivot(index=["user_id", "rater"], columns="item_id", values="score")
    r = R("TAM", wide.add_prefix("item_").reset_index())

    def check(table: pd.DataFrame, theirs: np.ndarray) -> str:
        correlation = np.corrcoef(table["severity"], theirs[1:])[0, 1]
        assert correlation > 0.95
        return f"severities correlate {correlation:.3f}"

    def ours(threads: int) -> pd.DataFrame:
        return fastcf.OrdinalIRT("pcm", n_jobs=threads).fit(marks).raters_

    small = (
        FACETS.replace("f <- ", "y <- x[1:200, ]; f <- ")
        .replace("x[-", "y[-")
        .replace("x['", "y['")
        .replace("x$u", "y$u")
    )
    return Race(ours, lambda: r.timed(FACETS), check, lambda: r.timed(small))


@race("irt", "36,000 essays and 11,000 raters, over a plain fit", "as many marks, unrated")
def peer_marking() -> Race:
    marks = programmes.rated(36_000, 11_000, 1, 3).marks
    plain = marks.assign(item_id=np.arange(len(marks)) % 3).drop(columns="rater")

    def check(ours: fastcf.OrdinalIRT, theirs: fastcf.OrdinalIRT) -> None:
        assert ours.converged_
        assert_allclose(ours.users_["ability"].corr(theirs.users_["ability"]), 1, atol=0.06)

    return Race(
        lambda n: fastcf.OrdinalIRT(n_jobs=n).fit(marks),
        lambda: fastcf.OrdinalIRT().fit(plain),
        check,
    )
