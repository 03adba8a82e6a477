"""Model files: a JSON header and plain arrays in one npz, with no pickle."""

from os import PathLike

from fastcf.models.base import Model
from fastcf.storage.archive import read_archive, refusing_damage, write_archive
from fastcf.storage.decoding import decode
from fastcf.storage.encoding import encode

__all__ = ["load", "save"]


def save(model: Model, path: str | PathLike[str]) -> None:
    """Write a fitted model to `path`, exactly as named. A failure leaves any old file whole."""
    contents, arrays = encode(model)
    decode(contents, arrays)  # never replace a good file with one that `load` would refuse
    write_archive(path, contents, arrays)


def load(path: str | PathLike[str]) -> Model:
    """Read a model that `save` wrote. It predicts exactly as it did, and can still `fold_in`.

    Nothing in the file is run as code, and everything in it is checked before use.

    Raises
    ------
    ValueError
        If the file is not a fastcf model, is truncated or damaged, or has a newer format.
    """
    contents, arrays = read_archive(path)
    with refusing_damage(path):
        return decode(contents, arrays)
