"""Imports point one way, and only the kernels know of Numba."""

import ast
import re
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import fastcf
from fastcf.registry import EXPORTS

PACKAGE = Path(fastcf.__file__).parent
LAYERS = [
    {"arrays", "atomic", "checks", "extras", "losses", "numerics", "progress", "registry"},
    {"data", "kernels"},
    {"storage", "tracking"},
    {"covariates"},
    {"irt"},
    {"models", "impute"},
    {"evaluation", "scores"},
    {"plots"},
    {"report"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
HOME = {name: module for module, names in EXPORTS.items() for name in names}


def imports():
    """Each import, as the part of the package that makes it and the dotted name that it takes."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((parts[1], alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((parts[1], [*module.split("."), alias.name]) for alias in node.names)


def test_imports_point_down():
    edges = {
        (part, HOME.get(name[1], name[1]).split(".")[0])
        for part, name in imports()
        if name[0] == "fastcf" and name[1:] not in ([], ["__version__"])
    }
    edges = {(source, target) for source, target in edges if source != target}
    assert not [edge for edge in edges if "reference" in edge]
    assert not {(a, b) for a, b in edges if HEIGHT.get(a, 0) < HEIGHT.get(b, 0)}
    assert not edges & {("data", "kernels"), ("kernels", "data")}


def test_irt_is_layered_too():
    """Its subjects, such as linking, stand above these three."""
    core = ["model", "fit", "inference"]
    for height, part in enumerate(core):
        source = "".join(path.read_text() for path in (PACKAGE / "irt" / part).rglob("*.py"))
        assert set(re.findall(r"from fastcf\.irt\.(\w+)", source)) <= {*core[: height + 1]}, part


def test_only_kernels_import_numba():
    assert {part for part, name in imports() if name[0] in ("numba", "llvmlite")} == {"kernels"}


def test_the_stub_has_the_public_names():
    nodes = ast.parse((PACKAGE / "__init__.pyi").read_bytes()).body
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    listed = {alias.name: node.module for node in imports for alias in node.names}
    assert listed == {"plots": "fastcf"} | {name: f"fastcf.{home}" for name, home in HOME.items()}


def test_a_name_stands_for_one_class():
    paths = [path for path in PACKAGE.rglob("*.py") if path.name != "first_release.py"]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    names = Counter(node.name.strip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]
