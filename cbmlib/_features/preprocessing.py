"""From an image of any size to the square that a backbone sees, and from that square back."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from cbmlib._images.decoding import ImageSource, decode, naming_faults
from cbmlib._images.folders import unreadable
from cbmlib._images.per_image import read_per_image
from cbmlib._images.pixels import GreyRange, GreyWindow, blanked, to_rgb
from cbmlib.errors import InputError

CHUNK = 16  # images that are decoded, and pass a backbone, at a time; more overflow a CPU's cache
_READERS = 4  # threads, since Pillow decodes outside Python's lock
_TOO_DARK = 16  # an image that fills this many times less than the grey range is nearly black


@dataclass(frozen=True)
class Preprocessing:
    """How images are prepared. It is saved with the weights.

    Attributes:
        size: The side of the square, in pixels.
        resize: "stretch" shows the whole image; "crop" shows its central square.
        mean: Subtracted from each channel, on a scale of 0 to 1.
        std: Divides each channel.
        zoom: Above 1, only the middle of that is shown.
        grey_range: That of the training set, if it has images of more than 8 bits.
        grey_rule: "shared" scales such images by that range, and "per_image" each by its own.
        blank: The boxes that are painted black, as in the setting of that name.
    """

    size: int
    resize: str
    mean: Sequence[float]
    std: Sequence[float]
    zoom: float = 1.0
    grey_range: GreyRange | None = None
    grey_rule: str = "shared"
    blank: str = ""

    def read(self, source: ImageSource) -> np.ndarray:
        """One image as (height, width, 3) bytes: in the greys of training, and with any `blank`."""
        if self.grey_rule == "per_image":
            return read_per_image(source)
        levels = decode(source)
        if levels.deep and not isinstance(self.grey_range, GreyWindow):
            with naming_faults(source):
                self._check_depth(GreyRange.holding(*levels.extent()).width)
        return blanked(to_rgb(levels.to_bytes(self.grey_range)), self.blank)

    def _check_depth(self, own: float) -> None:
        """On another scale than the training images', it would be too dark or too bright."""
        trained = self.grey_range.width if self.grey_range else 2**8
        fits = own <= trained <= _TOO_DARK * own if self.grey_range else own in (2**8, 2**16)
        if not fits:
            raise InputError(
                f"it uses {math.log2(own):.0f} bits, and the training images "
                f"{math.log2(trained):.0f}, so its black and white are not known. Export it with a "
                "grey window as they were, or train with a `grey_window` in a codebook."
            )

    def window(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The part of an image that the backbone sees: left, top, right, bottom."""
        sides = (width, height) if self.resize == "stretch" else (min(height, width),) * 2
        across, down = (math.ceil(side / self.zoom) for side in sides)
        left = (width - across) // 2
        top = (height - down) // 2
        return left, top, left + across, top + down

    def square(self, source: ImageSource, crop: Sequence[float] | None = None) -> np.ndarray:
        """One image as (size, size, 3) bytes. A `crop` is a box in shares of the `window`."""
        pixels = self.read(source)
        seen = Image.fromarray(pixels).crop(self.window(*pixels.shape[:2]))
        if crop:
            left, top, right, bottom = np.multiply(crop, seen.size * 2).round()
            seen = seen.crop(
                (left, top, max(right, left + 1), max(bottom, top + 1))
            )  # black outside
        return np.asarray(seen.resize((self.size, self.size), Image.Resampling.BILINEAR))

    def squares(
        self, sources: Sequence[ImageSource], crops: Sequence[Any] | None = None
    ) -> Iterator[np.ndarray]:
        """Many images, as chunks of (n, size, size, 3) bytes."""
        crops = crops or [None] * len(sources)
        with ThreadPoolExecutor(_READERS) as pool:
            for start in range(0, len(sources), CHUNK):
                rows = slice(start, start + CHUNK)
                try:
                    chunk = np.stack(list(pool.map(self.square, sources[rows], crops[rows])))
                except InputError as error:
                    raise InputError(unreadable(sources[start:]) or str(error)) from error
                yield chunk

    def in_pixels(self, points: np.ndarray, height: int, width: int) -> np.ndarray:
        """x, y, x, y and so on, from shares of the square's side to pixels of the image."""
        left, top, right, bottom = self.window(height, width)
        return (points.reshape(-1, 2) * [right - left, bottom - top] + [left, top]).flatten()

    def lay_over(self, maps: np.ndarray, height: int, width: int) -> np.ndarray:
        """Maps (K, h, w) over the square to (K, height, width) over the image; 0 where unseen."""
        left, top, right, bottom = self.window(height, width)
        size = (right - left, bottom - top)
        large = np.zeros((len(maps), height, width), np.float32)
        for heat, laid in zip(np.asarray(maps, np.float32), large, strict=True):
            resized = Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR)
            laid[top:bottom, left:right] = np.asarray(resized)
        return large
