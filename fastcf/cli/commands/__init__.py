"""One file for each job. Only a command's body imports what is slow, so that help is instant."""

from fastcf.cli.commands import compare, exams, fit, impute, leaderboard, predict, report, shorten

COMMANDS = [
    compare.compare,
    compare.demo,
    exams.dif,
    exams.items,
    exams.scores,
    fit.fit,
    impute.impute,
    leaderboard.leaderboard,
    predict.predict,
    predict.recommend,
    report.report,
    shorten.score,
    shorten.shorten,
]
