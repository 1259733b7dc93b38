"""The short path to `cbmlib.workbench.experiments`."""

from cbmlib.workbench.experiments import *  # noqa: F403
from cbmlib.workbench.experiments import __all__ as __all__
