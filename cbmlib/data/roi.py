"""A region of interest (ROI): where the lesion is, in pixels of the image as it is displayed."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.decoding import IMAGE_SUFFIXES, ImageSource
from cbmlib._images.masks import check_foreground, read_mask
from cbmlib.errors import InputError

_FORMS = "Give a click `x y`, a box `x0 y0 x1 y1`, or a mask's file."
ONE_ROI = "An image has at most one ROI. Keep that of the lesion which its labels describe."
OTHER_FORMS = "A table's codebook can declare another form of box, and other units."
# The expert's pages name each number, since a spreadsheet may read "200 152" as one.
FROM_A_PAGE = re.compile(r"x=(\d+) y=(\d+)|x0=(\d+) y0=(\d+) x1=(\d+) y1=(\d+)", re.IGNORECASE)
_MOST_OVERHANG = 0.1  # of the image's side: a box is often dragged a little past the edge


@dataclass(frozen=True, eq=False)
class ROI:
    """A click, a box or a mask. x runs to the right and y downwards, from the top left corner.

    Attributes:
        coordinates: (x, y) for a click, (x0, y0, x1, y1) for a box, and none for a mask.
        mask: A file or an array of the image's size, bright on the lesion and dark elsewhere.
        foreground: What else marks the lesion in a mask: "dark", "any" (all that is not black), a
            grey level such as "2", or a colour such as "#ff0000".
        is_simulated: Whether a program drew this click from an outline. A report says so.
    """

    coordinates: tuple[float, ...] = ()
    mask: ImageSource | None = None
    foreground: str | None = None
    is_simulated: bool = False

    def __post_init__(self) -> None:
        if self.foreground is not None:
            check_foreground(self.foreground)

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
            return read_mask(self.mask, self.foreground, height, width)
        if max(self.coordinates) <= 1 and any(value % 1 for value in self.coordinates):
            raise InputError(
                f"The ROI {self} looks like shares of the image's sides, and not like pixels. "
                f"{OTHER_FORMS}"
            )
        left, top, right, bottom = self.coordinates * 2 if self.is_click else self.coordinates
        overhang = max(-left / width, -top / height, right / width - 1, bottom / height - 1)
        middle_inside = 0 <= left + right <= 2 * width and 0 <= top + bottom <= 2 * height
        if overhang > _MOST_OVERHANG or not middle_inside:
            raise InputError(
                f"The ROI {self} lies outside its image, which is {width} px wide and {height} px "
                f"high. Give x before y, in pixels from the top left corner. {OTHER_FORMS}"
            )
        left = np.clip(int(left), 0, width - 1)
        top = np.clip(int(top), 0, height - 1)
        inside = np.zeros((height, width), dtype=bool)
        inside[top : max(math.ceil(bottom), top + 1), left : max(math.ceil(right), left + 1)] = True
        return inside


def as_roi(value: Any) -> ROI:
    """Make an ROI from two or four numbers, the same as text, a mask's path, or a mask's array."""
    if isinstance(value, ROI):
        return value
    is_text = isinstance(value, str) and not value.strip().lower().endswith(IMAGE_SUFFIXES)
    if not is_text and isinstance(value, ImageSource) and getattr(value, "ndim", 2) > 1:
        return ROI(mask=value)
    numbers = numbers_in(value)
    if len(numbers) not in (2, 4):
        raise InputError(f"{value!r} is no ROI. {_FORMS} {ONE_ROI if numbers[4:] else ''}".strip())
    if len(numbers) == 4 and (numbers[2] <= numbers[0] or numbers[3] <= numbers[1]):
        raise InputError(
            f"The box {value!r} ends before it begins. Give its top left corner and then its "
            f"bottom right corner, `x0 y0 x1 y1`, and not a width and a height. {OTHER_FORMS}"
        )
    return ROI(numbers)


def foregrounds(rois: Sequence[ROI | None] | None) -> list[str]:
    """Those that are declared. With the masks' files, they say what was learned from."""
    return [roi.foreground for roi in rois or [] if roi and roi.foreground]


def numbers_in(value: Any) -> tuple[float, ...]:
    """The numbers of a list or of a text. If it holds anything else, there are none."""
    if isinstance(value, str):
        named = FROM_A_PAGE.fullmatch(value.strip())
        value = filter(None, named.groups()) if named else re.findall(r"[^\s,;()\[\]]+", value)
    try:
        numbers = tuple(float(part) for part in value)
    except (TypeError, ValueError):
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()
