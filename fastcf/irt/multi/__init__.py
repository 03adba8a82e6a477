"""The graded response model with several abilities."""
