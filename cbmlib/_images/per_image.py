"""The grey rule "per_image": an image of more than 8 bits is scaled by its brightest pixel.

Some saved models were trained under this rule, and so must predict under it.
"""

from pathlib import Path

import numpy as np

from cbmlib._images.decoding import ImageSource, decode, naming_faults
from cbmlib._images.dicom import is_dicom, open_dicom
from cbmlib._images.pixels import DEPTHS, Levels, to_rgb


def read_per_image(source: ImageSource) -> np.ndarray:
    """An image as (height, width, 3) bytes."""
    with naming_faults(source):
        dicom = isinstance(source, str | Path) and is_dicom(Path(source).expanduser())
        levels = _dicom(Path(str(source)).expanduser()) if dicom else None
    levels = levels or decode(source)
    return to_rgb(Levels(_scaled(levels.values), levels.inverted).to_bytes(None))


def _scaled(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    levels = values.astype(np.int64)
    levels -= min(levels.min(), 0)
    used = int(levels.max()).bit_length()
    depth = next((bits for bits in DEPTHS if used <= bits), used)
    if depth < 16 and not ((levels % 257).any() and (levels % 256).any()):
        depth = 16
    return (levels >> (depth - 8)).astype(np.uint8)


def _dicom(path: Path) -> Levels:
    scan, stored = open_dicom(path)
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return Levels(apply_color_lut(stored, scan)[..., :3])
    if stored.ndim == 2 and scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        centre = float(np.ravel(scan.WindowCenter)[0])
        width = float(np.ravel(scan.WindowWidth)[0])
        shade = (apply_modality_lut(stored, scan) - centre) / width + 0.5
        stored = np.clip(shade * 256, 0, 255).astype(np.uint8)
    return Levels(stored, inverted=scan.PhotometricInterpretation == "MONOCHROME1")
