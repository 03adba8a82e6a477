"""The estimators, one a file, on the base class in `base`."""
