"""One file for each job. Only a command's body imports what is slow, so that help is instant."""

from fastcf.cli.commands import (
    check,
    compare,
    exams,
    fit,
    forms,
    impute,
    leaderboard,
    plot,
    predict,
    report,
    shorten,
)

COMMANDS = [
    check.check,
    compare.compare,
    compare.demo,
    exams.dif,
    exams.items,
    exams.population,
    exams.raters,
    exams.scores,
    fit.fit,
    forms.classify,
    forms.equate,
    forms.link,
    impute.impute,
    leaderboard.leaderboard,
    plot.plot,
    predict.predict,
    predict.recommend,
    report.report,
    shorten.score,
    shorten.shorten,
]
