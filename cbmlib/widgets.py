"""The short path to `cbmlib.notebook.widgets`."""

from cbmlib.notebook.widgets import *  # noqa: F403
from cbmlib.notebook.widgets import __all__ as __all__
