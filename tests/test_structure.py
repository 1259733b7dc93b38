"""Imports point one way, and the core can be read line by line."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from folders import BOOK

import cbmlib
from cbmlib.methods import METHODS
from cbmlib.settings.methods import BUILT_IN

PACKAGE = Path(cbmlib.__file__).parent
MAP = (BOOK / "reference/package.md").read_text(encoding="utf-8")
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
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


def test_imports_never_loop():
    """A name that only a type annotation needs may come from anywhere in its own folder."""
    graph = {}
    for name, path in MODULES.items():
        code = re.sub(r"(?m)^if TYPE_CHECKING:\n(    .*\n)+", "", path.read_text("utf-8"))
        graph[name] = imports(ast.parse(code))
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    ("prefix", "layers"),
    [
        (
            "cbmlib.",
            "errors _memo settings _images data _features _guards metrics methods _storage "
            "datasets reading explanation intervention adaptation model training trust notebook "
            "workbench plots widgets report experiments",
        ),
        (
            "cbmlib.workbench.",
            "jobs pages tables pas study runs expert report experiments doctor cli",
        ),
    ],
    ids=["package", "workbench"],
)
def test_no_folder_imports_one_above_it(prefix, layers):
    height = {
        name: layers.split().index(name.removeprefix(prefix).split(".")[0])
        for name in MODULES
        if name.startswith(prefix)
    }
    upwards = [(a, b) for a in height for b in GRAPH[a] if height.get(b, 0) > height[a]]
    assert upwards == []


def modules_with(pattern):
    return {name for name, path in MODULES.items() if re.search(pattern, path.read_text("utf-8"))}


def test_only_the_methods_ask_whether_a_method_is_the_recipe():
    asking = modules_with(r"import .*\bRecipe\b|[=!]= \"recipe\"")
    asking -= {"cbmlib._storage.migrations"}  # which knows what each format's recipe did
    assert {name.split(".")[1] for name in asking} == {"methods"}


def test_only_the_migrations_know_the_earlier_formats():
    assert modules_with(r"(?i)formats?[ _][123]\b|(first|earlier) (edition|release\b)") == {
        "cbmlib._storage.migrations"
    }


def test_a_line_assigns_one_thing():
    joined = {
        name
        for name, path in MODULES.items()
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Tuple)
        and isinstance(node.value, ast.Tuple)
    }
    assert {name.rpartition(".")[2] for name in joined} <= {
        "mixture",
        "prior_variances",
        "regression",
    }


@pytest.mark.slow
def test_training_loads_neither_of_them():
    code = "import sys, cbmlib; cbmlib.fit, cbmlib.load, cbmlib.trust; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    unwanted = {"ipywidgets", "IPython", "matplotlib", "cbmlib.notebook", "cbmlib.workbench"}
    assert "cbmlib.training.loop" in done.stdout and not unwanted & set(done.stdout.split())


def test_the_books_map_names_every_part_and_a_short_way_to_hypercbm():
    parts = {path.name for path in PACKAGE.iterdir() if not path.name.startswith(("__", "py."))}
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", MAP, re.MULTILINE))
    assert set(re.findall(r"`([\w.]+)/?`", first_cells)) == parts
    steps = "".join(re.findall(r"^\d+\. .*", MAP, re.MULTILINE))
    files = [PACKAGE / name for name in re.findall(r"`([\w/]+\.py)`", steps)]
    assert len(files) > 10 and all(file.is_file() for file in files)


def test_only_a_model_sets_its_own_private_fields():
    assert modules_with(r"\bmodel\._\w+(, [\w.]+)* =") == set()


def test_the_settings_that_are_checked_without_torch_are_the_methods_own():
    assert {name: METHODS[name].Settings for name in BUILT_IN} == BUILT_IN
    assert {name for name, kind in METHODS.items() if kind.__module__ in MODULES} == set(BUILT_IN)
