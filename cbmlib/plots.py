"""The short path to `cbmlib.notebook.plots`."""

from cbmlib.notebook.plots import *  # noqa: F403
from cbmlib.notebook.plots import __all__ as __all__
