"""Scores, ranks and gaps, with intervals from a paired bootstrap of each task's items."""

from fastcf.scores.leaderboard.board import leaderboard

__all__ = ["leaderboard"]
