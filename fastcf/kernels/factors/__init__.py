"""Bilinear models of users and items."""
