"""Metrics, splitters and comparisons."""
