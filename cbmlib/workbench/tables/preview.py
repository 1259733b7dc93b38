"""A picture of a sample of a table's images as a model sees them, with their ROIs."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from cbmlib._features.preprocessing import Preprocessing
from cbmlib._images.decoding import decode
from cbmlib._images.masks import lesion_in, mask_values
from cbmlib._storage.outputs import Output
from cbmlib.data.roi import ROI
from cbmlib.errors import InputError
from cbmlib.settings import TrainingSettings
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.reader import Rows

_ACROSS = 4
_DOWN = 4
_GAP = 8
_CAPTION = 36
_LETTERS = 28
_YELLOW = (255, 213, 0)
_TINT = 0.2
_CLICK_RADIUS = 6


def write_preview(rows: Rows, notes: Inspection, blank: str, out: Output) -> int:
    """Draw up to 16 images with the default settings, and return their number."""
    usual = TrainingSettings()
    side = usual.image_size
    preprocessing = Preprocessing(
        side, usual.resize, (), (), grey_range=rows.checked.grey_range, blank=blank
    )
    tiles = {}
    for row in _in_order_of_interest(rows, notes.doubted):
        with suppress(InputError):  # an unreadable image is a problem already
            tiles[row] = _tile(
                rows.located[row], rows.rois[row] if rows.rois else None, preprocessing
            )
        if len(tiles) == _ACROSS * _DOWN:
            break
    if not tiles:
        raise InputError("No preview was drawn, since no image could be read.")

    width = side + _GAP
    height = side + _CAPTION + _GAP
    across = min(len(tiles), _ACROSS)
    down = -(-len(tiles) // _ACROSS)
    sheet = Image.new("RGB", (across * width + _GAP, down * height + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 13)  # Pillow's own has no accents
    labels = rows.table.column(notes.roles["label"]) if "label" in notes.roles else None
    for position, (row, tile) in enumerate(sorted(tiles.items())):
        left = _GAP + position % _ACROSS * width
        top = _GAP + position // _ACROSS * height
        sheet.paste(tile, (left, top))
        about = rows.table.row_names[row].partition(" (")[0] + (
            f": {labels[row]}" if labels else ""
        )
        lines = [" ".join(about.split())[:_LETTERS], rows.located[row].name[-_LETTERS:]]
        colour = "#b00000" if row in notes.doubted else "black"
        pen.text((left, top + side + 2), "\n".join(lines), colour, font, spacing=2)
    sheet.save(content := io.BytesIO(), "png")
    out.write(content.getvalue())
    return len(tiles)


def _in_order_of_interest(rows: Rows, doubted: list[int]) -> list[int]:
    """Some doubted rows, then some with an ROI, and then any, drawn at random."""
    shuffled = np.random.default_rng(0).permutation(list(rows.located)).tolist()
    marked = [row for row in shuffled if rows.rois and rows.rois[row]]
    return list(dict.fromkeys([*doubted[: 2 * _ACROSS], *marked[: 2 * _ACROSS], *shuffled]))


def _tile(file: Path, roi: ROI | None, preprocessing: Preprocessing) -> Image.Image:
    pixels = preprocessing.square(file).copy()
    side = preprocessing.size
    height, width = decode(file).values.shape[:2]
    if roi and roi.mask is not None:
        with suppress(InputError):  # drawn unchecked, since it may be what a problem is about
            lesion = lesion_in(mask_values(roi.mask), roi.foreground)
            inside = np.asarray(Image.fromarray(lesion).resize((side, side)))
            pixels[inside] = (1 - _TINT) * pixels[inside] + _TINT * np.array(_YELLOW)
            pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = _YELLOW
    tile = Image.fromarray(pixels)
    if roi and roi.mask is None:
        points = np.reshape(roi.coordinates, (-1, 2)) * side / [width, height]
        if roi.is_click:
            ring = [*points[0] - _CLICK_RADIUS, *points[0] + _CLICK_RADIUS]
            ImageDraw.Draw(tile).ellipse(ring, outline=_YELLOW, width=2)
        else:
            ImageDraw.Draw(tile).rectangle(points.ravel().tolist(), outline=_YELLOW, width=2)
    return tile
