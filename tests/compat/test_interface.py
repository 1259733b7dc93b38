"""The names that the reference page lists are there."""

import importlib
import pydoc
import re

import pytest
from folders import BOOK

import cbmlib

PAGE = (BOOK / "reference/api.md").read_text(encoding="utf-8")
LISTED = re.findall(r"auto\w+:: ([\w.]+)(?:\(\))?\n(?: +:members: (.*))?", PAGE)


def test_every_listed_name_has_its_members_and_a_docstring():
    assert len(LISTED) > 25
    for name, members in LISTED:
        found = pydoc.locate(name)
        assert found is not None and found.__doc__, name
        assert set(re.findall(r"\w+", members)) <= set(dir(found)), name


@pytest.mark.parametrize(
    "home", ["notebook.plots", "notebook.widgets", "workbench.report", "workbench.experiments"]
)
def test_a_short_path_gives_the_same_objects(home):
    name = home.partition(".")[2]
    short, long = (importlib.import_module(f"cbmlib.{path}") for path in (name, home))
    assert f"`cbmlib.{name}`" in PAGE and getattr(cbmlib, name) is short
    assert all(getattr(short, each) is getattr(long, each) for each in long.__all__)
