"""Benchmarks. docs/benchmarks.md gives the commands and the method."""
