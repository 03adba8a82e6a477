"""The public names. Reading them imports nothing."""

from typing import TypeVar

T = TypeVar("T", bound=type)

# By module. `__init__.pyi` repeats them for type checkers, and a test holds the two together.
EXPORTS = {
    "data.readers": ["read_marks", "read_responses", "read_skills"],
    "data.simulation": ["simulate"],
    "evaluation.comparison": ["compare"],
    "evaluation.metrics": ["evaluate"],
    "evaluation.splitters": ["ItemKFold", "TimeSplit", "UserKFold", "WithinUserKFold"],
    "impute": ["KNNImputer", "nan_euclidean_distances"],
    "scores.dif": ["dif"],
    "scores.leaderboard": ["leaderboard"],
    "scores.learning_curves": ["learning_curves"],
    "scores.linking": ["equate", "link"],
    "scores.options": ["option_counts", "suspect_items"],
    "scores.short_form": ["ShortForm"],
    "scores.simulated_tests": ["simulate_tests"],
    "models.als": ["ALS"],
    "models.autoencoder": ["Autoencoder"],
    "models.bagging": ["Bagging"],
    "models.base": ["UnseenIdsWarning", "load"],
    "models.choices": ["ChoiceModel"],
    "models.factor_model": ["FactorModel"],
    "models.gradient_irt": ["GradientIRT"],
    "models.irt": ["IRT", "MultiIRT", "OrdinalIRT"],
    "models.item_mean": ["ItemMean"],
    "models.knn": ["KNN"],
    "models.tracer": ["Tracer"],
    "report": ["write_report"],
}
MODELS = [
    name
    for module, names in EXPORTS.items()
    if module.startswith("models.") and not module.startswith("models.base")
    for name in names
]


def public(cls: T) -> T:
    """Have pickles name the class as `fastcf.Name`, so that they outlive a move of its file."""
    cls.__module__ = "fastcf"
    return cls
