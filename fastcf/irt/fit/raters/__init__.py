"""Marks given by raters, each of whom makes every item harder by their own severity.

This is Linacre's (1989) many-facet model, with severities drawn from a normal distribution.
"""
