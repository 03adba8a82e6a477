"""One file for each job. Only a command's body imports what is slow, so that help is instant."""

from fastcf.cli.commands import compare, fit, impute, predict, report

COMMANDS = [
    compare.compare,
    compare.demo,
    fit.fit,
    impute.impute,
    predict.predict,
    predict.recommend,
    report.report,
]
