"""Distances between rows with gaps, and the votes of the nearest."""
