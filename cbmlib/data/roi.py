"""A region of interest (ROI): where the lesion is, in pixels of the image as it is displayed."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.decoding import IMAGE_SUFFIXES, ImageSource, decode
from cbmlib.errors import InputError

_FORMS = "Give a click `x y`, a box `x0 y0 x1 y1`, or a mask's file."
_MOST_OVERHANG = 0.1  # of the image's side: a box is often dragged a little past the edge


@dataclass(frozen=True, eq=False)
class ROI:
    """A click, a box or a mask. x runs to the right and y downwards, from the top left corner.

    Attributes:
        coordinates: (x, y) for a click, (x0, y0, x1, y1) for a box, and none for a mask.
        mask: A file or an array of the image's size, bright on the lesion and dark elsewhere.
    """

    coordinates: tuple[float, ...] = ()
    mask: ImageSource | None = None

    @property
    def is_click(self) -> bool:
        return len(self.coordinates) == 2

    def __str__(self) -> str:
        if self.mask is None:
            return " ".join(f"{value:g}" for value in self.coordinates)
        return str(self.mask) if isinstance(self.mask, str | Path) else "a mask"

    def pixels(self, height: int, width: int) -> np.ndarray:
        """Draw the ROI as a mask (height, width) over an image. A click is one pixel."""
        if self.mask is not None:
            return _read_mask(self.mask, height, width)
        left, top, right, bottom = self.coordinates * 2 if self.is_click else self.coordinates
        overhang = max(-left / width, -top / height, right / width - 1, bottom / height - 1)
        middle_inside = 0 <= left + right <= 2 * width and 0 <= top + bottom <= 2 * height
        if overhang > _MOST_OVERHANG or not middle_inside:
            raise InputError(
                f"The ROI {self} lies outside its image, which is {width} px wide and {height} px "
                "high. Give x before y, in pixels from the top left corner."
            )
        left, top = np.clip(int(left), 0, width - 1), np.clip(int(top), 0, height - 1)
        inside = np.zeros((height, width), dtype=bool)
        inside[top : max(math.ceil(bottom), top + 1), left : max(math.ceil(right), left + 1)] = True
        return inside


def as_roi(value: Any) -> ROI:
    """Make an ROI from two or four numbers, the same as text, a mask's path, or a mask's array."""
    if isinstance(value, ROI):
        return value
    if isinstance(value, str) and not value.strip().lower().endswith(IMAGE_SUFFIXES):
        parts = re.findall(r"[^\s,;()\[\]]+", value)
    elif isinstance(value, ImageSource) and getattr(value, "ndim", 2) > 1:
        return ROI(mask=value)
    else:
        parts = value
    try:
        numbers = tuple(float(part) for part in parts)
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) not in (2, 4) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{value!r} is no ROI. {_FORMS}")
    if len(numbers) == 4 and (numbers[2] <= numbers[0] or numbers[3] <= numbers[1]):
        raise InputError(
            f"The box {value!r} ends before it begins. Give its top left corner and then its "
            "bottom right corner, `x0 y0 x1 y1`, and not a width and a height."
        )
    return ROI(numbers)


def _read_mask(mask: ImageSource, height: int, width: int) -> np.ndarray:
    name = mask if isinstance(mask, str | Path) else "of this image"
    values = np.atleast_3d(decode(mask).values).max(axis=2)
    if values.shape != (height, width):
        raise InputError(
            f"The mask {name} is {values.shape[1]} by {values.shape[0]} px, and its image is "
            f"{width} by {height}. Export the two at the same size."
        )
    if values.max() == values.min():
        raise InputError(f"The mask {name} is all one colour, so it marks nothing. Leave it out.")
    return values > values.max() / 2  # for masks of 0 and 1, of 0 and 255, and with JPEG's blur
