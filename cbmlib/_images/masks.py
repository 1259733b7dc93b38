"""Which pixels of a mask's file are the lesion."""

import re
from pathlib import Path

import numpy as np
from PIL import ImageColor
from scipy import ndimage

from cbmlib._images.decoding import ImageSource, decode, opacity
from cbmlib.errors import InputError

_WORDS = ("bright", "dark", "any")
_NEARLY_ALL = 0.9  # of an image, or of its edge
_MOST_LABELS = 16  # a mask with more greys has been blurred or compressed
_SPECK = 0.1  # an object below this share of the largest one is a slip of the brush


def check_foreground(foreground: str) -> None:
    if not (foreground in _WORDS or re.fullmatch(r"\d+|#[0-9a-f]{6}", foreground)):
        raise InputError(
            f"A mask's foreground is bright, dark, any (all that is not black), a grey level such "
            f'as 2, or a colour such as "#ff0000", and not {foreground!r}.'
        )


def lesion_in(values: np.ndarray, foreground: str | None) -> np.ndarray:
    """Mark the lesion (height, width) in a mask's values (height, width, channels)."""
    levels = values.max(axis=2)
    if foreground in (None, "bright"):
        return levels > levels.max() / 2  # for 0 and 1, for 0 and 255, and with JPEG's blur
    if foreground == "dark":
        return levels < (float(levels.min()) + float(levels.max())) / 2
    if foreground == "any":
        return levels > 0
    wanted = int(foreground) if foreground.isdigit() else ImageColor.getrgb(foreground)
    return (values == wanted).all(axis=2)


def read_mask(mask: ImageSource, foreground: str | None, height: int, width: int) -> np.ndarray:
    """The lesion (height, width). A mask that cannot be meant as it would be read is refused."""
    name = mask if isinstance(mask, str | Path) else "of this image"
    values = mask_values(mask)
    if values.shape[:2] != (height, width):
        raise InputError(
            f"The mask {name} is {values.shape[1]} by {values.shape[0]} px, and its image is "
            f"{width} by {height}. Export the two at the same size."
        )
    if (values == values[0, 0]).all():
        raise InputError(f"The mask {name} is all one colour, so it marks nothing. Leave it out.")
    inside = lesion_in(values, foreground)
    if not inside.any():
        raise InputError(
            f"No pixel of the mask {name} is the foreground {foreground}. It has {_listed(values)}."
        )
    edge = np.concatenate([inside[0], inside[-1], inside[:, 0], inside[:, -1]])
    if foreground is None and max(inside.mean(), edge.mean()) > _NEARLY_ALL:
        raise InputError(
            f"The mask {name} covers nearly all of the image or of its edge ({inside.mean():.0%} "
            f"of the pixels), and may be inverted. It has {_listed(values)}. In a codebook, write "
            'foreground = "dark", or "bright" if it is right as it is.'
        )
    return inside


def mask_values(mask: ImageSource) -> np.ndarray:
    """The values (height, width, channels) that draw a mask: its colours, or else its opacity."""
    values = np.atleast_3d(decode(mask).values)
    return values if values.any() or (alpha := opacity(mask)) is None else alpha


def loses_objects(mask: ImageSource, inside: np.ndarray) -> bool:
    """Whether a mask shows dimmer objects beside the bright ones that were taken."""
    levels = mask_values(mask).max(axis=2)
    is_labels = len(np.unique(levels)) <= _MOST_LABELS
    drawn = levels > (levels.min() if is_labels else levels.max() / 8)
    # A blurred outline is thin, or else it is the fringe of what was kept.
    others = drawn & ~(inside if is_labels else ndimage.binary_propagation(inside, mask=drawn))
    return bool(ndimage.binary_erosion(others).any())


def has_several_objects(inside: np.ndarray) -> bool:
    sizes = np.bincount(ndimage.label(inside, np.ones((3, 3)))[0].ravel())[1:]
    return (sizes >= _SPECK * sizes.max()).sum() > 1


def _listed(values: np.ndarray) -> str:
    """The commonest greys or colours."""
    colours, counts = np.unique(values.reshape(-1, values.shape[2]), axis=0, return_counts=True)
    return ", ".join(
        str(colour[0]) if np.ptp(colour) == 0 else "#" + bytes(colour.astype(np.uint8)).hex()
        for colour in colours[np.argsort(-counts)[:4]]
    )
