"""Tests of whether an item is harder for one group than its ability explains."""
