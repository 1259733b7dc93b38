"""The benchmarks are too slow to run here, so a rename could break them unnoticed."""

import ast
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

SCRIPTS = sorted((Path(__file__).parent / "benchmarks").glob("*.py"))


def names_in(source):
    # By text, since a benchmark also names modules in commands and in patches.
    yield from re.findall(r"\bcbmlib(?:\.\w+)+", source)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cbmlib"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_a_benchmark_names_only_what_the_package_has(script):
    for name in names_in(script.read_text(encoding="utf-8")):
        assert resolve_name(name) is not None
