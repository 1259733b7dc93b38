"""The short path to `cbmlib.workbench.report`."""

from cbmlib.workbench.report import *  # noqa: F403
from cbmlib.workbench.report import __all__ as __all__
