"""Differential item functioning: items that treat equally able groups differently."""

from fastcf.measurement.dif.review import dif

__all__ = ["dif"]
