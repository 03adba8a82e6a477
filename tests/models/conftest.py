import numpy as np
import pytest
from sklearn.base import clone

import fastcf
from fastcf import (
    ALS,
    IRT,
    KNN,
    Autoencoder,
    Bagging,
    ChoiceModel,
    FactorModel,
    GradientIRT,
    ItemMean,
    OrdinalIRT,
    ShortForm,
    read_responses,
    simulate,
)
from fastcf.data.responses import Responses
from fastcf.models.base import Model

# Settings worth holding to the contract. Any other model joins with its defaults, but for
# ChoiceModel, which needs options and has the same promises in test_choices.py.
MODELS = {
    "item-mean": ItemMean(),
    "knn-user": KNN(),
    "knn-item": KNN(by="item"),
    "gradient-irt": GradientIRT(guess=0.1, random_state=0),
    "rasch": IRT("rasch"),
    "2pl": IRT(),
    "3pl": IRT("3pl"),
    "autoencoder": Autoencoder(n_epochs=5, random_state=0),
    "autoencoder-report": Autoencoder(protocol="report", learning_rate=0.1, random_state=0),
    "als": ALS(random_state=0),
    "factor-model": FactorModel(random_state=0),
    "short-form": ShortForm(8),
    "bagging-one": Bagging(KNN(), random_state=0),
    "bagging-list": Bagging([KNN(by="item"), GradientIRT(), IRT("rasch")], 2, random_state=0),
}
PUBLIC = [getattr(fastcf, name) for name in fastcf.__all__ if name[0].isupper()]
for cls in PUBLIC:
    if issubclass(cls, Model) and cls not in [*map(type, MODELS.values()), ChoiceModel]:
        seed = {"random_state": 0} if "random_state" in cls().get_params() else {}
        MODELS[cls.__name__] = cls(**seed)
PREDICTORS = {name: model for name, model in MODELS.items() if not isinstance(model, ShortForm)}


def pytest_collection_modifyitems(items):
    """Leave out the runs of a test on the models that its `not_for` marks name."""

    def applies(item):
        name = item.callspec.params.get("template") if hasattr(item, "callspec") else None
        marks = item.iter_markers("not_for") if name in list(MODELS) else []
        return not any(isinstance(MODELS[name], mark.kwargs["models"]) for mark in marks)

    items[:] = filter(applies, items)


def not_for(*models, because):
    return pytest.mark.not_for(models=models, because=because)


of_pairs = not_for(ShortForm, because="it scores users, and predicts no pair")
of_classifiers = not_for(ShortForm, OrdinalIRT, because="they are not of right and wrong answers")
of_unknown_items = not_for(ShortForm, OrdinalIRT, because="an unknown item's marks are unknown")


def chances(model, X):
    """What a model says of each row: P(correct), or a short form's full score for its user."""
    if not isinstance(model, ShortForm):
        return model.predict_proba(X)[:, 1]
    responses = Responses.of_answers(X, np.arange(len(X)) % 2)
    scores = model.full_scores(responses.to_frame())["score"]
    return scores.to_numpy()[responses.user]


@pytest.fixture(scope="session", params=MODELS)
def template(request):
    return MODELS[request.param]


@pytest.fixture
def model(template):
    """Each model in turn, unfitted."""
    return clone(template)


@pytest.fixture(scope="session")
def fitted(template, train):
    """Each model in turn, fitted to `train`. Tests share it, and must not change it."""
    return clone(template).fit(train)


@pytest.fixture(scope="session")
def log():
    return simulate(150, 40, 3600, unevenness=0.4, random_state=0).responses


@pytest.fixture(scope="session")
def train(log):
    return log[600:]


@pytest.fixture(scope="session")
def held_out(log):
    return log[:600]


@pytest.fixture(scope="session")
def eedi(data_dir):
    """The training, validation and test files."""
    names = "train", "valid", "test"
    return [read_responses(data_dir / "eedi-csc311" / f"{name}_data.csv") for name in names]
