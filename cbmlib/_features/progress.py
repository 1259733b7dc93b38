"""Progress bars, which are for a person who is watching."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def is_watched() -> bool:
    """Whether messages go to a terminal or a notebook's cell, and not to a file or a pipe."""
    in_a_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return (in_a_notebook or sys.stderr.isatty()) and not os.environ.get("TQDM_DISABLE")


def progress_bar(steps: Iterable[Any] | None = None, wanted: bool = True, **options: Any) -> tqdm:
    return tqdm(steps, disable=not (wanted and is_watched()), **options)
