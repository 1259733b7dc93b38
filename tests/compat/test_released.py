"""A program or a script that was written for an earlier release keeps working."""

import importlib
import re

import pytest
from folders import FIXTURES

from cbmlib._aliases import MOVED

RELEASED = (FIXTURES / "released_names.txt").read_text().split()
HELP = (FIXTURES / "released_help.txt").read_text().split("$ cbmlib ")[1:]


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_path_gives_the_very_module_that_moved(old, new):
    if "cluster_plugins" in old:
        pytest.importorskip("distributed")
    assert importlib.import_module(f"cbmlib.{old}") is importlib.import_module(f"cbmlib.{new}")


def test_a_path_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("cbmlib.study.nothing")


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
