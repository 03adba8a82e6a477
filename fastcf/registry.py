"""The public names, as `__init__.pyi` lists them. Reading them imports nothing."""

import ast
from importlib.resources import files
from typing import TypeVar

T = TypeVar("T", bound=type)


def _read_stub() -> dict[str, list[str]]:
    # lazy_loader's own reader of stubs needs a real file, which a package in a zip does not have.
    exports: dict[str, list[str]] = {}
    for node in ast.parse(files("fastcf").joinpath("__init__.pyi").read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and (module := str(node.module).partition(".")[2]):
            exports.setdefault(module, []).extend(alias.name for alias in node.names)
    return exports


EXPORTS = _read_stub()  # by module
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
