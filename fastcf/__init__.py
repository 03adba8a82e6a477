"""Predict right and wrong answers, and measure users and items, from sparse logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that the command line starts without Numba or scikit-learn.
_MODULES = {
    "ALS": "models.als",
    "Autoencoder": "models.autoencoder",
    "Bagging": "models.bagging",
    "FactorModel": "models.factor_model",
    "GradientIRT": "models.gradient_irt",
    "IRT": "models.irt",
    "ItemMean": "models.item_mean",
    "KNN": "models.knn",
    "KNNImputer": "impute",
    "UnseenIdsWarning": "models.base",
    "UserKFold": "evaluation.splitters",
    "WithinUserKFold": "evaluation.splitters",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.metrics",
    "load": "storage",
    "nan_euclidean_distances": "impute",
    "read_responses": "data.readers",
    "read_skills": "data.readers",
    "simulate": "data.simulation",
    "write_report": "report",
}
__all__ = [*_MODULES, "plots"]

if TYPE_CHECKING:
    from fastcf import plots as plots
    from fastcf.data.readers import read_responses as read_responses
    from fastcf.data.readers import read_skills as read_skills
    from fastcf.data.simulation import simulate as simulate
    from fastcf.evaluation.comparison import compare as compare
    from fastcf.evaluation.metrics import evaluate as evaluate
    from fastcf.evaluation.splitters import UserKFold as UserKFold
    from fastcf.evaluation.splitters import WithinUserKFold as WithinUserKFold
    from fastcf.impute import KNNImputer as KNNImputer
    from fastcf.impute import nan_euclidean_distances as nan_euclidean_distances
    from fastcf.models.als import ALS as ALS
    from fastcf.models.autoencoder import Autoencoder as Autoencoder
    from fastcf.models.bagging import Bagging as Bagging
    from fastcf.models.base import UnseenIdsWarning as UnseenIdsWarning
    from fastcf.models.factor_model import FactorModel as FactorModel
    from fastcf.models.gradient_irt import GradientIRT as GradientIRT
    from fastcf.models.irt import IRT as IRT
    from fastcf.models.item_mean import ItemMean as ItemMean
    from fastcf.models.knn import KNN as KNN
    from fastcf.report import write_report as write_report
    from fastcf.storage import load as load


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("fastcf.plots")
    if name not in _MODULES:
        raise AttributeError(f"module 'fastcf' has no attribute {name!r}")
    return getattr(import_module(f"fastcf.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
