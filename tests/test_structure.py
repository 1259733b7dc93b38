"""The core stands alone, imports never loop, and every released name keeps working."""

import ast
import importlib
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import cbmlib
from cbmlib.methods import METHODS
from cbmlib.settings.methods import BUILT_IN

PACKAGE = Path(cbmlib.__file__).parent
MAP = Path(__file__).parents[1] / "book/reference/package.md"
RELEASED = (Path(__file__).parent / "fixtures/released_names.txt").read_text().split()
HELP = (Path(__file__).parent / "fixtures/released_help.txt").read_text().split("$ cbmlib ")[1:]
# A layer may import those before it.
CORE = ["errors", "settings", "data", "features", "storage", "hypergraph", "methods", "clinical"]
CORE += ["metrics", "bootstrap", "predictions", "location", "novelty", "provenance", "reading"]
CORE += ["explanation", "intervention", "architecture", "model", "trust", "training"]
WORKBENCH = [
    "tables",
    "datasets",
    "pages",
    "plots",
    "diagrams",
    "panel",
    "widgets",
    "suggestion",
    "study",
]
WORKBENCH += ["report", "experiments", "lesson", "cli"]
MODULES = {
    ".".join(["cbmlib", *path.relative_to(PACKAGE).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def imports(node):
    """The modules of cbmlib that some code imports, even late, but not in `_repr_html_`."""
    if isinstance(node, ast.FunctionDef) and node.name == "_repr_html_":
        return set()
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & MODULES.keys()
    if isinstance(node, ast.ImportFrom):
        names = [f"{node.module}.{alias.name}" for alias in node.names]
        return {name if name in MODULES else node.module for name in names} & MODULES.keys()
    return {name for child in ast.iter_child_nodes(node) for name in imports(child)}


GRAPH = {
    name: imports(ast.parse(path.read_text(encoding="utf-8"))) for name, path in MODULES.items()
}


def test_imports_point_one_way_and_never_loop():
    def layer(module):
        return (CORE + WORKBENCH).index(module.split(".")[1])

    assert [(a, b) for a, used in GRAPH.items() for b in used if layer(b) > layer(a)] == []
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_the_books_map_lists_the_layers_in_order():
    listed = re.findall(r"^\| `(\w+)(?:/|\.py)` ", MAP.read_text(encoding="utf-8"), re.MULTILINE)
    assert listed == CORE + WORKBENCH


def test_training_loads_nothing_of_the_workbench():
    code = "import sys, cbmlib; cbmlib.fit, cbmlib.load, cbmlib.trust; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    unwanted = {"ipywidgets", "IPython", "matplotlib", *(f"cbmlib.{name}" for name in WORKBENCH)}
    assert "cbmlib.training.loop" in done.stdout and not unwanted & set(done.stdout.split())


def test_the_settings_that_are_checked_without_torch_are_the_methods_own():
    assert {name: METHODS[name].Settings for name in BUILT_IN} == BUILT_IN
    assert {name for name, kind in METHODS.items() if kind.__module__ in MODULES} == set(BUILT_IN)


@pytest.mark.parametrize("released", HELP, ids=lambda text: text.split()[0])
def test_a_command_keeps_its_released_options(released, command):
    words, _, text = released.partition("\n")
    code, present = command(*words.split())

    def options(text):
        return set(re.findall(r"^  (--?[\w-]+|[a-z]+(?=  ))", text, re.MULTILINE))

    assert code == 0 and options(text) <= options(present) and len(options(text)) > 1


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_is_still_there(name):
    module, attributes = name.split(":")
    found = importlib.import_module(module)
    for attribute in attributes.split("."):
        assert hasattr(found, attribute)
        found = getattr(found, attribute)
