"""Predict right and wrong answers, and measure users and items, from sparse logs."""

import lazy_loader

from fastcf.registry import EXPORTS

__version__ = "0.2.0"

# Names are imported on first use, so that the command line starts without Numba or scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"], EXPORTS)
