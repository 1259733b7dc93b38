"""The ROIs that named datasets offer, and how a box or a click is made from an outline."""

import zlib

import numpy as np

from cbmlib.data.roi import ROI
from cbmlib.errors import InputError, check_choice

KINDS = ("click", "box", "mask")
# The finest kind comes last.
OFFERED = {
    "phantom": KINDS,
    "varied_phantom": KINDS,
    "breast": KINDS,
    "bus_uclm": KINDS,
    "cub": ("click", "box"),
    "birds": ("box",),
}
# A click's standard deviation, as a share of that of the lesion's pixels along the same axis.
# For an oval lesion this is a quarter of the radius.
_CLICK_SCATTER = 0.5


def check_offered(name: str, kind: str | None) -> None:
    if kind is None:
        return
    if name not in OFFERED:
        raise InputError(f"{name} has no ROIs. Drop roi, or choose from: {', '.join(OFFERED)}.")
    if kind in KINDS and kind not in OFFERED[name]:
        raise InputError(f"{name} offers no {kind}. Choose from: {', '.join(OFFERED[name])}.")
    check_choice("kind of ROI", kind, OFFERED[name])


def from_mask(kind: str, mask: np.ndarray, name: str) -> ROI:
    """An ROI of this kind, from a (height, width) boolean mask. The image's name seeds a click."""
    if kind == "mask":
        return ROI(mask=mask)
    if kind == "click":
        random = np.random.default_rng(zlib.crc32(name.encode()))
        return ROI(_simulate_click(mask, random), is_simulated=True)
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    return ROI(tuple(map(float, [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])))


def _simulate_click(mask: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """A pixel of the mask, drawn from a Gaussian around its middle: first x, and then y given x."""
    down = _gaussian(mask.sum(axis=1))
    across = _gaussian(mask.sum(axis=0))
    x = _draw(across * (down @ mask), rng)
    y = _draw(down * mask[:, x], rng)
    return float(x), float(y)


def _gaussian(counts: np.ndarray) -> np.ndarray:
    """A weight for each position along an axis, given how many pixels of the mask lie there."""
    positions = np.arange(len(counts))
    offsets = positions - np.average(positions, weights=counts)
    deviation = _CLICK_SCATTER * np.sqrt(np.average(offsets**2, weights=counts))
    return np.exp(-0.5 * (offsets / max(deviation, 1)) ** 2)  # nobody aims finer than a pixel


def _draw(weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
