"""The images that a caller means, whichever way they were given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.decoding import ImageSource
from cbmlib._images.folders import find_images
from cbmlib.data.dataset import Dataset, name_images
from cbmlib.errors import InputError

Images = Dataset | ImageSource | Sequence[ImageSource]


def list_images(images: Images) -> tuple[Sequence[ImageSource], Sequence[str]]:
    """The images one by one, and their names."""
    if isinstance(images, Dataset):
        sources, names = images.images, images.ids
    else:
        stack = isinstance(images, np.ndarray) and images.ndim == 4
        given: Any = [images] if isinstance(images, ImageSource) and not stack else images
        sources = [
            found
            for item in given
            for found in (find_images([item]) if isinstance(item, str | Path) else [item])
        ]
        names = name_images(sources)
    if not len(sources):
        raise InputError("There are no images to look at. Give at least one.")
    return sources, names
