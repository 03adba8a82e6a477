import pytest
from sklearn.base import clone

import fastcf
from fastcf import (
    ALS,
    IRT,
    KNN,
    Autoencoder,
    Bagging,
    FactorModel,
    GradientIRT,
    ItemMean,
    read_responses,
    registry,
    simulate,
)
from fastcf.models.base import UnorderedRightWrong

# Settings worth holding to the contract. Any other model of its kind joins with its defaults.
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
    "bagging-one": Bagging(KNN(), random_state=0),
    "bagging-list": Bagging([KNN(by="item"), GradientIRT(), IRT("rasch")], 2, random_state=0),
}
for name in registry.MODELS:
    cls = getattr(fastcf, name)
    if issubclass(cls, UnorderedRightWrong) and cls not in map(type, MODELS.values()):
        MODELS[name] = cls(**{"random_state": 0} if "random_state" in cls().get_params() else {})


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
