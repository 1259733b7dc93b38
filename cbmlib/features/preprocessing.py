"""From an image of any size to the square that a backbone sees, and from that square back."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from cbmlib.data.images import ImageSource, read_image

CHUNK = 64  # images that are decoded, or passed through a backbone, at a time
_BILINEAR = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Preprocessing:
    """How images are prepared. It is saved with the weights.

    Attributes:
        size: The side of the square, in pixels.
        resize: "stretch" shows the whole image; "crop" shows its central square.
        mean: Subtracted from each channel, on a scale of 0 to 1.
        std: Divides each channel.
        zoom: Above 1, only the middle of that is shown.
    """

    size: int
    resize: str
    mean: Sequence[float]
    std: Sequence[float]
    zoom: float = 1.0

    def window(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The part of an image that the backbone sees: left, top, right, bottom."""
        sides = (width, height) if self.resize == "stretch" else (min(height, width),) * 2
        across, down = (math.ceil(side / self.zoom) for side in sides)
        left, top = (width - across) // 2, (height - down) // 2
        return left, top, left + across, top + down

    def square(self, source: ImageSource) -> np.ndarray:
        """One image as (size, size, 3) bytes."""
        pixels = read_image(source)
        seen = Image.fromarray(pixels).crop(self.window(*pixels.shape[:2]))
        return np.asarray(seen.resize((self.size, self.size), _BILINEAR))

    def squares(self, sources: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Many images, as chunks of (n, size, size, 3) bytes."""
        with ThreadPoolExecutor(4) as pool:
            for start in range(0, len(sources), CHUNK):
                yield np.stack(list(pool.map(self.square, sources[start : start + CHUNK])))

    def lay_over(self, maps: np.ndarray, height: int, width: int) -> np.ndarray:
        """Maps (K, h, w) over the square to (K, height, width) over the image; 0 where unseen."""
        left, top, right, bottom = self.window(height, width)
        laid = np.zeros((len(maps), height, width), dtype=np.float32)
        for target, grid in zip(laid, maps.astype(np.float32), strict=True):
            large = Image.fromarray(grid).resize((right - left, bottom - top), _BILINEAR)
            target[top:bottom, left:right] = np.asarray(large)
        return laid
