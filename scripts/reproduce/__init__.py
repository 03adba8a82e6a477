"""The studies that reproduce_report.py runs, one for each model in the paper."""
