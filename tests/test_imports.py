"""Imports point one way: between the packages, between their subfolders, and between modules."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from .conftest import ROOT

# A part imports only from itself and those before it. "*" stands for a package's modules that are not named.
ORDERS = {
    "thconv_cli": """errors records arguments formats tables plan nnet3 backends walk layer network
        lyra features folder report commands *""",
    "thconv_cli.formats": "* tables",
    "thconv_cli.network": "limits ivectors ops graph compiled offline live job training export *",
    "thconv_cli.commands": "common *",
}


def read_sources():
    """{module: text}. A package's module is `package.__init__`."""
    paths = sorted([*ROOT.glob("thconv_cli/**/*.py"), *ROOT.glob("thconv_cli/**/*.pyi")])
    return {".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text("utf-8") for path in paths}


def imports_of(module, sources):
    """Our modules that it imports, wherever that stands: at the top, in a function or under TYPE_CHECKING."""
    names = []
    for node in ast.walk(ast.parse(sources[module])):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{origin}.{alias.name}" for alias in node.names if alias.name != "__version__"]
    found = set()
    for name in names:
        holder = name.rpartition(".")[0]
        candidates = [name, f"{name}.__init__", holder, f"{holder}.__init__"]
        found.update([known for known in candidates if known in sources][:1])
    return found - {module}


def against_the_order(imports):
    def rank(module, package):
        order = ORDERS[package].split()
        part = module.removeprefix(f"{package}.").partition(".")[0]
        return order.index(part if part in order else "*")

    return {
        (module, other)
        for module, others in imports.items()
        for other in others
        for package in ORDERS
        if module.startswith(f"{package}.") and other.startswith(f"{package}.")
        if rank(other, package) > rank(module, package)
    }


def circle(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def sources():
    return read_sources()


@pytest.fixture(scope="module")
def imports(sources):
    return {module: imports_of(module, sources) for module in sources}


def planted(sources, imports, module, line):
    """The imports, had a function of `module` held that line."""
    module = f"thconv_cli.{module}"
    return imports | {module: imports_of(module, sources | {module: f"def planted():\n    {line}"})}


def test_every_part_of_the_package_has_its_place_in_the_order(sources):
    parts = {module.split(".")[1] for module in sources}
    assert parts - {*ORDERS["thconv_cli"].split()} == {"__init__", "__main__"}


def test_a_part_imports_only_from_those_before_it(imports):
    assert against_the_order(imports) == set()


def test_no_modules_import_each_other_in_a_circle(imports):
    assert circle(imports) is None


@pytest.mark.parametrize(
    "module, line, other",
    [
        ("plan.model", "from ..report import text", "report.text"),
        ("formats.tokens", "from .tables import read_table", "formats.tables.__init__"),
        ("network.graph.nodes", "from ..offline.run import Run", "network.offline.run"),
        ("network.ops.base", "import thconv_cli.network.network", "network.network"),
        ("commands.common.logs", "from .. import main", "commands.main"),
    ],
)
def test_an_import_against_the_order_is_found(sources, imports, module, line, other):
    found = against_the_order(planted(sources, imports, module, line))
    assert found == {(f"thconv_cli.{module}", f"thconv_cli.{other}")}


def test_a_circle_inside_one_folder_is_found(sources, imports):
    changed = planted(sources, imports, "formats.source", "from .tokens import Reader")
    assert against_the_order(changed) == set()
    assert {"thconv_cli.formats.source", "thconv_cli.formats.tokens"} <= set(circle(changed))
