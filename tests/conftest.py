import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from skipping import skip_unless_required

pytest_plugins = ["browser_fixtures", "cli_fixtures"]

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """Returns the folder of a published dataset. Tests never download one."""

    def folder(name):
        root = os.environ.get("CBMLIB_DATA")
        if not root or not (Path(root) / name).is_dir():
            skip_unless_required(f"the real data is absent: no folder {name!r} under CBMLIB_DATA")
        return Path(root) / name

    return folder


@pytest.fixture(scope="session")
def chromium():
    """The path of a Chromium to drive."""
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    return next(found, None) or skip_unless_required("no Chromium is on the PATH")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Never the user's own. `make test` names one that the chapters have just filled."""
    folder = os.environ.get("CBMLIB_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CBMLIB_CACHE", folder)
        yield
