"""Bring pixels of any depth and any channels to 8-bit RGB."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cbmlib.errors import InputError
from cbmlib.settings.base import boxes

MAX_PIXELS = 80_000_000
DEPTHS = (8, 10, 12, 14, 16)  # scanners put any of these in a 16-bit file
_MOST_HIDDEN = 0.75  # the share of an image that may be transparent and still hold a picture
_NO_CONTRAST = 16  # grey levels
_STRAY_SHARE = 0.001  # of an image's pixels, at either end: a hot pixel or a marker sets no scale


class GreyRange(NamedTuple):
    """The values that run from black to white: `width` of them, from `black` up."""

    black: float
    width: float

    @staticmethod
    def holding(low: float, high: float) -> GreyRange:
        """The range of the fewest usual bits that holds these values."""
        black = min(math.floor(low), 0)
        needed = math.ceil(math.log2(max(high - black, 0) + 1))
        return GreyRange(black, 2 ** next((bits for bits in DEPTHS if bits >= needed), needed))


class GreyWindow(GreyRange):
    """A range that was declared, and so takes the place of a DICOM file's own window."""

    @staticmethod
    def between(black: float, white: float) -> GreyWindow:
        if not (math.isfinite(white - black) and black < white):
            raise InputError(f"A grey window runs from low to high, not from {black} to {white}.")
        return GreyWindow(float(black), float(white - black))


def shared_range(extents: Iterable[tuple[float, float] | None]) -> GreyRange | None:
    """One grey range that holds all these extents; None if there is none."""
    ends = np.array([each for each in extents if each])
    return GreyRange.holding(ends.min(), ends.max()) if len(ends) else None


def check_size(height: int, width: int) -> None:
    """Refuse a huge image. Call it before the pixels are decoded."""
    if height * width > MAX_PIXELS:
        raise InputError(
            f"at {width:,} x {height:,} it is past the limit of {MAX_PIXELS:,} pixels. "
            "Crop it or scale it down."
        )


def check_frames(count: int) -> None:
    """Refuse a clip or a stack, since its first frame need not show the finding."""
    if count > 1:
        raise InputError(f"it has {count} frames. Export the one frame that shows the finding.")


class Levels(NamedTuple):
    """A decoded image. Bytes are ready to show, and other values still need a grey range."""

    values: np.ndarray  # (height, width) or (height, width, channels)
    inverted: bool = False  # the lowest value is white
    unwindowed: Levels | None = None  # of a deep DICOM file whose own window made these bytes

    @property
    def deep(self) -> bool:
        return self.values.dtype != np.uint8

    def extent(self) -> tuple[float, float]:
        """The lowest and the highest value, but for a few stray ones."""
        values = self.values[np.isfinite(self.values)]
        if not values.size:
            return 0, 0
        strays = min(math.ceil(_STRAY_SHARE * values.size), (values.size - 1) // 2)
        ends = [strays, values.size - 1 - strays]
        low, high = np.partition(values, ends)[ends].tolist()
        lit = values[values > 0]
        if lit.size and (values % 1 == 0).all() and _widened(lit.astype(np.int64)):
            high = 2**16 - 1
        return low, high

    def to_bytes(self, grey_range: GreyRange | None) -> np.ndarray:
        if self.unwindowed and isinstance(grey_range, GreyWindow):
            return self.unwindowed.to_bytes(grey_range)
        values = self.values
        if self.deep:
            black, width = grey_range or GreyRange.holding(*self.extent())
            values = np.clip((values - float(black)) * 256 / width, 0, 255).astype(np.uint8)
        return 255 - values if self.inverted else values


def _widened(levels: np.ndarray) -> bool:
    """Whether this is an 8-bit picture saved with 16 bits, which may be dark and still use all."""
    return not (levels % 257).any() or not (levels % 256).any()


def as_levels(values: np.ndarray, inverted: bool = False) -> Levels:
    """Floats from 0 to 1 become bytes. Whole numbers stay as they are."""
    if values.dtype.kind in "bf":
        if not np.isfinite(values).all():
            raise InputError("it holds NaN or infinite values. Replace them.")
        if values.min() >= 0 and values.max() <= 1 + 1e-6:
            return Levels(np.rint(values.astype(np.float32) * 255).astype(np.uint8), inverted)
        if (values % 1).any():
            raise InputError(
                f"its values run from {values.min():.3g} to {values.max():.3g}. "
                "Scale them to lie between 0 and 1."
            )
    return Levels(values, inverted)


def from_array(values: np.ndarray) -> Levels:
    """Grey or RGB, with or without alpha."""
    layers = values[..., None] if values.ndim == 2 else values
    has_channels = layers.ndim == 3 and layers.shape[2] <= 4
    if not (has_channels and layers.size and layers.dtype.kind in "buif"):
        raise InputError(
            f"it is an array of {values.dtype} with shape {values.shape}. Give numbers with shape "
            "(height, width) or (height, width, channels), with up to 4 channels."
        )
    check_size(*layers.shape[:2])
    if layers.shape[2] in (1, 3):
        return as_levels(layers)
    colour = as_levels(layers[..., :-1]).values
    alpha = as_levels(layers[..., -1:]).to_bytes(None)
    if alpha.min() < 255:
        _check_little_is_hidden(colour, alpha)
        # Black, as outside an ultrasound fan. Dropping alpha would show what was erased.
        colour = ((colour.astype(np.int32) * alpha + 127) // 255).astype(colour.dtype)
    return Levels(colour)


def _check_little_is_hidden(colour: np.ndarray, alpha: np.ndarray) -> None:
    """A microscope may store a fourth stain where the transparency belongs."""
    hidden = colour[alpha[..., 0] < 128]
    if len(hidden) <= _MOST_HIDDEN * alpha.size:
        return
    dark, bright = np.quantile(hidden, [0.1, 0.9], axis=0)  # a mask's soft edge is no picture
    if (bright - dark).max() > _NO_CONTRAST:
        raise InputError(
            "its transparency would hide most of its picture. If the fourth channel is a stain, "
            "export it without that. If it is a cut-out, export it on a black ground."
        )


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB bytes as a new (height, width, 3) array."""
    layers = np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3))
    rgb = np.empty(layers.shape, np.uint8)
    for channel in range(3):  # NumPy copies whole planes much faster than triples
        rgb[..., channel] = layers[..., channel]
    return rgb


def blanked(pixels: np.ndarray, blank: str) -> np.ndarray:
    """An image with the boxes of the setting `blank` painted black."""
    height, width = pixels.shape[:2]
    for x0, y0, x1, y1 in boxes(blank):
        pixels = pixels.copy()
        top = int(y0 * height)
        bottom = math.ceil(y1 * height)
        pixels[top:bottom, int(x0 * width) : math.ceil(x1 * width)] = 0
    return pixels
