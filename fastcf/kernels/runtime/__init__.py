"""Compilation, threads, vectors and special functions."""
