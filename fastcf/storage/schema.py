"""Which classes a file may name, and what each declares as its fitted state."""

import inspect
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import fastcf
from fastcf.models.base import Model

MODELS = "ALS", "Autoencoder", "Bagging", "FactorModel", "GradientIRT", "IRT", "ItemMean", "KNN"


class Field(NamedTuple):
    kind: Any
    axes: tuple[str | int, ...]  # names or fixed lengths; only arrays and `Rows` have any


def model_class(name: str) -> type[Model]:
    if name not in MODELS:
        raise ValueError(f"{name!r} is not one of fastcf's models")
    return getattr(fastcf, name)


def fields(cls: type[Model]) -> dict[str, Field]:
    """The annotated attributes of a model's class and of its bases."""
    found = {}
    for base in reversed(cls.__mro__):
        if issubclass(base, Model):
            for name, hint in inspect.get_annotations(base, eval_str=True).items():
                kind, *axes = get_args(hint) if get_origin(hint) is Annotated else [hint]
                found[name] = Field(kind, tuple(axes))
    return found


def scalar_type(kind: Any) -> Any:
    """The `np.float64` of `NDArray[np.float64]`, however deep this NumPy nests it."""
    return scalar_type(get_args(kind)[-1]) if get_args(kind) else kind
