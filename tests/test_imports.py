"""Imports between the packages point one way."""

import ast
from importlib.util import resolve_name

import pytest

from .conftest import ROOT

ORDER = [
    "errors",
    "arguments",
    "formats",
    "plan",
    "nnet3",
    "backends",
    "layer",
    "network",
    "lyra",
    "report",
    "commands",
]


def packages_imported_by(path):
    """Wherever the import stands: at the top, in a function or under TYPE_CHECKING."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("thconv_cli.")}


@pytest.mark.parametrize(
    "package", [path.parent.name for path in sorted(ROOT.glob("thconv_cli/*/__init__.py"))]
)
def test_a_package_imports_only_from_those_before_it(package):
    allowed = {"__version__", *ORDER[: ORDER.index(package) + 1]}
    imports = {path: packages_imported_by(path) for path in (ROOT / "thconv_cli" / package).rglob("*.py")}
    assert any("errors" in found for found in imports.values())
    assert {path: found - allowed for path, found in imports.items() if found - allowed} == {}
