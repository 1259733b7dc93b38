"""Tests that need real data, a browser or a download."""

import os

import pytest


def skip_unless_required(reason):
    """Skip visibly, or fail where the run promised to supply data and a browser."""
    if os.environ.get("CBMLIB_REQUIRE_ALL"):
        pytest.fail(f"CBMLIB_REQUIRE_ALL is set, and {reason}")
    pytest.skip(reason)
